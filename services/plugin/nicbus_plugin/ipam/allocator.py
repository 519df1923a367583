"""Takes and frees addresses. Each is in the journal before it is locked."""

import asyncio
import hashlib
import logging
import random
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import lru_cache
from ipaddress import ip_address, ip_interface

import msgspec

from nicbus.config.model import Ipam, Range
from nicbus.config.pool import Pool
from nicbus.config.texts import Address
from nicbus.kube.client import Api
from nicbus.kube.errors import ApiError
from nicbus.messages import Code, Hold, Ref, Refused
from nicbus_plugin.ipam.locks import Lock, Locks, Owner, subnet_label
from nicbus_plugin.ipam.survey import OwnClaims, Survey, is_leftover

log = logging.getLogger(__name__)

HOLD_KIND = "address"
# In a pool that is half full, seven in eight allocations need no listing.
GUESSES = 3
MAX_RACES = 32
MAX_SURVEYS = 32
REQUEST_LIFE_S = 60.0  # The API server's own limit for a request.

Intend = Callable[[Hold], Awaitable[None]]


class _Need(msgspec.Struct, frozen=True):
    """One address for one owner."""

    owner: Owner
    source: Range
    pool: Pool
    avoid: frozenset[Address]
    intend: Intend


class Allocator:
    """Calls for one claim must not overlap. The API client's errors pass through."""

    def __init__(self, api: Api, node_name: str, own_claims: OwnClaims | None = None) -> None:
        locks = self._locks = Locks(api)
        self._node = node_name
        self._unanswered: dict[Owner, float] = {}  # Until when a create may still take effect.
        self._survey_of = lru_cache(MAX_SURVEYS)(
            lambda source: Survey(locks, Pool(source), own_claims)
        )

    async def allocate(
        self,
        claim: Ref,
        slot: str,
        ipam: Ipam,
        held: Sequence[Hold],
        intend: Intend,
        *,
        avoid: Collection[str] = (),
    ) -> list[str]:
        """One CIDR for each range: the same ones again, given the journal's holds.

        Addresses in `avoid`, which another host answers for, are given up and not taken.
        """
        avoided = frozenset(ip_interface(text).ip for text in avoid)
        holds = {hold.key: hold for hold in held if hold.kind == HOLD_KIND}
        addresses = []
        for index, source in enumerate(ipam.ranges):
            # A hold's key names the need, not the address, so each try replaces the one before.
            key = f"{slot}#{index}"
            need = _Need(Owner(claim, key, self._node), source, Pool(source), avoided, intend)
            address = await self._keep(need, holds.get(key)) or await self._find(need)
            addresses.append(f"{address}/{need.pool.network.prefixlen}")
        return addresses

    async def release(self, claim: Ref, hold: Hold) -> None:
        """Free the address, unless it has been given out again. Safe to repeat.

        Raises Refused while the lock could yet be made again, so that its hold is kept.
        """
        now = time.monotonic()
        self._unanswered = {owner: at for owner, at in self._unanswered.items() if at > now}
        await self._unlock(claim, hold)
        if Owner(claim, hold.key, self._node) in self._unanswered:
            message = "it is free, but a request to lock it got no answer and may still arrive"
            raise Refused(Code.UNAVAILABLE, message)

    async def _unlock(self, claim: Ref, hold: Hold) -> None:
        lock = await self._locks.find(ip_address(hold.data["address"]))
        if lock and lock.owner == Owner(claim, hold.key, hold.data["node"]):
            await self._locks.remove(lock)
            log.info("released address %s", lock.address)

    async def _keep(self, need: _Need, hold: Hold | None) -> Address | None:
        if hold is None:
            return None
        address = ip_address(hold.data["address"])
        if address in need.pool and address not in need.avoid:
            return None if await self._take(need, address) else address
        # Freed first: the next intent replaces the only record of it.
        await self._unlock(need.owner.claim, hold)
        return None

    async def _find(self, need: _Need) -> Address:
        since = time.monotonic()
        for address in _guesses(need):
            if not await self._take(need, address):
                return address
        survey = self._survey_of(need.source)
        for races in range(MAX_RACES):
            lead = await survey.lead(need.owner, need.avoid, since)
            if lead is None:
                raise _empty(need, survey)
            if lead.orphan:
                await self._reclaim(lead.orphan)
            if not (rival := await self._take(need, lead.address)):
                return lead.address
            survey.lost(to_stranger=rival.subnet_label != subnet_label(need.source.subnet))
            await asyncio.sleep(random.uniform(0, 0.01 * races))
        raise Refused(
            Code.UNAVAILABLE,
            f"other nodes took each address that was free in {need.source.subnet}, "
            f"{MAX_RACES} times over; the pod will try again",
        )

    async def _take(self, need: _Need, address: Address) -> Lock | None:
        """Lock the address, or give the lock that is in the way."""
        owner = need.owner
        data = {"address": str(address), "node": owner.node}
        await need.intend(Hold(kind=HOLD_KIND, key=owner.slot, data=data))
        while not await self._create(need, address):
            if (lock := await self._locks.find(address)) is None:
                continue
            if lock.owner == owner:
                return None
            if not (lock.owner and is_leftover(lock, owner)):
                return lock
            if await self._locks.is_current(lock.owner):
                message = f"claim {owner.claim} is now allocated to node {lock.owner.node}"
                raise Refused(Code.INVALID, f"{message}, which holds its address {address}")
            await self._reclaim(lock)
        log.info("took address %s", address)
        return None

    async def _create(self, need: _Need, address: Address) -> bool:
        try:
            return await self._locks.create(address, need.source.subnet, need.owner)
        except ApiError as error:
            if not error.status or error.status >= 500:
                self._unanswered[need.owner] = time.monotonic() + REQUEST_LIFE_S
            raise

    async def _reclaim(self, lock: Lock) -> None:
        if lock.owner and await self._locks.remove(lock):
            claim, _, node = lock.owner
            log.info("reclaimed address %s, left by claim %s on node %s", lock.address, claim, node)


def _guesses(need: _Need) -> list[Address]:
    """The same for a claim each time, so that it finds its own lock with no journal.

    Once an address proved to be in use they are random, or each prepare would meet it again.
    """
    seed = random.random() if need.avoid else f"{need.owner.claim.uid} {need.owner.slot}"
    digests = (hashlib.sha256(f"{seed} {turn}".encode()).digest() for turn in range(GUESSES))
    addresses = (need.pool[int.from_bytes(digest) % need.pool.size] for digest in digests)
    return [address for address in dict.fromkeys(addresses) if address not in need.avoid]


def _empty(need: _Need, survey: Survey) -> Refused:
    pool = need.pool
    in_use = sum(address in pool for address in need.avoid)
    on_wire = f", {in_use} in use by other hosts on the network" if in_use else ""
    return Refused(
        Code.UNAVAILABLE,
        f"the IPAM pool {pool[0]}-{pool[pool.size - 1]} of {pool.network} is exhausted, with no "
        f"free address among its {pool.size} ({survey.holders()}{on_wire}): widen the range, or "
        "delete claims that are not needed",
    )
