"""The devices that have failed a DeviceClass's `verify`, and so are tainted."""

import asyncio
import logging
from typing import NamedTuple

from nicbus.base.tasks import spawn
from nicbus.bus.messages import Allocation, Unhealthy
from nicbus_netagent.claims.seams import Storage
from nicbus_netagent.journal.database import JournalError
from nicbus_netagent.verify.seams import Taints
from nicbus_netagent.wire.dhcp_codec import Lease

log = logging.getLogger(__name__)

UNREACHABLE = "Unreachable"
_NOTE = "failed-checks"


class FailedCheck(NamedTuple):
    allocation: Allocation
    lease: Lease | None  # For its router.
    check: str
    message: str


class FailedChecks:
    """They are journalled, as a restart of netagent mends no cable."""

    def __init__(self, journal: Storage, taints: Taints) -> None:
        self._journal, self._taints = journal, taints
        self.by_device = journal.note(_NOTE, dict[str, FailedCheck]) or {}
        self.changed, self._saving = asyncio.Event(), asyncio.Lock()
        for name, failed in self.by_device.items():
            taints.set_failed_check(name, Unhealthy(UNREACHABLE, failed.message))

    def put(self, name: str, failed: FailedCheck | None) -> None:
        if failed == self.by_device.get(name):
            return
        if failed:
            self.by_device[name] = failed
        else:
            del self.by_device[name]
        self._taints.set_failed_check(name, failed and Unhealthy(UNREACHABLE, failed.message))
        self.changed.set()
        spawn(self._save(), "saving failed checks")

    async def _save(self) -> None:
        async with self._saving:
            try:
                await asyncio.to_thread(self._journal.set_note, _NOTE, dict(self.by_device))
            except JournalError as error:
                log.error("%s", error)
