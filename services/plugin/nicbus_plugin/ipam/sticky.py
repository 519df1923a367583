"""Keeps sticky addresses between a replica's pods, and frees those of replicas that have gone."""

import logging
from typing import NoReturn

from nicbus.bus.messages import Refused
from nicbus.kube.errors import ApiError
from nicbus.kube.lock_store import LockStore
from nicbus.kube.locks import Lock
from nicbus.kube.reconciler import Again, Reconciler
from nicbus_plugin.ipam.holders import Holders

log = logging.getLogger(__name__)


class Keeper:
    """A node that keeps sticky addresses sweeps them at intervals. Any other asks nothing."""

    def __init__(self, locks: LockStore, holders: Holders, node_name: str) -> None:
        self._locks, self._holders, self._node = locks, holders, node_name
        self._reconciler: Reconciler[str, None] = Reconciler("sticky addresses", prune=self._prune)
        self._interval_s: float | None = None  # None until `run`.

    async def release(self, lock: Lock) -> bool:
        """Take a sticky lock from its claim. False if the lock has changed since it was read."""
        assert lock.replica is not None
        if await self._holders.departed([lock.replica]):
            return await self._locks.remove(lock)
        try:
            return await self._locks.keep(lock, self._node)
        finally:
            if self._interval_s is not None:
                self._reconciler.prune(within_s=self._interval_s)

    async def run(self, interval_s: float) -> NoReturn:
        """The first sweep finds the addresses that an earlier plugin kept."""
        self._interval_s = interval_s
        self._reconciler.prune(within_s=interval_s)
        await self._reconciler.run()

    async def _prune(self) -> Again | None:
        assert self._interval_s is not None
        try:
            is_due_again = await self._sweep()
        except (ApiError, Refused) as error:
            # Nothing waits for a sweep, so a failed one is not retried before the next interval.
            log.debug("can't look at the sticky addresses that this node keeps: %s", error)
            is_due_again = not (isinstance(error, ApiError) and error.status == 403)
        return Again(self._interval_s) if is_due_again else None

    async def _sweep(self) -> bool:
        """Free the addresses of departed replicas. Returns whether any address is still kept."""
        kept = [lock for lock in await self._locks.kept_by(self._node) if not lock.owner]
        orphans = await self._holders.orphans(kept)
        for lock in orphans:
            if await self._locks.remove(lock):
                log.info("released address %s, as %s has gone", lock.address, lock.replica)
        return len(kept) > len(orphans)
