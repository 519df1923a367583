"""A netlink socket that stays in the namespace it was opened in, and the attribute codec.

pyroute2's message classes build and decode the rarer messages. Its sockets are not
used: they can't run under uvloop, and one used from a second thread silently reopens in the
host's namespace. Bulk answers are scanned with `attributes`, which decodes nothing unasked.
"""

import contextlib
import errno
import os
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

from pyroute2.netlink import (
    NLM_F_ACK,
    NLM_F_APPEND,
    NLM_F_CREATE,
    NLM_F_DUMP,
    NLM_F_DUMP_INTR,
    NLM_F_EXCL,
    NLM_F_REPLACE,
    NLM_F_REQUEST,
    NLMSG_DONE,
    NLMSG_ERROR,
)
from pyroute2.netlink.rtnl import RTM_SETLINK

ADD: int = NLM_F_CREATE | NLM_F_EXCL
APPEND: int = NLM_F_CREATE | NLM_F_APPEND
REPLACE: int = NLM_F_CREATE | NLM_F_REPLACE
NESTED = 0x8000

_HEADER = struct.Struct("=IHHII")
_ATTRIBUTE = struct.Struct("=HH")
_SOL_NETLINK, _CAP_ACK, _EXT_ACK, _STRICT_CHECK = 270, 10, 11, 12
_JOIN_GROUP, _LEAVE_GROUP, _LISTEN_ALL_NSID = 1, 2, 8
_SO_SNDBUFFORCE, _SO_RCVBUFFORCE = 32, 33
_F_ACK_TLVS, _ERROR_TEXT = 0x200, 1
_READ_BYTES = 2**17  # A PF's answer that lists its VFs is the largest.
_DUMP_TRIES = 20
# What iavf, i40e and ice answer while a VF resets, as it does after a change of MAC or trust.
_IN_RESET = (errno.EAGAIN, errno.EBUSY, errno.EACCES)
_RESET_S, _RESET_POLL_S = 6.0, 0.1

_Keep = Callable[[bytes], bool] | None


class KernelError(OSError):
    """A refused request, with the kernel's own words where it gave any."""

    def __str__(self) -> str:
        return str(self.strerror)


def walk(data: bytes, offset: int = 0) -> Iterator[tuple[int, bytes]]:
    """The attributes from `offset` on, in order, as (number, value)."""
    end = len(data) - _ATTRIBUTE.size
    while offset <= end:
        size, number = _ATTRIBUTE.unpack_from(data, offset)
        if size < _ATTRIBUTE.size:
            return
        yield number & 0x3FFF, data[offset + 4 : offset + size]
        offset += (size + 3) & ~3


def attributes(data: bytes, offset: int = 0) -> dict[int, bytes]:
    return dict(walk(data, offset))


def attribute(number: int, value: bytes) -> bytes:
    return _ATTRIBUTE.pack(4 + len(value), number) + value + b"\0" * (-len(value) % 4)


def u32(value: int) -> bytes:
    return value.to_bytes(4, sys.byteorder)


def integer(value: bytes | None) -> int:
    return int.from_bytes(value or b"", sys.byteorder)


def text(value: bytes | None) -> str:
    return (value or b"").partition(b"\0")[0].decode(errors="replace")


def encode(message_class: Any, attrs: Iterable[tuple[str, object]] = (), **fields: object) -> bytes:
    """A payload built by a pyroute2 message class. Attributes whose value is None are left out."""
    message = message_class()
    message.update(fields)
    message["attrs"] = [[name, value] for name, value in attrs if value is not None]
    message.encode()
    return bytes(message.data[_HEADER.size : message["header"]["length"]])


def decode(message_class: Any, payload: bytes) -> Any:
    """A payload read by a pyroute2 message class."""
    message = message_class(_HEADER.pack(_HEADER.size + len(payload), 0, 0, 0, 0) + payload)
    message.decode()
    return message


def _split(data: bytes) -> Iterator[tuple[int, int, int, bytes]]:
    offset = 0
    while offset < len(data):
        size, kind, flags, sequence, _ = _HEADER.unpack_from(data, offset)
        yield kind, flags, sequence, data[offset + _HEADER.size : offset + size]
        offset += (size + 3) & ~3


def _check(kind: int, flags: int, payload: bytes) -> None:
    if (code := -struct.unpack_from("=i", payload)[0] if payload else 0) <= 0:
        return
    message, start = os.strerror(code), 4 + _HEADER.size * (kind == NLMSG_ERROR)
    if flags & _F_ACK_TLVS and (detail := text(attributes(payload, start).get(_ERROR_TEXT))):
        message = f"{detail.rstrip('.')} ({message})"
    raise KernelError(code, message)


class Netlink:
    """Belongs to the opening thread's network namespace. Any thread may then use it.

    A variable called `rtnl`, like `Namespace.route`, is a socket of the routing family.
    """

    def __init__(self, protocol: int = socket.NETLINK_ROUTE, groups: int = 0) -> None:
        self._socket = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)
        self._lock = threading.Lock()
        self._sequence = 0
        self._reset_s = 0.0
        # Strict checking makes the kernel honour a dump's filter.
        for option in (_CAP_ACK, _EXT_ACK, _STRICT_CHECK):
            self._socket.setsockopt(_SOL_NETLINK, option, 1)
        self._socket.bind((0, groups))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._socket.close()

    def fileno(self) -> int:
        return self._socket.fileno()

    def make_room(self, size_bytes: int) -> None:
        """Let this many bytes of events wait, whatever the system's limit."""
        self._socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, size_bytes)

    def set_member(self, group: int, is_member: bool) -> None:
        self._socket.setsockopt(_SOL_NETLINK, _JOIN_GROUP if is_member else _LEAVE_GROUP, group)

    def hear_numbered_namespaces(self) -> None:
        """Get the groups' events also from each namespace that this one has a number for."""
        self._socket.setsockopt(_SOL_NETLINK, _LISTEN_ALL_NSID, 1)

    def send_batch(self, messages: Sequence[tuple[int, int, bytes]]) -> None:
        """Send each (kind, flags, payload) in one call. Raises KernelError, for the first refusal.

        None asks for an answer. The kernel works during the call, so any refusal is there after it.
        """
        with self._lock:
            first = self._sequence % 2**30 + 1
            self._sequence = first + len(messages)
            data = b"".join(
                _HEADER.pack(_HEADER.size + len(body), kind, flags | NLM_F_REQUEST, number, 0)
                + body
                for number, (kind, flags, body) in enumerate(messages, first)
            )
            if len(data) > _READ_BYTES:
                self._socket.setsockopt(socket.SOL_SOCKET, _SO_SNDBUFFORCE, len(data))
            self._socket.send(data)
            for kind, flags, _, body in self._drain():
                _check(kind, flags, body)

    def _drain(self) -> list[tuple[int, int, int, bytes]]:
        """The answers that wait. If there were too many, the first are kept."""
        answers: list[tuple[int, int, int, bytes]] = []
        while True:
            try:
                answers += _split(self._socket.recv(_READ_BYTES, socket.MSG_DONTWAIT))
            except BlockingIOError:
                return answers
            except OSError as error:
                if error.errno != errno.ENOBUFS:
                    raise

    def request(self, kind: int, payload: bytes, flags: int = 0) -> list[bytes]:
        """Send one message and return the payloads of its answers. Raises KernelError."""
        deadline = time.monotonic() + self._reset_s * (kind == RTM_SETLINK)
        while True:
            try:
                return self._exchange(kind, payload, flags | NLM_F_ACK)[0]
            except KernelError as error:
                if error.errno not in _IN_RESET or time.monotonic() >= deadline:
                    raise
            time.sleep(_RESET_POLL_S)

    @contextlib.contextmanager
    def retrying_resets(self) -> Iterator[None]:
        """Repeat, for a few seconds, each change of a link that a driver in reset may refuse."""
        self._reset_s = _RESET_S
        try:
            yield
        finally:
            self._reset_s = 0.0

    def dump(self, kind: int, payload: bytes, keep: _Keep = None) -> list[bytes]:
        """A consistent dump: one that a change interrupted is taken again.

        `keep` picks answers as they come, so that a large table is never in memory whole.
        """
        for _ in range(_DUMP_TRIES):
            answers, interrupted = self._exchange(kind, payload, NLM_F_DUMP, keep)
            if not interrupted:
                return answers
        raise KernelError(errno.EAGAIN, "the kernel's tables kept changing while they were read")

    def events(self, most: int = sys.maxsize) -> list[tuple[int, bytes]]:
        """What the groups have sent, without waiting. ENOBUFS means that some were lost."""
        messages: list[tuple[int, bytes]] = []
        with contextlib.suppress(BlockingIOError):
            while len(messages) < most:
                data = self._socket.recv(_READ_BYTES, socket.MSG_DONTWAIT)
                messages += ((kind, payload) for kind, _, _, payload in _split(data))
        return messages

    def _exchange(
        self, kind: int, payload: bytes, flags: int, keep: _Keep = None
    ) -> tuple[list[bytes], bool]:
        answers: list[bytes] = []
        interrupted = False
        with self._lock:
            self._sequence = self._sequence % 2**31 + 1
            size = _HEADER.size + len(payload)
            header = _HEADER.pack(size, kind, flags | NLM_F_REQUEST, self._sequence, 0)
            self._socket.send(header + payload)
            while True:
                for answer_kind, answer_flags, sequence, body in _split(
                    self._socket.recv(_READ_BYTES)
                ):
                    if sequence != self._sequence:
                        continue
                    interrupted |= bool(answer_flags & NLM_F_DUMP_INTR)
                    if answer_kind in (NLMSG_ERROR, NLMSG_DONE):
                        _check(answer_kind, answer_flags, body)
                        return answers, interrupted
                    if keep is None or keep(body):
                        answers.append(body)
