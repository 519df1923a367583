"""Nexthop objects (`ip nexthop`). The kernel deletes a link's when the link goes down."""

import errno
import struct

from nicbus_netagent.kernel import entries, netlink
from nicbus_netagent.kernel.netlink import KernelError, Netlink, attribute, integer, u32

_NEW, _GET = 104, 106
_HEADER = struct.Struct("=BBBxI")
_ID, _GROUP, _OIF, _ONLY_GROUPS, _OP_FLAGS = 1, 2, 5, 9, 14
_MEMBER_BYTES = 8
_ONLINK = 0x4


def _get(payload: bytes, number: int) -> bytes:
    return netlink.attributes(payload, _HEADER.size).get(number, b"")


def _members(payload: bytes) -> dict[int, bytes]:
    data = _get(payload, _GROUP)
    members = (data[at : at + _MEMBER_BYTES] for at in range(0, len(data), _MEMBER_BYTES))
    return {integer(member[:4]): member for member in members}


def _dump(route: Netlink, only: bytes) -> list[bytes]:
    try:
        return route.dump(_GET, bytes(_HEADER.size) + only)
    except KernelError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        return []


def read(route: Netlink, index: int) -> list[bytes]:
    """The link's nexthops, then the groups that hold them."""
    if not (own := _dump(route, attribute(_OIF, u32(index)))):
        return []
    ids = {integer(_get(payload, _ID)) for payload in own}
    groups = _dump(route, attribute(_ONLY_GROUPS, b""))
    return own + [group for group in groups if ids & _members(group).keys()]


def restore(route: Netlink, index: int, saved: list[bytes]) -> None:
    for payload in saved:
        family, _, protocol, flags = _HEADER.unpack_from(payload)
        changes: dict[int, bytes | None] = {_OIF: u32(index)}
        if members := _members(payload):
            alive = {integer(_get(other, _ID)) for other in _dump(route, b"")}
            kept = b"".join(member for one, member in members.items() if one in alive)
            changes = {_GROUP: kept, _OP_FLAGS: None}
        body = _HEADER.pack(family, 0, protocol, flags & _ONLINK) + payload[_HEADER.size :]
        route.request(_NEW, entries.edit(body, _HEADER.size, changes), netlink.REPLACE)
