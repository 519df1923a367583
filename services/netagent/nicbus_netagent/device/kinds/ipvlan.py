"""A child that has its parent's MAC."""

from nicbus.config.model import Interface
from nicbus.config.sections import ipvlan
from nicbus_netagent.device.kinds.stacked import Stacked
from nicbus_netagent.journal.records import DeviceRecord

_MODES = {"l2": 0, "l3": 1, "l3s": 2}
_FLAGS = {"bridge": 0, "private": 1, "vepa": 2}


def _mode_and_flag(interface: Interface) -> tuple[str, str]:
    options = interface.ipvlan or ipvlan.Ipvlan()
    return options.mode or "l2", options.flag or "bridge"


class Ipvlan(Stacked):
    link_kind = "ipvlan"
    has_own_mac = False

    def link_data(self, interface: Interface) -> dict[str, object]:
        mode, flag = _mode_and_flag(interface)
        return {"IFLA_IPVLAN_MODE": _MODES[mode], "IFLA_IPVLAN_FLAGS": _FLAGS[flag]}

    def family(self, record: DeviceRecord) -> str:
        mode, flag = _mode_and_flag(record.allocation.config.interface)
        return f"IPVLAN (mode {mode}, flag {flag})"
