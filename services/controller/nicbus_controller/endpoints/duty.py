"""Hears what has changed, and brings each Service that it touches up to date."""

import asyncio
import itertools
import re
from collections.abc import Iterator

from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from nicbus.kube import paths
from nicbus.kube.claims import Claim
from nicbus.kube.endpoints import (
    MANAGED_BY,
    MANAGER,
    NETWORK,
    SERVICE_NAME,
    Service,
    ServiceSlice,
    ServingPod,
    endpoint_slice_path,
)
from nicbus.kube.errors import ApiError
from nicbus.kube.labels import MAX_SELECTOR_CHARS
from nicbus.kube.reconciler import Again, Reconciler
from nicbus.networks import services
from nicbus.networks.endpoints import Judgement, judge
from nicbus_controller.cache import Cache, Name
from nicbus_controller.endpoints import packing
from nicbus_controller.endpoints.leftovers import Leftovers
from nicbus_controller.endpoints.members import Members
from nicbus_controller.endpoints.owners import Owners
from nicbus_controller.endpoints.tenant import MAX_ENDPOINTS, MAX_SERVICES, Served, Tenant
from nicbus_controller.endpoints.writer import UNSEEN_S, SliceWriter
from nicbus_controller.reasons import Reason
from nicbus_controller.term import Jobs, Term

_REASONS = (
    Reason.INVALID_SERVICE,
    Reason.UNKNOWN_NETWORK,
    Reason.ADDRESS_WITHHELD,
    Reason.TOO_MANY_ENDPOINTS,
    Reason.SLICE_REFUSED,
)

_GATHER_S = 0.02
_LEAST_PAUSE_S = 0.2  # After a refused write, however soon the next change comes.
_SWEEP_S = 1.0  # For changes that may touch any Service.
_PODS_AT_ONCE = 100  # Between them, other work gets its turn.
_ROOM_TO_RETRY = MAX_ENDPOINTS // 50  # With less, pods that were left out are not looked at again.


def endpoints(term: Term) -> Jobs:
    return _Endpoints(term).jobs


def _bounded(service: Service) -> Service:
    """Of whatever is over a limit, just enough to show that."""
    meta, spec = service.metadata, service.spec
    labels = itertools.islice(meta.labels.items(), services.MAX_LABELS + 1)
    meta.labels = dict(labels) | {NETWORK: meta.labels.get(NETWORK, "")}
    spec.selector = dict(itertools.islice(spec.selector.items(), services.MAX_SELECTOR_TERMS))
    spec.ports = spec.ports[: services.MAX_PORTS + 1]
    notes = meta.annotations
    notes.selector = notes.selector and notes.selector[: MAX_SELECTOR_CHARS + 1]
    notes.interface, notes.network = notes.interface and notes.interface[:64], None
    return service


def _service_of(stored: ServiceSlice) -> Name:
    return stored.metadata.namespace, stored.metadata.labels.get(SERVICE_NAME, "")


class _Endpoints:
    def __init__(self, term: Term) -> None:
        self._term, self._events, caches = term, term.events, term.caches
        self._pods, self._claims = caches.pods, caches.claims
        self._nodes, self._classes = caches.nodes, caches.classes
        path, ours = paths.path_of(paths.CORE, "services"), f"{MANAGED_BY}={MANAGER}"
        self._services = caches.add(
            Cache(term.api, path, Service, label_selector=NETWORK, trim=_bounded)
        )
        slices = caches.add(
            Cache(term.api, endpoint_slice_path(), ServiceSlice, label_selector=ours)
        )
        self._pods_in = self._pods.index(lambda pod: [pod.metadata.namespace])
        self._services_in = self._services.index(lambda service: [service.metadata.namespace])
        self._slices_of = slices.index(lambda stored: [_service_of(stored)])
        self._owners = Owners(term, self._owner_changed)
        self._leftovers = Leftovers(term)
        self._tenants: dict[str, Tenant] = {}  # By namespace.
        self._networks_by_class: dict[str, str] | None = None
        self._changed_addresses: set[str | None] = set()  # Since the last sweep. None for all.
        self._reconciler: Reconciler[Name, None] = Reconciler(
            "endpoints",
            update=self._update,
            prune=self._sweep,
            gather_s=_GATHER_S,
            least_pause_s=_LEAST_PAUSE_S,
        )
        self._pods.subscribe(self._pod_changed)
        self._claims.subscribe(self._claim_changed)
        self._classes.subscribe(self._class_changed)
        self._services.subscribe(self._service_changed)
        slices.subscribe(self._slice_changed)
        term.collectors.append(self._gauges)
        self.jobs: Jobs = {
            "endpoints": self._reconciler.run,
            "pods' eth0": self._owners.run,
            "leftover slices": self._leftovers.run,
        }

    def _wake(self, service: Service) -> None:
        self._reconciler.update((service.metadata.namespace, service.metadata.name), None)

    def _pod_changed(self, before: ServingPod | None, after: ServingPod | None) -> None:
        if (pod := after or before) and (tenant := self._tenants.get(pod.metadata.namespace)):
            for members in tenant.members():
                if any(map(members.selects, filter(None, (before, after)))):
                    members.mark(pod.metadata.uid)
                    self._wake(members.service)

    def _claim_changed(self, before: Claim | None, after: Claim | None) -> None:
        for claim in filter(None, (before, after)):
            meta = claim.metadata
            if meta.namespace not in self._tenants:
                return
            users = [self._pods.by_uid(user.uid) for user in claim.status.reserved_for]
            if claim.is_reserved_for_group:
                users += (p for p in self._pods_in[meta.namespace] if meta.name in p.claim_names())
            for pod in users:
                self._pod_changed(None, pod)

    def _class_changed(self, *_: object) -> None:
        self._networks_by_class = None
        for tenant in self._tenants.values():
            for members in tenant.members():
                self._wake(members.service)

    def _service_changed(self, before: Service | None, after: Service | None) -> None:
        if (service := after or before) is None:
            return
        if tenant := self._tenants.get(service.metadata.namespace):
            tenant.is_admission_due |= not (before and after)
            if served := tenant.served.get(service.metadata.name):
                served.members = None
        if after is None:
            self._leftovers.forget(service)
            for reason in _REASONS:
                self._events.clear(service, reason)
        self._wake(service)

    def _slice_changed(self, before: ServiceSlice | None, after: ServiceSlice | None) -> None:
        for stored in filter(None, (before, after)):
            namespace, name = key = _service_of(stored)
            tenant = self._tenants.get(namespace)
            if after is None and tenant and name in tenant.served:
                tenant.served[name].writer.saw_deleted(stored.metadata.uid)
            self._reconciler.update(key, None)

    def _owner_changed(self, address: str | None) -> None:
        if self._tenants:
            self._changed_addresses.add(address)
            self._reconciler.prune(within_s=_SWEEP_S)

    async def _sweep(self) -> None:
        changed, self._changed_addresses = self._changed_addresses, set()
        for tenant in self._tenants.values():
            has_room = tenant.room >= _ROOM_TO_RETRY
            for members in tenant.members():
                if None in changed or (members.is_cut_short and has_room):
                    members.mark_all()
                elif not members.mark_addresses(changed):
                    continue
                self._wake(members.service)

    async def _update(self, key: Name, _: None) -> Again | None:
        await self._term.caches.wait_until_current()
        namespace, name = key
        tenant = self._tenants.setdefault(namespace, Tenant())
        served = tenant.served.setdefault(name, Served(SliceWriter(self._term.api, tenant.pace)))
        if tenant.is_admission_due:
            for other in tenant.admit(self._services_in[namespace]) - {name}:
                self._reconciler.update((namespace, other), None)
        service = self._services.get(name, namespace)
        if service and self._accepts(service, tenant):
            if served.members is None:
                served.members = Members(service)
                self._leftovers.look_soon(service)
            await self._publish(key, tenant, served.members, served.writer)
        else:
            served.members = None
            left = served.writer.slices(self._slices_of[key])
            await served.writer.write(packing.Writes([], [], left))
        if tenant.room >= _ROOM_TO_RETRY and any(m.is_cut_short for m in tenant.members()):
            self._reconciler.prune(within_s=_SWEEP_S)
        if served.writer.awaits_cache:
            return Again(UNSEEN_S)
        return None if served.members else self._forget(key, tenant)

    def _forget(self, key: Name, tenant: Tenant) -> Again | None:
        namespace, name = key
        # A new Tenant would admit the namespace's invalid Services anew, and wake each of them.
        if len(tenant.served) == 1 and not self._services_in[namespace]:
            if owed_s := tenant.pace.owed_s:
                return Again(owed_s)  # Or deleting its Services would earn it another burst.
            del self._tenants[namespace]
        del tenant.served[name]
        return None

    def _accepts(self, service: Service, tenant: Tenant) -> bool:
        faults = [fault.message for fault in services.faults_of(service)]
        if service.metadata.name not in tenant.admitted:
            faults.append(
                f"its namespace has {MAX_SERVICES} older Services with the label {NETWORK}, "
                "which is the limit: delete one"
            )
        causes = ". Also, ".join(faults)
        self._tell(service, Reason.INVALID_SERVICE, causes and f"it gets no endpoints: {causes}")
        if self._networks_by_class is None:
            self._networks_by_class = services.networks_by_class(self._classes)
        # Running pods stay on a network whose class has gone, so its Services are still served.
        network = service.metadata.labels[NETWORK]
        unknown = network and services.unknown_network(network, self._networks_by_class)
        self._tell(service, Reason.UNKNOWN_NETWORK, unknown)
        return not faults

    async def _publish(
        self, key: Name, tenant: Tenant, members: Members, writer: SliceWriter
    ) -> None:
        await self._owners.wait_until_current()
        async with tenant.judging:
            await self._judge_marked(tenant, members)
        if tenant.served[key[1]].members is not members:
            return  # The Service has changed meanwhile, and is due again.
        service, pods = members.service, members.by_uid.values()
        self._report(members)
        try:
            await writer.write(packing.plan(service, pods, writer.slices(self._slices_of[key])))
        except ApiError as error:
            is_passing = error.transient or error.status in (404, 409)
            if not is_passing and self._services.by_uid(service.metadata.uid):
                # Each try has another generated name, which would make another Event.
                cause = re.sub(r'(discovery\.k8s\.io) "[^"]*"', r"\1", error.message)
                self._tell(
                    service, Reason.SLICE_REFUSED, f"its EndpointSlices can't be written: {cause}"
                )
            raise
        self._tell(service, Reason.SLICE_REFUSED, "")

    async def _judge_marked(self, tenant: Tenant, members: Members) -> None:
        if (marked := members.take_marked()) is None:
            in_namespace = self._pods_in[members.service.metadata.namespace]
            others = [p.metadata.uid for p in in_namespace if p.metadata.uid not in members.by_uid]
            uids = [*members.by_uid, *others]  # Those that have room keep it.
        else:
            uids = sorted(marked, key=lambda uid: (uid not in members.by_uid, uid))
        for start in range(0, len(uids), _PODS_AT_ONCE):
            await asyncio.sleep(0)
            most = members.size + tenant.room
            for uid in uids[start : start + _PODS_AT_ONCE]:
                pod = self._pods.by_uid(uid)
                if pod is None or not members.selects(pod):
                    members.put(uid, Judgement(), most)
                elif members.size >= most and members.is_cut_short and uid not in members.by_uid:
                    continue
                else:
                    members.put(uid, self._judge(members, pod), most)

    def _judge(self, members: Members, pod: ServingPod) -> Judgement:
        claims = (self._claims.get(name, pod.metadata.namespace) for name in pod.claim_names())
        return judge(
            members.service,
            members.selection,
            pod,
            filter(None, claims),
            self._nodes.get(pod.spec.node_name),
            self._owners.ownership,
        )

    def _report(self, members: Members) -> None:
        service = members.service
        withheld = (pair for pod in members.by_uid.values() for pair in pod.withheld)
        message = ""
        if first := min(withheld, default=None):
            message = (
                "a selected pod's address {} is left out: {}. ".format(*first)
                + f"`nicbus explain service/{service.metadata.name}` lists all such addresses"
            )
        self._tell(service, Reason.ADDRESS_WITHHELD, message)
        message = (
            f"some of its pods are left out, as a namespace's Services may have {MAX_ENDPOINTS} "
            "endpoints in all: select fewer pods, or move some to another namespace"
        )
        self._tell(service, Reason.TOO_MANY_ENDPOINTS, message if members.is_cut_short else "")

    def _tell(self, service: Service, reason: Reason, message: str) -> None:
        """An empty message says that all is well."""
        if message:
            self._events.warn("Service", service, reason, message)
        else:
            self._events.clear(service, reason)

    def _gauges(self) -> Iterator[Metric]:
        gauge = GaugeMetricFamily(
            "nicbus_controller_endpoints",
            "Endpoints of Services on claimed networks, by whether they are ready.",
            labels=["ready"],
        )
        all_members = (m for tenant in self._tenants.values() for m in tenant.members())
        pods = (pod for members in all_members for pod in members.by_uid.values())
        states = [endpoint.conditions.ready for pod in pods for endpoint in pod.endpoints]
        for is_ready in (True, False):
            gauge.add_metric([str(is_ready).lower()], states.count(is_ready))
        yield gauge
