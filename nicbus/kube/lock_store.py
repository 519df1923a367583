"""The one store of locks, for addresses and node indexes alike. The API server holds them."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import aclosing

from nicbus.base.tasks import begin
from nicbus.config.addresses import Address
from nicbus.kube import locks
from nicbus.kube.client import Api, Ignored
from nicbus.kube.errors import REQUEST_LIFE_S, ApiError, unless_gone
from nicbus.kube.locks import IPAddress, Lock, Replica
from nicbus.kube.objects import Object
from nicbus.kube.pages import each
from nicbus.kube.paths import IP_ADDRESSES

# For more addresses than this, one listing replaces a request for each.
MAX_SINGLE_READS = 4
MAX_IN_SELECTOR = 64  # For more than this, every lock is listed.
MAX_GIVEN_UP = 256
UNLABELLED_KNOWN_S = 30.0


class LockStore:
    """Its methods raise ApiError. A change is made only to the very lock that was read."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._removing: dict[str, float] = {}  # By uid: until when a delete may still arrive.
        self._given_up: deque[str] = deque(maxlen=MAX_GIVEN_UP)
        self._are_any_unlabelled, self._unlabelled_known_until = True, -math.inf
        self._turn = asyncio.Lock()

    async def create(self, wanted: IPAddress) -> Lock | None:
        """None if the address is locked already."""
        try:
            return (await self._api.create(IP_ADDRESSES, wanted, type=IPAddress)).as_lock()
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
            return None

    async def remove(self, lock: Lock) -> bool:
        """Delete the lock, whichever node holds it. False if it has changed since it was read."""
        self._given_up.append(lock.uid)
        try:
            await self._delete(lock)
        except ApiError as error:
            if error.may_take_effect:
                now = time.monotonic()
                self._removing = {uid: at for uid, at in self._removing.items() if at > now}
                self._removing[lock.uid] = now + REQUEST_LIFE_S
            if error.status != 409:
                raise
            return False
        return True

    async def _delete(self, lock: Lock) -> None:
        path = _path(lock.name)
        try:
            await self._api.delete(path, uid=lock.uid, resource_version=lock.version)
        except ApiError as error:
            if error.status != 403 or locks.RECLAIM not in error.message:
                raise
            # The admission policy lets another node's lock go only once it has this label.
            metadata = {"resourceVersion": lock.version, "labels": {locks.RECLAIM: "true"}}
            labelling = self._api.patch(path, {"metadata": metadata}, type=Object)
            if labelled := await unless_gone(labelling):
                version = labelled.metadata.resource_version
                await self._api.delete(path, uid=lock.uid, resource_version=version)

    def was_given_up(self, uid: str) -> bool:
        """Whether this store itself has lately removed or kept the lock. It says so once."""
        if was := uid in self._given_up:
            self._given_up.remove(uid)
        return was

    def may_be_removed(self, lock: Lock) -> bool:
        """Whether a delete that got no answer may still take effect."""
        return time.monotonic() < self._removing.get(lock.uid, 0)

    async def hand_to(self, lock: Lock, wanted: IPAddress) -> bool:
        """Give a sticky lock to the claim of `wanted`. False if it has changed."""
        is_another_nodes = lock.owner is not None and lock.owner.node != wanted.node
        labels = {locks.KEPT_BY: None, locks.RECLAIM: "true" if is_another_nodes else None}
        annotations = {**wanted.metadata.annotations, locks.REUSED: "true"}
        return await self._change(lock, {**wanted.metadata.labels, **labels}, annotations)

    async def relabel(self, lock: Lock, wanted: IPAddress) -> bool:
        """Bring a lock up to date for the holder that it has. False if it has changed."""
        return await self._change(lock, wanted.metadata.labels, wanted.metadata.annotations)

    async def keep(self, lock: Lock, node: str) -> bool:
        """Take a sticky lock from its claim on `node`, and keep it. False if it has changed."""
        self._given_up.append(lock.uid)
        labels = dict.fromkeys([locks.CLAIM_UID, locks.HELD_ON, locks.RECLAIM])
        annotations = dict.fromkeys([locks.SLOT, locks.CLAIM_NAME])
        return await self._change(lock, {**labels, locks.KEPT_BY: locks.digest(node)}, annotations)

    async def _change(
        self, lock: Lock, labels: Mapping[str, str | None], annotations: Mapping[str, str | None]
    ) -> bool:
        metadata = {"resourceVersion": lock.version, "labels": labels, "annotations": annotations}
        try:
            await self._api.patch(_path(lock.name), {"metadata": metadata}, type=Ignored)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            return False
        return True

    async def find(self, address: Address, space: str = "") -> Lock | None:
        path = _path(locks.lock_name(space, address))
        stored = await unless_gone(self._api.get(path, type=IPAddress))
        return stored.as_lock() if stored else None

    async def find_all(self, addresses: Collection[Address]) -> list[Lock]:
        """The locks on these addresses in every space, with a bounded number of requests."""
        labelled = f"{locks.ADDRESS} in ({','.join(map(locks.address_label, addresses))})"
        if len(addresses) <= MAX_SINGLE_READS:
            in_networks = begin(self._list_all(f"{locks.NETWORK},{labelled}"), "listing locks")
            shared = [lock for address in addresses if (lock := await self.find(address))]
            return shared + await in_networks
        selectors = [locks.ADDRESS_LOCKS]
        if len(addresses) <= MAX_IN_SELECTOR:
            selectors = [f"{locks.ADDRESS_LOCKS},{of}" for of in (labelled, f"!{locks.ADDRESS}")]
        listed = [lock for selector in selectors async for lock in self._list(selector)]
        return [lock for lock in listed if lock.address in addresses]

    async def in_other_spaces(self, lock: Lock) -> list[Lock]:
        """The other locks on this lock's address: at least those that were made before it."""
        selector = f"{locks.ADDRESS}={locks.address_label(lock.address)}"
        others = await self._list_at(selector, lock.version, "NotOlderThan")
        if lock.space and await self._has_unlabelled():
            others += filter(None, [await self.find(lock.address)])
        return [other for other in others if other.space != lock.space]

    async def _has_unlabelled(self) -> bool:
        """Whether there are locks of release 0.1, which are found only by their names."""
        async with self._turn:
            if time.monotonic() > self._unlabelled_known_until:
                query = {"labelSelector": locks.UNLABELLED_LOCKS, "limit": "1"}
                async with aclosing(each(self._api, IP_ADDRESSES, Object, query)) as listed:
                    self._are_any_unlabelled = await anext(listed, None) is not None
                self._unlabelled_known_until = time.monotonic() + UNLABELLED_KNOWN_S
        return self._are_any_unlabelled

    async def of_tenant(self, device_class: str, namespace: str, at: str = "") -> list[Lock]:
        """A namespace's locks of one class: now, or at the instant of the resource version `at`."""
        selector = f"{locks.TENANT}={locks.tenant_label(device_class, namespace)}"
        if at:
            return await self._list_at(selector, at, "Exact")
        return await self._list_all(selector)

    async def of_claim(self, uid: str) -> list[Lock]:
        return await self._list_all(f"{locks.CLAIM_UID}={uid}")

    async def of_replica(self, replica: Replica) -> list[Lock]:
        """The sticky locks of all the replica's devices, whatever the replica's key."""
        label = f"{locks.REPLICA}={locks.digest(str(replica))}"
        labelled = await self._list_all(label)
        of_release_0_1 = self._list(f"{locks.STICKY},!{locks.REPLICA}")
        return labelled + [
            lock async for lock in of_release_0_1 if str(lock.replica) == str(replica)
        ]

    async def unlabelled_on(self, node: str) -> list[Lock]:
        """The locks of release 0.1 that a node holds."""
        return [lock async for lock in self._list(locks.UNLABELLED_LOCKS) if lock.node == node]

    async def of_node_indexes(self) -> list[Lock]:
        """In every space."""
        return [lock async for lock in self._list(locks.INDEX_LOCKS) if lock.node_index]

    def in_subnet(self, subnet: str, space: str = "") -> AsyncIterator[Lock]:
        """Only nicbus's locks are labelled with their subnet."""
        return self._list(f"{locks.SUBNET}={locks.subnet_label(subnet)},{locks.in_space(space)}")

    def in_cluster(self) -> AsyncIterator[Lock]:
        """Every lock in every space, those of Services and other programs included."""
        return self._list("")

    async def _list(self, selector: str) -> AsyncIterator[Lock]:
        query = {"labelSelector": selector} if selector else {}
        async for stored in each(self._api, IP_ADDRESSES, IPAddress, query):
            yield stored.as_lock()

    async def _list_all(self, selector: str) -> list[Lock]:
        return [lock async for lock in self._list(selector)]

    async def _list_at(self, selector: str, version: str, match: str) -> list[Lock]:
        """In one page, as a request for a further page may name no version."""
        query = {"labelSelector": selector, "limit": "0"}
        query |= {"resourceVersion": version, "resourceVersionMatch": match}
        return [item.as_lock() async for item in each(self._api, IP_ADDRESSES, IPAddress, query)]


def _path(name: str) -> str:
    return f"{IP_ADDRESSES}/{name}"
