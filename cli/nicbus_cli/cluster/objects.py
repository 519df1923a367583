"""The fields of the cluster's objects that the commands read."""

import msgspec

from nicbus.kube.objects import DRIVER, Fields, Meta


class Labelled(Meta, kw_only=True):
    labels: dict[str, str] = msgspec.field(default_factory=dict)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class Condition(Fields, kw_only=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""


class _Cel(Fields, kw_only=True):
    expression: str = ""


class Selecting(Fields, kw_only=True):
    cel: _Cel = msgspec.field(default_factory=_Cel)


class Opaque(Fields, kw_only=True):
    driver: str = ""
    parameters: msgspec.Raw = msgspec.Raw()


class ConfigEntry(Fields, kw_only=True):
    source: str = ""
    requests: tuple[str, ...] = ()
    opaque: Opaque = msgspec.field(default_factory=Opaque)


class _ClassSpec(Fields, kw_only=True):
    selectors: tuple[Selecting, ...] = ()
    config: tuple[ConfigEntry, ...] = ()


class DeviceClass(Fields, kw_only=True):
    metadata: Labelled
    spec: _ClassSpec


class Toleration(Fields, kw_only=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def covers(self, key: str, value: str, effect: str) -> bool:
        is_named = self.key in ("", key) and self.effect in ("", effect)
        return is_named and (self.operator == "Exists" or self.value == value)


class _Amounts(Fields, kw_only=True):
    requests: dict[str, str | int] = msgspec.field(default_factory=dict)


class Ask(Fields, kw_only=True):
    """A request's `exactly`, or one of its subrequests."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[Selecting, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: _Amounts = msgspec.field(default_factory=_Amounts)


class Request(Fields, kw_only=True):
    name: str
    exactly: Ask | None = None
    first_available: tuple[Ask, ...] = ()

    @property
    def choices(self) -> dict[str, Ask]:
        subrequests = {f"{self.name}/{one.name}": one for one in self.first_available}
        return {self.name: self.exactly} if self.exactly else subrequests


class Constraint(Fields, kw_only=True):
    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class _Wanted(Fields, kw_only=True):
    requests: tuple[Request, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    config: tuple[ConfigEntry, ...] = ()


class _ClaimSpec(Fields, kw_only=True):
    devices: _Wanted = msgspec.field(default_factory=_Wanted)


class Result(Fields, kw_only=True):
    driver: str
    pool: str
    device: str
    request: str = ""
    admin_access: bool = False
    share_id: str = msgspec.field(default="", name="shareID")
    consumed_capacity: dict[str, str | int] = msgspec.field(default_factory=dict)


class _Given(Fields, kw_only=True):
    results: tuple[Result, ...] = ()
    config: tuple[ConfigEntry, ...] = ()


class _Allocation(Fields, kw_only=True):
    devices: _Given = msgspec.field(default_factory=_Given)


class NetworkData(Fields, kw_only=True):
    interface_name: str = ""
    hardware_address: str = ""
    ips: tuple[str, ...] = ()


class DeviceStatus(Result, kw_only=True):
    conditions: tuple[Condition, ...] | None = None
    network_data: NetworkData = msgspec.field(default_factory=NetworkData)

    @property
    def faults(self) -> list[str]:
        failing = (one for one in self.conditions or () if one.status == "False")
        said = (one.message or one.reason for one in failing if one.reason != "NotAttached")
        return list(dict.fromkeys(said))


class _Consumer(Fields, kw_only=True):
    resource: str = ""
    name: str = ""


class _ClaimStatus(Fields, kw_only=True):
    allocation: _Allocation | None = None
    reserved_for: tuple[_Consumer, ...] = ()
    devices: tuple[DeviceStatus, ...] = ()


class Claim(Fields, kw_only=True):
    metadata: Labelled
    spec: _ClaimSpec = msgspec.field(default_factory=_ClaimSpec)
    status: _ClaimStatus = msgspec.field(default_factory=_ClaimStatus)

    @property
    def results(self) -> list[Result]:
        """Those of this driver."""
        given = self.status.allocation.devices.results if self.status.allocation else ()
        return [result for result in given if result.driver == DRIVER]

    @property
    def pods(self) -> list[str]:
        return [one.name for one in self.status.reserved_for if one.resource == "pods"]

    @property
    def user(self) -> str:
        return (
            f"{self.metadata.namespace}/{self.pods[0]}" if self.pods else f"claim {self.metadata}"
        )

    def status_of(self, result: Result) -> DeviceStatus:
        key = (DRIVER, result.pool, result.device, result.share_id)
        same = (
            one
            for one in self.status.devices
            if (one.driver, one.pool, one.device, one.share_id) == key
        )
        return next(same, DeviceStatus(driver=DRIVER, pool=result.pool, device=result.device))


class _Annotated(Labelled, kw_only=True):
    annotations: dict[str, str] = msgspec.field(default_factory=dict)


class _Parent(_Consumer, kw_only=True):
    namespace: str = ""


class _LockSpec(Fields, kw_only=True):
    parent_ref: _Parent


class Lock(Fields, kw_only=True):
    metadata: _Annotated
    spec: _LockSpec


class _Taint(Fields, kw_only=True):
    key: str = ""
    value: str = ""
    effect: str = ""


class _NodeSpec(Fields, kw_only=True):
    unschedulable: bool = False
    taints: tuple[_Taint, ...] = ()


class PodClaim(Fields, kw_only=True):
    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class _Status(Fields, kw_only=True):
    """A Node's or a pod's."""

    phase: str = ""
    conditions: tuple[Condition, ...] = ()
    resource_claim_statuses: tuple[PodClaim, ...] = ()
    extended_resource_claim_status: PodClaim | None = None

    def failing(self, kind: str) -> Condition | None:
        return next((c for c in self.conditions if c.type == kind and c.status != "True"), None)


class Node(Fields, kw_only=True):
    metadata: Labelled
    spec: _NodeSpec = msgspec.field(default_factory=_NodeSpec)
    status: _Status = msgspec.field(default_factory=_Status)


class Requirement(Fields, kw_only=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def is_met_by(self, value: str | None) -> bool:
        """Gt and Lt are taken as met."""
        met = {"In": value in self.values, "Exists": value is not None}
        met |= {"NotIn": not met["In"], "DoesNotExist": not met["Exists"]}
        return met.get(self.operator, True)


class _Term(Fields, kw_only=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class _Terms(Fields, kw_only=True):
    node_selector_terms: tuple[_Term, ...] = ()


class _NodeAffinity(Fields, kw_only=True):
    required: _Terms = msgspec.field(
        default_factory=_Terms, name="requiredDuringSchedulingIgnoredDuringExecution"
    )


class _Affinity(Fields, kw_only=True):
    node_affinity: _NodeAffinity = msgspec.field(default_factory=_NodeAffinity)


class _PodSpec(Fields, kw_only=True):
    node_name: str = ""
    node_selector: dict[str, str] = msgspec.field(default_factory=dict)
    affinity: _Affinity = msgspec.field(default_factory=_Affinity)
    tolerations: tuple[Toleration, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()


class Pod(Fields, kw_only=True):
    metadata: Labelled
    spec: _PodSpec = msgspec.field(default_factory=_PodSpec)
    status: _Status = msgspec.field(default_factory=_Status)

    def may_run_on(self, node: Node) -> bool:
        labels, name = node.metadata.labels, node.metadata.name
        terms = self.spec.affinity.node_affinity.required.node_selector_terms
        is_near = not terms or any(
            all(one.is_met_by(labels.get(one.key)) for one in term.match_expressions)
            and all(one.is_met_by(name) for one in term.match_fields)
            for term in terms
        )
        is_tolerated = all(
            any(one.covers(taint.key, taint.value, taint.effect) for one in self.spec.tolerations)
            for taint in node.spec.taints
            if taint.effect != "PreferNoSchedule"
        )
        is_selected = self.spec.node_selector.items() <= labels.items()
        return is_near and is_tolerated and is_selected and not node.spec.unschedulable


class Event(Fields, kw_only=True):
    type: str = ""
    reason: str = ""
    message: str = ""
    last_timestamp: str | None = None
    event_time: str | None = None
    reporting_component: str = ""
