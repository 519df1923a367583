"""The ways to give a device to a pod, one module each, and the choice among them."""

from typing import assert_never

from nicbus.bus.claim_messages import Allocation
from nicbus.bus.messages import Device
from nicbus.config.sections.link_type import InterfaceType
from nicbus_netagent.device.kinds.bridge import Bridge
from nicbus_netagent.device.kinds.ipvlan import Ipvlan
from nicbus_netagent.device.kinds.macvlan import Macvlan
from nicbus_netagent.device.kinds.passthrough import Passthrough
from nicbus_netagent.device.kinds.protocol import Kind
from nicbus_netagent.device.kinds.rdma import Rdma
from nicbus_netagent.device.kinds.vfio import Vfio
from nicbus_netagent.device.kinds.vlan import Vlan
from nicbus_netagent.journal.records import DeviceRecord, Mode
from nicbus_netagent.kernel import vfio

__all__ = ["Kind", "choose", "of", "of_mode"]


def _of_type(interface_type: InterfaceType | None) -> Kind:
    match interface_type:
        case "Passthrough" | None:
            return Passthrough()
        case "Macvlan":
            return Macvlan()
        case "IPVLAN":
            return Ipvlan()
        case "VLAN":
            return Vlan()
        case "Bridge":
            return Bridge()
        case _:
            assert_never(interface_type)


def of_mode(mode: Mode, interface_type: InterfaceType | None = None) -> Kind:
    """The kind behind the journal's `mode`. The config's type says which child it is."""
    named = _of_type(interface_type)
    match mode:
        case "move":
            return Passthrough()
        case "child":
            return named if named.shares_host_device else Macvlan()
        case "rdma":
            return Rdma()
        case "vfio":
            return Vfio()
        case _:
            assert_never(mode)


def of(record: DeviceRecord) -> Kind:
    return of_mode(record.mode, record.allocation.config.interface.type)


def choose(allocation: Allocation, device: Device) -> Kind:
    """The kind for a device that has no record yet. Its `faults` say whether the config suits."""
    config = allocation.config
    named = _of_type(config.interface.type)
    if allocation.share_id or device.use == "share":
        return of_mode("child", config.interface.type)
    if (config.vf and config.vf.driver) or device.driver == vfio.DRIVER:
        return Vfio()
    return named if device.if_index else Rdma()
