"""The journal: one SQLite file with a row for each claim, written before the kernel is.

A commit that has returned survives a crash of netagent. Only a power cut can lose one, and that
undoes the work in the kernel too. So a commit waits for the disk only where it records a hold,
which is outside the node; `flush` sees to the rest.
"""

import contextlib
import fcntl
import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec

from nicbus.settings.model import Settings
from nicbus_netagent.journal.records import ClaimRecord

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
_SAVE = (
    "INSERT INTO claims (uid, record) VALUES (?, ?)"
    " ON CONFLICT (uid) DO UPDATE SET record = excluded.record"
)
_DELETE = "DELETE FROM claims WHERE uid = ?"
_SET_NOTE = "INSERT OR REPLACE INTO notes (name, value) VALUES (?, ?)"
_CACHE_KIB = 128  # Rows are read only at the start, and SQLite would keep 2 MiB of them.
_SUFFIXES = ("", "-wal", "-shm")
_decoder = msgspec.json.Decoder(ClaimRecord)


class JournalError(Exception):
    pass


_Statement = tuple[str, tuple[object, ...]]


class Journal:
    """Opening reads every record into `records`, and says in `damage` what had to be set aside.

    `spare` takes the journal if its folder is deleted and can't be made again, as a mount can't.
    """

    def __init__(self, folder: Path, spare: Path | None = None) -> None:
        self.path, self._spare = folder / FILE_NAME, spare
        self.records: dict[str, ClaimRecord] = {}
        self.damage: list[str] = []
        self._notes: dict[str, bytes] = {}
        self._mutex, self._lock, self._notice = threading.Lock(), -1, ""
        with self._errors("open"):
            self._take_lock()
            self._open_or_replace()
            self._files: object = self._stat_files()

    @property
    def is_in_spare(self) -> bool:
        return self.path.parent == self._spare

    def close(self) -> None:
        self._db.close()
        os.close(self._lock)

    @contextlib.contextmanager
    def _errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except BlockingIOError:
            raise JournalError(f"a running netagent holds {self.path}: stop it first") from None
        except (OSError, sqlite3.Error) as error:
            raise JournalError(f"can't {verb} the journal {self.path}: {error}") from None

    def _take_lock(self) -> None:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(self.path.with_name("lock"), os.O_RDWR | os.O_CREAT, 0o600)
        try:
            if self._lock < 0 or not os.path.sameopenfile(lock, self._lock):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._lock_inode = os.fstat(lock).st_ino
                lock, self._lock = self._lock, lock
        finally:
            if lock >= 0:
                os.close(lock)

    def _stat_files(self) -> object:
        """What changes if anyone else replaces or overwrites a file. None if one is gone."""
        try:
            db, log = os.stat(self.path), os.stat(f"{self.path}-wal")
        except (FileNotFoundError, NotADirectoryError):
            return None
        return db.st_ino, db.st_size, db.st_mtime_ns, log.st_ino, log.st_size

    def _has_lock(self) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return os.stat(self.path.with_name("lock")).st_ino == self._lock_inode
        return False

    def _open_or_replace(self) -> None:
        try:
            self._open()
        except sqlite3.DatabaseError as error:
            if not getattr(error, "sqlite_errorname", "SQLITE_CORRUPT").startswith(_DAMAGE):
                raise
            aside = self._set_aside("corrupt")
            self._db.close()
            self.damage.append(f"the journal is corrupt ({error}) and was set aside as {aside}")
            self._open()
            self._write_all()

    def _aside(self, why: str) -> Path:
        return self.path.with_name(f"{FILE_NAME}.{why}-{time.time_ns()}")

    def _set_aside(self, why: str) -> Path:
        aside = self._aside(why)
        for suffix in _SUFFIXES:
            with contextlib.suppress(FileNotFoundError):
                os.rename(f"{self.path}{suffix}", f"{aside}{suffix}")
        return aside

    def _open(self) -> None:
        if self.path.exists():
            self._refuse_newer()
        # A cached statement would keep its last record, which may have any number of routes.
        self._db = sqlite3.connect(
            self.path, isolation_level=None, check_same_thread=False, cached_statements=0
        )
        self._durable = False
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = NORMAL")
        self._db.execute(f"PRAGMA cache_size = -{_CACHE_KIB}")
        if not self._db.execute("PRAGMA user_version").fetchone()[0]:
            self._db.executescript(_SCHEMA)
        unreadable = []
        for uid, body in self._db.execute("SELECT uid, CAST(record AS BLOB) FROM claims"):
            try:
                self.records[uid] = _decoder.decode(body)
            except (msgspec.DecodeError, UnicodeError, TypeError) as error:
                unreadable.append((uid, body, error))
        self._notes |= dict(self._db.execute("SELECT name, CAST(value AS BLOB) FROM notes"))
        if (verdict := self._db.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(verdict)
        for uid, body, why in unreadable:
            (aside := self._aside("corrupt")).write_bytes(body or b"")
            self._write([(_DELETE, (uid,))])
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

    def _write(self, statements: Sequence[_Statement], *, durable: bool = False) -> None:
        if durable != self._durable:
            self._db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self._durable = durable
        with self._db:  # Commits, or rolls back.
            if len(statements) > 1:
                self._db.execute("BEGIN")
            for statement in statements:
                self._db.execute(*statement)

    def _write_all(self) -> None:
        notes = [(_SET_NOTE, note) for note in self._notes.items()]
        self._write([*map(_statement, self.records.items()), *notes], durable=True)

    def _write_anew(self) -> None:
        self._files = None  # Until it has worked.
        folder = self.path.parent
        try:
            self._take_lock()
        except FileNotFoundError:
            if self._spare is None:
                raise
            self.path = self._spare / FILE_NAME
            self._take_lock()
        if not self._notice:
            self._notice = f"the journal in {folder} was deleted or replaced while netagent ran"
            if (aside := self._set_aside("replaced")).exists():
                self._notice += f" (what was found there is now {aside.name})"
        self._db.close()
        for suffix in _SUFFIXES:  # Of an earlier try.
            Path(f"{self.path}{suffix}").unlink(missing_ok=True)
        self._open()
        self._write_all()

    def _write_checked(self, statements: Sequence[_Statement], *, durable: bool = False) -> None:
        with self._errors("write"):
            if self._files is None or self._files != self._stat_files():
                self._write_anew()
            elif not self._has_lock():
                self._take_lock()
            elif not statements:
                return
            try:
                self._write(statements, durable=durable)
            finally:
                self._files = self._stat_files()

    def commit(self, changes: Mapping[str, ClaimRecord | None]) -> str:
        """As `Storage.commit`."""
        with self._mutex:
            durable = any(
                uid not in self.records or hold not in self.records[uid].holds
                for uid, record in changes.items()
                for hold in (record.holds if record else ())
            )
            self._write_checked(list(map(_statement, changes.items())), durable=durable)
            for uid, record in changes.items():
                if record:
                    self.records[uid] = record
                else:
                    self.records.pop(uid, None)
            notice, self._notice = self._notice, ""
        return notice and (
            f"{notice}. It is written anew, and nothing was lost. Keep other programs out of "
            "that folder: devices are restored from it"
        )

    def flush(self) -> None:
        """Wait until the disk has every commit. Any thread may call it."""
        log = os.open(f"{self.path}-wal", os.O_RDONLY)
        try:
            os.fdatasync(log)
        finally:
            os.close(log)

    def note(self, name: str, kind: type[T]) -> T | None:
        """A fact that is not about a claim, and that can be learnt again if it is lost."""
        with contextlib.suppress(KeyError, msgspec.DecodeError):
            return msgspec.json.decode(self._notes[name], type=kind)
        return None

    def set_note(self, name: str, value: object) -> None:
        """Blocks."""
        with self._mutex:
            self._notes[name] = body = msgspec.json.encode(value)
            self._write_checked([(_SET_NOTE, (name, body))])


def _statement(change: tuple[str, ClaimRecord | None]) -> _Statement:
    uid, record = change
    return (_SAVE, (uid, msgspec.json.encode(record))) if record else (_DELETE, (uid,))


def _spare(settings: Settings) -> Path:
    return settings.run_dir / "spare-journal"


def has_journal(settings: Settings) -> bool:
    return any((folder / FILE_NAME).exists() for folder in (settings.state_dir, _spare(settings)))


def open_journal(settings: Settings) -> Journal:
    """The node's journal, with what an earlier netagent had to leave in the spare folder."""
    spare = _spare(settings)
    journal = Journal(settings.state_dir, spare)
    if (spare / FILE_NAME).exists():
        with contextlib.closing(Journal(spare)) as left:
            journal.commit(left.records)
        shutil.rmtree(spare)
    return journal
