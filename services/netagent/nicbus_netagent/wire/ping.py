"""Pings through a pod's own network stack, on one link and from one of its addresses."""

import asyncio
import contextlib
import errno
import itertools
import os
import socket
import struct
from collections.abc import Iterator
from typing import NamedTuple

from nicbus.base.tasks import wait_until_set
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.wire import frames

_ECHO = struct.Struct("!BBH4s")  # The identifier and the sequence number are one token here.
_NEVER_FRAGMENT = 3  # IP_PMTUDISC_PROBE: a path MTU that was learnt earlier does not count.
_SO_BINDTOIFINDEX = 62
_NOT_SENT = (errno.ENETUNREACH, errno.EHOSTUNREACH, errno.EMSGSIZE, errno.ENOBUFS, errno.ENETDOWN)
_LARGEST = 2**16 - 1


class _Family(NamedTuple):
    family: int
    protocol: int
    level: int
    mtu_discover: int
    report_fragments: int
    header_bytes: int
    request: int
    reply: int


_IPV4 = _Family(socket.AF_INET, socket.IPPROTO_ICMP, socket.IPPROTO_IP, 10, 25, 20, 8, 0)
_IPV6 = _Family(socket.AF_INET6, socket.IPPROTO_ICMPV6, socket.IPPROTO_IPV6, 23, 77, 40, 128, 129)
PING_MARK = 0x6E62  # By which a network policy lets these pings out.
SMALL = 68  # Every link carries a packet of this size.


class Pinger:
    def __init__(self, sock: socket.socket, family: _Family, target: tuple[object, ...]) -> None:
        self._socket, self._family, self._target = sock, family, target

    async def answers(self, size: int, waits_s: tuple[float, ...]) -> bool:
        """Whether an IP packet of this size comes back whole. One is sent before each wait."""
        loop, token, readable = asyncio.get_running_loop(), os.urandom(4), asyncio.Event()
        padding = bytes(min(size, _LARGEST) - self._family.header_bytes - _ECHO.size)
        total = frames.checksum(_ECHO.pack(self._family.request, 0, 0, token) + padding)
        packet = _ECHO.pack(self._family.request, 0, total, token) + padding
        loop.add_reader(self._socket.fileno(), readable.set)
        try:
            for wait_s in waits_s:
                self._send(packet)
                until = loop.time() + wait_s
                while True:
                    readable.clear()
                    if self._has_reply(token, len(packet)):
                        return True
                    if (left_s := until - loop.time()) <= 0:
                        break
                    await wait_until_set(readable, left_s)
        finally:
            loop.remove_reader(self._socket.fileno())
        return False

    def _send(self, packet: bytes) -> None:
        try:
            self._socket.sendto(packet, self._target)
        except OSError as error:
            if error.errno not in (*_NOT_SENT, errno.EAGAIN, errno.EPERM):
                raise

    def _has_reply(self, token: bytes, size: int) -> bool:
        for _ in itertools.repeat(None, 64):  # The socket hears the workload's pings too.
            try:
                data, was_in_fragments, _, sender = self._socket.recvmsg(_LARGEST, 64)
            except BlockingIOError:
                return False
            if self._family is _IPV4:
                data = data[(data[0] & 0xF) * 4 :]
            is_ours = (data[:1], data[4:8]) == (bytes([self._family.reply]), token)
            if (
                is_ours
                and len(data) == size
                and sender[0] == self._target[0]
                and not was_in_fragments
            ):
                return True
        return False


@contextlib.contextmanager
def pinger(ns: Namespace, index: int, source: str, target: str) -> Iterator[Pinger]:
    """Raises OSError, as where the link no longer has the address."""
    family = _IPV6 if ":" in target else _IPV4
    with ns.entered():
        sock = socket.socket(family.family, socket.SOCK_RAW | socket.SOCK_NONBLOCK, family.protocol)
    with sock:
        sock.setsockopt(socket.SOL_SOCKET, _SO_BINDTOIFINDEX, index)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, PING_MARK)
        sock.setsockopt(family.level, family.mtu_discover, _NEVER_FRAGMENT)
        sock.setsockopt(family.level, family.report_fragments, 1)
        sock.bind((source, 0))
        yield Pinger(sock, family, (target, 0, 0, index) if family is _IPV6 else (target, 0))
