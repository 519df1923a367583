"""From the endpoints that are wanted and the slices that exist to the fewest writes.

As in Kubernetes' controller, a slice has one family and one set of ports, an endpoint stays in its
slice, and slices are never merged for the sake of it. A pod's endpoints of one family share a
slice, so that a change to the pod is one write for each family.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from nicbus.kube.endpoints import (
    DISCOVERY,
    HEADLESS,
    MANAGED_BY,
    MANAGER,
    SERVICE_NAME,
    PodEndpoint,
    Service,
    ServiceSlice,
    SliceMeta,
)
from nicbus.kube.objects import OwnerReference
from nicbus.networks.endpoints import (
    MAX_ENDPOINTS_PER_SLICE,
    Judgement,
    Ports,
    families_of,
    family_of,
)

_ByPod = dict[str, list[PodEndpoint]]


class Writes(NamedTuple):
    create: list[ServiceSlice]
    update: list[ServiceSlice]
    delete: list[ServiceSlice]


@dataclass(slots=True)
class _Draft:
    """What a slice is to hold."""

    ports: Ports
    stored: ServiceSlice | None = None
    endpoints: list[PodEndpoint] = field(default_factory=list)
    is_changed: bool = True

    @property
    def room(self) -> int:
        return MAX_ENDPOINTS_PER_SLICE - len(self.endpoints)


def plan(service: Service, pods: Iterable[Judgement], slices: Iterable[ServiceSlice]) -> Writes:
    wanted: dict[str, dict[Ports, _ByPod]] = {family: {} for family in families_of(service)}
    for pod in pods:
        for endpoint in pod.endpoints:
            by_pod = wanted[family_of(endpoint)].setdefault(pod.ports, {})
            by_pod.setdefault(endpoint.target_ref.uid, []).append(endpoint)
    writes, stored_by_family = Writes([], [], []), defaultdict(list)
    for stored in slices:
        owners = [owner.uid for owner in stored.metadata.owner_references]
        if stored.address_type in wanted and service.metadata.uid in owners:
            stored_by_family[stored.address_type].append(stored)
        else:
            writes.delete.append(stored)
    labels = _labels_for(service)
    for family, by_ports in wanted.items():
        drafts, spare = _pack(by_ports, stored_by_family[family], labels)
        for draft in drafts:
            if draft.is_changed and draft.stored:
                writes.update.append(_manifest(service, family, labels, draft))
            elif draft.is_changed and not service.metadata.deletion_timestamp:
                writes.create.append(_manifest(service, family, labels, draft))
        writes.delete.extend(spare)
    return writes


def _labels_for(service: Service) -> dict[str, str]:
    own = {SERVICE_NAME: service.metadata.name, MANAGED_BY: MANAGER, HEADLESS: ""}
    return service.metadata.labels | own


def _pack(
    wanted: dict[Ports, _ByPod], slices: list[ServiceSlice], labels: dict[str, str]
) -> tuple[list[_Draft], list[ServiceSlice]]:
    """One family's drafts, and the slices that are left over. It empties `wanted`."""
    kept: dict[Ports, list[_Draft]] = defaultdict(list)
    spare = []
    for stored in slices:
        draft = _revise(stored, wanted.get(stored.ports or (), {}), labels)
        if draft.endpoints:
            kept[draft.ports].append(draft)
        else:
            spare.append(stored)
    drafts = [d for ports, pods in wanted.items() for d in _place(pods, ports, kept[ports])]
    if not drafts:
        # An empty slice tells a reader that there are no endpoints, and not that none are known.
        is_there = len(spare) == 1 and not (spare[0].endpoints or spare[0].ports)
        drafts = [_Draft((), is_changed=not is_there or spare[0].metadata.labels != labels)]
    for draft in drafts:
        if draft.stored is None and spare:
            draft.stored = spare.pop()  # One update, in place of a create and a delete.
    return drafts, spare


def _revise(stored: ServiceSlice, wanted: _ByPod, labels: dict[str, str]) -> _Draft:
    """Give the slice's own pods their present endpoints, and take those out of `wanted`."""
    draft, before = _Draft(stored.ports or (), stored), stored.endpoints or ()
    for endpoint in before:
        uid = endpoint.target_ref.uid
        if uid in wanted and len(wanted[uid]) <= draft.room:
            draft.endpoints += wanted.pop(uid)
    draft.is_changed = tuple(draft.endpoints) != before or stored.metadata.labels != labels
    return draft


def _place(newcomers: _ByPod, ports: Ports, drafts: list[_Draft]) -> Iterator[_Draft]:
    """Fill the slices that must be written anyway, then one that fits the rest, then new ones."""
    waiting = list(newcomers.values())[::-1]
    for draft in sorted(drafts, key=lambda draft: draft.room):
        if draft.is_changed:
            _fill(draft, waiting)
    left = sum(map(len, waiting))
    while waiting:
        fitting = (draft for draft in drafts if draft.room >= left)
        if (chosen := min(fitting, key=lambda draft: draft.room, default=None)) is None:
            drafts.append(chosen := _Draft(ports))
        left -= _fill(chosen, waiting)
    yield from drafts


def _fill(draft: _Draft, waiting: list[list[PodEndpoint]]) -> int:
    """Returns the number of endpoints that it moved from the end of `waiting`."""
    room = draft.room
    while waiting and len(waiting[-1]) <= draft.room:
        draft.endpoints += waiting.pop()
        draft.is_changed = True
    return room - draft.room


def _manifest(service: Service, family: str, labels: dict[str, str], draft: _Draft) -> ServiceSlice:
    name, stored = service.metadata.name, draft.stored.metadata if draft.stored else SliceMeta()
    owner = OwnerReference(
        api_version="v1", kind="Service", name=name, uid=service.metadata.uid, controller=True
    )
    return ServiceSlice(
        api_version=DISCOVERY,
        kind="EndpointSlice",
        metadata=SliceMeta(
            generate_name=f"{name}-",
            name=stored.name,
            namespace=service.metadata.namespace,
            uid=stored.uid,
            resource_version=stored.resource_version,
            labels=labels,
            owner_references=(owner,),
        ),
        address_type=family,
        ports=draft.ports,
        endpoints=tuple(draft.endpoints),
    )
