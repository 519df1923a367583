"""ResourceClaims. `Claim` has what was allocated, and `DetailedClaim` also what was asked for."""

from typing import Any

import msgspec

from nicbus import DRIVER
from nicbus.base.reasons import REFUSALS
from nicbus.kube.device_classes import ConfigEntry, DeviceSelector
from nicbus.kube.objects import Fields, Meta, Object, Toleration


class Result(Fields, kw_only=True):
    """One allocated device."""

    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    share_id: str = msgspec.field(default="", name="shareID")
    consumed_capacity: dict[str, str | int] = msgspec.field(default_factory=dict)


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
    """A device's condition. The API requires every field, so none has a default."""

    type: str
    status: str
    reason: str
    message: str
    last_transition_time: str


class NetworkData(Fields, kw_only=True):
    interface_name: str = ""
    hardware_address: str = ""
    ips: tuple[str, ...] = ()


class DeviceData(Fields, kw_only=True):
    """A status entry's `data`. Another driver's may have anything under these keys."""

    network: Any = None
    own_address_space: Any = None  # True if the class names the network outright.
    class_digest: Any = None  # Set if the node used a newer config than the allocation has.
    added_ips: Any = msgspec.field(default=None, name="addedIPs")  # By the workload itself.
    pod_uid: Any = msgspec.field(default=None, name="podUID")  # Of the pod that has the device.


class StatusEntry(Fields, kw_only=True):
    """What a driver reports of one allocated device."""

    driver: str
    pool: str
    device: str
    share_id: str = msgspec.field(default="", name="shareID")
    conditions: tuple[StatusCondition, ...] | None = None
    data: DeviceData | None = None
    network_data: NetworkData | None = None

    @property
    def network(self) -> NetworkData:
        return self.network_data or NetworkData()

    @property
    def added_ips(self) -> list[object]:
        """Those of its addresses that neither nicbus nor a router gave it."""
        added = self.data and self.data.added_ips
        return added if isinstance(added, list) else []

    @property
    def is_ready(self) -> bool:
        return any((c.type, c.status) == ("Ready", "True") for c in self.conditions or ())

    @property
    def refusal(self) -> StatusCondition | None:
        """The condition that says why the node could not prepare the claim."""
        return next((c for c in self.conditions or () if c.reason in REFUSALS), None)

    @property
    def faults(self) -> list[str]:
        """The messages of its false conditions. To be not yet attached is no fault."""
        failing = (c for c in self.conditions or () if c.status == "False")
        messages = (c.message or c.reason for c in failing if c.reason != "NotAttached")
        return list(dict.fromkeys(messages))


class ClaimStatus(Fields, kw_only=True):
    allocation: ClaimAllocation | None = None
    reserved_for: tuple[Consumer, ...] = ()
    devices: tuple[StatusEntry, ...] = ()


class ClaimAnnotations(Fields, kw_only=True):
    pod_claim_name: str = msgspec.field(default="", name="resource.kubernetes.io/pod-claim-name")


class ClaimMeta(Meta, kw_only=True):
    annotations: ClaimAnnotations = msgspec.field(default_factory=ClaimAnnotations)


class ClassChoice(Fields, kw_only=True):
    """A request's `exactly`, or one of its subrequests."""

    name: str = ""
    device_class_name: str = ""


class ClassRequest(Fields, kw_only=True):
    name: str
    exactly: ClassChoice | None = None
    first_available: tuple[ClassChoice, ...] = ()


class ClassRequests(Fields, kw_only=True):
    requests: tuple[ClassRequest, ...] = ()


class ClassSpec(Fields, kw_only=True):
    """As much of a claim's spec as names its classes."""

    devices: ClassRequests = msgspec.field(default_factory=ClassRequests)


class Claim(Object, kw_only=True):
    metadata: ClaimMeta
    spec: ClassSpec = msgspec.field(default_factory=ClassSpec)
    status: ClaimStatus = msgspec.field(default_factory=ClaimStatus)

    def results(self) -> list[Result]:
        """This driver's devices, those for admin access included."""
        allocated = self.status.allocation.devices.results if self.status.allocation else ()
        return [result for result in allocated if result.driver == DRIVER]

    def to_attach(self) -> list[Result]:
        return [result for result in self.results() if not result.admin_access]

    def class_of(self, request: str) -> str:
        """The DeviceClass of a result's request, which may be `REQUEST/SUBREQUEST`."""
        name, _, subrequest = request.partition("/")
        for asked in self.spec.devices.requests:
            for choice in (asked.exactly,) if asked.exactly else asked.first_available:
                if (asked.name, choice.name) == (name, subrequest):
                    return choice.device_class_name
        return ""

    def status_of(self, result: Result) -> StatusEntry:
        """The entry is empty if nothing has been reported of the device."""
        wanted = (result.driver, result.pool, result.device, result.share_id)
        for entry in self.status.devices:
            if (entry.driver, entry.pool, entry.device, entry.share_id) == wanted:
                return entry
        return StatusEntry(driver=result.driver, pool=result.pool, device=result.device)

    def is_reserved_for(self, pod_uid: str) -> bool:
        """Whether a pod that names the claim may use it. A group's reservation lists no pods."""
        return any(c.uid == pod_uid or c.resource != "pods" for c in self.status.reserved_for)

    @property
    def is_reserved_for_group(self) -> bool:
        return any(consumer.resource != "pods" for consumer in self.status.reserved_for)

    @property
    def pod_names(self) -> list[str]:
        return [c.name for c in self.status.reserved_for if c.resource == "pods"]


class CapacityRequests(Fields, kw_only=True):
    requests: dict[str, str | int] = msgspec.field(default_factory=dict)


class Choice(ClassChoice, kw_only=True):
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: CapacityRequests = msgspec.field(default_factory=CapacityRequests)


class DeviceRequest(ClassRequest, kw_only=True):
    exactly: Choice | None = None
    first_available: tuple[Choice, ...] = ()

    @property
    def choices(self) -> dict[str, Choice]:
        """In order of preference, by the name that an allocation's result would give."""
        if self.exactly:
            return {self.name: self.exactly}
        return {f"{self.name}/{choice.name}": choice for choice in self.first_available}


class Constraint(Fields, kw_only=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class WantedDevices(ClassRequests, kw_only=True):
    requests: tuple[DeviceRequest, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    config: tuple[ConfigEntry, ...] = ()


class ClaimSpec(ClassSpec, kw_only=True):
    devices: WantedDevices = msgspec.field(default_factory=WantedDevices)


class DetailedClaim(Claim, kw_only=True):
    spec: ClaimSpec = msgspec.field(default_factory=ClaimSpec)

    @property
    def choices(self) -> dict[str, Choice]:
        """Those of all its requests."""
        requests = self.spec.devices.requests
        return {name: choice for request in requests for name, choice in request.choices.items()}
