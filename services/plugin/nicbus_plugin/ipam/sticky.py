"""A replica's addresses and MAC, which stay with it from one of its pods to the next."""

import hashlib
import logging
from collections.abc import Sequence

from nicbus.bus.messages import Code, Refused
from nicbus.config.addresses import Address
from nicbus.config.sections.ipam import MAX_RANGES
from nicbus.kube.lock_store import LockStore
from nicbus.kube.locks import Lock, Replica
from nicbus_plugin.ipam.holders import Holders
from nicbus_plugin.ipam.needs import Ask, Need, replica_of_range
from nicbus_plugin.ipam.taking import Taker

log = logging.getLogger(__name__)

_LOCAL, _MULTICAST = 0x02, 0x01  # Bits of a MAC's first byte.


def new_mac(set_uid: str, of_device: Replica) -> str:
    """With the StatefulSet's uid, as two clusters on one network may name their pods alike."""
    first, *rest = hashlib.sha256(f"{set_uid} {of_device.key}".encode()).digest()[:6]
    return bytes([first & ~_MULTICAST | _LOCAL, *rest]).hex(":")


def _is_of_device(lock: Lock, of_device: Replica) -> bool:
    """A lock's key also has its range's position and subnet, which an edit may have changed."""
    subnet = lock.subnet
    return any(lock.replica == replica_of_range(of_device, at, subnet) for at in range(MAX_RANGES))


class Sticky:
    """Its methods raise Refused and ApiError."""

    def __init__(self, locks: LockStore, holders: Holders, taker: Taker, node_name: str) -> None:
        self._locks, self._holders, self._taker, self._node = locks, holders, taker, node_name

    async def locks_of(self, ask: Ask) -> list[Lock]:
        """The locks of the replica's device. Raises Refused while an earlier pod has any."""
        if ask.replica is None:
            return []
        listed = await self._locks.of_replica(ask.replica)
        locks = [lock for lock in listed if _is_of_device(lock, ask.replica)]
        for lock in locks:
            is_own = lock.owner and (lock.owner.claim, lock.owner.node) == (ask.claim, self._node)
            if not is_own and await self._holders.is_in_use(lock):
                raise Refused(
                    Code.UNAVAILABLE, f"{_sticky(lock)}, and is still held by {lock.holder}"
                )
        return sorted(locks, key=lambda lock: (lock.space != ask.space, lock.name))

    async def share_out(self, locks: Sequence[Lock], needs: Sequence[Need]) -> dict[int, Lock]:
        """By its position, the lock that each need goes on with. The other locks are freed."""
        staying: dict[int, Lock] = {}
        for lock in locks:
            fitting = (need for need in needs if need.range_of(lock.address))
            if need := next((need for need in fitting if need.position not in staying), None):
                staying[need.position] = lock
            elif await self._locks.remove(lock):
                log.info(
                    "released address %s, which %s has no range for", lock.address, lock.replica
                )
            else:
                raise _changed(lock)
        return staying

    async def take(self, need: Need, lock: Lock) -> Address | None:
        """The lock's address, unless the replica must give it up."""
        address, is_first_use = lock.address, lock.owner == need.owner and not lock.is_reused
        if address in need.avoid and not is_first_use:
            raise Refused(
                Code.UNAVAILABLE,
                f"{_sticky(lock)}, which starts once it is free. To give the pod another, "
                f"delete IPAddress {lock.name}",
            )
        if address in need.avoid or lock.space != need.ask.space:
            # The network's name has changed. The address is locked anew before it is let go.
            is_moved = need.may_have(address) and not await self._taker.take(
                need, address, but=lock
            )
            await self._locks.remove(lock)
            return address if is_moved else None
        if is_first_use:  # The attempt that made the lock may not have checked it.
            return None if await self._taker.take(need, address) else address
        if lock.device_class not in ("", need.ask.device_class):
            await self._taker.require_room(need)  # It was counted for another class.
        await need.intend(address)
        with self._taker.writing(need.owner):
            if not await self._locks.hand_to(lock, need.lock_on(address)):
                raise _changed(lock)
        return address

    async def release(self, lock: Lock) -> bool:
        """Take a sticky lock from its claim. False if the lock has changed since it was read."""
        assert lock.replica is not None
        if await self._holders.departed([lock.replica]):
            return await self._locks.remove(lock)
        return await self._locks.keep(lock, self._node)


def _sticky(lock: Lock) -> str:
    return f"{lock.address} is the sticky address of pod {lock.replica}"


def _changed(lock: Lock) -> Refused:
    return Refused(Code.UNAVAILABLE, f"{_sticky(lock)}, whose lock has just changed: trying again")
