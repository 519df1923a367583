"""Puts right one lock that differs from the journal: a lost one, an old one, or a stray."""

import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence
from ipaddress import ip_interface
from typing import NamedTuple

from nicbus.bus.claim_messages import Allocation, ClaimState
from nicbus.bus.messages import Ref
from nicbus.kube.locks import IPAddress, Lock, address_lock, lock_name
from nicbus_plugin.ipam.allocator import Allocator
from nicbus_plugin.ipam.needs import HOLD_KIND, Held, replica_of_device, replica_of_range, slot_of

log = logging.getLogger(__name__)

# The journal's entries: of the claim with this uid, or with "" of all.
ReadJournal = Callable[[str], Awaitable[Sequence[ClaimState]]]


class Reliance(NamedTuple):
    """An address that a device has been given, and whose lock must therefore exist."""

    held: Held
    subnet: str
    allocation: Allocation
    position: int  # Of the device among those of its request.
    pod: Ref | None  # None while the device is in no pod.

    @property
    def name(self) -> str:
        return lock_name(self.held.space, self.held.address)


def holds_of(entry: ClaimState) -> list[Held]:
    return [Held.of(entry.claim, hold) for hold in entry.holds if hold.kind == HOLD_KIND]


def reliances(entry: ClaimState) -> Iterator[Reliance]:
    """A hold alone is only an intent: its address may be another claim's."""
    if entry.phase in ("intended", "released"):
        return
    pod = entry.sandbox.pod if entry.sandbox and entry.phase == "attached" else None
    for held in holds_of(entry):
        for at, allocation in enumerate(entry.allocations):
            slot = slot_of(allocation.request, allocation.device, allocation.share_id)
            if held.owner.slot.rpartition("#")[0] != slot:
                continue
            position = sum(other.request == allocation.request for other in entry.allocations[:at])
            for cidr in map(ip_interface, allocation.config.interface.addresses):
                if cidr.ip == held.address:
                    yield Reliance(held, str(cidr.network), allocation, position, pod)


class Repairs:
    """Each reads the journal again in the claim's turn, as the claim may have been released.

    Its methods raise Refused and ApiError.
    """

    def __init__(self, ipam: Allocator, read_journal: ReadJournal) -> None:
        self._ipam, self._locks, self._read_journal = ipam, ipam.locks, read_journal

    async def restore(self, reliance: Reliance) -> Lock | None:
        """Make the lock again, or update its labels. Returns a lock that is in the way."""
        held = reliance.held
        async with self._ipam.turns.hold(held.owner.claim.uid):
            entries = await self._read_journal(held.owner.claim.uid)
            if not any(other.held == held for entry in entries for other in reliances(entry)):
                return None
            while True:
                lock = await self._locks.find(held.address, held.space)
                if lock and lock.owner == held.owner and lock.is_labelled:
                    return None
                wanted = await self._wanted(reliance, lock)
                with self._ipam.taker.writing(held.owner):
                    if lock is None:
                        if made := await self._locks.create(wanted):
                            log.warning("made the lock of address %s again", held.address)
                            return await self._twin(made)
                    elif lock.owner == held.owner:
                        await self._locks.relabel(lock, wanted)
                    elif (
                        lock.replica and not lock.owner and lock.replica == wanted.as_lock().replica
                    ):
                        await self._locks.hand_to(lock, wanted)
                    elif await self._ipam.holders.is_abandoned(lock):
                        await self._ipam.taker.reclaim(lock)
                    else:
                        return lock

    async def free_stray(self, lock: Lock) -> bool:
        """Free a lock that names this node, unless the journal has it or a pod may."""
        assert lock.owner is not None
        claim = lock.owner.claim
        async with self._ipam.turns.hold(claim.uid):
            entry = next(iter(await self._read_journal(claim.uid)), None)
            stray = Held(lock.owner, lock.address, lock.space, None)
            if entry and any(held[:3] == stray[:3] for held in holds_of(entry)):
                return False
            if entry and entry.phase in ("prepared", "attached", "releasing"):
                given = [ip for item in entry.allocations for ip in item.config.interface.addresses]
                given += (ip for device in entry.devices for ip in device.ips)
                if any(ip_interface(cidr).ip == lock.address for cidr in given):
                    return False
            elif await self._ipam.holders.current_claim(lock.owner):
                return False  # The journal may have been lost under a running pod.
            await self._ipam.unlock(stray, may_stick=True)
        return True

    async def _wanted(self, reliance: Reliance, lock: Lock | None) -> IPAddress:
        """The lock as the allocator would make it. A journal of release 0.1 names no class."""
        held, allocation, holders = reliance.held, reliance.allocation, self._ipam.holders
        ipam, mac = allocation.config.ipam, allocation.config.interface.hardware_addr
        is_sticky = bool(ipam and ipam.sticky)
        claim = None
        if is_sticky or not allocation.device_class:
            claim = await holders.current_claim(held.owner)
        replica = None
        if lock and lock.owner == held.owner:
            replica = lock.replica
        elif is_sticky and claim and (member := await holders.member_of(claim)):
            of_device = replica_of_device(member.replica, allocation.request, reliance.position)
            position = int(held.owner.slot.rpartition("#")[2])
            replica = replica_of_range(of_device, position, reliance.subnet)
        device_class = claim.class_of(allocation.request) if claim else allocation.device_class
        return address_lock(
            held.address,
            reliance.subnet,
            held.owner,
            replica,
            space=held.space,
            device_class=device_class,
            mac=mac or "",
        )

    async def _twin(self, lock: Lock) -> Lock | None:
        twins = await self._locks.in_other_spaces(lock)
        rivals = await self._ipam.classes.on_network(twins, lock.device_class, lock.space)
        return next(iter(rivals), None)
