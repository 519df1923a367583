"""The devices that have failed a DeviceClass's `verify`, and so are tainted.

A failure counts only while a class with the config that failed still selects the device. netagent
can't read classes, so the plugin reports their configs' digests for each device that is tainted.
"""

import asyncio
import logging
from typing import NamedTuple

from nicbus.base.tasks import spawn
from nicbus.bus.claim_messages import Allocation, ClassReport
from nicbus.bus.messages import UNREACHABLE, Empty, Unhealthy
from nicbus_netagent.claims.seams import Storage
from nicbus_netagent.claims.store import ClaimStore
from nicbus_netagent.journal.database import JournalError
from nicbus_netagent.verify.seams import Taints
from nicbus_netagent.wire.dhcp_codec import Lease

log = logging.getLogger(__name__)

_FAILED_NOTE, _OUTDATED_NOTE = "failed-checks", "outdated-claims"


class FailedCheck(NamedTuple):
    allocation: Allocation
    lease: Lease | None  # For its router.
    check: str
    message: str


class _Outdated(NamedTuple):
    """A claim's device whose class has changed since the allocation copied its config."""

    claim_uid: str
    device: str
    class_digest: str


class FailedChecks:
    """They are journalled, as a restart of netagent mends no cable."""

    def __init__(self, journal: Storage, store: ClaimStore, taints: Taints) -> None:
        self._journal, self._store, self._taints = journal, store, taints
        self.by_device = dict(journal.note(_FAILED_NOTE, dict[str, FailedCheck]) or {})
        self._outdated = journal.note(_OUTDATED_NOTE, list[_Outdated]) or []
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
        spawn(self._save(_FAILED_NOTE, dict(self.by_device)), "saving failed checks")

    def has_failed(self, allocation: Allocation, check: str) -> bool:
        """Whether the device is tainted for this check of this class."""
        failed = self.by_device.get(allocation.device)
        is_same_class = failed and failed.allocation.class_digest == allocation.class_digest
        return bool(failed and is_same_class and failed.check == check)

    def is_outdated(self, claim_uid: str, allocation: Allocation) -> bool:
        return _Outdated(claim_uid, allocation.device, allocation.class_digest) in self._outdated

    async def take_classes(self, report: ClassReport) -> Empty:
        """Lift the taints of configs that no class has now, and let their claims set no more."""
        outdated = [
            entry
            for entry in self._outdated
            if entry.device not in report.digests and self._store.get(entry.claim_uid)
        ]
        for name, digests in report.digests.items():
            outdated += [
                _Outdated(record.claim.uid, name, device.allocation.class_digest)
                for record, device in self._store.users_of(name)
                if device.allocation.class_checks and device.allocation.class_digest not in digests
            ]
        if outdated != self._outdated:
            self._outdated = outdated
            spawn(self._save(_OUTDATED_NOTE, outdated), "saving outdated claims")
        for name, digests in report.digests.items():
            failed = self.by_device.get(name)
            if failed and failed.allocation.class_digest not in digests:
                log.info("device %s failed a check of a class that has changed since", name)
                self.put(name, None)
        return Empty()

    async def _save(self, note: str, value: object) -> None:
        async with self._saving:
            try:
                await asyncio.to_thread(self._journal.set_note, note, value)
            except JournalError as error:
                log.error("%s", error)
