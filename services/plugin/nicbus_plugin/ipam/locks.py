"""IPAddress objects as locks. The name is the address, so only one create can succeed."""

from collections.abc import AsyncIterator, Iterable
from ipaddress import ip_address
from typing import Generic, NamedTuple, TypeVar

import msgspec

from nicbus.config.texts import Address
from nicbus.kube.client import Api, Ignored
from nicbus.kube.errors import ApiError
from nicbus.kube.objects import DRIVER, Fields, Object, is_dns_label
from nicbus.messages import Ref

T = TypeVar("T")

PATH = "/apis/networking.k8s.io/v1/ipaddresses"
CLAIMS = "/apis/resource.k8s.io/v1/namespaces/{}/resourceclaims"
PAGE = 500

MANAGED_BY = "ipaddress.kubernetes.io/managed-by"
FAMILY = "ipaddress.kubernetes.io/ip-family"
CLAIM_UID = f"{DRIVER}/claim-uid"
SUBNET = f"{DRIVER}/subnet"
# Annotations, since these can be longer than a label.
NODE = f"{DRIVER}/node"
SLOT = f"{DRIVER}/slot"


class Owner(NamedTuple):
    """One use of an address. A claim outlives its node, so the node is part of it."""

    claim: Ref
    slot: str
    node: str


class Lock(NamedTuple):
    address: Address
    uid: str
    subnet_label: str
    owner: Owner | None  # None if it is a Service's, or another program's.


class _Meta(Fields, kw_only=True):
    name: str
    uid: str = ""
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


class _More(Fields, kw_only=True):
    token: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct, Generic[T]):
    metadata: _More
    items: list[T] | None = None


def subnet_label(subnet: str) -> str:
    """A label's value can hold neither `:` nor `/`, and can't start with `-`."""
    return subnet.replace(":", "-").replace("/", "_").lstrip("-")


class Locks:
    def __init__(self, api: Api) -> None:
        self._api = api

    async def create(self, address: Address, subnet: str, owner: Owner) -> bool:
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
        found = await self._find(f"{PATH}/{address}", _IPAddress)
        return _lock(found) if found else None

    async def remove(self, lock: Lock) -> bool:
        """Delete this very lock. False if another has taken its place."""
        try:
            await self._api.delete(f"{PATH}/{lock.address}", uid=lock.uid)
        except ApiError as error:
            if error.status != 409:
                raise
            return False
        return True

    async def listed(self, subnet: str | None) -> AsyncIterator[Lock]:
        """Our locks in the subnet or, with None, every lock in the cluster."""
        query = {"labelSelector": f"{SUBNET}={subnet_label(subnet)}"} if subnet else {}
        async for item in each(self._api, PATH, _IPAddress, query):
            yield _lock(item)

    async def orphans(self, locks: Iterable[Lock]) -> list[Lock]:
        """Those whose claim is gone. A claim is older than its lock, so read the locks first."""
        owned = [(lock, lock.owner.claim) for lock in locks if lock.owner]
        living: set[str] = set()
        for namespace in {claim.namespace for _, claim in owned}:
            path = CLAIMS.format(namespace)
            living |= {claim.metadata.uid async for claim in each(self._api, path, Object, {})}
        return [lock for lock, claim in owned if claim.uid not in living]

    async def is_current(self, owner: Owner) -> bool:
        """Whether the owner's claim is allocated to the owner's node."""
        path = f"{CLAIMS.format(owner.claim.namespace)}/{owner.claim.name}"
        claim = await self._find(path, _Claim)
        if claim is None or claim.metadata.uid != owner.claim.uid:
            return False
        return _Result(driver=DRIVER, pool=owner.node) in claim.status.allocation.devices.results

    async def _find(self, path: str, kind: type[T]) -> T | None:
        try:
            return await self._api.get(path, type=kind)
        except ApiError as error:
            if error.status != 404:
                raise
            return None


async def each(api: Api, path: str, kind: type[T], query: dict[str, str]) -> AsyncIterator[T]:
    query = {**query, "limit": str(PAGE)}
    while True:
        page = await api.get(path, type=_Page[kind], query=query)  # type: ignore[valid-type]
        for item in page.items or ():
            yield item
        if not page.metadata.token:
            return
        query["continue"] = page.metadata.token


def _lock(found: _IPAddress) -> Lock:
    meta, parent = found.metadata, found.spec.parent_ref
    owner = None
    if (
        meta.labels.get(MANAGED_BY) == DRIVER
        and parent.resource == "resourceclaims"
        and is_dns_label(parent.namespace)
        and (uid := meta.labels.get(CLAIM_UID))
    ):
        claim = Ref(namespace=parent.namespace, name=parent.name, uid=uid)
        owner = Owner(claim, meta.annotations.get(SLOT, ""), meta.annotations.get(NODE, ""))
    return Lock(ip_address(meta.name), meta.uid, meta.labels.get(SUBNET, ""), owner)
