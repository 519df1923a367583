"""`nicbus explain service/NAME`: why each pod is or is not an endpoint.

It judges the pods as the controller does, and compares that with the slices that exist.
"""

import asyncio
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from nicbus.base.errors import Fatal
from nicbus.base.text import count, escape, some
from nicbus.kube import paths
from nicbus.kube.claims import Claim
from nicbus.kube.endpoints import (
    MANAGED_BY,
    MANAGER,
    NETWORK,
    SERVICE_NAME,
    PodEndpoint,
    Service,
    ServiceSlice,
    ServingPod,
    endpoint_slice_path,
)
from nicbus.kube.nodes import DetailedNode
from nicbus.kube.objects import LabelledMeta, Object
from nicbus.kube.services import ServiceCidr
from nicbus.networks import services
from nicbus.networks.endpoints import Judgement, judge
from nicbus.networks.ownership import Ownership
from nicbus_cli.cluster import command
from nicbus_cli.cluster.reader import CLASSES, Cluster

_READY, _UNREADY, _NONE, _UNSELECTED = "ready", "not ready", "none", "not selected"
_MOST_UNSELECTED = 20  # Without `-o wide`.
_MOST_LOOKUPS = 20  # Each has the API server look through all pods.
_SOME_NODE = DetailedNode(metadata=LabelledMeta())


class ServiceExplanation(NamedTuple):
    #: How many endpoints it has, and on which network.
    summary: str
    #: What is wrong with the Service or its EndpointSlices.
    reasons: list[str]
    #: Each has `pod`, `address`, its state as an `endpoint`, and `why`.
    pods: list[dict[str, str]]

    def show(self, *, wide: bool) -> None:
        print(*map(escape, (self.summary, *self.reasons)), sep="\n")
        selected = [row for row in self.pods if row["endpoint"] != _UNSELECTED]
        others = [row for row in self.pods if row["endpoint"] == _UNSELECTED]
        if rows := selected + (others if wide else others[:_MOST_UNSELECTED]):
            header = [key.upper() for key in rows[0]]
            command.print_table(header, [list(row.values()) for row in rows])
        if hidden := len(self.pods) - len(rows):
            print(f"`-o wide` shows {count(hidden, 'more pod')}, none of them selected.")


async def explain(cluster: Cluster, namespace: str, name: str) -> ServiceExplanation:
    service = await cluster.find(paths.path_of(paths.CORE, "services", namespace, name), Service)
    if service is None:
        raise Fatal(f"there is no service {name} in namespace {namespace}")
    about = f"service {service.metadata}"
    if not services.is_meant_for_nicbus(service):
        summary = f"{about} has no label {NETWORK}, so nicbus does nothing for it."
        return ServiceExplanation(summary, [], [])
    if faults := services.faults_of(service):
        return ServiceExplanation(f"{about} gets no endpoints.", [f.message for f in faults], [])
    pods, claims, slices, classes = await asyncio.gather(
        cluster.listed(paths.path_of(paths.CORE, "pods", namespace), ServingPod),
        cluster.claims(namespace),
        cluster.listed(
            endpoint_slice_path(namespace), ServiceSlice, labelSelector=f"{SERVICE_NAME}={name}"
        ),
        cluster.classes(),
    )
    view = _View(service, pods, {claim.metadata.name: claim for claim in claims}, slices)
    if view.unpublished():
        await view.judge_with_all_facts(cluster)
    network, reasons = view.selection.network, list(_foreign_slices(slices))
    if CLASSES not in cluster.unread:
        reasons += filter(
            None, [services.unknown_network(network, services.networks_by_class(classes.values()))]
        )
    if not view.judgements:
        selector = service.metadata.annotations.selector
        reasons.append(f"no pod of namespace {namespace} matches {selector}")
    if view.is_behind():
        reasons += await _why_behind(cluster, service)
    ready = sum(view.published.values())
    summary = f"{about} has {count(len(view.published), 'endpoint')} on network {network}"
    return ServiceExplanation(f"{summary}, {ready} ready.", reasons, list(view.rows()))


class _View:
    def __init__(
        self,
        service: Service,
        pods: list[ServingPod],
        claims: Mapping[str, Claim],
        slices: list[ServiceSlice],
    ) -> None:
        self._service, self._claims = service, claims
        self._pods = sorted(pods, key=lambda pod: command.natural(pod.metadata.name))
        self.selection = services.selection_of(service)
        ours = [s for s in slices if s.metadata.labels.get(MANAGED_BY) == MANAGER]
        self._has_slices = bool(ours)
        self.published = dict(_state(e) for stored in ours for e in stored.endpoints or ())
        # What only an administrator may read is needed only if an address is missing.
        self.judgements = self._judge(None, Ownership((), (), lambda _: None, lambda _: ()))

    def _judge(
        self, nodes: dict[str, DetailedNode] | None, ownership: Ownership
    ) -> dict[str, Judgement]:
        return {
            pod.metadata.uid: judge(
                self._service,
                self.selection,
                pod,
                filter(None, map(self._claims.get, pod.claim_names())),
                nodes.get(pod.spec.node_name) if nodes else _SOME_NODE,
                ownership,
            )
            for pod in self._pods
            if self.selection.selector.matches(pod.metadata.labels)
        }

    async def judge_with_all_facts(self, cluster: Cluster) -> None:
        nodes = await cluster.if_allowed("nodes", cluster.nodes())
        listing = cluster.listed(paths.SERVICE_CIDRS, ServiceCidr)
        subnets = await cluster.if_allowed("ServiceCIDRs", listing)
        locks = {lock.metadata.name: lock for lock in await cluster.locks()}
        namespaces = {}
        for address in self.unpublished()[:_MOST_LOOKUPS] if self._has_slices else ():
            fields = f"status.podIP={address},spec.hostNetwork=false,status.phase=Running"
            with_address = cluster.listed(paths.PODS, Object, fieldSelector=fields)
            holders = await cluster.if_allowed("pods of all namespaces", with_address)
            namespaces[address] = [pod.metadata.namespace for pod in holders]
        cidrs = (cidr for subnet in subnets for cidr in subnet.spec.cidrs)
        ownership = Ownership(nodes, cidrs, locks.get, lambda ip: namespaces.get(ip, ()))
        self.judgements = self._judge({node.metadata.name: node for node in nodes}, ownership)

    def _wanted(self) -> dict[tuple[str, str], bool]:
        return dict(_state(e) for pod in self.judgements.values() for e in pod.endpoints)

    def unpublished(self) -> list[str]:
        return [address for uid, address in self._wanted() if (uid, address) not in self.published]

    def is_behind(self) -> bool:
        return not self._has_slices or self._wanted() != self.published

    def rows(self) -> Iterator[dict[str, str]]:
        for pod in self._pods:
            if pod.metadata.uid in self.judgements:
                rows = list(self._rows_of(self.judgements[pod.metadata.uid]))
            elif pod.claim_names():
                rows = [("", _UNSELECTED, self._why_unselected(pod))]
            else:
                continue
            for address, state, why in rows:
                yield {"pod": pod.metadata.name, "address": address, "endpoint": state, "why": why}

    def _rows_of(self, judgement: Judgement) -> Iterator[tuple[str, str, str]]:
        for endpoint in judgement.endpoints:
            key, is_ready = _state(endpoint)
            notes = [*judgement.notes, *judgement.notes_by_address.get(key[1], ())]
            if key not in self.published:
                yield key[1], _NONE, "; ".join(["it is not in the slices", *notes])
                continue
            if self.published[key] != is_ready:
                notes.insert(0, f"it should be {_READY if is_ready else _UNREADY}")
            elif is_ready and not endpoint.conditions.serving:
                notes.insert(0, "only by publishNotReadyAddresses")
            yield key[1], _READY if self.published[key] else _UNREADY, "; ".join(notes)
        for address, why in judgement.withheld:
            yield address, _NONE, why
        if not (judgement.endpoints or judgement.withheld):
            yield "", _NONE, "; ".join(judgement.notes)

    def _why_unselected(self, pod: ServingPod) -> str:
        labels, requirements = pod.metadata.labels, self.selection.selector.match_expressions
        key = next(r.key for r in requirements if not r.is_met_by(labels))
        return f"it has {key}={labels[key]}" if key in labels else f"it has no label {key}"


def _state(endpoint: PodEndpoint) -> tuple[tuple[str, str], bool]:
    """The pod's uid and its address, and whether DNS gives that address."""
    key = endpoint.target_ref.uid, "".join(endpoint.addresses[:1])
    return key, endpoint.conditions.ready is not False


def _foreign_slices(slices: list[ServiceSlice]) -> Iterator[str]:
    others = (s for s in slices if s.metadata.labels.get(MANAGED_BY) != MANAGER and s.endpoints)
    if names := [stored.metadata.name for stored in others]:
        yield (
            f"DNS also gives the addresses of EndpointSlice {some(names)}, which nicbus did not "
            "write. If the Service once had spec.selector, delete it and make it anew"
        )


async def _why_behind(cluster: Cluster, service: Service) -> list[str]:
    meta = service.metadata
    events = await cluster.warnings("Service", meta.name, meta.namespace, meta.uid)
    return [
        "its EndpointSlices are behind. If that lasts, see whether nicbus's controller runs",
        *(f"{event.reason}: {event.message}" for event in events[:3]),
    ]
