"""The few questions that discovery asks of the routing tables, and a link's addresses."""

import errno
import socket
import struct
from collections.abc import Callable, Iterator

import msgspec
from pyroute2.netlink.rtnl import RTM_GETADDR, RTM_GETROUTE

from nicbus_netagent.kernel import netlink
from nicbus_netagent.kernel.netlink import KernelError, Netlink, attribute, integer, u32

# linux/rtnetlink.h and linux/nexthop.h
_ROUTE = struct.Struct("=BBBxBBxBI")  # Family, two prefix lengths, table, protocol, type, flags.
_HOP = struct.Struct("=Hxxi")
_ADDRESS = struct.Struct("=BBxxI")
_NEXTHOP_HEADER, _GROUP_ENTRY = bytes(8), struct.Struct("=I4x")
_DST, _SRC, _OIF, _GATEWAY, _PRIORITY, _PREFSRC = 1, 2, 4, 5, 6, 7
_MULTIPATH, _TABLE, _NH_ID = 9, 15, 30
_GET_NEXTHOP, _NHA_ID, _NHA_GROUP, _NHA_OIF, _NHA_GATEWAY = 106, 1, 2, 5, 6
_IFA_ADDRESS, _IFA_LOCAL = 1, 2
_UNICAST, _PROTOCOL_KERNEL, _PROTOCOL_RA, _LOOKUP_TABLE, _FIB_MATCH = 1, 2, 9, 0x1000, 0x2000
EVERY_TABLE, MAIN = 0, 254
# What a lookup answers for no route, or for an unreachable, prohibit or blackhole one.
_NO_WAY = (errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EACCES, errno.EINVAL, errno.EOPNOTSUPP)
_FAMILIES = (socket.AF_INET, socket.AF_INET6)


class Default(msgspec.Struct, frozen=True):
    """One hop of a default route."""

    family: int
    table: int
    metric: int
    advertised: bool
    source: str  # Its preferred source address, if it names one.
    if_index: int
    gateway: str


class Path(msgspec.Struct, frozen=True):
    """The route that a lookup has matched."""

    links: frozenset[int] = frozenset()
    table: int = 0
    prefix_length: int = 0


def is_default(payload: bytes) -> bool:
    return not payload[1]


def table_of(payload: bytes) -> int:
    return integer(netlink.attributes(payload, _ROUTE.size).get(_TABLE))


def links_of(payload: bytes) -> list[int]:
    """The links that the route names itself. A route with a nexthop object may name none."""
    return [index for index, _ in _own_hops(netlink.attributes(payload, _ROUTE.size))]


def read_defaults(route: Netlink, table: int) -> list[bytes]:
    """The table's default routes. Costs a dump, of which only the headers are read."""
    return list(_dump(route, attribute(_TABLE, u32(table)), is_default))


def nexthop_key(payload: bytes) -> tuple[bytes, ...] | None:
    """All that counts of a route that has a nexthop object, whatever that object leads to now."""
    attrs = netlink.attributes(payload, _ROUTE.size)
    if _NH_ID not in attrs:
        return None
    return payload[:8], *(attrs.get(n, b"") for n in (_TABLE, _PRIORITY, _PREFSRC, _NH_ID))


def hops_of_default(route: Netlink, payload: bytes) -> list[Default]:
    """Raises KernelError."""
    family, _, _, _, protocol, kind, _ = _ROUTE.unpack_from(payload)
    if kind != _UNICAST:
        return []
    attrs = netlink.attributes(payload, _ROUTE.size)
    place = family, integer(attrs.get(_TABLE)), integer(attrs.get(_PRIORITY))
    advertised, source = protocol == _PROTOCOL_RA, address_text(attrs.get(_PREFSRC))
    return [Default(*place, advertised, source, *hop) for hop in _hops(route, attrs)]


def nexthop_id(payload: bytes) -> int:
    """The object that a route uses, or 0."""
    return integer(netlink.attributes(payload, _ROUTE.size).get(_NH_ID))


def id_of_nexthop(payload: bytes) -> int:
    return integer(netlink.attributes(payload, len(_NEXTHOP_HEADER)).get(_NHA_ID))


def has_routes(route: Netlink, if_index: int) -> bool:
    """Whether any route goes through the link, but for those that the kernel makes by itself."""
    return any(_dump(route, attribute(_OIF, u32(if_index)), _is_configured))


def _is_configured(payload: bytes) -> bool:
    return _ROUTE.unpack_from(payload)[4] not in (_PROTOCOL_KERNEL, _PROTOCOL_RA)


def _dump(route: Netlink, only: bytes, keep: Callable[[bytes], bool]) -> Iterator[bytes]:
    for family in _FAMILIES:
        try:
            answers = route.dump(RTM_GETROUTE, _ROUTE.pack(family, 0, 0, 0, 0, 0, 0) + only, keep)
        except KernelError as error:
            # A table is made with its first route, and a link may have just gone.
            if error.errno not in (errno.ENOENT, errno.ENODEV):
                raise
        else:  # A kernel without IPv6 answers with every family's routes.
            yield from (payload for payload in answers if payload[0] == family)


def path_to(route: Netlink, address: str, source: str = "") -> Path:
    """The route that matches, with every link that it may use."""
    flags = _FIB_MATCH if ":" in address else _FIB_MATCH | _LOOKUP_TABLE
    if not (answer := _look_up(route, address, source, flags)):
        return Path()
    hops = _hops(route, netlink.attributes(answer, _ROUTE.size))
    return Path(frozenset(index for index, _ in hops), table_of(answer), answer[1])


def source_towards(route: Netlink, address: str) -> str:
    """The address that the node would send from. It need not be on the route's link."""
    answer = _look_up(route, address, "", 0)
    return address_text(netlink.attributes(answer, _ROUTE.size).get(_PREFSRC))


def _look_up(route: Netlink, address: str, source: str, flags: int) -> bytes:
    """Empty if there is no route. It only asks the kernel: nothing is sent."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    packed = socket.inet_pton(family, address)
    bits = len(packed) * 8
    request = _ROUTE.pack(family, bits, bits if source else 0, 0, 0, 0, flags)
    request += attribute(_DST, packed)
    if source:
        request += attribute(_SRC, socket.inet_pton(family, source))
    try:
        return route.request(RTM_GETROUTE, request)[0]
    except KernelError as error:
        if error.errno not in _NO_WAY:
            raise
        return b""


def _hops(route: Netlink, attrs: dict[int, bytes]) -> Iterator[tuple[int, str]]:
    if _NH_ID in attrs:  # With nexthop_compat_mode off, the route names no link itself.
        return _nexthop(route, integer(attrs[_NH_ID]))
    return _own_hops(attrs)


def _own_hops(attrs: dict[int, bytes]) -> Iterator[tuple[int, str]]:
    if _OIF in attrs:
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
    cidrs = []
    for family in _FAMILIES:
        for payload in route.dump(RTM_GETADDR, _ADDRESS.pack(family, 0, if_index)):
            got_family, length, index = _ADDRESS.unpack_from(payload)
            if (got_family, index) == (family, if_index):
                attrs = netlink.attributes(payload, _ADDRESS.size)
                if address := address_text(attrs.get(_IFA_LOCAL) or attrs.get(_IFA_ADDRESS)):
                    cidrs.append(f"{address}/{length}")
    return tuple(sorted(cidrs))
