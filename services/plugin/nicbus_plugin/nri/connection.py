"""Stays connected to the runtime's NRI socket."""

import asyncio
import select
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from nicbus.backoff import Backoff
from nicbus_plugin.nri.framing import Decoder, ProtocolError
from nicbus_plugin.nri.session import Hooks, Session, registration

# The runtime takes plugins one at a time, and gives each up to 5 s.
HANDSHAKE_S = 15.0
_REDIAL = Backoff(0.02, 0.5, 1.5)


class NriConnection:
    """`report` is told whether events are flowing, and from which runtime or why not."""

    def __init__(self, path: Path, hooks: Hooks, report: Callable[[bool, str], None]) -> None:
        self._path, self._hooks, self._report = path, hooks, report
        self.runtime = ""  # The name and version of the last one that it was connected to.

    async def run(self) -> NoReturn:
        failures = 0
        while True:
            session = Session(self._hooks)
            try:
                await self._converse(session)
                why = f"{session.runtime} closed the NRI connection"
            except (FileNotFoundError, ConnectionRefusedError):
                why = (
                    f"nothing listens on {self._path}: "
                    "check that the container runtime is running and has NRI turned on"
                )
            except TimeoutError:
                why = f"{session.runtime} did not finish the NRI handshake on {self._path}"
            except (OSError, ProtocolError) as error:
                why = f"the NRI connection on {self._path} failed: {error}"
            self._report(False, why)
            failures = 1 if session.synchronized else failures + 1
            await asyncio.sleep(_REDIAL.pause_s(failures))

    async def _converse(self, session: Session) -> None:
        reader, writer = await asyncio.open_unix_connection(self._path)
        try:
            hung_up = select.poll()
            hung_up.register(writer.get_extra_info("socket").fileno(), select.POLLRDHUP)
            decoder = Decoder()
            writer.write(registration())
            async with asyncio.timeout(HANDSHAKE_S) as handshake:
                while data := await reader.read(2**16):
                    for message in decoder.feed(data):
                        # A plugin that was frozen wakes to calls that the runtime has given up.
                        if writer.is_closing() or hung_up.poll(0):
                            return
                        answer = await session.receive(message)
                        if not writer.is_closing():
                            writer.write(answer)
                    if session.synchronized and handshake.when() is not None:
                        handshake.reschedule(None)
                        self.runtime = session.runtime
                        self._report(True, session.runtime)
        finally:
            writer.close()
