"""Pods. `Pod` has the claims and the containers that list them, which the plugin watches.

`DetailedPod` adds where the pod may run, how it fares, and its containers' arguments.
"""

import msgspec

from nicbus import DRIVER
from nicbus.kube.affinity import Affinity
from nicbus.kube.nodes import DetailedNode
from nicbus.kube.objects import Condition, Fields, Meta, Object, Toleration, is_tolerated

#: @name dra.net/NetworkReady (Pod): A readiness gate for you to list. The pod is then unready while
#: any of its devices is, other than a bond's spare port.
NETWORK_READY = f"{DRIVER}/NetworkReady"


class PodClaim(Fields, kw_only=True):
    name: str = ""
    resource_claim_name: str = ""
    request: str = ""  # In a container: it takes only this one of the claim's requests.


class Resources(Fields, kw_only=True):
    claims: tuple[PodClaim, ...] = ()


class Variable(Fields, kw_only=True):
    name: str = ""


class Container(Fields, kw_only=True):
    name: str = ""
    resources: Resources | None = None
    env: tuple[Variable, ...] = ()
    env_from: tuple[Fields, ...] = ()


class SecurityContext(Fields, kw_only=True):
    sysctls: tuple[Fields, ...] = ()


class ReadinessGate(Fields, kw_only=True):
    condition_type: str = ""


class PodSpec(Fields, kw_only=True):
    node_name: str = ""
    runtime_class_name: str = ""
    security_context: SecurityContext | None = None
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()
    readiness_gates: tuple[ReadinessGate, ...] = ()


class RequestMapping(Fields, kw_only=True):
    container_name: str = ""
    request_name: str = ""


class ExtendedClaim(PodClaim, kw_only=True):
    request_mappings: tuple[RequestMapping, ...] = ()


class PodStatus(Fields, kw_only=True):
    phase: str = ""
    resource_claim_statuses: tuple[PodClaim, ...] = ()
    extended_resource_claim_status: ExtendedClaim | None = None


class PodAnnotations(Fields, kw_only=True):
    # containerd's way to choose another runtime, from before RuntimeClasses.
    untrusted: str = msgspec.field(default="", name="io.kubernetes.cri.untrusted-workload")


class PodMeta(Meta, kw_only=True):
    annotations: PodAnnotations = msgspec.field(default_factory=PodAnnotations)


class Pod(Object, kw_only=True):
    metadata: PodMeta
    spec: PodSpec = msgspec.field(default_factory=PodSpec)
    status: PodStatus = msgspec.field(default_factory=PodStatus)

    @property
    def has_ended(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def has_network_gate(self) -> bool:
        return any(gate.condition_type == NETWORK_READY for gate in self.spec.readiness_gates)

    @property
    def has_plain_sandbox(self) -> bool:
        """Whether the runtime leaves the sandbox's network alone after CNI.

        A pod's sysctl would override a link's, and gVisor and Kata take over the links they find.
        """
        sysctls = self.spec.security_context and self.spec.security_context.sysctls
        return not (self.spec.runtime_class_name or self.metadata.annotations.untrusted or sysctls)

    @property
    def all_containers(self) -> tuple[Container, ...]:
        return (*self.spec.init_containers, *self.spec.containers)

    def container(self, name: str) -> Container:
        """An ephemeral container can list no claim, so an empty Container stands for it."""
        return next((c for c in self.all_containers if c.name == name), Container())

    def claims_by_entry(self) -> dict[str, str]:
        """The ResourceClaim behind each name in spec.resourceClaims."""
        entries = (*self.spec.resource_claims, *self.status.resource_claim_statuses)
        return {entry.name: entry.resource_claim_name for entry in entries}

    def requests_listed_by(self, container: Container) -> set[tuple[str, str]]:
        """Pairs of a claim's name and one of its requests. The request "" stands for all."""
        names = self.claims_by_entry()
        listed = container.resources.claims if container.resources else ()
        requests = {(names.get(claim.name, ""), claim.request) for claim in listed}
        if extended := self.status.extended_resource_claim_status:
            mappings = extended.request_mappings
            names_used = (m.request_name for m in mappings if m.container_name == container.name)
            requests |= {(extended.resource_claim_name, name) for name in names_used}
        return requests

    def claim_names(self) -> tuple[str, ...]:
        """A template's claim has no name until the pod's status gives it one."""
        extended = filter(None, [self.status.extended_resource_claim_status])
        entries = (*self.spec.resource_claims, *self.status.resource_claim_statuses, *extended)
        return tuple(sorted({entry.resource_claim_name for entry in entries} - {""}))


class DetailedPodClaim(PodClaim, kw_only=True):
    resource_claim_template_name: str = ""


class DetailedVariable(Variable, kw_only=True):
    value: str = ""


class DetailedContainer(Container, kw_only=True):
    args: tuple[str, ...] = ()
    env: tuple[DetailedVariable, ...] = ()


class DetailedPodSpec(PodSpec, kw_only=True):
    containers: tuple[DetailedContainer, ...] = ()
    resource_claims: tuple[DetailedPodClaim, ...] = ()
    node_selector: dict[str, str] = msgspec.field(default_factory=dict)
    affinity: Affinity = msgspec.field(default_factory=Affinity)
    tolerations: tuple[Toleration, ...] = ()


class DetailedPodStatus(PodStatus, kw_only=True):
    conditions: tuple[Condition, ...] = ()


class DetailedPod(Pod, kw_only=True):
    spec: DetailedPodSpec = msgspec.field(default_factory=DetailedPodSpec)
    status: DetailedPodStatus = msgspec.field(default_factory=DetailedPodStatus)

    def may_run_on(self, node: DetailedNode) -> bool:
        taints = (taint for taint in node.spec.taints if taint.effect != "PreferNoSchedule")
        return (
            not node.spec.unschedulable
            and self.spec.node_selector.items() <= node.metadata.labels.items()
            and self.spec.affinity.allows(node.metadata)
            and all(is_tolerated(taint, self.spec.tolerations) for taint in taints)
        )
