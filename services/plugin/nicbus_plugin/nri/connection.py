"""Stays connected to the runtime's NRI socket."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from nicbus import DRIVER
from nicbus.base.backoff import Backoff
from nicbus.base.metrics import Counter
from nicbus_plugin.nri.conversation import dial
from nicbus_plugin.nri.framing import ProtocolError
from nicbus_plugin.nri.session import Hooks, Session

# The runtime takes plugins one at a time, and gives each up to 5 s.
HANDSHAKE_S = 15.0
# The runtime lists its sandboxes anew for each try, and each hung shim adds 2 s to that.
_HANDSHAKES = Backoff(HANDSHAKE_S, 240.0)
_REDIAL = Backoff(0.02, 0.5, 1.5)

_DISCONNECTS = Counter(
    "dranet_driver_nri_plugin_disconnects_total", "Times that an open NRI connection ended."
)
_RECONNECTS = Counter(
    "dranet_driver_nri_plugin_reconnect_attempts_total",
    "Attempts to connect to the runtime's NRI socket, after the first.",
)


def identify_runtime(path: Path) -> str:
    """A text that changes when the runtime restarts, as it then makes its socket anew."""
    try:
        socket = path.stat()
    except OSError:  # It has just stopped.
        return ""
    return f"{socket.st_ino}-{socket.st_mtime_ns}"


class NriConnection:
    """`report` is told whether events are flowing, and from which runtime or why not."""

    def __init__(self, path: Path, hooks: Hooks, report: Callable[[bool, str], None]) -> None:
        self._path, self._hooks, self._report = path, hooks, report
        self.runtime = ""  # The name and version of the runtime that was last connected.

    async def run(self) -> NoReturn:
        failures = timeouts = 0
        while True:
            session = Session(self._hooks)
            try:
                await self._converse(session, _HANDSHAKES.pause_s(timeouts + 1))
                why = f"{session.runtime} closed the NRI connection"
            except (FileNotFoundError, ConnectionRefusedError):
                why = (
                    f"nothing listens on {self._path}: "
                    "check that the container runtime is running and has NRI turned on"
                )
            except TimeoutError:
                timeouts += 1
                why = f"{session.runtime} did not finish the NRI handshake on {self._path}"
            except (OSError, ProtocolError) as error:
                why = f"the NRI connection on {self._path} failed: {error}"
            self._report(False, why)
            failures, timeouts = (1, 0) if session.synchronized else (failures + 1, timeouts)
            if session.synchronized:
                _DISCONNECTS.inc()
            await asyncio.sleep(_REDIAL.pause_s(failures))
            _RECONNECTS.inc()

    async def _converse(self, session: Session, handshake_s: float) -> None:
        async with dial(self._path, session) as conversation:
            async with asyncio.timeout(handshake_s):
                await conversation.handshake(DRIVER)
            self.runtime = session.runtime
            self._report(True, session.runtime)
            await conversation.serve()
