"""Reads the cluster, each list once and by pages."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Collection
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import replace

from nicbus import DRIVER
from nicbus.base.attributes import Attribute
from nicbus.kube import device_taint_rules
from nicbus.kube.claims import DetailedClaim, Result
from nicbus.kube.client import Api
from nicbus.kube.device_classes import DeviceClass
from nicbus.kube.device_taint_rules import DeviceTaintRule
from nicbus.kube.errors import ApiError, unless_gone
from nicbus.kube.events import Event
from nicbus.kube.locks import ADDRESS_LOCKS, IPAddress, Lock
from nicbus.kube.nodes import DetailedNode
from nicbus.kube.objects import Fields, Object, failing_condition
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
from nicbus.kube.pods import DetailedPod, PodMeta
from nicbus.kube.resource_slice import Entry, Slice
from nicbus.kube.selectors import Selector
from nicbus.networks.classes import allocated_entries, differ_only_in_users, digest_of
from nicbus.networks.interfaces import class_digest_of
from nicbus.networks.usage import Usage

T = TypeVar("T")

DRIVER_PODS = "app.kubernetes.io/name=nicbus"
NOT_READY = f"{DRIVER}/not-ready"
TAINT_RULE = "DeviceTaintRule/"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
NO_DRIVER = "it has no pod of nicbus's, and publishes no devices"
# The names of some lists in `Cluster.unread`.
DRIVERS = "nicbus's pods"
CLASSES, DEVICES, ALL_CLAIMS = "DeviceClasses", "ResourceSlices", "claims of all namespaces"

Users = dict[tuple[str, str], list[tuple[DetailedClaim, Result]]]  # By node and device.


class Device(NamedTuple):
    """A published device, with its node."""

    node: str
    entry: Entry  # With the taints of its `rules` after its own.
    rules: tuple[str, ...] = ()  # The names of the DeviceTaintRules that select it.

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
        """The cause of each taint, in one word."""
        words = {NOT_READY: "DriverNotReady"}
        own = self.entry.taints[: len(self.entry.taints) - len(self.rules)]
        causes = [words.get(taint.key) or taint.value or taint.key for taint in own]
        return causes + [f"{TAINT_RULE}{name}" for name in self.rules]

    def get(self, name: str) -> Attribute | None:
        value = self.entry.attributes.get(name if "/" in name else f"{DRIVER}/{name}")
        return value.plain() if value else None


class _Resource(Fields, kw_only=True):
    name: str


class _Resources(Fields, kw_only=True):
    resources: tuple[_Resource, ...] = ()


class _DaemonSetSpec(Fields, kw_only=True):
    template: DetailedPod


class DaemonSet(Object, kw_only=True):
    spec: _DaemonSetSpec


class Cluster:
    """Its methods raise ApiError."""

    def __init__(self, api: Api, namespace: str = "default") -> None:
        self.api, self.namespace = api, namespace
        self.unread: list[str] = []  # What it had no right to read, and went on without.
        self._lists: dict[str, asyncio.Task[list[Any]]] = {}
        self._usage: asyncio.Task[Usage] | None = None

    async def listed(self, path: str, kind: type[T], **query: str) -> list[T]:
        """Callers that ask for the same list share one reading."""

        async def read() -> list[T]:
            asked = {key: value for key, value in query.items() if value}
            return [item async for item in each(self.api, path, kind, asked)]

        if (key := repr((path, kind, query))) not in self._lists:
            self._lists[key] = asyncio.create_task(read())
        return await self._lists[key]

    async def find(self, path: str, kind: type[T]) -> T | None:
        return await unless_gone(self.api.get(path, type=kind))

    async def if_allowed(self, what: str, listing: Awaitable[list[T]]) -> list[T]:
        """A list that the user may not read counts as empty, and is noted in `unread`."""
        try:
            return await listing
        except ApiError as error:
            if error.status != 403:
                raise
            if what not in self.unread:
                self.unread.append(what)
            return []

    async def devices(self, node: str = "") -> list[Device]:
        fields = f"spec.driver={DRIVER}" + (f",spec.nodeName={node}" if node else "")
        slices = await self.listed(SLICES, Slice, fieldSelector=fields, limit="200")
        specs = [resource_slice.spec for resource_slice in slices]
        newest: dict[str, int] = defaultdict(int)
        for spec in specs:
            newest[spec.pool.name] = max(newest[spec.pool.name], spec.pool.generation)
        current = (spec for spec in specs if spec.pool.generation == newest[spec.pool.name])
        devices = [Device(spec.pool.name, entry) for spec in current for entry in spec.devices]
        for rule in await self.if_allowed("DeviceTaintRules", self._taint_rules()):
            devices = await self._tainted_by(rule, devices)
        return devices

    async def _taint_rules(self) -> list[DeviceTaintRule]:
        """In the newest version that the cluster serves, if any."""
        for path in device_taint_rules.PATHS:
            # A user with no right to them gets 403 also from a cluster that has none.
            served = await self.find(path.rpartition("/")[0], _Resources)
            if served and any(kind.name == "devicetaintrules" for kind in served.resources):
                return await self.listed(path, DeviceTaintRule)
        return []

    async def _tainted_by(self, rule: DeviceTaintRule, devices: list[Device]) -> list[Device]:
        if (selector := rule.spec.device_selector) is None:
            return devices
        selectors = selector.selectors
        if name := selector.device_class_name:
            if (device_class := (await self.classes()).get(name)) is None:
                return devices
            selectors += device_class.spec.selectors
        try:
            conditions = [Selector(entry.cel.expression) for entry in selectors]
        except ValueError:
            self.unread.append(f"the selectors of {TAINT_RULE}{rule.metadata.name}")
            return devices

        def tainted(device: Device) -> Device:
            entry = device.entry
            if not (rule.may_taint(*device.key) and all(holds(entry) for holds in conditions)):
                return device
            entry = replace(entry, taints=(*entry.taints, rule.spec.taint))
            return Device(device.node, entry, (*device.rules, rule.metadata.name))

        return list(map(tainted, devices))

    async def claims(self, namespace: str = "", labels: str = "") -> list[DetailedClaim]:
        path = path_of(RESOURCES, "resourceclaims", namespace)
        return await self.listed(path, DetailedClaim, labelSelector=labels)

    async def _readable_claims(self) -> list[DetailedClaim]:
        """Those of all namespaces or, failing that, of the user's own."""
        claims = await self.if_allowed(ALL_CLAIMS, self.claims())
        if not self.knows_all_users:
            claims = await self.if_allowed("claims", self.claims(self.namespace))
        return claims

    async def users(self) -> Users:
        """The claims on each device."""
        users: Users = defaultdict(list)
        for claim in await self._readable_claims():
            for result in claim.to_attach():
                users[result.pool, result.device].append((claim, result))
        return dict(users)

    @property
    def knows_all_users(self) -> bool:
        return ALL_CLAIMS not in self.unread

    async def classes(self) -> dict[str, DeviceClass]:
        listing = self.listed(DEVICE_CLASSES, DeviceClass)
        classes = await self.if_allowed(CLASSES, listing)
        return {device_class.metadata.name: device_class for device_class in classes}

    async def nodes(self, labels: str = "") -> list[DetailedNode]:
        return await self.listed(NODES, DetailedNode, labelSelector=labels, limit="200")

    async def node(self, name: str) -> DetailedNode | None:
        """By a list, which needs no right beyond the one that `nodes` needs."""
        listing = self.listed(NODES, DetailedNode, fieldSelector=f"metadata.name={name}")
        return next(iter(await self.if_allowed("nodes", listing)), None)

    async def all_locks(self) -> list[Lock]:
        """Those of addresses."""
        stored = await self.listed(IP_ADDRESSES, IPAddress, labelSelector=ADDRESS_LOCKS)
        return [item.as_lock() for item in stored]

    async def locks(self) -> list[IPAddress]:
        return await self.if_allowed(
            "IPAddresses", self.listed(IP_ADDRESSES, IPAddress, labelSelector=ADDRESS_LOCKS)
        )

    async def usage(self) -> Usage:
        """As far as the user may read. Without `knows_all_users`, others' locks look orphaned."""

        async def read() -> Usage:
            locks = await self.if_allowed("IPAddresses", self.all_locks())
            claims = await self._readable_claims()
            return Usage(list((await self.classes()).values()), locks, claims)

        self._usage = self._usage or asyncio.create_task(read())
        return await self._usage

    async def controller_pods(self) -> list[DetailedPod]:
        listing = self.listed(PODS, DetailedPod, labelSelector=f"{DRIVER_PODS}-controller")
        return await self.if_allowed(DRIVERS, listing)

    async def daemon_sets(self) -> list[DaemonSet]:
        listing = self.listed("/apis/apps/v1/daemonsets", DaemonSet, labelSelector=DRIVER_PODS)
        return await self.if_allowed(DRIVERS, listing)

    async def driver_pods(self, node: str = "") -> dict[str, DetailedPod]:
        """By node."""
        return {pod.spec.node_name: pod for pod in await self.all_driver_pods(node)}

    async def all_driver_pods(self, node: str = "") -> list[DetailedPod]:
        """A node has two while one replaces the other."""
        query = {"labelSelector": DRIVER_PODS, "fieldSelector": node and f"spec.nodeName={node}"}
        listing = self.listed(PODS, DetailedPod, limit="200", **query)
        return await self.if_allowed(DRIVERS, listing)

    async def warnings(self, kind: str, name: str, namespace: str, uid: str = "") -> list[Event]:
        """An object's warning Events, the newest first. A Node's are in the namespace default."""
        fields = f"type=Warning,involvedObject.kind={kind},involvedObject.name={name}"
        fields += f",involvedObject.uid={uid}" if uid else ""
        listing = self.listed(path_of(CORE, "events", namespace), Event, fieldSelector=fields)
        events = await self.if_allowed(f"Events of namespace {namespace}", listing)
        return sorted(events, key=lambda e: e.last_timestamp or e.event_time or "", reverse=True)


def may_be_ours(device_class: DeviceClass | None) -> bool:
    """False if its selectors name another driver. A missing class may be meant for nicbus."""
    if device_class is None:
        return True
    texts = [selector.cel.expression for selector in device_class.spec.selectors]
    return any(DRIVER in text for text in texts) or not any("driver" in text for text in texts)


def changed_classes(claim: DetailedClaim, classes: dict[str, DeviceClass]) -> list[str]:
    """The claim's classes that have gone, or whose config is not the one that its devices have."""
    changed: dict[str, None] = {}
    for result in claim.to_attach():
        name = claim.class_of(result.request)
        if name not in classes or _has_other_config(claim, result, classes[name]):
            changed[name] = None
    return list(changed)


def _has_other_config(claim: DetailedClaim, result: Result, device_class: DeviceClass) -> bool:
    if claim.status_of(result).refusal:  # It is tried again with the class as that is now.
        return False
    allocated, present = allocated_entries(claim, result.request), device_class.spec.config
    if (digest := class_digest_of(claim, result)) == digest_of(present):
        return False
    return digest != digest_of(allocated) or not differ_only_in_users(allocated, present)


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
    if any(taint.key == NOT_READY for device in devices for taint in device.entry.taints):
        return "its devices are tainted as not ready"
    return ""


async def nodes_with_no_driver(
    cluster: Cluster, nodes: list[DetailedNode], served: Collection[str], group_by: str
) -> list[DetailedNode]:
    """Those that have neither nicbus's pod nor devices, and seem meant to.

    That is each that the DaemonSet selects, and each of a kind that nicbus serves elsewhere. With
    no DaemonSet it is each that takes ordinary pods.
    """
    if not (bare := [node for node in nodes if node.metadata.name not in served]):
        return []
    templates = [daemon_set.spec.template for daemon_set in await cluster.daemon_sets()]
    if DRIVERS in cluster.unread:
        return []  # Its pod may be there, with nothing to offer.
    templates = templates or [DetailedPod(metadata=PodMeta())]
    kinds = {node.metadata.labels.get(group_by) for node in nodes if node.metadata.name in served}
    return [
        node
        for node in bare
        if any(pod.may_run_on(node) for pod in templates)
        or node.metadata.labels.get(group_by) in kinds - {None}
    ]


def by_node(devices: list[Device]) -> dict[str, list[Device]]:
    grouped: dict[str, list[Device]] = defaultdict(list)
    for device in devices:
        grouped[device.node].append(device)
    return dict(grouped)
