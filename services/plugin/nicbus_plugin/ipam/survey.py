"""Finds what is left in a crowded pool, with one listing for all who wait on this node."""

import asyncio
import itertools
import random
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Container
from typing import NamedTuple

from nicbus.bus.messages import Ref
from nicbus.config.addresses import Address
from nicbus.kube.lock_store import LockStore
from nicbus.kube.locks import Lock, Owner
from nicbus.networks.pool import Pool
from nicbus_plugin.ipam.holders import Holders

MAX_FREE = 256

# Gives the uids of the claims whose addresses this node is yet to release.
OwnClaims = Callable[[], Awaitable[Container[str]]]


class Lead(NamedTuple):
    """An address that may be had, once the lock that was left on it is removed."""

    address: Address
    orphan: Lock | None = None


def is_leftover(lock: Lock, owner: Owner) -> bool:
    """Whether it is the owner's own lock, or its claim's from a node that it may have left."""
    other = lock.owner
    return other is not None and (
        other == owner or (other.claim == owner.claim and other.node != owner.node)
    )


class Survey:
    """What the last listing of a pool showed. An old lead is harmless, as its create fails."""

    def __init__(
        self, locks: LockStore, holders: Holders, pool: Pool, own_claims: OwnClaims | None
    ) -> None:
        self._locks, self._holders = locks, holders
        self._pool, self._own_claims = pool, own_claims
        self._turn = asyncio.Lock()
        self._listed_at = -1.0
        self._lists_all = False
        self._leads: list[Lead] = []
        # Kept only when the pool is full, for the claims' own leftovers and for the Event.
        self._held: list[Lock] = []
        self._complete = False

    async def lead(self, owner: Owner, avoid: Collection[Address], since: float) -> Lead | None:
        """An address to try. None only if a listing made after `since` showed none."""
        async with self._turn:
            if lead := self._pop(avoid):
                return lead
            if self._listed_at < since or not self._complete:
                await self._list(avoid)
            return self._pop(avoid) or self._pop_leftover(owner, avoid)

    def lost(self, *, to_stranger: bool) -> None:
        """Another took a lead first, so drop the rest, which are as old.

        A stranger's lock lacks the subnet's label, so from then on all locks are listed.
        """
        self._lists_all |= to_stranger
        self._leads, self._complete = [], False

    def count_holders(self) -> str:
        kinds = Counter(bool(lock.owner or lock.replica) for lock in self._held)
        others = f", {kinds[False]} by Services or other programs" if kinds[False] else ""
        kept = sum(bool(lock.replica and not lock.owner) for lock in self._held)
        sticky = f", {kept} kept for StatefulSets' replicas" if kept else ""
        return f"{kinds[True] - kept} held by claims{sticky}{others}"

    def is_all_held_by(self, claim: Ref) -> bool:
        return {lock.owner and lock.owner.claim for lock in self._held} == {claim}

    def _pop(self, avoid: Collection[Address]) -> Lead | None:
        for index, lead in enumerate(self._leads):
            if lead.address not in avoid:
                return self._leads.pop(index)
        return None

    def _pop_leftover(self, owner: Owner, avoid: Collection[Address]) -> Lead | None:
        for index, lock in enumerate(self._held):
            if is_leftover(lock, owner) and lock.address not in avoid:
                return Lead(self._held.pop(index).address)
        return None

    async def _list(self, avoid: Collection[Address]) -> None:
        started_at = time.monotonic()
        subnet = str(self._pool.network)
        listed = self._locks.in_cluster() if self._lists_all else self._locks.in_subnet(subnet)
        held = [lock async for lock in listed if lock.address in self._pool]
        leads = [Lead(address) for address in self._free({lock.address for lock in held})]
        complete = all(lead.address in avoid for lead in leads)
        if complete:
            leads += (Lead(lock.address, lock) for lock in await self._orphans(held))
        # Nodes that list at the same moment should not then race for the same addresses.
        random.shuffle(leads)
        self._complete = complete and all(lead.address in avoid for lead in leads)
        self._leads, self._listed_at = leads, started_at
        self._held = held if self._complete else []

    async def _orphans(self, held: list[Lock]) -> list[Lock]:
        """The orphans, less those that this node is yet to release.

        A pod can still have the address of a claim that has gone: after a forced deletion, or a
        restore that failed.
        """
        orphans = await self._holders.orphans(held)
        own = await self._own_claims() if orphans and self._own_claims else ()
        return [lock for lock in orphans if not lock.owner or lock.owner.claim.uid not in own]

    def _free(self, taken: set[Address]) -> list[Address]:
        size = self._pool.size
        start = random.randrange(size)
        around = (self._pool[(start + step) % size] for step in range(size))
        return list(
            itertools.islice((address for address in around if address not in taken), MAX_FREE)
        )
