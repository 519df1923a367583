"""The one store of locks, for addresses and node indexes alike. The API server holds them."""

import time
from collections.abc import AsyncIterator, Collection, Mapping

from nicbus.config.addresses import Address
from nicbus.kube import locks
from nicbus.kube.client import Api, Ignored
from nicbus.kube.errors import REQUEST_LIFE_S, ApiError, unless_gone
from nicbus.kube.locks import IPAddress, Lock, Owner, Replica
from nicbus.kube.objects import Object
from nicbus.kube.pages import each
from nicbus.kube.paths import IP_ADDRESSES

# For more addresses than this, one listing replaces a request for each.
MAX_SINGLE_READS = 4


class LockStore:
    """Its methods raise ApiError. A change is made only to the very lock that was read."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._removing: dict[str, float] = {}  # By uid: until when a delete may still arrive.

    async def create(self, lock: IPAddress) -> bool:
        """False if the address is locked already."""
        try:
            await self._api.create(IP_ADDRESSES, lock, type=Ignored)
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
            return False
        return True

    async def remove(self, lock: Lock) -> bool:
        """Delete the lock, whichever node holds it. False if another has taken its place."""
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
        path, version = _path(lock.address), lock.version
        try:
            await self._api.delete(path, uid=lock.uid, resource_version=version)
        except ApiError as error:
            if error.status != 403 or locks.RECLAIM not in error.message:
                raise
            # The admission policy lets another node's lock go only once it has this label.
            metadata: dict[str, object] = {"labels": {locks.RECLAIM: "true"}}
            if version:
                metadata["resourceVersion"] = version
            labelling = self._api.patch(path, {"metadata": metadata}, type=Object)
            if labelled := await unless_gone(labelling):
                version = version and labelled.metadata.resource_version
                await self._api.delete(path, uid=lock.uid, resource_version=version)

    def may_be_removed(self, lock: Lock) -> bool:
        """Whether a delete that got no answer may still take effect."""
        return time.monotonic() < self._removing.get(lock.uid, 0)

    async def hand_to(self, lock: Lock, owner: Owner) -> bool:
        """Give a sticky lock to a claim. False if it has changed since it was read."""
        is_another_nodes = lock.owner is not None and lock.owner.node != owner.node
        labels = {
            locks.CLAIM_UID: owner.claim.uid,
            locks.KEPT_BY: None,
            locks.RECLAIM: "true" if is_another_nodes else None,
        }
        annotations = {
            locks.NODE: owner.node,
            locks.SLOT: owner.slot,
            locks.CLAIM_NAME: owner.claim.name,
            locks.REUSED: "true",
        }
        return await self._change(lock, labels, annotations)

    async def keep(self, lock: Lock, node: str) -> bool:
        """Take a sticky lock from its claim. `node` is to free it once its replica has gone."""
        labels = {locks.CLAIM_UID: None, locks.KEPT_BY: locks.digest(node), locks.RECLAIM: None}
        return await self._change(lock, labels, {locks.SLOT: None, locks.CLAIM_NAME: None})

    async def _change(
        self, lock: Lock, labels: Mapping[str, str | None], annotations: Mapping[str, str | None]
    ) -> bool:
        metadata = {"resourceVersion": lock.version, "labels": labels, "annotations": annotations}
        try:
            await self._api.patch(_path(lock.address), {"metadata": metadata}, type=Ignored)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            return False
        return True

    async def find(self, address: Address) -> Lock | None:
        stored = await unless_gone(self._api.get(_path(address), type=IPAddress))
        return stored.as_lock() if stored else None

    async def find_all(self, addresses: Collection[Address]) -> list[Lock]:
        """The locks on these addresses, with a bounded number of requests."""
        if len(addresses) <= MAX_SINGLE_READS:
            return [lock for address in addresses if (lock := await self.find(address))]
        return [lock async for lock in self._list(locks.OUR_LOCKS) if lock.address in addresses]

    async def of_replica(self, replica: Replica) -> list[Lock]:
        return [lock async for lock in self._list(f"{locks.STICKY}={replica.key}")]

    async def kept_by(self, node: str) -> list[Lock]:
        return [lock async for lock in self._list(f"{locks.KEPT_BY}={locks.digest(node)}")]

    async def of_node_indexes(self) -> dict[int, Lock]:
        listed = self._list(locks.INDEX_LOCKS)
        return {lock.node_index.number: lock async for lock in listed if lock.node_index}

    def in_subnet(self, subnet: str) -> AsyncIterator[Lock]:
        """Only nicbus's locks are labelled with their subnet."""
        return self._list(f"{locks.SUBNET}={locks.subnet_label(subnet)}")

    def in_cluster(self) -> AsyncIterator[Lock]:
        """Every lock, those of Services and other programs included."""
        return self._list("")

    async def _list(self, selector: str) -> AsyncIterator[Lock]:
        query = {"labelSelector": selector} if selector else {}
        async for stored in each(self._api, IP_ADDRESSES, IPAddress, query):
            yield stored.as_lock()


def _path(address: Address) -> str:
    return f"{IP_ADDRESSES}/{address}"
