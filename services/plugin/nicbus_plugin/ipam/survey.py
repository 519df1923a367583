"""Finds what is left in a crowded range, with one listing for all who wait on this node."""

import asyncio
import itertools
import math
import random
import time
from collections import Counter
from collections.abc import Collection

from nicbus.bus.messages import Ref
from nicbus.config.addresses import Address
from nicbus.kube import pages
from nicbus.kube.lock_store import LockStore
from nicbus.kube.locks import Lock, Owner, subnet_label
from nicbus.networks.pool import Pool
from nicbus_plugin.ipam.holders import Holders
from nicbus_plugin.ipam.present_classes import PresentClasses
from nicbus_plugin.ipam.taking import is_leftover

MAX_FREE = 256
RECENT_S = 10.0


class Survey:
    """What the last listing of a range showed. An old lead is harmless, as its create fails."""

    def __init__(
        self,
        locks: LockStore,
        holders: Holders,
        classes: PresentClasses,
        pool: Pool,
        device_class: str,
        space: str,
    ) -> None:
        self._locks, self._holders, self._classes = locks, holders, classes
        self._pool, self._device_class, self._space = pool, device_class, space
        self.listings = 0
        self._turn = asyncio.Lock()
        self._listed_at = -math.inf
        self._is_crowded = False
        self._leads: list[Address] = []
        self._misses_left = 0  # Until a new listing costs less than trying more leads.
        self._missed: set[Address] = set()
        self._lists_all = False
        # Kept only when the range is full, for orphans, the claims' own leftovers and the Event.
        self._is_full = False
        self._held: list[Lock] = []
        self._orphans: list[Lock] | None = None

    @property
    def beats_guessing(self) -> bool:
        return self._is_crowded and time.monotonic() < self._listed_at + RECENT_S

    async def lead(self, avoid: Collection[Address], since: float) -> Address | None:
        """An address to try. None only if a listing made after `since` showed none."""
        async with self._turn:
            if address := self._pop(avoid):
                return address
            if self._listed_at < since or not self._is_full:
                await self._list(avoid)
            return self._pop(avoid)

    def missed(self, address: Address) -> None:
        """Another has the lead. After a few of those, the rest are likely gone too."""
        self._missed.add(address)
        self._misses_left -= 1
        if self._misses_left <= 0:
            self._leads = []

    def leftover(self, owner: Owner, avoid: Collection[Address]) -> Address | None:
        """In a full range, an address that the owner's claim has had."""
        own = (lock.address for lock in self._held if is_leftover(lock, owner))
        return next((address for address in own if address not in avoid), None)

    async def orphan(self, avoid: Collection[Address]) -> Lock | None:
        """In a full range, a lock that nobody has any more. Each is given once."""
        async with self._turn:
            if self._orphans is None:
                self._orphans = await self._holders.orphans(self._held)
                random.shuffle(self._orphans)
            for index, lock in enumerate(self._orphans):
                if lock.address not in avoid:
                    return self._orphans.pop(index)
        return None

    def count_holders(self) -> str:
        kinds = Counter(bool(lock.owner or lock.replica) for lock in self._held)
        others = f", {kinds[False]} by Services or other programs" if kinds[False] else ""
        kept = sum(bool(lock.replica and not lock.owner) for lock in self._held)
        sticky = f", {kept} kept for StatefulSets' replicas" if kept else ""
        return f"{kinds[True] - kept} held by claims{sticky}{others}"

    def is_all_held_by(self, claim: Ref) -> bool:
        return {lock.owner and lock.owner.claim for lock in self._held} == {claim}

    def _pop(self, avoid: Collection[Address]) -> Address | None:
        for index, address in enumerate(self._leads):
            if address not in avoid:
                return self._leads.pop(index)
        return None

    async def _list(self, avoid: Collection[Address]) -> None:
        started_at, missed, self._missed = time.monotonic(), self._missed, set()
        held = await self._read()
        if not self._lists_all and missed - {lock.address for lock in held}:
            # A lock with another subnet's label, or in another space, may have been in the way.
            self._lists_all = True
            held = await self._read()
        own = self._space, subnet_label(str(self._pool.network))
        self._lists_all = any((lock.space, lock.subnet_label) != own for lock in held)
        self._leads = self._free({lock.address for lock in held})
        self._misses_left = 2 + len(held) // pages.PAGE
        self._is_crowded = 2 * len(held) >= self._pool.size
        self._is_full = all(address in avoid for address in self._leads)
        self._held, self._orphans = held if self._is_full else [], None
        self._listed_at = started_at
        self.listings += 1

    async def _read(self) -> list[Lock]:
        subnet, store = str(self._pool.network), self._locks
        listed = store.in_cluster() if self._lists_all else store.in_subnet(subnet, self._space)
        in_range = [lock async for lock in listed if lock.address in self._pool]
        return await self._classes.on_network(in_range, self._device_class, self._space)

    def _free(self, taken: set[Address]) -> list[Address]:
        """In an order of this node's own, so that nodes that list together do not race."""
        size = self._pool.size
        start = random.randrange(size)
        around = (self._pool[(start + step) % size] for step in range(size))
        free = list(itertools.islice((ip for ip in around if ip not in taken), MAX_FREE))
        random.shuffle(free)
        return free
