"""A link's permanent, managed and proxy neighbours. Taking a link down flushes them all."""

import ipaddress
import socket
import struct

from pyroute2.netlink.rtnl import RTM_GETNEIGH, RTM_NEWNEIGH
from pyroute2.netlink.rtnl.ndmsg import ndmsg

from nicbus_netagent.kernel import entries, links, netlink
from nicbus_netagent.kernel.netlink import Netlink, attribute, integer, u32

_HEADER = struct.Struct("=BxxxiHBB")
_DST, _MAC, _CACHE_INFO, _PROBES, _IFINDEX, _MORE_FLAGS = 1, 2, 3, 4, 8, 15
_PERMANENT, _PROXY, _OFFLOADED = 0x80, 0x08, 0x20
_MANAGED = 0x1  # Of _MORE_FLAGS: the kernel keeps it resolved.


class Neighbour:
    def __init__(self, payload: bytes) -> None:
        self.is_permanent = bool(_HEADER.unpack_from(payload)[2] & _PERMANENT)
        learnt = (_CACHE_INFO, _PROBES) if self.is_permanent else (_CACHE_INFO, _PROBES, _MAC)
        self.payload = entries.edit(payload, _HEADER.size, dict.fromkeys(learnt))

    def __str__(self) -> str:
        return str(ipaddress.ip_address(netlink.attributes(self.payload, _HEADER.size)[_DST]))

    @classmethod
    def make(cls, address: str, mac: str) -> "Neighbour":
        family = entries.family_of(address)
        payload = netlink.encode(ndmsg, [("NDA_DST", address)], family=family, state=_PERMANENT)
        return cls(payload + attribute(_MAC, links.mac_bytes(mac)))  # InfiniBand's has 20 bytes.

    def give(self, rtnl: Netlink, index: int) -> None:
        family, _, state, flags, kind = _HEADER.unpack_from(self.payload)
        header = _HEADER.pack(family, index, state & _PERMANENT, flags & ~_OFFLOADED, kind)
        rtnl.request(RTM_NEWNEIGH, header + self.payload[_HEADER.size :], netlink.REPLACE)


def read(rtnl: Netlink, index: int) -> list[Neighbour]:
    lasting = []
    for flags in (0, _PROXY):
        request = _HEADER.pack(0, 0, 0, flags, 0) + attribute(_IFINDEX, u32(index))
        for answer in rtnl.dump(RTM_GETNEIGH, request):
            family, _, state, _, _ = _HEADER.unpack_from(answer)
            if family in entries.FAMILIES and (flags or state & _PERMANENT or _is_managed(answer)):
                lasting.append(Neighbour(answer))
    return lasting


def _is_managed(payload: bytes) -> bool:
    return bool(integer(netlink.attributes(payload, _HEADER.size).get(_MORE_FLAGS)) & _MANAGED)


def known_by(rtnl: Netlink, mac: str) -> list[str]:
    """The addresses that the namespace has resolved to this MAC, on any link."""
    known = []
    for answer in rtnl.dump(RTM_GETNEIGH, _HEADER.pack(0, 0, 0, 0, 0)):
        fields = netlink.attributes(answer, _HEADER.size)
        if answer[0] in entries.FAMILIES and fields.get(_MAC) == links.mac_bytes(mac):
            known.append(str(ipaddress.ip_address(fields[_DST])))
    return known


def secondary_macs(rtnl: Netlink, index: int) -> set[str]:
    """The unicast MACs that the link takes besides its own. Each macvlan child adds one."""
    answers = rtnl.dump(RTM_GETNEIGH, _HEADER.pack(socket.AF_BRIDGE, index, 0, 0, 0))
    macs = (netlink.attributes(answer, _HEADER.size).get(_MAC) for answer in answers)
    return {mac.hex(":") for mac in macs if mac and not mac[0] & 1}
