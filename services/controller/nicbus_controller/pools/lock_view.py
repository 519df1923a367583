"""All of nicbus's locks, each read for its meaning once."""

from collections.abc import Iterator

from nicbus.kube.locks import IPAddress, Lock
from nicbus_controller.term import Term


class LockView:
    def __init__(self, term: Term) -> None:
        self.cache = term.caches.locks
        self._read: dict[str, Lock] = {}
        self.cache.subscribe(self._forget)

    def __iter__(self) -> Iterator[Lock]:
        return map(self._meaning_of, self.cache)

    def _meaning_of(self, stored: IPAddress) -> Lock:
        # By version, as listeners hear of no change that leaves the shape's fields as they were.
        lock = self._read.get(stored.metadata.uid)
        if lock is None or lock.version != stored.metadata.resource_version:
            lock = self._read[stored.metadata.uid] = stored.as_lock()
        return lock

    def _forget(self, before: IPAddress | None, _: IPAddress | None) -> None:
        if before:
            self._read.pop(before.metadata.uid, None)
