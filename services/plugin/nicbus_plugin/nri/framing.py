"""NRI's two layers of framing, free of I/O: a multiplexer whose channels each carry ttrpc."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

PLUGIN_CHANNEL = 1  # The runtime calls, the plugin answers.
RUNTIME_CHANNEL = 2  # The plugin calls, the runtime answers.

REQUEST, RESPONSE = 1, 2

MAX_FRAME_BYTES = 16 * 2**20
MAX_BODY_BYTES = 4 * 2**20
# The runtime reads through a buffer of this size, and hangs up on a frame that does not fit.
MAX_SENT_FRAME_BYTES = 4096

_FRAME = struct.Struct(">II")  # Channel, length.
_HEADER = struct.Struct(">IIBB")  # Length, stream, kind, flags.


class ProtocolError(Exception):
    """The connection is of no further use."""


class Message(NamedTuple):
    channel: int
    stream: int
    kind: int
    body: bytes | None  # None if the body was too large, and was dropped.


def encode(channel: int, stream: int, kind: int, body: bytes) -> bytes:
    data = _HEADER.pack(len(body), stream, kind, 0) + body
    step = MAX_SENT_FRAME_BYTES
    parts = (data[start : start + step] for start in range(0, len(data), step))
    return b"".join(_FRAME.pack(channel, len(part)) + part for part in parts)


class _Channel:
    def __init__(self, number: int) -> None:
        self._number = number
        self._buffer = bytearray()
        self._to_drop = 0

    @property
    def is_empty(self) -> bool:
        return not (self._buffer or self._to_drop)

    def feed(self, data: bytes | bytearray) -> Iterator[Message]:
        buffer = self._buffer
        buffer += data
        while True:
            dropped = min(self._to_drop, len(buffer))
            del buffer[:dropped]
            self._to_drop -= dropped
            if len(buffer) < _HEADER.size:
                return
            size, stream, kind, _ = _HEADER.unpack_from(buffer)
            end = _HEADER.size + size
            if size <= MAX_BODY_BYTES and len(buffer) < end:
                return
            self._to_drop = end
            body = bytes(buffer[_HEADER.size : end]) if size <= MAX_BODY_BYTES else None
            yield Message(self._number, stream, kind, body)


class Decoder:
    """Takes the socket's bytes, cut anywhere. It never holds more than a frame and two bodies."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._channels = {number: _Channel(number) for number in (PLUGIN_CHANNEL, RUNTIME_CHANNEL)}

    @property
    def is_empty(self) -> bool:
        """Whether it holds no part of a message."""
        return not self._buffer and all(channel.is_empty for channel in self._channels.values())

    def feed(self, data: bytes) -> list[Message]:
        buffer = self._buffer
        buffer += data
        messages: list[Message] = []
        while len(buffer) >= _FRAME.size:
            number, size = _FRAME.unpack_from(buffer)
            if size > MAX_FRAME_BYTES:
                # Skipping it would leave a hole in its channel's stream.
                raise ProtocolError(f"a frame of {size} bytes came; the limit is {MAX_FRAME_BYTES}")
            if len(buffer) < (end := _FRAME.size + size):
                break
            if channel := self._channels.get(number):
                messages += channel.feed(buffer[_FRAME.size : end])
            del buffer[:end]
        return messages
