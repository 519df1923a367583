"""Requests about one link to ethtool's netlink family (linux/ethtool_netlink.h)."""

import functools
import struct

from pyroute2.netlink import CTRL_CMD_GETFAMILY, GENL_ID_CTRL, NETLINK_GENERIC, ctrlmsg

from nicbus_netagent.kernel import netlink
from nicbus_netagent.kernel.netlink import NESTED, Netlink, attribute, u32

COMPACT, OMIT_REPLY = 1, 2
_GENERIC_HEADER = struct.Struct("=BBxx")
_HEADER, _HEADER_INDEX, _HEADER_FLAGS = 1, 1, 3


def ask(
    generic: Netlink, index: int, command: int, flags: int = 0, body: bytes = b""
) -> dict[int, bytes]:
    """The answer's attributes. Raises KernelError."""
    answers = generic.request(_family(), _request(index, command, flags) + body)
    return netlink.attributes(answers[0], _GENERIC_HEADER.size) if answers else {}


def dump(generic: Netlink, index: int, command: int) -> list[dict[int, bytes]]:
    answers = generic.dump(_family(), _request(index, command, 0))
    return [netlink.attributes(answer, _GENERIC_HEADER.size) for answer in answers]


def _request(index: int, command: int, flags: int) -> bytes:
    header = attribute(_HEADER_INDEX, u32(index)) + attribute(_HEADER_FLAGS, u32(flags))
    return _GENERIC_HEADER.pack(command, 1) + attribute(_HEADER | NESTED, header)


@functools.cache
def _family() -> int:
    """The same in every namespace."""
    name = [("CTRL_ATTR_FAMILY_NAME", "ethtool")]
    with Netlink(NETLINK_GENERIC) as generic:
        request = netlink.encode(ctrlmsg, name, cmd=CTRL_CMD_GETFAMILY, version=1)
        answer = netlink.decode(ctrlmsg, generic.request(GENL_ID_CTRL, request)[0])
    return int(answer.get_attr("CTRL_ATTR_FAMILY_ID"))
