"""Classic BPF socket filters, so that a busy link's other frames never leave the kernel."""

import ctypes
import socket
import struct
from collections.abc import Collection, Sequence
from typing import NamedTuple

from nicbus_netagent.wire import frames

# linux/filter.h.
_INSTRUCTION = struct.Struct("=HBBI")
_LOAD = {4: 0x20, 2: 0x28, 1: 0x30}
_AND, _JUMP_IF_EQUAL, _RETURN = 0x54, 0x15, 0x06
_IF_INDEX, _VLAN_TAG, _HAS_VLAN_TAG = (0xFFFFF000 + offset for offset in (8, 44, 48))
_SO_ATTACH_FILTER = 26
_WHOLE_FRAME = 2**16


class Field(NamedTuple):
    offset: int
    size: int
    value: int
    mask: int = 0xFFFFFFFF


Pattern = tuple[Field, ...]

ARP: Pattern = (Field(12, 2, frames.ARP),)
ADVERTISEMENT: Pattern = (
    Field(12, 2, frames.IPV6),
    Field(20, 1, frames.ICMPV6),
    Field(54, 1, frames.ADVERTISEMENT),
)


def arp_for(address: int) -> Pattern:
    return (*ARP, Field(38, 4, address))


def dhcp_reply(port: int, transaction: int) -> Pattern:
    ip = (Field(12, 2, frames.IPV4), Field(14, 1, 0x45), Field(23, 1, frames.UDP))
    return (*ip, Field(36, 2, port), Field(46, 4, transaction))


def attach(sock: socket.socket, patterns: Sequence[Pattern]) -> None:
    """Pass the frames that match a pattern, except those of a trunk's VLANs."""
    untagged = (Field(_HAS_VLAN_TAG, 4, 0), Field(_VLAN_TAG, 4, 0, mask=0xFFF))
    code = b"".join(_compile((*pattern, test)) for pattern in patterns for test in untagged)
    code += _INSTRUCTION.pack(_RETURN, 0, 0, 0)
    _attach(sock, code)


def drop_from(sock: socket.socket, indexes: Collection[int]) -> None:
    """Pass every frame but those that come in on these links. For up to 255 of them."""
    code = _INSTRUCTION.pack(_LOAD[4], 0, 0, _IF_INDEX)
    for position, index in enumerate(indexes):
        code += _INSTRUCTION.pack(_JUMP_IF_EQUAL, len(indexes) - position, 0, index)
    _attach(sock, code + b"".join(_INSTRUCTION.pack(_RETURN, 0, 0, n) for n in (_WHOLE_FRAME, 0)))


def _attach(sock: socket.socket, code: bytes) -> None:
    held = ctypes.create_string_buffer(code)
    program = struct.pack("HP", len(code) // _INSTRUCTION.size, ctypes.addressof(held))
    sock.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)


def _compile(pattern: Pattern) -> bytes:
    """Returns on a match, and else jumps to whatever follows."""
    code = _INSTRUCTION.pack(_RETURN, 0, 0, _WHOLE_FRAME)
    for field in reversed(pattern):
        code = (
            _INSTRUCTION.pack(_LOAD[field.size], 0, 0, field.offset)
            + _INSTRUCTION.pack(_AND, 0, 0, field.mask)
            + _INSTRUCTION.pack(_JUMP_IF_EQUAL, 0, len(code) // _INSTRUCTION.size, field.value)
            + code
        )
    return code
