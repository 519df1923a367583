"""The journal's records as the running netagent sees them."""

import asyncio
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from msgspec.structs import replace

from nicbus.messages import Code, Ref, Refused
from nicbus_netagent.journal import Journal, JournalError
from nicbus_netagent.records import ClaimRecord, DeviceRecord

log = logging.getLogger(__name__)

_FLUSH_AFTER_S = 0.5  # One flush then serves all of a pod's start.


def read_boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


class Ledger:
    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.boot_id = read_boot_id()
        self._records = journal.records
        self._unsaved: set[str] = set()
        for uid, record in self._records.items():
            if record.boot_id != self.boot_id:
                # A reboot undid everything. What the devices were stays, to know them again.
                home = record.with_devices(
                    range(len(record.devices)), needs_restore=False, interface=None
                )
                self._records[uid] = replace(
                    home, prepared=False, attached=False, adopted=False, sandbox=None
                )

    def __iter__(self) -> Iterator[ClaimRecord]:
        return iter(list(self._records.values()))

    def __getitem__(self, uid: str) -> ClaimRecord:
        return self._records[uid]

    def get(self, uid: str) -> ClaimRecord | None:
        return self._records.get(uid)

    def get_or_new(self, claim: Ref) -> ClaimRecord:
        return self._records.get(claim.uid) or ClaimRecord(claim, self.boot_id)

    def present(self) -> Iterator[tuple[ClaimRecord, DeviceRecord]]:
        """Every device recorded in this boot, with its claim."""
        for record in self:
            if record.boot_id == self.boot_id:
                yield from ((record, device) for device in record.devices)

    def in_sandbox(self, sandbox_id: str) -> list[ClaimRecord]:
        return [record for record in self if record.sandbox and record.sandbox.id == sandbox_id]

    def save(self, record: ClaimRecord) -> ClaimRecord:
        """For a step away from home, which must not be taken unless it is on disk."""
        try:
            # After a crash, an outdated row would have its device restored from under this claim.
            for uid in self._unsaved - {record.claim.uid}:
                self._write(self._records[uid])
            self._write(record)
        except JournalError as error:
            message = f"{error}: free some space on that disk, or mend it"
            raise Refused(Code.UNAVAILABLE, message) from None
        return record

    def save_if_possible(self, record: ClaimRecord) -> ClaimRecord:
        """For a step towards home, which a full disk must not hold up. `catch_up` tries again."""
        try:
            self._write(record)
        except JournalError as error:
            log.error("%s", error)
            self._records[record.claim.uid] = record
            self._unsaved.add(record.claim.uid)
        return record

    def catch_up(self) -> bool:
        """True once the disk has all that is known."""
        for uid in list(self._unsaved):
            self.save_if_possible(self._records[uid])
        return not self._unsaved

    async def keep_flushing(self) -> NoReturn:
        written = asyncio.Event()
        self.journal.on_write = written.set
        while True:
            await written.wait()
            await asyncio.sleep(_FLUSH_AFTER_S)
            written.clear()
            try:
                await asyncio.to_thread(self.journal.flush)
            except OSError as error:
                log.error("can't flush the journal %s: %s", self.journal.path, error)

    def _write(self, record: ClaimRecord) -> None:
        if record.devices or record.holds or record.sandbox:
            self.journal.save(record)
        else:
            self.journal.delete(record.claim.uid)
        self._unsaved.discard(record.claim.uid)
