"""Counts a gRPC server's clients by relaying their connections. gRPC does not report them."""

import asyncio
import contextlib
from collections.abc import Callable
from pathlib import Path

_READ_BYTES = 2**16


class Relay:
    def __init__(self, server: Path, on_change: Callable[[], object]) -> None:
        self._server, self._on_change = server, on_change
        self.clients = 0

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError):
            # A probe of the socket sends nothing, and does not count as a client.
            if not (preface := await reader.read(_READ_BYTES)):
                return
            answers, requests = await asyncio.open_unix_connection(self._server)
            requests.write(preface)
            self._count(+1)
            try:
                await asyncio.gather(_copy(reader, requests), _copy(answers, writer))
            finally:
                self._count(-1)

    def _count(self, change: int) -> None:
        self.clients += change
        self._on_change()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """Closing the writer also ends the copy that runs the other way."""
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while (data := await reader.read(_READ_BYTES)) and not writer.is_closing():
            writer.write(data)
            await writer.drain()
