"""A Service, the EndpointSlices that nicbus writes for it, and what it needs to know of a pod."""

import msgspec

from nicbus import DRIVER
from nicbus.kube.objects import Condition, Fields, LabelledMeta, LabelledObject, OwnerReference
from nicbus.kube.paths import path_of
from nicbus.kube.pods import PodClaim

#: @topic Labels and annotations
#: You set those on a Service, and a Node's `dra.net/node-index`. nicbus writes the rest. A *lock*
#: is an IPAddress of `networking.k8s.io/v1` with the label
#: `ipaddress.kubernetes.io/managed-by=dra.net`. Its `spec.parentRef` is its holder. It is named
#: after its address, or in a named network by a hash in 100::/64.

#: @label dra.net/network (Service): The network on which the Service's pods get names. It is a
#: class's `network`, or the name of a class that has none. A namespace may have 200 such Services,
#: each with up to 100 ports and 64 labels.
# On a Service.
NETWORK = f"{DRIVER}/network"
#: @annotation dra.net/selector (Service): The Service's pods, as for `kubectl get -l`. It has from
#: 1 to 32 terms.
SELECTOR = f"{DRIVER}/selector"
#: @annotation dra.net/interface (Service): Only the interface that has this name in the pod. It may
#: also be a label.
INTERFACE = f"{DRIVER}/interface"

# Labels of an EndpointSlice.
SERVICE_NAME = "kubernetes.io/service-name"
HEADLESS = "service.kubernetes.io/headless"
MANAGED_BY, MANAGER = "endpointslice.kubernetes.io/managed-by", f"endpoints.{DRIVER}"

DISCOVERY = "discovery.k8s.io/v1"


def endpoint_slice_path(namespace: str = "", name: str = "") -> str:
    return path_of(f"/apis/{DISCOVERY}", "endpointslices", namespace, name)


class ServiceAnnotations(Fields, kw_only=True):
    network: str | None = msgspec.field(default=None, name=NETWORK)  # Only by mistake.
    selector: str | None = msgspec.field(default=None, name=SELECTOR)
    interface: str | None = msgspec.field(default=None, name=INTERFACE)


class ServiceMeta(LabelledMeta, kw_only=True):
    creation_timestamp: str | None = None
    annotations: ServiceAnnotations = msgspec.field(default_factory=ServiceAnnotations)


class ServicePort(Fields, kw_only=True):
    name: str = ""
    protocol: str = "TCP"
    app_protocol: str = ""
    port: int = 0
    target_port: int | str = 0


class ServiceSpec(Fields, kw_only=True):
    type: str = "ClusterIP"
    cluster_ip: str = msgspec.field(default="", name="clusterIP")
    cluster_ips: tuple[str, ...] = msgspec.field(default=(), name="clusterIPs")
    selector: dict[str, str] = msgspec.field(default_factory=dict)
    ports: tuple[ServicePort, ...] = ()
    ip_families: tuple[str, ...] = ()
    publish_not_ready_addresses: bool = False


class Service(LabelledObject, kw_only=True):
    metadata: ServiceMeta
    spec: ServiceSpec = msgspec.field(default_factory=ServiceSpec)


class EndpointConditions(msgspec.Struct, kw_only=True, frozen=True):
    ready: bool | None = None
    serving: bool | None = None
    terminating: bool | None = None


class Target(Fields, kw_only=True):
    kind: str = ""
    namespace: str = ""
    name: str = ""
    uid: str = ""


class PodEndpoint(Fields, kw_only=True):
    addresses: tuple[str, ...] = ()
    conditions: EndpointConditions = EndpointConditions()
    hostname: str = ""
    node_name: str = ""
    zone: str = ""
    target_ref: Target = msgspec.field(default_factory=Target)


class EndpointPort(msgspec.Struct, kw_only=True, frozen=True, rename="camel"):
    name: str = ""
    protocol: str = "TCP"
    port: int | None = None
    app_protocol: str | None = None


class SliceMeta(LabelledMeta, kw_only=True):
    generate_name: str = ""
    generation: int = 0
    owner_references: tuple[OwnerReference, ...] = ()


class ServiceSlice(LabelledObject, kw_only=True):
    """An EndpointSlice. The API server sends an empty list as null."""

    api_version: str = ""
    kind: str = ""
    metadata: SliceMeta
    address_type: str = ""
    ports: tuple[EndpointPort, ...] | None = None
    endpoints: tuple[PodEndpoint, ...] | None = None


class ContainerPort(Fields, kw_only=True):
    name: str = ""
    protocol: str = "TCP"
    container_port: int = 0


class ServingContainer(Fields, kw_only=True):
    restart_policy: str = ""
    ports: tuple[ContainerPort, ...] = ()


class ServingPodSpec(Fields, kw_only=True):
    node_name: str = ""
    hostname: str = ""
    subdomain: str = ""
    containers: tuple[ServingContainer, ...] = ()
    init_containers: tuple[ServingContainer, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()


class ServingPodStatus(Fields, kw_only=True):
    phase: str = ""
    pod_ip: str = msgspec.field(default="", name="podIP")
    conditions: tuple[Condition, ...] = ()
    resource_claim_statuses: tuple[PodClaim, ...] = ()
    extended_resource_claim_status: PodClaim | None = None


class ServingPod(LabelledObject, kw_only=True):
    """The controller keeps one for each pod that has a claim, so its fields are few."""

    spec: ServingPodSpec = msgspec.field(default_factory=ServingPodSpec)
    status: ServingPodStatus = msgspec.field(default_factory=ServingPodStatus)

    @property
    def is_ready(self) -> bool:
        return any((c.type, c.status) == ("Ready", "True") for c in self.status.conditions)

    def claim_names(self) -> list[str]:
        extended = filter(None, [self.status.extended_resource_claim_status])
        entries = (*self.spec.resource_claims, *self.status.resource_claim_statuses, *extended)
        return sorted({entry.resource_claim_name for entry in entries} - {""})

    def named_ports(self) -> dict[tuple[str, str], int]:
        """By name and protocol. Sidecars' ports count, after those of the containers."""
        sidecars = (c for c in self.spec.init_containers if c.restart_policy == "Always")
        ports = [port for c in (*self.spec.containers, *sidecars) for port in c.ports]
        return {(port.name, port.protocol): port.container_port for port in reversed(ports)}
