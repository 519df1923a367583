"""The fields of pods and claims that the plugin reads, and the API paths to them."""

import msgspec

from nicbus.kube.objects import DRIVER, Fields, Meta, Object, is_dns_subdomain
from nicbus.messages import Code, Ref, Refused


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

    def listed(self) -> set[str]:
        claims = self.resources.claims if self.resources else ()
        return {claim.name for claim in claims if not claim.request}


class SecurityContext(Fields, kw_only=True):
    sysctls: tuple[Fields, ...] = ()


class PodSpec(Fields, kw_only=True):
    runtime_class_name: str = ""
    security_context: SecurityContext | None = None
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()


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
    def has_plain_sandbox(self) -> bool:
        """Whether the runtime leaves its network alone after CNI. A sysctl of the pod's would
        override a link's, and gVisor and Kata take over the links that they find."""
        sysctls = self.spec.security_context and self.spec.security_context.sysctls
        return not (self.spec.runtime_class_name or self.metadata.annotations.untrusted or sysctls)

    def lists_its_claims(self) -> bool:
        """Whether CDI is sure to hold back every one of its containers."""
        if self.status.extended_resource_claim_status:
            return False
        names = {claim.name for claim in self.spec.resource_claims}
        containers = (*self.spec.init_containers, *self.spec.containers)
        return all(names <= container.listed() for container in containers)

    def requests_listed_by(self, container: Container) -> set[tuple[str, str]]:
        """Claims' names, each with one of its requests or with "" for all."""
        entries = (*self.spec.resource_claims, *self.status.resource_claim_statuses)
        names = {entry.name: entry.resource_claim_name for entry in entries}
        listed = container.resources.claims if container.resources else ()
        found = {(names.get(claim.name, ""), claim.request) for claim in listed}
        if extended := self.status.extended_resource_claim_status:
            mine = (m for m in extended.request_mappings if m.container_name == container.name)
            found |= {(extended.resource_claim_name, m.request_name) for m in mine}
        return found

    def claim_names(self) -> tuple[str, ...]:
        """A template's claim has no name until the pod's status gives it one."""
        extended = filter(None, [self.status.extended_resource_claim_status])
        entries = (*self.spec.resource_claims, *self.status.resource_claim_statuses, *extended)
        return tuple(sorted({entry.resource_claim_name for entry in entries} - {""}))


class Result(Fields, kw_only=True):
    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    share_id: str = msgspec.field(default="", name="shareID")
    consumed_capacity: dict[str, str | int] = msgspec.field(default_factory=dict)


class Opaque(Fields, kw_only=True):
    driver: str
    parameters: msgspec.Raw = msgspec.Raw()


class ConfigEntry(Fields, kw_only=True):
    source: str
    requests: tuple[str, ...] = ()
    opaque: Opaque | None = None


class AllocatedDevices(Fields, kw_only=True):
    results: tuple[Result, ...] = ()
    config: tuple[ConfigEntry, ...] = ()


class ClaimAllocation(Fields, kw_only=True):
    devices: AllocatedDevices = msgspec.field(default_factory=AllocatedDevices)


class Consumer(Fields, kw_only=True):
    resource: str
    name: str
    uid: str


class StatusCondition(Fields, kw_only=True):
    type: str
    status: str
    reason: str
    message: str
    last_transition_time: str


class NetworkData(Fields, kw_only=True):
    interface_name: str = ""
    hardware_address: str = ""
    ips: tuple[str, ...] = ()


class StatusEntry(Fields, kw_only=True):
    driver: str
    pool: str
    device: str
    share_id: str = msgspec.field(default="", name="shareID")
    conditions: tuple[StatusCondition, ...] | None = None
    network_data: NetworkData | None = None


class ClaimStatus(Fields, kw_only=True):
    allocation: ClaimAllocation | None = None
    reserved_for: tuple[Consumer, ...] = ()
    devices: tuple[StatusEntry, ...] = ()


class ClaimAnnotations(Fields, kw_only=True):
    pod_claim_name: str = msgspec.field(default="", name="resource.kubernetes.io/pod-claim-name")


class ClaimMeta(Meta, kw_only=True):
    annotations: ClaimAnnotations = msgspec.field(default_factory=ClaimAnnotations)


class Claim(Object, kw_only=True):
    metadata: ClaimMeta
    status: ClaimStatus = msgspec.field(default_factory=ClaimStatus)

    def results(self) -> list[Result]:
        """This driver's, those for admin access included."""
        found = self.status.allocation.devices.results if self.status.allocation else ()
        return [result for result in found if result.driver == DRIVER]

    def to_attach(self) -> list[Result]:
        return [result for result in self.results() if not result.admin_access]

    def is_reserved_for(self, pod_uid: str) -> bool:
        """For a pod that names the claim. A group's reservation does not list its pods."""
        return any(c.uid == pod_uid or c.resource != "pods" for c in self.status.reserved_for)

    @property
    def is_reserved_for_group(self) -> bool:
        return any(consumer.resource != "pods" for consumer in self.status.reserved_for)


def ref_of(item: Object) -> Ref:
    return Ref(namespace=item.metadata.namespace, name=item.metadata.name, uid=item.metadata.uid)


def checked(name: str) -> str:
    """A name or uid that is safe in an API path and as a file's name."""
    if not is_dns_subdomain(name):
        raise Refused(Code.INVALID, f"{name[:64]!r} is not a Kubernetes name or uid")
    return name


def pod_path(pod: Ref) -> str:
    return f"/api/v1/namespaces/{checked(pod.namespace)}/pods/{checked(pod.name)}"


def claim_path(namespace: str, name: str) -> str:
    return (
        f"/apis/resource.k8s.io/v1/namespaces/{checked(namespace)}/resourceclaims/{checked(name)}"
    )
