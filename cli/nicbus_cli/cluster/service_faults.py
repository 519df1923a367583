"""What `nicbus check` finds in the Services on claimed networks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from nicbus.kube import paths
from nicbus.kube.endpoints import (
    HEADLESS,
    MANAGED_BY,
    MANAGER,
    NETWORK,
    SERVICE_NAME,
    Service,
    ServiceSlice,
    endpoint_slice_path,
)
from nicbus.networks import services
from nicbus_cli.cluster.reader import CLASSES, Cluster

_SLICES = "EndpointSlices of all namespaces"


async def messages(cluster: Cluster) -> list[str]:
    """It reads all Services, since the controller never sees one whose label is missing."""
    listing = cluster.listed(paths.path_of(paths.CORE, "services"), Service)
    every = await cluster.if_allowed("Services of all namespaces", listing)
    if not (ours := list(filter(services.is_meant_for_nicbus, every))):
        return []
    slices_of: dict[tuple[str, str], list[ServiceSlice]] = defaultdict(list)
    headless = cluster.listed(endpoint_slice_path(), ServiceSlice, labelSelector=HEADLESS)
    for stored in await cluster.if_allowed(_SLICES, headless):
        name = stored.metadata.labels.get(SERVICE_NAME, "")
        slices_of[stored.metadata.namespace, name].append(stored)
    by_class = services.networks_by_class((await cluster.classes()).values())
    networks = None if CLASSES in cluster.unread else by_class
    lines: list[str] = []
    for service in ours:
        meta = service.metadata
        slices = None if _SLICES in cluster.unread else slices_of[meta.namespace, meta.name]
        faults = filter(None, _faults(service, networks, slices))
        lines += (f"service {meta}: {fault}" for fault in faults)
    return lines


def _faults(
    service: Service, by_class: Mapping[str, str] | None, slices: list[ServiceSlice] | None
) -> Iterator[str]:
    """None stands for what the user may not read. An empty text is no fault."""
    if faults := services.faults_of(service):
        yield from (fault.message for fault in faults)
        return
    if by_class is not None:
        yield services.unknown_network(service.metadata.labels[NETWORK], by_class)
    if slices is not None:
        yield services.leftover_slices(service, slices)
        if not any(stored.metadata.labels.get(MANAGED_BY) == MANAGER for stored in slices):
            yield "it has no EndpointSlice: see its Events, and whether nicbus's controller runs"
