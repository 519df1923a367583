"""A live DraNet writes the same pool, and the two would undo each other's writes without end."""

import asyncio
import time

from nicbus.bus import subjects
from nicbus.messages import AskStatus, Check, Refused
from nicbus.service import Service

CHECK = "dranet"
# How long the plugin, which looks for DraNet, gets to start and say what it found.
PLUGIN_START_S = 5.0


class Rival:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._patient_until = time.monotonic() + PLUGIN_START_S

    async def _ask(self) -> Check | None:
        try:
            status = await self._service.bus.request(subjects.status("plugin"), AskStatus(), 0.25)
        except Refused:
            return None
        return next((check for check in status.checks if check.name == CHECK), None)

    async def wait_until_gone(self, *, patient: bool) -> bool:
        """True if there was a wait. `patient` is for slices that nicbus has never written."""
        waited = live = False
        while True:
            check = await self._ask()
            if check is not None:
                live = not check.ok
                self._service.check(CHECK, check.ok, check.message)
            unsure = check is None and patient and time.monotonic() < self._patient_until
            if not live and not unsure:
                return waited
            waited = True
            await asyncio.sleep(0.1 if time.monotonic() < self._patient_until else 1)
