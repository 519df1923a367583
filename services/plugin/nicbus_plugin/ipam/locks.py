"""IPAddress objects as locks. The name is the address, so only one create can succeed."""

import time
from collections.abc import AsyncIterator, Collection, Mapping
from ipaddress import ip_address
from typing import NamedTuple

import msgspec

from nicbus.bus.messages import Ref
from nicbus.config.addresses import Address
from nicbus.kube.client import Api, Ignored
from nicbus.kube.errors import REQUEST_LIFE_S, ApiError, unless_gone
from nicbus.kube.objects import DRIVER, Fields, Object, is_dns_label, is_dns_subdomain
from nicbus.kube.pages import each
from nicbus_plugin.ipam.replicas import Replica, Replicas, digest

PATH = "/apis/networking.k8s.io/v1/ipaddresses"
CLAIMS = "/apis/resource.k8s.io/v1/namespaces/{}/resourceclaims"
FEW = 4

MANAGED_BY = "ipaddress.kubernetes.io/managed-by"
FAMILY = "ipaddress.kubernetes.io/ip-family"
CLAIM_UID = f"{DRIVER}/claim-uid"
SUBNET = f"{DRIVER}/subnet"
# Annotations, since these can be longer than a label.
NODE = f"{DRIVER}/node"
SLOT = f"{DRIVER}/slot"
# A sticky lock's parent is its pod, and it has a claim only while that replica runs.
STICKY = f"{DRIVER}/sticky"
KEPT_BY = f"{DRIVER}/kept-by"
CLAIM_NAME = f"{DRIVER}/claim"  # An annotation, as is the next.
REUSED = f"{DRIVER}/reused"
# A label that asks the chart's admission policy to look at the node that holds the lock. That costs
# the API server a pass over all Nodes, so a node's own locks go without.
RECLAIM = f"{DRIVER}/reclaim"


class Owner(NamedTuple):
    """One use of an address. A claim outlives its node, so the node is part of it."""

    claim: Ref
    slot: str
    node: str


class Lock(NamedTuple):
    address: Address
    uid: str
    subnet_label: str
    owner: Owner | None  # None if it is a Service's, another program's, or only kept.
    replica: Replica | None = None  # Whom it is kept for, if it is sticky.
    is_reused: bool = False  # An earlier claim of that replica's has had it.
    version: str = ""  # Of a sticky one, which changes hands.

    @property
    def holder(self) -> str:
        if self.owner:
            return f"claim {self.owner.claim} on node {self.owner.node}"
        return f"pod {self.replica}, as its sticky address" if self.replica else "a Service"


class _Meta(Fields, kw_only=True):
    name: str
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] = msgspec.field(default_factory=dict)
    annotations: dict[str, str] = msgspec.field(default_factory=dict)


class _Parent(Fields, kw_only=True):
    group: str = ""
    resource: str = ""
    namespace: str = ""
    name: str = ""


class _Spec(Fields, kw_only=True):
    parent_ref: _Parent


class _IPAddress(Fields, kw_only=True):
    metadata: _Meta
    spec: _Spec


class _Result(Fields, kw_only=True):
    driver: str
    pool: str


class _Devices(Fields, kw_only=True):
    results: tuple[_Result, ...] = ()


class _Allocation(Fields, kw_only=True):
    devices: _Devices = msgspec.field(default_factory=_Devices)


class _Status(Fields, kw_only=True):
    allocation: _Allocation = msgspec.field(default_factory=_Allocation)


class _Claim(Object, kw_only=True):
    status: _Status = msgspec.field(default_factory=_Status)


def subnet_label(subnet: str) -> str:
    """A label's value can hold neither `:` nor `/`, and can't start with `-`."""
    return subnet.replace(":", "-").replace("/", "_").lstrip("-")


async def delete(api: Api, address: str, uid: str, version: str = "") -> None:
    """Delete that very lock, whichever node holds it."""
    path = f"{PATH}/{address}"
    try:
        await api.delete(path, uid=uid, resource_version=version)
    except ApiError as error:
        if error.status != 403 or RECLAIM not in error.message:
            raise
        mark = {"labels": {RECLAIM: "true"}} | ({"resourceVersion": version} if version else {})
        if marked := await unless_gone(api.patch(path, {"metadata": mark}, type=_IPAddress)):
            version = version and marked.metadata.resource_version
            await api.delete(path, uid=uid, resource_version=version)


class Locks:
    def __init__(self, api: Api) -> None:
        self._api, self.replicas = api, Replicas(api)
        self._removing: dict[str, float] = {}  # By uid: until when a delete may still arrive.

    async def create(
        self, address: Address, subnet: str, owner: Owner, replica: Replica | None = None
    ) -> bool:
        """False if the address is locked already."""
        claim = owner.claim
        labels = {
            MANAGED_BY: DRIVER,
            FAMILY: f"IPv{address.version}",
            CLAIM_UID: claim.uid,
            SUBNET: subnet_label(subnet),
        }
        annotations = {NODE: owner.node, SLOT: owner.slot}
        parent = _Parent(
            group="resource.k8s.io",
            resource="resourceclaims",
            namespace=claim.namespace,
            name=claim.name,
        )
        if replica:
            labels[STICKY], annotations[CLAIM_NAME] = replica.key, claim.name
            parent = _Parent(resource="pods", namespace=replica.namespace, name=replica.pod)
        body = _IPAddress(
            metadata=_Meta(name=str(address), labels=labels, annotations=annotations),
            spec=_Spec(parent_ref=parent),
        )
        try:
            await self._api.create(PATH, body, type=Ignored)
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
            return False
        return True

    async def find(self, address: Address) -> Lock | None:
        found = await unless_gone(self._api.get(f"{PATH}/{address}", type=_IPAddress))
        return _lock(found) if found else None

    async def remove(self, lock: Lock) -> bool:
        """Delete this very lock. False if another has taken its place."""
        try:
            await delete(self._api, str(lock.address), lock.uid, lock.version)
        except ApiError as error:
            if error.may_take_effect:
                now = time.monotonic()
                self._removing = {uid: at for uid, at in self._removing.items() if at > now}
                self._removing[lock.uid] = now + REQUEST_LIFE_S
            if error.status != 409:
                raise
            return False
        return True

    def may_be_removed(self, lock: Lock) -> bool:
        """By a request that got no answer."""
        return time.monotonic() < self._removing.get(lock.uid, 0)

    async def hand_to(self, lock: Lock, owner: Owner) -> bool:
        """Give a sticky lock to a claim. False if it has changed since it was read."""
        said = {NODE: owner.node, SLOT: owner.slot, CLAIM_NAME: owner.claim.name, REUSED: "true"}
        is_others = lock.owner is not None and lock.owner.node != owner.node
        labels = {CLAIM_UID: owner.claim.uid, KEPT_BY: None, RECLAIM: "true" if is_others else None}
        return await self._change(lock, labels, said)

    async def keep(self, lock: Lock, node: str) -> bool:
        """Take a sticky lock from its claim. That node frees it once its replica has gone."""
        labels = {CLAIM_UID: None, KEPT_BY: digest(node), RECLAIM: None}
        return await self._change(lock, labels, dict.fromkeys((SLOT, CLAIM_NAME)))

    async def _change(
        self, lock: Lock, labels: Mapping[str, str | None], annotations: Mapping[str, str | None]
    ) -> bool:
        metadata = {"resourceVersion": lock.version, "labels": labels, "annotations": annotations}
        try:
            await self._api.patch(f"{PATH}/{lock.address}", {"metadata": metadata}, type=Ignored)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            return False
        return True

    async def of_replica(self, replica: Replica) -> list[Lock]:
        return [lock async for lock in self._labelled(f"{STICKY}={replica.key}")]

    async def kept_by(self, node: str) -> list[Lock]:
        return [lock async for lock in self._labelled(f"{KEPT_BY}={digest(node)}")]

    async def at(self, addresses: Collection[Address]) -> list[Lock]:
        """The locks on these addresses, with a bounded number of requests."""
        if len(addresses) <= FEW:
            return [lock for one in addresses if (lock := await self.find(one))]
        ours = self._labelled(f"{MANAGED_BY}={DRIVER}")
        return [lock async for lock in ours if lock.address in addresses]

    async def _labelled(self, selector: str) -> AsyncIterator[Lock]:
        query = {"labelSelector": selector} if selector else {}
        async for item in each(self._api, PATH, _IPAddress, query):
            yield _lock(item)

    def listed(self, subnet: str | None) -> AsyncIterator[Lock]:
        """Our locks in the subnet or, with None, every lock in the cluster."""
        return self._labelled(f"{SUBNET}={subnet_label(subnet)}" if subnet else "")

    async def orphans(self, locks: Collection[Lock]) -> list[Lock]:
        """Those whose claim is gone, and their replica if they are sticky. A claim is older than
        its lock, so read the locks first."""
        living: set[str] = set()
        for namespace in {lock.owner.claim.namespace for lock in locks if lock.owner}:
            path = CLAIMS.format(namespace)
            living |= {claim.metadata.uid async for claim in each(self._api, path, Object, {})}
        ours = (lock for lock in locks if lock.owner or lock.replica)
        unused = [lock for lock in ours if not (lock.owner and lock.owner.claim.uid in living)]
        gone = await self.replicas.gone([lock.replica for lock in unused if lock.replica])
        return [lock for lock in unused if not lock.replica or lock.replica in gone]

    async def is_current(self, owner: Owner) -> bool:
        """Whether the owner's claim is allocated to the owner's node."""
        path = f"{CLAIMS.format(owner.claim.namespace)}/{owner.claim.name}"
        claim = await unless_gone(self._api.get(path, type=_Claim))
        if claim is None or claim.metadata.uid != owner.claim.uid:
            return False
        return _Result(driver=DRIVER, pool=owner.node) in claim.status.allocation.devices.results


def _lock(found: _IPAddress) -> Lock:
    meta, parent = found.metadata, found.spec.parent_ref
    labels, said = meta.labels, meta.annotations
    lock = Lock(ip_address(meta.name), meta.uid, labels.get(SUBNET, ""), None)
    if labels.get(MANAGED_BY) != DRIVER or not is_dns_label(parent.namespace):
        return lock
    claim_name = parent.name if parent.resource == "resourceclaims" else ""
    if parent.resource == "pods" and STICKY in labels:
        replica = Replica(parent.namespace, parent.name, labels[STICKY])
        lock = lock._replace(
            replica=replica, is_reused=REUSED in said, version=meta.resource_version
        )
        claim_name = said.get(CLAIM_NAME, "")
    if is_dns_subdomain(claim_name) and (uid := labels.get(CLAIM_UID)):
        claim = Ref(namespace=parent.namespace, name=claim_name, uid=uid)
        return lock._replace(owner=Owner(claim, said.get(SLOT, ""), said.get(NODE, "")))
    return lock
