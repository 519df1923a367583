"""Reads the cluster, each list once and by pages."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable
from typing import Any, NamedTuple, TypeVar

from nicbus import DRIVER
from nicbus.base.attributes import Attribute
from nicbus.kube.claims import DetailedClaim, Result
from nicbus.kube.client import Api
from nicbus.kube.device_classes import DeviceClass
from nicbus.kube.errors import ApiError, unless_gone
from nicbus.kube.events import Event
from nicbus.kube.locks import ADDRESS_LOCKS, IPAddress
from nicbus.kube.nodes import DetailedNode
from nicbus.kube.objects import failing_condition
from nicbus.kube.pages import each
from nicbus.kube.paths import (
    CORE,
    DEVICE_CLASSES,
    IP_ADDRESSES,
    NODES,
    PODS,
    RESOURCES,
    SLICES,
    path_of,
)
from nicbus.kube.pods import DetailedPod
from nicbus.kube.resource_slice import Entry, Slice

T = TypeVar("T")

DRIVER_PODS = "app.kubernetes.io/name=nicbus"
NOT_READY = f"{DRIVER}/not-ready"
# As they are named in `Cluster.unread`.
CLASSES, DEVICES, _ALL_CLAIMS = "DeviceClasses", "ResourceSlices", "claims of all namespaces"

Users = dict[tuple[str, str], list[tuple[DetailedClaim, Result]]]  # By node and device.


class Device(NamedTuple):
    node: str
    entry: Entry

    def __str__(self) -> str:
        return f"{self.node}/{self.link}"

    @property
    def key(self) -> tuple[str, str]:
        return self.node, self.entry.name

    @property
    def link(self) -> str:
        return str(self.get("ifName") or self.entry.name)

    @property
    def taints(self) -> list[str]:
        """Each as a word."""
        words = {NOT_READY: "DriverNotReady"}
        return [words.get(one.key) or one.value or one.key for one in self.entry.taints]

    def get(self, name: str) -> Attribute | None:
        value = self.entry.attributes.get(name if "/" in name else f"{DRIVER}/{name}")
        return value.plain() if value else None


class Cluster:
    """Its methods raise ApiError."""

    def __init__(self, api: Api, namespace: str = "default") -> None:
        self.api, self._namespace = api, namespace
        self.unread: list[str] = []  # What it had no right to read, and went on without.
        self._lists: dict[str, asyncio.Task[list[Any]]] = {}

    async def listed(self, path: str, kind: type[T], **query: str) -> list[T]:
        async def read() -> list[T]:
            said = {key: value for key, value in query.items() if value}
            return [item async for item in each(self.api, path, kind, said)]

        if (key := repr((path, kind, query))) not in self._lists:
            self._lists[key] = asyncio.create_task(read())
        return await self._lists[key]

    async def found(self, path: str, kind: type[T]) -> T | None:
        return await unless_gone(self.api.get(path, type=kind))

    async def if_allowed(self, what: str, listing: Awaitable[list[T]]) -> list[T]:
        try:
            return await listing
        except ApiError as error:
            if error.status != 403:
                raise
            self.unread += {what}.difference(self.unread)
            return []

    async def devices(self, node: str = "") -> list[Device]:
        fields = f"spec.driver={DRIVER}" + (f",spec.nodeName={node}" if node else "")
        slices = await self.listed(SLICES, Slice, fieldSelector=fields, limit="200")
        newest: dict[str, int] = defaultdict(int)
        for one in slices:
            newest[one.spec.pool.name] = max(newest[one.spec.pool.name], one.spec.pool.generation)
        current = (
            one.spec for one in slices if one.spec.pool.generation == newest[one.spec.pool.name]
        )
        return [Device(spec.pool.name, entry) for spec in current for entry in spec.devices]

    async def claims(self, namespace: str = "", labels: str = "") -> list[DetailedClaim]:
        path = path_of(RESOURCES, "resourceclaims", namespace)
        return await self.listed(path, DetailedClaim, labelSelector=labels)

    async def users(self) -> Users:
        users: Users = defaultdict(list)
        found = await self.if_allowed(_ALL_CLAIMS, self.claims())
        if not self.knows_all_users:
            found = await self.if_allowed("claims", self.claims(self._namespace))
        for claim in found:
            for result in (one for one in claim.results() if not one.admin_access):
                users[result.pool, result.device].append((claim, result))
        return dict(users)

    @property
    def knows_all_users(self) -> bool:
        return _ALL_CLAIMS not in self.unread

    async def classes(self) -> dict[str, DeviceClass]:
        listing = self.listed(DEVICE_CLASSES, DeviceClass)
        found = await self.if_allowed(CLASSES, listing)
        return {one.metadata.name: one for one in found}

    async def nodes(self, labels: str = "") -> list[DetailedNode]:
        return await self.listed(NODES, DetailedNode, labelSelector=labels, limit="200")

    async def locks(self) -> list[IPAddress]:
        return await self.if_allowed(
            "IPAddresses", self.listed(IP_ADDRESSES, IPAddress, labelSelector=ADDRESS_LOCKS)
        )

    async def driver_pods(self, node: str = "") -> dict[str, DetailedPod]:
        """By node."""
        return {pod.spec.node_name: pod for pod in await self.all_driver_pods(node)}

    async def all_driver_pods(self, node: str = "") -> list[DetailedPod]:
        """A node has two while one replaces the other."""
        query = {"labelSelector": DRIVER_PODS, "fieldSelector": node and f"spec.nodeName={node}"}
        listing = self.listed(PODS, DetailedPod, limit="200", **query)
        return await self.if_allowed("nicbus's pods", listing)

    async def warnings(self, kind: str, name: str, namespace: str, uid: str = "") -> list[Event]:
        """The newest first. A Node's are in the namespace default."""
        fields = f"type=Warning,involvedObject.kind={kind},involvedObject.name={name}"
        fields += f",involvedObject.uid={uid}" if uid else ""
        listing = self.listed(path_of(CORE, "events", namespace), Event, fieldSelector=fields)
        events = await self.if_allowed(f"Events of namespace {namespace}", listing)
        return sorted(events, key=lambda e: e.last_timestamp or e.event_time or "", reverse=True)


def user_of(claim: DetailedClaim) -> str:
    """The claim's first pod, or else the claim itself."""
    if pods := claim.pod_names:
        return f"{claim.metadata.namespace}/{pods[0]}"
    return f"claim {claim.metadata}"


def driver_fault(node: DetailedNode | None, pod: DetailedPod | None, devices: list[Device]) -> str:
    """Why the node can't serve a pod; empty if nothing says so."""
    if node and failing_condition(node.status.conditions, "Ready"):
        return "the node is not ready"
    if pod and (failing_condition(pod.status.conditions, "Ready") or pod.status.phase != "Running"):
        return f"its pod {pod.metadata} is not ready"
    if any(taint.key == NOT_READY for one in devices for taint in one.entry.taints):
        return "its devices are tainted as not ready"
    return ""


def by_node(devices: list[Device]) -> dict[str, list[Device]]:
    found: dict[str, list[Device]] = defaultdict(list)
    for device in devices:
        found[device.node].append(device)
    return dict(found)
