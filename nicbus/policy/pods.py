"""A pod, with the fields that policies read."""

import msgspec

from nicbus.kube.objects import Fields, LabelledMeta, Object
from nicbus.kube.pods import PodClaim

_MULTUS = "k8s.v1.cni.cncf.io"


class _Port(Fields, kw_only=True):
    name: str = ""
    container_port: int = 0
    protocol: str = "TCP"


class _Capabilities(Fields, kw_only=True):
    add: tuple[str, ...] = ()


class _SecurityContext(Fields, kw_only=True):
    privileged: bool = False
    capabilities: _Capabilities | None = None


class Container(Fields, kw_only=True):
    name: str = ""
    ports: tuple[_Port, ...] = ()
    restart_policy: str = ""
    security_context: _SecurityContext | None = None

    @property
    def power_over_rules(self) -> str:
        """What lets the container change its pod's firewall. Empty if nothing does."""
        if (context := self.security_context) is None:
            return ""
        if context.privileged:
            return "is privileged"
        added = context.capabilities.add if context.capabilities else ()
        names = {capability.upper().removeprefix("CAP_") for capability in added}
        return "has NET_ADMIN" if names & {"NET_ADMIN", "ALL"} else ""


class _Spec(Fields, kw_only=True):
    node_name: str = ""
    host_network: bool = False
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    ephemeral_containers: tuple[Container, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()


class _Status(Fields, kw_only=True):
    phase: str = ""
    resource_claim_statuses: tuple[PodClaim, ...] = ()
    extended_resource_claim_status: PodClaim | None = None


class _Annotations(Fields, kw_only=True):
    networks: str = msgspec.field(default="", name=f"{_MULTUS}/networks")
    network_status: str = msgspec.field(default="", name=f"{_MULTUS}/network-status")


class _Meta(LabelledMeta, kw_only=True):
    annotations: _Annotations = msgspec.field(default_factory=_Annotations)


class PolicyPod(Object, kw_only=True):
    metadata: _Meta
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def may_have_addresses(self) -> bool:
        """A pod that has ended has none, whatever its claims and annotations still say."""
        has_ended = self.status.phase in ("Succeeded", "Failed")
        has_networks = bool(self.claim_names or self.metadata.annotations.networks)
        is_placed = bool(self.spec.node_name) and not self.spec.host_network
        return is_placed and has_networks and not has_ended

    @property
    def claim_names(self) -> set[str]:
        extended = filter(None, [self.status.extended_resource_claim_status])
        entries = (*self.spec.resource_claims, *self.status.resource_claim_statuses, *extended)
        return {entry.resource_claim_name for entry in entries} - {""}

    @property
    def all_containers(self) -> tuple[Container, ...]:
        return (*self.spec.init_containers, *self.spec.containers, *self.spec.ephemeral_containers)

    def port_numbers(self, protocol: str, name: str) -> list[int]:
        """What a named port is in this pod's containers and sidecars."""
        sidecars = (c for c in self.spec.init_containers if c.restart_policy == "Always")
        ports = (port for c in (*self.spec.containers, *sidecars) for port in c.ports)
        return sorted({p.container_port for p in ports if (p.protocol, p.name) == (protocol, name)})
