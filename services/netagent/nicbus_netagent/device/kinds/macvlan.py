"""A child with a MAC of its own."""

from nicbus.config.model import Interface
from nicbus_netagent.device.kinds.stacked import Stacked
from nicbus_netagent.journal.records import DeviceRecord

_MODES = {"private": 1, "vepa": 2, "bridge": 4}


class Macvlan(Stacked):
    link_kind = "macvlan"
    has_own_mac = True

    def link_data(self, interface: Interface) -> dict[str, object]:
        mode = (interface.macvlan and interface.macvlan.mode) or "bridge"
        return {"IFLA_MACVLAN_MODE": _MODES[mode]}

    def family(self, record: DeviceRecord) -> str:
        return "Macvlan"
