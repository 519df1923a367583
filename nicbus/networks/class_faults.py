"""What is wrong with a DeviceClass's config, whatever claim uses it."""

from nicbus.config import parse, select
from nicbus.config.faults import ConfigError
from nicbus.kube.device_classes import DeviceClass


def fault_of(device_class: DeviceClass) -> str:
    """Empty if there is none. A field that is missing is none, as a claim may supply it."""
    parameters = (entry.own_parameters for entry in device_class.spec.config)
    try:
        layers = [parse.decode(raw) for raw in parameters if raw is not None]
        select.merged_for([select.Entry("FromClass", (), layer) for layer in layers], "")
    except ConfigError as error:
        return str(error)
    return ""
