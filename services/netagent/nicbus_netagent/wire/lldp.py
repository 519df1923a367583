"""LLDP (IEEE 802.1AB): reading a neighbour's frames, and a socket that only hears them.

Anybody on the link can send these, so nothing in a frame is trusted.
"""

import socket
from collections.abc import Collection, Iterator
from typing import NamedTuple

from nicbus.base.text import escape
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.wire import filters, port

PROTOCOL = 0x88CC
NEAREST_BRIDGE = bytes.fromhex("0180c200000e")
MAX_TEXT_BYTES = 64  # The API's limit for an attribute.
MOST_MUTED = 200  # What a socket's filter has room for.

_MAX_BYTES, _MAX_TLVS, _ETHERNET_BYTES = 1514, 128, 14
_END, _CHASSIS, _PORT, _TTL, _PORT_DESCRIPTION, _SYSTEM_NAME, _ORGANISATION = 0, 1, 2, 3, 4, 5, 127
_CHASSIS_ADDRESSES, _PORT_ADDRESSES = (4, 5), (3, 4)  # The subtypes that are not text.
_FRAME_SIZE = bytes.fromhex("00120f04")  # IEEE 802.3's.
_RECEIVE_BUFFER_BYTES = 2**18


class Neighbour(NamedTuple):
    switch: str
    port: str
    frame_size: int  # 0 where it is not given.
    ttl_s: int


def parse(frame: bytes) -> Neighbour | None:
    """None for a frame that is damaged, or does not begin with a chassis, a port and a TTL."""
    if frame[12:_ETHERNET_BYTES] != PROTOCOL.to_bytes(2):
        return None
    try:
        tlvs = list(_tlvs(frame[_ETHERNET_BYTES:_MAX_BYTES], is_cut=len(frame) > _MAX_BYTES))
    except ValueError:
        return None
    if [kind for kind, _ in tlvs[:3]] != [_CHASSIS, _PORT, _TTL]:
        return None
    (_, chassis), (_, port_id), (_, ttl) = tlvs[:3]
    if len(chassis) < 2 or len(port_id) < 2 or len(ttl) < 2:
        return None
    optional = dict(reversed(tlvs))
    switch = _text(optional.get(_SYSTEM_NAME, b"")) or _id(chassis, _CHASSIS_ADDRESSES)
    described = port_id[0] in _PORT_ADDRESSES and _text(optional.get(_PORT_DESCRIPTION, b""))
    sizes = (
        int.from_bytes(value[4:])
        for kind, value in tlvs
        if kind == _ORGANISATION and len(value) == 6 and value.startswith(_FRAME_SIZE)
    )
    name = described or _id(port_id, _PORT_ADDRESSES)
    return Neighbour(switch, name, next(sizes, 0), int.from_bytes(ttl[:2]))


def _tlvs(data: bytes, *, is_cut: bool) -> Iterator[tuple[int, bytes]]:
    offset = 0
    for _ in range(_MAX_TLVS):
        kind, size = divmod(int.from_bytes(data[offset : offset + 2]), 512)
        start, offset = offset + 2, offset + 2 + size
        if kind == _END or start > len(data) or (offset > len(data) and is_cut):
            return
        if offset > len(data):
            raise ValueError("a TLV runs past the frame's end")
        yield kind, data[start:offset]


def _id(value: bytes, addresses: Collection[int]) -> str:
    subtype, raw = value[0], value[1:]
    return (subtype not in addresses and _text(raw)) or raw[:20].hex(":")


def _text(raw: bytes) -> str:
    text = escape(raw[:MAX_TEXT_BYTES].decode(errors="replace").strip("\0 \t\r\n"))
    return text.encode()[:MAX_TEXT_BYTES].decode(errors="ignore")


class Socket:
    """Hears a namespace's links. It gets a copy of each frame, and takes none from an lldpd."""

    def __init__(self, ns: Namespace) -> None:
        with ns.entered():
            kind = socket.SOCK_RAW | socket.SOCK_NONBLOCK
            self._socket = socket.socket(socket.AF_PACKET, kind, socket.htons(PROTOCOL))
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER_BYTES)

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        port.close_later(self._socket)

    def join(self, index: int) -> None:
        """Join LLDP's group, whose frames a NIC drops otherwise. Blocks. Raises OSError."""
        port.join_group(self._socket, index, NEAREST_BRIDGE)

    def mute(self, indexes: Collection[int]) -> None:
        """Have the kernel drop these links' frames, and no others'."""
        filters.drop_from(self._socket, indexes)

    def receive(self) -> tuple[int, bytes] | None:
        """A link's index and a frame of its own, or None when no frame waits."""
        return port.receive_from(self._socket, _MAX_BYTES + 1)
