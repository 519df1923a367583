"""Sending and hearing raw frames on a link, without giving it an address."""

import asyncio
import contextlib
import ctypes
import dataclasses
import errno
import socket
import struct
from collections.abc import AsyncIterator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from nicbus.base import tasks
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.netlink import KernelError, Netlink
from nicbus_netagent.kernel.netns import Namespace, checked, libc
from nicbus_netagent.wire import filters, frames

# A NIC that was just brought up takes this long to negotiate, and until then drops what it gets.
CARRIER_WAIT_S = 5.0
_CARRIER_POLL_S = 0.05

# linux/if_packet.h.
_SOL_PACKET, _ADD_MEMBERSHIP, _DROP_MEMBERSHIP, _IGNORE_OUTGOING = 263, 1, 2, 23
_MULTICAST, _UNICAST = 0, 3
_MEMBERSHIP = struct.Struct("=iHH8s")
_LINK_ADDRESS = struct.Struct("=HHi12x")
_ALL_PROTOCOLS = 3
_SO_SNDBUFFORCE, _SEND_BUFFER_BYTES = 32, 2**21
_READ_BYTES = 2**14
_MOST_UNREAD = 1024  # More than a socket holds, so that only a flood is cut short.
_LOST_FRAME = (errno.EAGAIN, errno.ENOBUFS, errno.ENETDOWN)

# Closing a packet socket waits out an RCU grace period, some 10 ms.
_closers = ThreadPoolExecutor(4, thread_name_prefix="close")


@dataclasses.dataclass(frozen=True)
class Port:
    """Where to send, and the MAC to send as. That need not be the link's own."""

    ns: Namespace
    index: int
    mac: str
    had_carrier: bool = False  # When the link was read for this port, a moment ago.

    @property
    def mac_bytes(self) -> bytes:
        return links.mac_bytes(self.mac)

    @property
    def is_ethernet(self) -> bool:
        return len(self.mac_bytes) == 6

    async def link(self) -> links.Link:
        if (link := await asyncio.to_thread(links.get, self.ns.route, self.index)) is None:
            raise KernelError(errno.ENODEV, "the link is gone")
        return link

    async def has_carrier(self) -> bool:
        """Waits for it as `wait_for_carrier` does."""
        return self.had_carrier or (await self.wait_for_carrier()).carrier

    async def wait_for_carrier(self) -> links.Link:
        """The link, once it can send or CARRIER_WAIT_S has passed."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + CARRIER_WAIT_S
        while True:
            link = await self.link()
            if link.carrier or not link.up or loop.time() > deadline:
                return link
            await asyncio.sleep(_CARRIER_POLL_S)


class Channel:
    """A packet socket. Whatever it asks of the link ends when it closes, also by a crash."""

    def __init__(self, sock: socket.socket) -> None:
        self._socket = sock

    def send(self, frame: bytes) -> None:
        """A frame that the link drops is like one lost on the wire: no error."""
        try:
            self._socket.send(frame)
        except OSError as error:
            if error.errno not in _LOST_FRAME:
                raise

    async def receive(self, until: float) -> bytes | None:
        """The next frame, or None once the loop's clock has reached `until`."""
        loop = asyncio.get_running_loop()
        readable = asyncio.Event()
        while (left_s := until - loop.time()) > 0:
            try:
                return self._socket.recv(_READ_BYTES)
            except OSError as error:
                if error.errno not in _LOST_FRAME:
                    raise
            readable.clear()
            loop.add_reader(self._socket.fileno(), readable.set)
            try:
                await tasks.wait_until_set(readable, left_s)
            finally:
                loop.remove_reader(self._socket.fileno())
        return None

    def unread(self) -> Iterator[bytes]:
        """The frames that came in time for `receive`, but while the loop had other work."""
        for _ in range(_MOST_UNREAD):
            try:
                yield self._socket.recv(_READ_BYTES)
            except OSError as error:
                if error.errno not in _LOST_FRAME:
                    raise
                return


@contextlib.contextmanager
def speak(port: Port) -> Iterator[Channel]:
    """A channel that only sends."""
    sock = _packet_socket(port)
    try:
        _bind(sock, port.index, 0)
        yield Channel(sock)
    finally:
        close_later(sock)


@contextlib.asynccontextmanager
async def listen(port: Port, *patterns: filters.Pattern) -> AsyncIterator[Channel]:
    """A channel that also hears the frames that match a pattern."""
    sock = _packet_socket(port)
    try:
        # In threads, as these wait for the lock that moves hold.
        members = await asyncio.to_thread(_begin_listening, sock, port, patterns)
        try:
            yield Channel(sock)
        finally:
            # Not left to the close, which comes later. A second MAC can make a link promiscuous,
            # and the kernel does not undo that for a link that has been set down meanwhile.
            await asyncio.to_thread(_set_each, sock, _DROP_MEMBERSHIP, members)
    finally:
        close_later(sock)


def _begin_listening(
    sock: socket.socket, port: Port, patterns: Sequence[filters.Pattern]
) -> list[bytes]:
    """Returns the memberships that it has added."""
    filters.attach(sock, patterns)
    sock.setsockopt(_SOL_PACKET, _IGNORE_OUTGOING, 1)
    # Only a socket for all protocols hears a frame that a child or a master will take.
    _bind(sock, port.index, _ALL_PROTOCOLS)
    groups = [(_MULTICAST, frames.ALL_NODES_MAC)]
    if sock.getsockname()[4] != port.mac_bytes:
        groups.append((_UNICAST, port.mac_bytes))
    members = [_MEMBERSHIP.pack(port.index, kind, 6, mac) for kind, mac in groups]
    _set_each(sock, _ADD_MEMBERSHIP, members)
    return members


def _packet_socket(port: Port) -> socket.socket:
    with port.ns.entered():
        sock = socket.socket(socket.AF_PACKET, socket.SOCK_RAW | socket.SOCK_NONBLOCK, 0)
    with contextlib.suppress(PermissionError):  # Room for a frame for each of 1,024 addresses.
        sock.setsockopt(socket.SOL_SOCKET, _SO_SNDBUFFORCE, _SEND_BUFFER_BYTES)
    return sock


def close_later(sock: socket.socket | Netlink) -> None:
    _closers.submit(sock.close)


def join_group(sock: socket.socket, index: int, mac: bytes) -> None:
    """Join a multicast group, until the socket closes or the link leaves the namespace."""
    sock.setsockopt(_SOL_PACKET, _ADD_MEMBERSHIP, _MEMBERSHIP.pack(index, _MULTICAST, 6, mac))


def receive_from(sock: socket.socket, size: int) -> tuple[int, bytes] | None:
    """A waiting frame and its link's index. Python's own call gives a name, which may change."""
    frame, address = (
        ctypes.create_string_buffer(size),
        ctypes.create_string_buffer(_LINK_ADDRESS.size),
    )
    length = ctypes.c_uint(_LINK_ADDRESS.size)
    if (
        frame_size := libc.recvfrom(sock.fileno(), frame, size, 0, address, ctypes.byref(length))
    ) < 0:
        return None
    return _LINK_ADDRESS.unpack(address.raw)[2], frame.raw[:frame_size]


def _bind(sock: socket.socket, index: int, protocol: int) -> None:
    """Bind by index. Python's own bind takes a name, which may change."""
    address = _LINK_ADDRESS.pack(socket.AF_PACKET, socket.htons(protocol), index)
    checked(libc.bind(sock.fileno(), address, len(address)), f"link {index}")


def _set_each(sock: socket.socket, option: int, values: list[bytes]) -> None:
    for value in values:
        sock.setsockopt(_SOL_PACKET, option, value)
