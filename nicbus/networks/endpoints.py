"""From one selected pod and its claims to its endpoints in a Service, with the reasons.

The rules for a pod are those of Kubernetes' EndpointSlice controller. What differs is the source of
the addresses, and that an interface must work for its endpoint to be ready.
"""

from collections.abc import Iterable, Iterator, Mapping
from ipaddress import ip_address
from typing import NamedTuple

from nicbus.base.text import some
from nicbus.kube.claims import Claim, StatusEntry
from nicbus.kube.endpoints import (
    EndpointConditions,
    EndpointPort,
    PodEndpoint,
    Service,
    ServingPod,
    Target,
)
from nicbus.kube.nodes import DetailedNode
from nicbus.kube.pods import NETWORK_READY
from nicbus.networks.health import fault_of_interface, named_cause
from nicbus.networks.interfaces import Interface, interfaces_of
from nicbus.networks.ownership import Ownership
from nicbus.networks.services import Selection

ZONE = "topology.kubernetes.io/zone"
FAMILIES = ("IPv4", "IPv6")
MAX_ENDPOINTS_PER_SLICE = 100

Ports = tuple[EndpointPort, ...]
_Device = tuple[Interface, StatusEntry]


class Judgement(NamedTuple):
    """A pod has one endpoint for each of its addresses."""

    endpoints: tuple[PodEndpoint, ...] = ()
    ports: Ports = ()
    withheld: tuple[tuple[str, str], ...] = ()  # Each address that is not the pod's, and why.
    notes: tuple[str, ...] = ()  # Why else it lacks an endpoint or a port, or is not ready.
    notes_by_address: Mapping[str, tuple[str, ...]] = {}  # The faults of its interfaces.


def family_of(endpoint: PodEndpoint) -> str:
    return FAMILIES[":" in endpoint.addresses[0]]


def families_of(service: Service) -> tuple[str, ...]:
    return service.spec.ip_families or FAMILIES


def judge(
    service: Service,
    selection: Selection,
    pod: ServingPod,
    claims: Iterable[Claim],
    node: DetailedNode | None,
    ownership: Ownership,
) -> Judgement:
    """`claims` are those that the pod names, and `node` is its node if that exists."""
    if why := _why_left_out(service, pod, node):
        return Judgement(notes=(why,))
    devices = list(_devices_of(pod, claims))
    chosen = _by_interface(devices, selection)
    if not chosen:
        return Judgement(notes=(_why_no_interface(devices, selection),))
    notes = [] if pod.is_ready else [_why_unready(pod)]
    notes += ["the pod is terminating"] if pod.metadata.deletion_timestamp else []
    serving: dict[str, bool] = {}  # By address, which several interfaces may have.
    withheld: dict[str, str] = {}
    faults: dict[str, tuple[str, ...]] = {}
    for name, ports in chosen.items():
        fault, objections = _fault_of(ports), dict(_addresses(service, ports, ownership))
        if not objections:
            lack = f"{name} has no {' or '.join(families_of(service))} address"
            notes.append(f"{lack}: {fault}" if fault else lack)
        elif fault:
            faults |= dict.fromkeys(objections, (named_cause(name, fault),))
        for address, objection in objections.items():
            if objection:
                withheld[address] = objection
            else:
                serving[address] = serving.get(address) or (pod.is_ready and not fault)
    if len(serving) > MAX_ENDPOINTS_PER_SLICE:
        notes.append(f"only its first {MAX_ENDPOINTS_PER_SLICE} addresses are published")
    endpoints = _endpoints(service, selection, pod, node, serving)
    service_ports = tuple(_ports(service, pod, notes))
    return Judgement(endpoints, service_ports, tuple(withheld.items()), tuple(notes), faults)


def _why_left_out(service: Service, pod: ServingPod, node: DetailedNode | None) -> str:
    if pod.metadata.namespace != service.metadata.namespace:
        return "it is in another namespace"
    if pod.status.phase in ("Succeeded", "Failed"):
        return "it has ended"
    if not pod.status.pod_ip:
        return "it has not started"
    if node is None and not service.spec.publish_not_ready_addresses:
        return f"its node, {pod.spec.node_name}, has been deleted"
    return ""


def _why_unready(pod: ServingPod) -> str:
    """By the gate, a fault on one network makes the pod's endpoints on the others unready too."""
    is_gated = any((c.type, c.status) == (NETWORK_READY, "False") for c in pod.status.conditions)
    return "the pod is not ready" + (f", by its gate {NETWORK_READY}" if is_gated else "")


def _devices_of(pod: ServingPod, claims: Iterable[Claim]) -> Iterator[_Device]:
    """A pod can name any claim, but only one that it is reserved for gives it devices."""
    uid = pod.metadata.uid
    for claim in claims:
        if not claim.is_reserved_for(uid):
            continue
        # An older node does not say which of a claim's users has the devices. Only that one runs.
        is_only_user = [user.uid for user in claim.status.reserved_for] == [uid]
        presumed_holder = uid if is_only_user or pod.status.phase == "Running" else None
        for interface, result in zip(interfaces_of(claim), claim.to_attach(), strict=True):
            entry = claim.status_of(result)
            holder = (entry.data and entry.data.pod_uid) or presumed_holder
            if holder == uid and interface.node == pod.spec.node_name:
                yield interface, entry


def _by_interface(devices: list[_Device], selection: Selection) -> dict[str, list[_Device]]:
    """A bond has several devices, and is on the network of any of them."""
    by_name: dict[str, list[_Device]] = {}
    for interface, entry in devices:
        if interface.name and selection.interface in ("", interface.name):
            by_name.setdefault(interface.name, []).append((interface, entry))
    return {
        name: ports
        for name, ports in by_name.items()
        if any(interface.network == selection.network for interface, _ in ports)
    }


def _why_no_interface(devices: list[_Device], selection: Selection) -> str:
    network = selection.network
    on_network = [interface for interface, _ in devices if interface.network == network]
    if not on_network:
        others = sorted({interface.network for interface, _ in devices})
        return f"it has no device on network {network}" + (
            f", only on {some(others)}" if others else ""
        )
    if names := sorted({interface.name for interface in on_network} - {""}):
        return f"it has no {selection.interface} on network {network}, only {some(names)}"
    return f"its device on network {network} has no interface in the pod"


def _fault_of(ports: list[_Device]) -> str:
    failing = [[c for c in entry.conditions or () if c.status != "True"] for _, entry in ports]
    if fault := fault_of_interface(failing):
        return fault.message or fault.reason
    return "" if any(entry.is_ready for _, entry in ports) else "its node has not reported on it"


def _addresses(
    service: Service, ports: list[_Device], ownership: Ownership
) -> Iterator[tuple[str, str]]:
    """Each address of the Service's families, with the objection to it if there is one."""
    for interface, entry in ports:
        for cidr in interface.addresses:
            try:
                address = ip_address(cidr.partition("/")[0])
            except ValueError:
                continue  # Only an API server that checks nothing would have stored it.
            if f"IPv{address.version}" not in families_of(service):
                continue
            if cidr in entry.added_ips:
                yield str(address), "the pod gave it to itself"
            else:
                namespace = service.metadata.namespace
                yield str(address), ownership.objection(address, interface, namespace)


def _endpoints(
    service: Service,
    selection: Selection,
    pod: ServingPod,
    node: DetailedNode | None,
    serving: dict[str, bool],
) -> tuple[PodEndpoint, ...]:
    meta, is_terminating = pod.metadata, pod.metadata.deletion_timestamp is not None
    target = Target(kind="Pod", namespace=meta.namespace, name=meta.name, uid=meta.uid)
    # A pod has only one subdomain, and is to have a name in the Service of each of its rails.
    is_named = selection.interface or pod.spec.subdomain == service.metadata.name
    is_always_ready = service.spec.publish_not_ready_addresses
    return tuple(
        PodEndpoint(
            addresses=(address,),
            conditions=EndpointConditions(
                ready=is_always_ready or (serving[address] and not is_terminating),
                serving=serving[address],
                terminating=is_terminating,
            ),
            hostname=pod.spec.hostname if is_named else "",
            node_name=pod.spec.node_name,
            zone=node.metadata.labels.get(ZONE, "") if node else "",
            target_ref=target,
        )
        for address in list(serving)[:MAX_ENDPOINTS_PER_SLICE]
    )


def _ports(service: Service, pod: ServingPod, notes: list[str]) -> Iterator[EndpointPort]:
    """A pod that lacks a named port is still an endpoint, for the Service's other ports."""
    named = pod.named_ports()
    for port in service.spec.ports:
        target = port.target_port or port.port
        number = named.get((target, port.protocol)) if isinstance(target, str) else target
        if number is None:
            notes.append(f"it has no {port.protocol} port named {target}")
        else:
            yield EndpointPort(
                name=port.name,
                protocol=port.protocol,
                port=number,
                app_protocol=port.app_protocol or None,
            )
