"""Takes and frees addresses. Each is in the journal before it is locked."""

import asyncio
import hashlib
import logging
import random
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from functools import lru_cache, partial
from ipaddress import ip_address, ip_interface

import msgspec

from nicbus.bus.claim_messages import Hold
from nicbus.bus.messages import Code, Ref, Refused
from nicbus.config.addresses import Address
from nicbus.config.sections.ipam import Ipam
from nicbus.config.sections.ranges import Range, request_faults
from nicbus.kube.client import Api
from nicbus.kube.errors import REQUEST_LIFE_S, ApiError
from nicbus.kube.lock_store import LockStore
from nicbus.kube.locks import IPAddress, Lock, Owner, Replica, address_lock, subnet_label
from nicbus.networks.pool import Pool
from nicbus_plugin.ipam.holders import Holders
from nicbus_plugin.ipam.releases import Releases
from nicbus_plugin.ipam.sticky import Keeper
from nicbus_plugin.ipam.survey import OwnClaims, Survey, is_leftover

log = logging.getLogger(__name__)

HOLD_KIND = "address"
# In a pool that is half full, seven in eight allocations need no listing.
GUESSES = 3
MAX_RACES = 32
MAX_SURVEYS = 32

Intend = Callable[[Hold], Awaitable[None]]


class _Need(msgspec.Struct, frozen=True):
    """One address for one owner."""

    owner: Owner
    source: Range
    pool: Pool
    avoid: frozenset[Address]
    intend: Intend
    replica: Replica | None = None  # The replica that is to keep the address.


class Allocator:
    """Calls for one claim must not overlap. The API client's errors pass through."""

    def __init__(self, api: Api, node_name: str, own_claims: OwnClaims | None = None) -> None:
        self._locks, self.holders = LockStore(api), Holders(api)
        self._node, self._own_claims = node_name, own_claims
        self.keeper = Keeper(self._locks, self.holders, node_name)
        self.releases = Releases(api)
        self._unanswered: dict[Owner, float] = {}  # Until when a create may still take effect.
        self._survey_of = lru_cache(MAX_SURVEYS)(
            lambda source: Survey(self._locks, self.holders, Pool(source), own_claims)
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
        requested: Collection[str] = (),
        replica: Replica | None = None,
    ) -> list[str]:
        """One CIDR for each range: the same ones again, given the journal's holds.

        Addresses in `avoid`, which another host answers for, are given up and not taken.
        """
        avoided = frozenset(ip_interface(text).ip for text in avoid)
        holds = {hold.key: hold for hold in held if hold.kind == HOLD_KIND}
        addresses, asked = [], _by_range(requested, ipam)
        for index, source in enumerate(ipam.ranges):
            # A hold's key names the need, not the address, so each try replaces the one before.
            key = f"{slot}#{index}"
            owner = Owner(claim, key, self._node)
            sticks_to = replica and replica.part(f"{index} {source.subnet}")
            need = _Need(owner, source, Pool(source), avoided, intend, sticks_to)
            try:
                if index in asked:
                    address = await self._take_requested(need, asked[index])
                else:
                    address = (
                        await self._take_sticky(need)
                        or await self._take_again(need, holds.get(key))
                        or await self._find(need)
                    )
            except Refused:
                self.releases.want(subnet_label(source.subnet))
                raise
            addresses.append(f"{address}/{need.pool.network.prefixlen}")
        return addresses

    async def release(self, claim: Ref, hold: Hold) -> None:
        """Free the address, unless it has been given out again. Safe to repeat.

        Raises Refused while the lock could yet be made again, so that its hold is kept.
        """
        now = time.monotonic()
        self._unanswered = {owner: at for owner, at in self._unanswered.items() if at > now}
        await self.unlock(claim, hold, may_stick=True)
        if Owner(claim, hold.key, self._node) in self._unanswered:
            message = "it is free, but a request to lock it got no answer and may still arrive"
            raise Refused(Code.UNAVAILABLE, message)

    async def holder_of(self, claim: Ref, cidrs: Collection[str]) -> Lock | None:
        """A lock that another claim or a replica still holds on any of these addresses."""
        try:
            locks = await self._locks.find_all([ip_interface(cidr).ip for cidr in cidrs])
        except ApiError as error:
            if error.status != 403:  # With no right to them, this cluster has no pools.
                raise
            return None
        for lock in locks:
            is_ours = lock.replica or lock.owner
            is_others = is_ours and not (lock.owner and lock.owner.claim == claim)
            if is_others and not await self._is_abandoned(lock):
                self.releases.want(lock.subnet_label)
                return lock
        return None

    async def unlock(self, claim: Ref, hold: Hold, *, may_stick: bool = False) -> None:
        owner = Owner(claim, hold.key, hold.data["node"])
        address = ip_address(hold.data["address"])
        while (lock := await self._locks.find(address)) and lock.owner == owner:
            free = self.keeper.release if lock.replica and may_stick else self._locks.remove
            if await free(lock):
                log.info("released address %s", lock.address)
                return

    async def _is_in_use(self, lock: Lock) -> bool:
        """Whether the lock's claim uses it. This node may still have a deleted claim's pod."""
        if lock.owner is None:
            return False
        if lock.owner.node == self._node and self._own_claims:
            return lock.owner.claim.uid in await self._own_claims()
        return await self.holders.is_current(lock.owner)

    async def _is_abandoned(self, lock: Lock) -> bool:
        if not (lock.owner or lock.replica) or await self._is_in_use(lock):
            return False
        return not lock.replica or bool(await self.holders.departed([lock.replica]))

    async def _take_requested(self, need: _Need, address: Address) -> Address:
        wanted = f"the claim asks for {address}"
        if address in need.avoid:
            raise Refused(Code.UNAVAILABLE, f"{wanted}: the pod starts once it is free")
        # The claim itself keeps it the same, and a kept lock would hold up the next claim.
        need = msgspec.structs.replace(need, replica=None)
        while rival := await self._take(need, address):
            if not await self._is_abandoned(rival):
                raise Refused(
                    Code.UNAVAILABLE,
                    f"{wanted}, which is held by {rival.holder}: the pod starts once it is free",
                )
            await self._reclaim(rival)
        return address

    async def _take_sticky(self, need: _Need) -> Address | None:
        """The address that the replica has had, if there is one."""
        while need.replica:
            locks = await self._locks.of_replica(need.replica)
            if not (lock := next((lock for lock in locks if lock.replica == need.replica), None)):
                break
            sticky = f"{lock.address} is the sticky address of pod {need.replica}"
            if lock.owner != need.owner and await self._is_in_use(lock):
                raise Refused(Code.UNAVAILABLE, f"{sticky}, and is still held by {lock.holder}")
            is_first_use = lock.owner == need.owner and not lock.is_reused
            if lock.address not in need.pool or (lock.address in need.avoid and is_first_use):
                await self._locks.remove(lock)
            elif lock.address in need.avoid:
                raise Refused(
                    Code.UNAVAILABLE,
                    f"{sticky}, which starts once it is free. To give the pod another, "
                    f"delete IPAddress {lock.address}",
                )
            else:
                await self._intend(need, lock.address)
                handing = partial(self._locks.hand_to, lock, _wanted(need, lock.address))
                if lock.owner == need.owner or await self._write(need, handing):
                    return lock.address
        return None

    async def _take_again(self, need: _Need, hold: Hold | None) -> Address | None:
        """The address in the journal, if it is still in the pool and nobody else has it."""
        if hold is None:
            return None
        address = ip_address(hold.data["address"])
        if address in need.pool and address not in need.avoid:
            return None if await self._take(need, address) else address
        # Freed first: the next intent replaces the only record of it.
        await self.unlock(need.owner.claim, hold)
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
                raise _exhausted(need, survey)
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
        await self._intend(need, address)
        create = partial(self._locks.create, _wanted(need, address))
        while not await self._write(need, create):
            if (lock := await self._locks.find(address)) is None:
                continue
            if lock.owner == owner:
                if not self._locks.may_be_removed(lock):
                    return None
                await self._locks.remove(lock)
                continue
            if not (lock.owner and is_leftover(lock, owner)):
                return lock
            if await self.holders.is_current(lock.owner):
                message = f"claim {owner.claim} is now allocated to node {lock.owner.node}"
                raise Refused(Code.INVALID, f"{message}, which holds its address {address}")
            await self._reclaim(lock)
        log.info("took address %s", address)
        return None

    async def _intend(self, need: _Need, address: Address) -> None:
        data = {"address": str(address), "node": need.owner.node}
        await need.intend(Hold(kind=HOLD_KIND, key=need.owner.slot, data=data))

    async def _write(self, need: _Need, request: Callable[[], Awaitable[object]]) -> bool:
        try:
            return bool(await request())
        except ApiError as error:
            if error.may_take_effect:
                self._unanswered[need.owner] = time.monotonic() + REQUEST_LIFE_S
            raise

    async def _reclaim(self, lock: Lock) -> None:
        if await self._locks.remove(lock):
            log.info("reclaimed address %s, left by %s", lock.address, lock.holder)


def _wanted(need: _Need, address: Address) -> IPAddress:
    return address_lock(address, need.source.subnet, need.owner, need.replica)


def _by_range(requested: Collection[str], ipam: Ipam) -> dict[int, Address]:
    """Give each requested address the index of its range. Raises Refused if it has none."""
    if faults := list(request_faults(list(requested), ipam.ranges)) if requested else []:
        raise Refused(Code.INVALID, "; ".join(map(str, faults)))
    asked: dict[int, Address] = {}
    for address in (ip_interface(cidr).ip for cidr in dict.fromkeys(requested)):
        having = (n for n, source in enumerate(ipam.ranges) if address in Pool(source))
        asked[next(index for index in having if index not in asked)] = address
    return asked


def _guesses(need: _Need) -> list[Address]:
    """Addresses to try first. A claim always gets the same, and so finds its lock with no journal.

    Once an address has proved to be in use they are random, or each prepare would meet it again.
    """
    seed = random.random() if need.avoid else f"{need.owner.claim.uid} {need.owner.slot}"
    digests = (hashlib.sha256(f"{seed} {turn}".encode()).digest() for turn in range(GUESSES))
    addresses = (need.pool[int.from_bytes(digest) % need.pool.size] for digest in digests)
    return [address for address in dict.fromkeys(addresses) if address not in need.avoid]


def _exhausted(need: _Need, survey: Survey) -> Refused:
    pool = need.pool
    in_use = sum(address in pool for address in need.avoid)
    on_wire = f", {in_use} in use by other hosts on the network" if in_use else ""
    remedy = "widen the range, or delete claims that are not needed"
    if survey.is_all_held_by(need.owner.claim):
        remedy = "this claim alone needs more: give each device a range with `when`, or widen this"
    return Refused(
        Code.UNAVAILABLE,
        f"the IPAM pool {pool[0]}-{pool[pool.size - 1]} of {pool.network} is exhausted, with no "
        f"free address among its {pool.size} ({survey.count_holders()}{on_wire}): {remedy}",
    )
