"""Nexthop objects (`ip nexthop`). The kernel deletes a link's when the link goes down."""

import errno
import struct
from collections.abc import Collection, Sequence

from nicbus_netagent.kernel import entries, netlink
from nicbus_netagent.kernel.netlink import KernelError, Netlink, attribute, integer, u32

_NEW, _GET = 104, 106
_HEADER = struct.Struct("=BBBxI")
_ID, _GROUP, _OIF, _ENCAP, _ONLY_GROUPS, _RESILIENT, _OP_FLAGS = 1, 2, 5, 8, 9, 12, 14
_RESILIENT_PAD, _RESILIENT_UNBALANCED_TIME = 0, 4
_MEMBER_BYTES = 8
_ONLINK = 0x4


def _get(payload: bytes, number: int) -> bytes:
    return netlink.attributes(payload, _HEADER.size).get(number, b"")


def _members(payload: bytes) -> dict[int, bytes]:
    data = _get(payload, _GROUP)
    members = (
        data[offset : offset + _MEMBER_BYTES] for offset in range(0, len(data), _MEMBER_BYTES)
    )
    return {integer(member[:4]): member for member in members}


def _dump(rtnl: Netlink, only: bytes) -> list[bytes]:
    try:
        return rtnl.dump(_GET, bytes(_HEADER.size) + only)
    except KernelError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        return []


def read(rtnl: Netlink, index: int) -> list[bytes]:
    """The link's nexthops, then the groups that hold them."""
    if not (own := _dump(rtnl, attribute(_OIF, u32(index)))):
        return []
    ids = {integer(_get(payload, _ID)) for payload in own}
    groups = _dump(rtnl, attribute(_ONLY_GROUPS, b""))
    return own + [group for group in groups if ids & _members(group).keys()]


def read_all(rtnl: Netlink) -> dict[int, bytes]:
    """Every nexthop and group, by id."""
    return {integer(_get(payload, _ID)): payload for payload in _dump(rtnl, b"")}


def taken_ids(rtnl: Netlink, index: int, saved: Sequence[bytes]) -> set[int]:
    """The saved ids that the node has since given to another link's nexthop, or to a group."""
    alive = read_all(rtnl)
    return {
        own_id
        for payload in saved
        if (holder := alive.get(own_id := integer(_get(payload, _ID))))
        and integer(_get(holder, _OIF)) != (0 if _members(payload) else index)
    }


def restore(
    rtnl: Netlink, index: int, saved: Sequence[bytes], taken: Collection[int]
) -> dict[int, KernelError]:
    """Returns the ids of those that the kernel will not take back."""
    left_out = {}
    for payload in saved:
        if (own_id := integer(_get(payload, _ID))) in taken:
            left_out[own_id] = KernelError(errno.EEXIST, "the node has given its id to another")
            continue
        changes: dict[int, bytes | None] = {_OIF: u32(index)}
        if members := _members(payload):
            alive = read_all(rtnl)
            members = {
                member_id: member for member_id, member in members.items() if member_id not in taken
            }
            # A link that left before this one, and is home again, is not in the saved group.
            present = _members(alive.get(own_id, b""))
            members = {
                member_id: member
                for member_id, member in present.items()
                if member_id not in members
            } | members
            if not (
                kept := b"".join(
                    member for member_id, member in members.items() if member_id in alive
                )
            ):
                continue
            changes = {_GROUP: kept}
        try:
            rtnl.request(_NEW, _as_request(payload, changes), netlink.REPLACE)
        except KernelError as error:
            lacks_program = error.errno == errno.EINVAL and _get(payload, _ENCAP)
            if error.errno not in entries.GATEWAY_OUT_OF_REACH and not lacks_program:
                raise
            left_out[own_id] = error
    return left_out


def _as_request(payload: bytes, changes: dict[int, bytes | None]) -> bytes:
    """The kernel is strict here: nests must be marked, and what only reports state left out."""
    family, _, protocol, flags = _HEADER.unpack_from(payload)
    state = dict.fromkeys((_RESILIENT_PAD, _RESILIENT_UNBALANCED_TIME))
    changes = {
        **changes,
        **dict.fromkeys((_OP_FLAGS, _ENCAP, _RESILIENT)),
        _ENCAP | netlink.NESTED: _get(payload, _ENCAP) or None,
        _RESILIENT | netlink.NESTED: entries.edit(_get(payload, _RESILIENT), 0, state) or None,
    }
    body = _HEADER.pack(family, 0, protocol, flags & _ONLINK) + payload[_HEADER.size :]
    return entries.edit(body, _HEADER.size, changes)
