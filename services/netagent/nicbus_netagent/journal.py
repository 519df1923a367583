"""The journal: one SQLite file with a row for each claim, written before the kernel is.

A commit that has returned survives a crash of netagent. Only a power cut can lose one, and that
undoes the work in the kernel too. So a commit waits for the disk only where it records a hold,
which is outside the node; `flush` sees to the rest.
"""

import contextlib
import fcntl
import os
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from nicbus_netagent.records import ClaimRecord

T = TypeVar("T")

VERSION = 1
FILE_NAME = "journal.db"

_SCHEMA = f"""
BEGIN;
CREATE TABLE claims (uid TEXT PRIMARY KEY, record BLOB NOT NULL);
CREATE TABLE notes (name TEXT PRIMARY KEY, value BLOB NOT NULL);
PRAGMA user_version = {VERSION};
COMMIT;
"""
_DAMAGE = ("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")
_decoder = msgspec.json.Decoder(ClaimRecord)


class JournalError(Exception):
    pass


class Journal:
    """Opening reads every record into `records`, and says in `damage` what had to be set aside."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / FILE_NAME
        self.records: dict[str, ClaimRecord] = {}
        self.damage: list[str] = []
        self.on_write: Callable[[], object] = tuple
        self._durable = False
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lock = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._open_or_replace()
        except BlockingIOError:
            raise JournalError(f"a running netagent holds {self.path}: stop it first") from None
        except (OSError, sqlite3.Error) as error:
            raise JournalError(f"can't open the journal {self.path}: {error}") from None

    def close(self) -> None:
        self._db.close()
        os.close(self._lock)

    def _open_or_replace(self) -> None:
        try:
            self._open()
        except sqlite3.DatabaseError as error:
            if not getattr(error, "sqlite_errorname", "SQLITE_CORRUPT").startswith(_DAMAGE):
                raise
            aside = self._aside()
            for suffix in ("", "-wal", "-shm"):
                with contextlib.suppress(FileNotFoundError):
                    os.rename(f"{self.path}{suffix}", f"{aside}{suffix}")
            self._db.close()
            self.damage.append(f"the journal is corrupt ({error}) and was set aside as {aside}")
            salvaged, self.records = self.records, {}
            self._open()
            for record in salvaged.values():
                self.save(record)

    def _aside(self) -> Path:
        return self.path.with_name(f"{FILE_NAME}.corrupt-{time.time_ns()}")

    def _open(self) -> None:
        if self.path.exists():
            self._refuse_newer()
        self._db = sqlite3.connect(self.path, isolation_level=None)
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = NORMAL")
        if not self._db.execute("PRAGMA user_version").fetchone()[0]:
            self._db.executescript(_SCHEMA)
        unreadable = []
        for uid, body in self._db.execute("SELECT uid, CAST(record AS BLOB) FROM claims"):
            try:
                self.records[uid] = _decoder.decode(body)
            except (msgspec.DecodeError, UnicodeError, TypeError) as error:
                unreadable.append((uid, body, error))
        if (verdict := self._db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(verdict)
        for uid, body, why in unreadable:
            (aside := self._aside()).write_bytes(body or b"")
            self.delete(uid)
            self.damage.append(f"the record of claim {uid} is corrupt ({why}); it is now {aside}")

    def _refuse_newer(self) -> None:
        # Read-only, since merely closing a writable connection folds the log into the file.
        self._db = sqlite3.connect(f"{self.path.absolute().as_uri()}?mode=ro", uri=True)
        with contextlib.closing(self._db):
            version = self._db.execute("PRAGMA user_version").fetchone()[0]
        if version > VERSION:
            raise JournalError(
                f"{self.path} has format {version}, and this nicbus reads up to {VERSION}: run "
                "the newer release again, or empty the node with its `nicbus cleanup`"
            )

    def _write(self, statement: str, *values: object, durable: bool = False) -> None:
        try:
            if durable != self._durable:
                self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                self._durable = durable
            self._db.execute(statement, values)
        except sqlite3.Error as error:
            raise JournalError(f"can't write the journal {self.path}: {error}") from None
        self.on_write()

    def flush(self) -> None:
        """Wait until the disk has every commit. Any thread may call it."""
        log = os.open(f"{self.path}-wal", os.O_RDONLY)
        try:
            os.fdatasync(log)
        finally:
            os.close(log)

    def save(self, record: ClaimRecord) -> None:
        before = self.records.get(record.claim.uid)
        self._write(
            "INSERT INTO claims (uid, record) VALUES (?, ?)"
            " ON CONFLICT (uid) DO UPDATE SET record = excluded.record",
            record.claim.uid,
            msgspec.json.encode(record),
            durable=any(hold not in (before.holds if before else ()) for hold in record.holds),
        )
        self.records[record.claim.uid] = record

    def delete(self, uid: str) -> None:
        self._write("DELETE FROM claims WHERE uid = ?", uid)
        self.records.pop(uid, None)

    def note(self, name: str, kind: type[T]) -> T | None:
        """A fact that is not about a claim, and that can be learnt again if it is lost."""
        with contextlib.suppress(sqlite3.Error, msgspec.DecodeError):
            for (value,) in self._db.execute("SELECT value FROM notes WHERE name = ?", (name,)):
                return msgspec.json.decode(value, type=kind)
        return None

    def set_note(self, name: str, value: object) -> None:
        body = msgspec.json.encode(value)
        self._write("INSERT OR REPLACE INTO notes (name, value) VALUES (?, ?)", name, body)
