"""Chooses a device's addresses, and frees them."""

import hashlib
import logging
import random
import time
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from ipaddress import ip_interface
from typing import NamedTuple

from nicbus.base.reasons import Shortage
from nicbus.base.tasks import KeyedLocks, do_nothing
from nicbus.bus.claim_messages import AskHolder, Hold, Holder
from nicbus.bus.messages import Code, Ref, Refused
from nicbus.config.addresses import Address
from nicbus.config.sections import ranges
from nicbus.config.sections.ranges import Range
from nicbus.kube.client import Api
from nicbus.kube.errors import ApiError
from nicbus.kube.lock_store import LockStore
from nicbus.kube.locks import Lock, Owner, subnet_label
from nicbus.networks.pool import Pool
from nicbus_plugin.ipam.holders import Holders, OwnClaims
from nicbus_plugin.ipam.lock_reading import LockReading
from nicbus_plugin.ipam.needs import HOLD_KIND, Ask, Held, Need
from nicbus_plugin.ipam.present_classes import PresentClasses
from nicbus_plugin.ipam.releases import Releases
from nicbus_plugin.ipam.sticky import Sticky
from nicbus_plugin.ipam.survey import Survey
from nicbus_plugin.ipam.taking import Taker

log = logging.getLogger(__name__)

# In a range that is half full, seven in eight allocations need no listing. A larger range costs
# more to list, and so gets another guess for each 1,024 addresses.
GUESSES, MAX_GUESSES = 3, 16
MAX_LISTINGS = 32
MAX_SURVEYS = 32


class Given(NamedTuple):
    addresses: dict[str, Range]  # Each with its prefix length, and the range that it is from.
    mac: str = ""  # The replica's.


class Allocator:
    """Its methods raise Refused and ApiError."""

    def __init__(self, api: Api, node_name: str, own_claims: OwnClaims | None = None) -> None:
        self.node_name, self.locks = node_name, LockStore(api)
        self.holders = Holders(api, node_name, own_claims)
        self.classes, self.releases = PresentClasses(api), Releases(api)
        self.taker = Taker(self.locks, self.holders, self.classes, self.releases)
        self.turns = KeyedLocks()  # By a claim's uid: held for any change to its locks.
        self.on_allocate: Callable[[], object] = do_nothing
        self._sticky = Sticky(self.locks, self.holders, self.taker, node_name)
        self._survey_of = lru_cache(MAX_SURVEYS)(self._new_survey)

    async def allocate(self, ask: Ask) -> Given:
        """One address from each pool: the same ones again, given the journal's holds."""
        try:
            async with self.turns.hold(ask.claim.uid):
                return await self._allocate(ask)
        except Refused:
            for source in ask.ipam.ranges:
                self.releases.want(ask.space, subnet_label(source.subnet))
            raise
        finally:
            self.on_allocate()

    async def release(self, claim: Ref, hold: Hold) -> None:
        """Free the address, unless it has been given out again. Safe to repeat.

        Raises Refused while the lock could yet be made again, so that its hold is kept.
        """
        held = Held.of(claim, hold)
        async with self.turns.hold(claim.uid):
            is_in_doubt = self.taker.may_yet_get_a_lock(held.owner)
            await self.unlock(held, may_stick=True)
        if is_in_doubt:
            message = "it is free, but a request to lock it got no answer and may still arrive"
            raise Refused(Code.UNAVAILABLE, message)

    async def unlock(self, held: Held, *, may_stick: bool = False) -> None:
        while (
            lock := await self.locks.find(held.address, held.space)
        ) and lock.owner == held.owner:
            free = self._sticky.release if lock.replica and may_stick else self.locks.remove
            if await free(lock):
                log.info("released address %s", lock.address)
                return

    async def holder_of(
        self,
        claim: Ref,
        cidrs: Collection[str],
        device_class: str = "",
        space: str = "",
        reading: LockReading | None = None,
    ) -> Lock | None:
        """A lock that another claim or a replica on this network holds on any of the addresses."""
        try:
            locks = await (reading or LockReading()).locks_on(self.locks, cidrs)
        except ApiError as error:
            if error.status != 403:  # With no right to them, this cluster has no pools.
                raise
            return None
        others = [lock for lock in locks if not (lock.owner and lock.owner.claim == claim)]
        for lock in await self.classes.on_network(others, device_class, space):
            if (lock.owner or lock.replica) and not await self.holders.is_abandoned(lock):
                self.releases.want(lock.space, lock.subnet_label)
                return lock
        return None

    async def answer(self, question: AskHolder) -> Holder:
        """For netagent, which has been leased an address by DHCP."""
        about = question.device_class, question.space
        try:
            lock = await self.holder_of(question.claim, [question.address], *about)
        except ApiError as error:
            raise Refused(Code.UNAVAILABLE, str(error)) from None
        return Holder(lock.holder if lock else "")

    def _new_survey(self, source: Range, device_class: str, space: str) -> Survey:
        return Survey(self.locks, self.holders, self.classes, Pool(source), device_class, space)

    def _survey(self, need: Need, source: Range) -> Survey:
        return self._survey_of(source, need.ask.device_class, need.ask.space)

    async def _allocate(self, ask: Ask) -> Given:
        sticky_locks = await self._sticky.locks_of(ask)
        ask = ask._replace(mac=next((lock.mac for lock in sticky_locks if lock.mac), ask.mac))
        needs = self._needs(ask)
        requested = _by_position(ask, needs)
        unasked = [need for need in needs if need.position not in requested]
        staying = await self._sticky.share_out(sticky_locks, unasked)
        addresses = {}
        for need in needs:
            await self._free_outdated(need, staying.get(need.position))
            address = requested.get(need.position)
            if address:
                await self._take_requested(need, address)
            elif lock := staying.get(need.position):
                address = await self._sticky.take(need, lock)
            address = address or await self._take_again(need) or await self._find(need)
            source = need.range_of(address)
            assert source is not None
            addresses[f"{address}/{need.pools[source].network.prefixlen}"] = source
        return Given(addresses, ask.mac if unasked else "")

    def _needs(self, ask: Ask) -> list[Need]:
        avoid, sources = {ip_interface(text).ip for text in ask.avoid}, ask.ipam.ranges
        return [
            Need(
                ask,
                Owner(ask.claim, f"{ask.slot}#{positions[0]}", self.node_name),
                positions[0],
                {sources[at]: Pool(sources[at]) for at in positions},
                avoid,
            )
            for positions in ranges.pools(sources)
        ]

    async def _free_outdated(self, need: Need, staying: Lock | None) -> None:
        """Free an earlier attempt's address first, as the next intent replaces its only record."""
        held = _held(need)
        if held is None or (staying and staying.address == held.address):
            return
        if staying or held.space != need.ask.space or not need.may_have(held.address):
            await self.unlock(held)

    async def _take_requested(self, need: Need, address: Address) -> None:
        wanted = f"the claim asks for {address}"
        if address in need.avoid:
            raise Refused(Code.UNAVAILABLE, f"{wanted}: the pod starts once it is free")
        # The claim itself keeps it the same, and a kept lock would hold up the next claim.
        need = need._replace(ask=need.ask._replace(replica=None))
        await self.taker.require_room(need)
        while rival := await self.taker.take(need, address):
            if not await self.holders.is_abandoned(rival):
                raise Refused(
                    Code.UNAVAILABLE,
                    f"{wanted}, which is held by {rival.holder}: the pod starts once it is free",
                )
            await self.taker.reclaim(rival)

    async def _take_again(self, need: Need) -> Address | None:
        """The address in the journal, if it is still in the pool and nobody else has it."""
        held = _held(need)
        if held and need.may_have(held.address):
            return None if await self.taker.take(need, held.address) else held.address
        return await self._take_own(need) if need.ask.is_running else None

    async def _take_own(self, need: Need) -> Address | None:
        """An address that the claim has locked already, though the journal does not say so."""
        for lock in await self.locks.of_claim(need.owner.claim.uid):
            is_own = lock.owner == need.owner and need.may_have(lock.address)
            if is_own and not await self.taker.take(need, lock.address, but=_elsewhere(lock, need)):
                return lock.address
        return None

    async def _find(self, need: Need) -> Address:
        """A free address goes before one that must be taken from a node that has gone."""
        await self.taker.require_room(need)
        since = time.monotonic()
        for source in need.pools:
            if address := await self._guess(need, source) or await self._search(
                need, source, since
            ):
                return address
        for source in need.pools:
            if address := await self._reclaim(need, source, since):
                return address
        raise _exhausted(need, [self._survey(need, source) for source in need.pools])

    async def _guess(self, need: Need, source: Range) -> Address | None:
        if self._survey(need, source).beats_guessing:
            return None
        for turn, address in enumerate(_guesses(need, need.pools[source])):
            if await self.taker.try_free(need, address):
                return address
            if turn == 0 and (own := await self._take_own(need)):
                return own
        return None

    async def _search(self, need: Need, source: Range, since: float) -> Address | None:
        survey = self._survey(need, source)
        last_listing = survey.listings + MAX_LISTINGS
        while address := await survey.lead(need.avoid, since):
            if await self.taker.try_free(need, address):
                return address
            survey.missed(address)
            if survey.listings > last_listing:
                raise Refused(
                    Code.UNAVAILABLE,
                    f"other nodes took each address that was free in {source.subnet}, "
                    f"{MAX_LISTINGS} times over; the pod will try again",
                )
        if (address := survey.leftover(need.owner, need.avoid)) is None:
            return None
        return None if await self.taker.take(need, address) else address

    async def _reclaim(self, need: Need, source: Range, since: float) -> Address | None:
        survey = self._survey(need, source)
        while orphan := await survey.orphan(need.avoid):
            await self.taker.reclaim(orphan)
            if await self.taker.try_free(need, orphan.address):
                return orphan.address
        # Another pod's listing may have come between, and shown room.
        return await self._search(need, source, since)


def _held(need: Need) -> Held | None:
    holds = (
        hold for hold in need.ask.holds if (hold.kind, hold.key) == (HOLD_KIND, need.owner.slot)
    )
    return next((Held.of(need.owner.claim, hold) for hold in holds), None)


def _elsewhere(lock: Lock, need: Need) -> Lock | None:
    return lock if lock.space != need.ask.space else None


def _by_position(ask: Ask, needs: Sequence[Need]) -> dict[int, Address]:
    """Give each requested address the position of its pool. Raises Refused if it has none."""
    cidrs = list(dict.fromkeys(ask.requested))
    if cidrs and (faults := list(ranges.request_faults(cidrs, ask.ipam.ranges))):
        raise Refused(Code.INVALID, "; ".join(map(str, faults)))
    asked: dict[int, Address] = {}
    for address in (ip_interface(cidr).ip for cidr in cidrs):
        having = (need.position for need in needs if need.range_of(address))
        asked[next(position for position in having if position not in asked)] = address
    return asked


def _guesses(need: Need, pool: Pool) -> list[Address]:
    """Addresses to try first. A claim always gets the same, and so meets its lock with no journal.

    Once an address has proved to be in use they are random, or each prepare would meet it again.
    """
    seed = random.random() if need.avoid else f"{need.owner.claim.uid} {need.owner.slot}"
    turns = range(min(GUESSES + pool.size // 1024, MAX_GUESSES))
    digests = (hashlib.sha256(f"{seed} {turn}".encode()).digest() for turn in turns)
    addresses = (pool[int.from_bytes(digest) % pool.size] for digest in digests)
    return [address for address in dict.fromkeys(addresses) if address not in need.avoid]


def _exhausted(need: Need, surveys: Sequence[Survey]) -> Refused:
    def describe(pool: Pool, survey: Survey) -> str:
        in_use = sum(address in pool for address in need.avoid)
        on_wire = f", {in_use} in use by other hosts on the network" if in_use else ""
        return (
            f"{pool[0]}-{pool[pool.size - 1]} of {pool.network} is exhausted, with no free address "
            f"among its {pool.size} ({survey.count_holders()}{on_wire})"
        )

    remedy = "widen the range, or delete claims that are not needed"
    if need.ask.node_index is not None:
        remedy += ". To widen a node's block, lower perNodePrefix"
    if all(survey.is_all_held_by(need.owner.claim) for survey in surveys):
        remedy = "this claim alone needs more: give each device a range with `when`, or widen this"
    network = f"in network {need.ask.space}, " if need.ask.space else ""
    parts = "; and ".join(map(describe, need.pools.values(), surveys))
    message = f"{network}the IPAM pool {parts}: {remedy}"
    return Refused(Code.UNAVAILABLE, message, reason=Shortage.POOL_FULL)
