"""One connection to the runtime's NRI socket: it reads the calls, and writes their answers."""

import asyncio
import contextlib
import select
import time
from collections.abc import AsyncIterator
from pathlib import Path

from nicbus_plugin.nri.framing import Decoder, ProtocolError
from nicbus_plugin.nri.session import Session, registration

_READ_BYTES = 2**16
_LOOK_S = 0.1  # How precisely a handshake knows when the runtime's call came.


class Conversation:
    def __init__(
        self, session: Session, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._session, self._reader, self._writer = session, reader, writer
        self._decoder = Decoder()
        self._hung_up = select.poll()
        self._hung_up.register(writer.get_extra_info("socket").fileno(), select.POLLRDHUP)

    async def handshake(self, name: str) -> None:
        self._writer.write(registration(name))
        while not self._session.synchronized:
            began_at = time.monotonic()
            try:
                async with asyncio.timeout(_LOOK_S):
                    data = await self._reader.read(_READ_BYTES)
            except TimeoutError:
                if self._decoder.is_empty:
                    self._session.note_silence(began_at)
                continue
            if not await self._answer(data):
                raise ProtocolError("the runtime closed the connection")

    async def serve(self) -> None:
        """Until the runtime hangs up."""
        while await self._answer(await self._reader.read(_READ_BYTES)):
            pass

    async def _answer(self, data: bytes) -> bool:
        """False once the runtime has hung up."""
        for message in self._decoder.feed(data):
            # A plugin that was frozen wakes to calls that the runtime has given up.
            if self._writer.is_closing() or self._hung_up.poll(0):
                return False
            answer = await self._session.receive(message)
            if not self._writer.is_closing():
                self._writer.write(answer)
        return bool(data)


@contextlib.asynccontextmanager
async def dial(path: Path, session: Session) -> AsyncIterator[Conversation]:
    reader, writer = await asyncio.open_unix_connection(path)
    try:
        yield Conversation(session, reader, writer)
    finally:
        writer.close()
