"""The claims as the running netagent knows them, and the one function that changes them."""

import asyncio
import functools
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, NoReturn

from msgspec.structs import replace

from nicbus.base.tasks import do_nothing, until_next_s, wait_until_set
from nicbus.bus.messages import Code, Ref, Refused
from nicbus_netagent.claims.phases import Phase, check_transition, phase_of
from nicbus_netagent.claims.seams import Storage
from nicbus_netagent.journal.records import ClaimRecord, DeviceRecord

log = logging.getLogger(__name__)

_FLUSH_AFTER_S = 0.5  # One flush then serves all of a pod's start.
_CHECK_EVERY_S, _CHECK_IF_EMPTY_S = 2.0, 20.0


class _Waiter(NamedTuple):
    written: asyncio.Future[None]
    required: tuple[ClaimRecord, ...]


class ClaimStore:
    """A change shows here at once, and reaches the journal later.

    One thread commits all that has changed since its last commit, so the journal always holds a
    state that the node was in.
    """

    def __init__(self, journal: Storage, boot_id: str) -> None:
        self.boot_id = boot_id
        self.on_users_changed: Callable[[str], object] = do_nothing  # With a device's name.
        self.on_rewritten: Callable[[str], object] = do_nothing  # With the words for an Event.
        self._writer = ThreadPoolExecutor(1, "journal")
        self._journal = journal
        self._records: dict[str, ClaimRecord] = {}
        # Claim uids. Dicts stand in for sets, whose order would differ from run to run.
        self._by_device: dict[str, dict[str, None]] = {}
        self._by_sandbox: dict[str, dict[str, None]] = {}
        self._unwritten: dict[str, None] = {}
        self._writing: dict[str, None] = {}
        self._undo: dict[str, ClaimRecord | None] = {}  # What a required write replaces.
        self._waiters: list[_Waiter] = []
        self._is_writing, self._last_error = False, ""
        self._unflushed, self._has_claims = asyncio.Event(), asyncio.Event()
        for uid, record in journal.records.items():
            self._put(uid, _after_restart(record, boot_id))

    def __iter__(self) -> Iterator[ClaimRecord]:
        return iter(list(self._records.values()))

    def __getitem__(self, uid: str) -> ClaimRecord:
        return self._records[uid]

    def get(self, uid: str) -> ClaimRecord | None:
        return self._records.get(uid)

    def get_or_new(self, claim: Ref) -> ClaimRecord:
        return self._records.get(claim.uid) or ClaimRecord(claim, self.boot_id)

    def settled(self, uid: str) -> ClaimRecord | None:
        """The record without a change that a failed write may yet take back."""
        return self._undo.get(uid, self._records.get(uid))

    def phase(self, record: ClaimRecord | None) -> Phase:
        return phase_of(record, self.boot_id)

    def is_released(self, record: ClaimRecord) -> bool:
        """Whether its holds may be given up. Until the release is on disk, a crash would bring
        the claim back prepared, with an address that it no longer holds."""
        is_written = not any(record.claim.uid in uids for uids in (self._unwritten, self._writing))
        return record.released and not record.devices and is_written

    def device_names(self) -> list[str]:
        return list(self._by_device)

    def users_of(self, name: str) -> Iterator[tuple[ClaimRecord, DeviceRecord]]:
        """The claims that have this device now, each with its record of it."""
        for uid in self._by_device.get(name, ()):
            record = self._records[uid]
            yield from ((record, device) for device in record.devices if device.name == name)

    def sandbox_ids(self) -> list[str]:
        return list(self._by_sandbox)

    def in_sandbox(self, sandbox_id: str) -> list[str]:
        return list(self._by_sandbox.get(sandbox_id, ()))

    def devices_in(self, sandbox_id: str) -> list[DeviceRecord]:
        return [device for uid in self.in_sandbox(sandbox_id) for device in self[uid].devices]

    def transition(self, *records: ClaimRecord, required: bool) -> asyncio.Future[None]:
        """Replace claims' records, all or none. The future ends once the write has been tried.

        A step that takes something is `required` to be on disk first: if the write fails, the
        change is taken back and the future raises Refused. Have the claim's lock for it. A step
        that gives back must not depend on the disk: it stands, and is written when it can be.
        """
        for record in records:
            check_transition(self.get(record.claim.uid), record, self.boot_id)
        for record in records:
            uid = record.claim.uid
            if required:
                self._undo[uid] = self.get(uid)
            self._put(uid, record if record.devices or record.holds or record.sandbox else None)
            self._unwritten[uid] = None
        written = asyncio.get_running_loop().create_future()
        self._waiters.append(_Waiter(written, records if required else ()))
        if not self._is_writing:
            self._write()
        return written

    async def until_next_check(self) -> None:
        """The pause between periodic checks, which is longer while the node has no claim."""
        if not (self._records or self._unwritten):
            self._has_claims.clear()
            if not await wait_until_set(self._has_claims, until_next_s(_CHECK_IF_EMPTY_S)):
                return
        await asyncio.sleep(_CHECK_EVERY_S)

    async def keep_checking(self) -> NoReturn:
        """Write what a full disk held back, and the whole journal if it has vanished."""
        while True:
            await self.until_next_check()
            await self.transition(required=False)

    async def keep_flushing(self) -> NoReturn:
        while True:
            await self._unflushed.wait()
            await asyncio.sleep(_FLUSH_AFTER_S)
            self._unflushed.clear()
            try:
                await asyncio.to_thread(self._journal.flush)
            except OSError as error:
                log.error("can't flush the journal: %s", error)

    def _write(self) -> None:
        changes = {uid: self.get(uid) for uid in self._unwritten}
        ended = functools.partial(self._write_ended, self._unwritten, self._waiters)
        self._writing = self._unwritten
        self._is_writing, self._unwritten, self._waiters = True, {}, []
        loop = asyncio.get_running_loop()
        loop.run_in_executor(self._writer, self._journal.commit, changes).add_done_callback(ended)

    def _write_ended(
        self, uids: dict[str, None], waiters: list[_Waiter], commit: asyncio.Future[str]
    ) -> None:
        self._is_writing, self._writing = False, {}
        if commit.cancelled():
            return
        if error := commit.exception():
            self._unwritten |= uids
            if str(error) != self._last_error:
                log.error("%s", error)
        elif notice := commit.result():
            self.on_rewritten(notice)
        if uids and not error:
            self._unflushed.set()
        self._last_error = str(error or "")
        for written, required in waiters:
            for record in required:
                uid = record.claim.uid
                before = self._undo.pop(uid, None)
                if error and self.get(uid) is record:
                    self._put(uid, before)
            if written.cancelled():
                continue
            if error and required:
                message = f"{error}: free some space on that disk, or mend it"
                written.set_exception(Refused(Code.UNAVAILABLE, message))
            else:
                written.set_result(None)
        if self._waiters:
            self._write()

    def _put(self, uid: str, record: ClaimRecord | None) -> None:
        before = self.get(uid)
        if record:
            self._records[uid] = record
            self._has_claims.set()
        elif before:
            del self._records[uid]
        _reindex(self._by_sandbox, uid, _sandbox_id(before), _sandbox_id(record))
        for name in _reindex(self._by_device, uid, self._names(before), self._names(record)):
            self.on_users_changed(name)

    def _names(self, record: ClaimRecord | None) -> list[str]:
        is_current = record and record.boot_id == self.boot_id
        return [device.name for device in record.devices] if record and is_current else []


def _sandbox_id(record: ClaimRecord | None) -> list[str]:
    return [record.sandbox.id] if record and record.sandbox else []


def _reindex(
    index: dict[str, dict[str, None]], uid: str, old: list[str], new: list[str]
) -> list[str]:
    """Returns the keys whose entries changed."""
    changed = [key for key in dict.fromkeys(old + new) if (key in old) != (key in new)]
    for key in changed:
        if key in new:
            index.setdefault(key, {})[uid] = None
        else:
            del index[key][uid]
            if not index[key]:
                del index[key]
    return changed


def _after_restart(record: ClaimRecord, boot_id: str) -> ClaimRecord:
    if record.boot_id == boot_id:
        return replace(record, restoring=record.half_done)
    # A reboot undid everything. What the devices were stays, to know them again.
    devices = tuple(
        replace(device, needs_restore=False, interface=None) for device in record.devices
    )
    return ClaimRecord(
        record.claim, record.boot_id, devices, record.holds, released=record.released
    )
