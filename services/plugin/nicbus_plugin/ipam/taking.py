"""Locks one address. Each is in the journal before it is locked.

One create decides who has an address in one space. Two rules span several locks: a network's pods
may hold locks in other spaces, and a namespace has a limit. For those the lock is made first and
checked afterwards, so that of two nodes at least the later sees the other and gives way.
"""

import contextlib
import logging
import time
from collections.abc import Iterator

from nicbus.base.reasons import Shortage
from nicbus.bus.messages import Code, Refused
from nicbus.config.addresses import Address
from nicbus.kube.errors import REQUEST_LIFE_S, ApiError
from nicbus.kube.lock_store import LockStore
from nicbus.kube.locks import Lock, Owner
from nicbus_plugin.ipam.holders import Holders
from nicbus_plugin.ipam.needs import Need
from nicbus_plugin.ipam.present_classes import PresentClasses
from nicbus_plugin.ipam.releases import Releases

log = logging.getLogger(__name__)


def is_leftover(lock: Lock, owner: Owner) -> bool:
    """Whether it is the owner's own lock, or its claim's from a node that it may have left."""
    other = lock.owner
    return other is not None and (
        other == owner or (other.claim == owner.claim and other.node != owner.node)
    )


class Taker:
    """Its methods raise Refused and ApiError."""

    def __init__(
        self, locks: LockStore, holders: Holders, classes: PresentClasses, releases: Releases
    ) -> None:
        self._locks, self._holders, self._classes = locks, holders, classes
        self._releases = releases
        self._unanswered: dict[Owner, float] = {}  # Until when a write may still take effect.

    async def try_free(self, need: Need, address: Address) -> bool:
        """Lock an address that is thought to be free. It does not ask who else has it."""
        if await self._has_lost_its_lock(need, address):
            return False
        await need.intend(address)
        lock = await self._create(need, address)
        return lock is not None and not await self._confirm(need, lock, is_new=True)

    async def take(self, need: Need, address: Address, *, but: Lock | None = None) -> Lock | None:
        """Lock the address, which the owner may have already. Else give the lock in the way.

        `but` is the owner's lock on that address in another space.
        """
        if lost := await self._has_lost_its_lock(need, address):
            return lost
        await need.intend(address)
        while not (lock := await self._create(need, address)):
            if (lock := await self._locks.find(address, need.ask.space)) is None:
                continue
            if not is_leftover(lock, need.owner):
                return lock
            if lock.owner == need.owner and not self._locks.may_be_removed(lock):
                return await self._confirm(need, lock, is_new=False, but=but)
            if lock.owner != need.owner and await self._stays_with_its_node(lock):
                return lock
            await self._locks.remove(lock)
        return await self._confirm(need, lock, is_new=True, but=but)

    async def reclaim(self, lock: Lock) -> None:
        if await self._locks.remove(lock):
            log.info("reclaimed address %s, left by %s", lock.address, lock.holder)

    async def require_room(self, need: Need) -> None:
        """Spares a pod that waits for its namespace's limit a lock at each of its attempts."""
        if (limit := _limit(need)) is None:
            return
        held = await self._locks.of_tenant(need.ask.device_class, need.owner.claim.namespace)
        others = [lock for lock in held if not is_leftover(lock, need.owner)]
        if len(others) >= limit:
            orphans = await self._holders.orphans(others)
            if len(others) - len(orphans) >= limit:
                raise _over_limit(need, limit, others)
            for lock in orphans:
                await self.reclaim(lock)

    @contextlib.contextmanager
    def writing(self, owner: Owner) -> Iterator[None]:
        """Around a request that gives the owner a lock."""
        try:
            yield
        except ApiError as error:
            if error.may_take_effect:
                self._unanswered[owner] = time.monotonic() + REQUEST_LIFE_S
            raise

    def may_yet_get_a_lock(self, owner: Owner) -> bool:
        now = time.monotonic()
        self._unanswered = {other: at for other, at in self._unanswered.items() if at > now}
        return owner in self._unanswered

    async def _create(self, need: Need, address: Address) -> Lock | None:
        with self.writing(need.owner):
            return await self._locks.create(need.lock_on(address))

    async def _has_lost_its_lock(self, need: Need, address: Address) -> Lock | None:
        """The lock that was just deleted, if its pod still has the address.

        That pod's node makes the lock again, but a node that waits for the pool could be quicker.
        """
        lock = self._releases.deleted(need.ask.space, address)
        if lock and lock.owner != need.owner and await self._holders.pod_using(lock):
            need.avoid.add(address)
            return lock
        return None

    async def _stays_with_its_node(self, lock: Lock) -> bool:
        assert lock.owner is not None
        if await self._holders.current_claim(lock.owner):
            message = f"claim {lock.owner.claim} is now allocated to node {lock.owner.node}"
            raise Refused(Code.INVALID, f"{message}, which holds its address {lock.address}")
        return await self._holders.is_in_use(lock)

    async def _confirm(
        self, need: Need, lock: Lock, *, is_new: bool, but: Lock | None = None
    ) -> Lock | None:
        """Check the owner's lock. If another lock is in the way, give it up and return that one."""
        ask = need.ask
        if ask.is_running:
            return None
        twins = await self._locks.in_other_spaces(lock)
        twins = [twin for twin in twins if not (but and twin.uid == but.uid)]
        if rivals := await self._classes.on_network(twins, ask.device_class, ask.space):
            await self._locks.remove(lock)
            return rivals[0]
        if (limit := _limit(need)) is not None and not but:
            # Counted at the instant of the create, the first to come win, and not all give way.
            at = lock.version if is_new else ""
            held = await self._locks.of_tenant(ask.device_class, ask.claim.namespace, at)
            if len(others := [other for other in held if other.uid != lock.uid]) >= limit:
                await self._locks.remove(lock)
                raise _over_limit(need, limit, others)
        log.info("took address %s", lock.address)
        return None


def _limit(need: Need) -> int | None:
    return None if need.ask.is_running else need.ask.ipam.per_namespace


def _over_limit(need: Need, limit: int, held: list[Lock]) -> Refused:
    kept = sum(lock.owner is None for lock in held)
    sticky = f", {kept} of them kept for StatefulSets' replicas" if kept else ""
    return Refused(
        Code.UNAVAILABLE,
        f"namespace {need.owner.claim.namespace} holds {len(held)} of the addresses of DeviceClass "
        f"{need.ask.device_class}{sticky}, and ipam.perNamespace allows {limit}: end another of "
        "its pods, or raise that limit. The pod then starts",
        reason=Shortage.NAMESPACE_LIMIT,
    )
