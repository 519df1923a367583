"""Many sockets over the one serial port between the host and the guest.

A frame is a stream's number and a payload. The host opens a stream with a frame that holds its
request; after that, payloads are the socket's bytes, and an empty one ends that direction.
"""

import queue
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import BinaryIO

HEADER = struct.Struct("!II")


def in_background(job: Callable[..., object], *args: object) -> threading.Thread:
    thread = threading.Thread(target=job, args=args, daemon=True)
    thread.start()
    return thread


class Channel:
    def __init__(self, reader: BinaryIO, writer: BinaryIO) -> None:
        self._reader, self._writer = reader, writer
        self._lock = threading.RLock()
        self._inboxes: dict[int, queue.SimpleQueue[bytes]] = {}
        self._last_number = 0

    def open(self, request: bytes, sock: socket.socket) -> None:
        """Join `sock` to whatever the other side makes of the request."""
        with self._lock:
            self._last_number += 1
            self._carry(self._last_number, sock)
            self._send(self._last_number, request)

    def serve(self, accept: Callable[[bytes], socket.socket] | None = None) -> None:
        """Deliver frames until the port closes."""
        with suppress(OSError):
            while len(header := self._reader.read(HEADER.size)) == HEADER.size:
                number, size = HEADER.unpack(header)
                payload = self._reader.read(size)
                if number in self._inboxes:
                    (self._inboxes[number] if payload else self._inboxes.pop(number)).put(payload)
                elif accept:
                    self._carry(number, accept(payload))
        for inbox in list(self._inboxes.values()):
            inbox.put(b"")

    def _send(self, number: int, payload: bytes) -> None:
        with self._lock:
            self._writer.write(HEADER.pack(number, len(payload)) + payload)
            self._writer.flush()

    def _carry(self, number: int, sock: socket.socket) -> None:
        # A queue and a thread for each, so that one reader that stalls holds up no other.
        inbox = self._inboxes[number] = queue.SimpleQueue()

        def inward() -> None:
            with suppress(OSError):
                for payload in iter(inbox.get, b""):
                    sock.sendall(payload)
                sock.shutdown(socket.SHUT_WR)

        def outward() -> None:
            with sock:
                other = in_background(inward)
                with suppress(OSError, ValueError):
                    while payload := sock.recv(65536):
                        self._send(number, payload)
                with suppress(OSError, ValueError):  # ValueError: the port has been closed
                    self._send(number, b"")
                other.join()

        in_background(outward)
