"""The fields of claims that the plugin reads, and the API paths to claims and pods."""

import msgspec

from nicbus.bus.messages import Code, Ref, Refused
from nicbus.kube.objects import DRIVER, Fields, Meta, Object, is_dns_subdomain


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
