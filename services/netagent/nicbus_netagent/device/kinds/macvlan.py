"""A child with a MAC of its own."""

import hashlib

from nicbus.config.model import Interface
from nicbus.messages import Allocation
from nicbus_netagent.device.kinds.child import Child
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.records import DeviceRecord

_MODES = {"private": 1, "vepa": 2, "bridge": 4}


class Macvlan(Child):
    link_kind = "macvlan"
    has_own_mac = True

    def link_data(self, interface: Interface) -> dict[str, object]:
        mode = (interface.macvlan and interface.macvlan.mode) or "bridge"
        return {"IFLA_MACVLAN_MODE": _MODES[mode]}

    def mac(self, claim_uid: str, allocation: Allocation, link: Link | None) -> str:
        """Derive it from the claim, so that a new sandbox keeps the lease and the neighbours."""
        seed = f"{claim_uid}/{allocation.request}/{allocation.device}/{allocation.share_id}"
        digest = hashlib.sha256(seed.encode()).digest()
        return bytes([digest[0] & 0xFC | 0x02, *digest[1:6]]).hex(":")

    def family(self, record: DeviceRecord) -> str:
        return "Macvlan"

    def could_be_child(self, link: Link, claim_uid: str, allocation: Allocation) -> bool:
        mac = allocation.config.interface.hardware_addr or self.mac(claim_uid, allocation, None)
        return (link.kind, link.mac) == (self.link_kind, mac)
