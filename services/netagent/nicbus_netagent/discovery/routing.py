"""The few questions that discovery asks of the routing tables, and a link's addresses."""

import errno
import socket
import struct
from collections.abc import Iterator

import msgspec
from pyroute2.netlink.rtnl import RTM_GETADDR, RTM_GETROUTE

from nicbus_netagent.kernel import netlink
from nicbus_netagent.kernel.netlink import KernelError, Netlink, attribute, integer, u32

# linux/rtnetlink.h and linux/nexthop.h
_ROUTE = struct.Struct("=BBBxBBxBI")  # Family, two prefix lengths, table, protocol, type, flags.
_HOP = struct.Struct("=Hxxi")
_ADDRESS = struct.Struct("=BBxxI")
_NEXTHOP_HEADER, _GROUP_ENTRY = bytes(8), struct.Struct("=I4x")
_DST, _SRC, _OIF, _GATEWAY, _PRIORITY, _MULTIPATH, _NH_ID = 1, 2, 4, 5, 6, 9, 30
_GET_NEXTHOP, _NHA_ID, _NHA_GROUP, _NHA_OIF, _NHA_GATEWAY = 106, 1, 2, 5, 6
_IFA_ADDRESS, _IFA_LOCAL = 1, 2
_MAIN, _UNICAST, _PROTOCOL_RA, _FIB_MATCH = 254, 1, 9, 0x2000
# What a lookup answers for no route, or for an unreachable, prohibit or blackhole one.
_NO_WAY = (errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EACCES, errno.EINVAL, errno.EOPNOTSUPP)
_FAMILIES = (socket.AF_INET, socket.AF_INET6)


class Default(msgspec.Struct, frozen=True):
    """One hop of a default route in the main table."""

    family: int
    metric: int
    advertised: bool
    if_index: int
    gateway: str


def is_default(payload: bytes) -> bool:
    _, dst_length, _, table, *_ = _ROUTE.unpack_from(payload)
    return bool(dst_length == 0 and table == _MAIN)


def defaults(route: Netlink) -> list[Default]:
    """Raises KernelError."""
    found: list[Default] = []
    for family in _FAMILIES:
        for payload in _main_table(route, family):
            got_family, _, _, _, protocol, kind, _ = _ROUTE.unpack_from(payload)
            # A kernel without IPv6 answers with every family's routes.
            if got_family == family and kind == _UNICAST and is_default(payload):
                attrs = netlink.attributes(payload, _ROUTE.size)
                metric, advertised = integer(attrs.get(_PRIORITY)), protocol == _PROTOCOL_RA
                found += (Default(family, metric, advertised, *hop) for hop in _hops(route, attrs))
    return found


def _main_table(route: Netlink, family: int) -> list[bytes]:
    try:
        return route.dump(RTM_GETROUTE, _ROUTE.pack(family, 0, 0, _MAIN, 0, 0, 0))
    except KernelError as error:
        if error.errno != errno.ENOENT:  # The table is made with its first route.
            raise
        return []


def links_towards(route: Netlink, address: str, source: str = "") -> set[int]:
    """Every link that the matching route may use. It only asks the kernel: nothing is sent."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    packed = socket.inet_pton(family, address)
    bits = len(packed) * 8
    request = _ROUTE.pack(family, bits, bits if source else 0, 0, 0, 0, _FIB_MATCH)
    request += attribute(_DST, packed)
    if source:
        request += attribute(_SRC, socket.inet_pton(family, source))
    try:
        answer = route.request(RTM_GETROUTE, request)[0]
    except KernelError as error:
        if error.errno not in _NO_WAY:
            raise
        return set()
    return {index for index, _ in _hops(route, netlink.attributes(answer, _ROUTE.size))}


def _hops(route: Netlink, attrs: dict[int, bytes]) -> Iterator[tuple[int, str]]:
    if _NH_ID in attrs:  # With nexthop_compat_mode off, the route names no link itself.
        yield from _nexthop(route, integer(attrs[_NH_ID]))
    elif _OIF in attrs:
        yield integer(attrs[_OIF]), address_text(attrs.get(_GATEWAY))
    else:
        rest = attrs.get(_MULTIPATH, b"")
        while rest:
            size, index = _HOP.unpack_from(rest)
            yield index, address_text(netlink.attributes(rest[:size], _HOP.size).get(_GATEWAY))
            rest = rest[size:]


def _nexthop(route: Netlink, nexthop_id: int) -> Iterator[tuple[int, str]]:
    request = _NEXTHOP_HEADER + attribute(_NHA_ID, u32(nexthop_id))
    try:
        answer = route.request(_GET_NEXTHOP, request)[0]
    except KernelError as error:
        if error.errno != errno.ENOENT:  # It has just gone, and its event is on the way.
            raise
        return
    attrs = netlink.attributes(answer, len(_NEXTHOP_HEADER))
    if _NHA_OIF in attrs:
        yield integer(attrs[_NHA_OIF]), address_text(attrs.get(_NHA_GATEWAY))
    for (member,) in _GROUP_ENTRY.iter_unpack(attrs.get(_NHA_GROUP, b"")):
        yield from _nexthop(route, member)


def address_text(packed: bytes | None) -> str:
    """Empty for no address, and for the unspecified one."""
    if not packed or not any(packed):
        return ""
    return socket.inet_ntop(socket.AF_INET if len(packed) == 4 else socket.AF_INET6, packed)


def addresses(route: Netlink, if_index: int) -> tuple[str, ...]:
    """A link's addresses with their prefix lengths, sorted as strings."""
    found = []
    for family in _FAMILIES:
        for payload in route.dump(RTM_GETADDR, _ADDRESS.pack(family, 0, if_index)):
            got_family, length, index = _ADDRESS.unpack_from(payload)
            if (got_family, index) == (family, if_index):
                attrs = netlink.attributes(payload, _ADDRESS.size)
                if address := address_text(attrs.get(_IFA_LOCAL) or attrs.get(_IFA_ADDRESS)):
                    found.append(f"{address}/{length}")
    return tuple(sorted(found))
