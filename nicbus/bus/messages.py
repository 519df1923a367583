"""The messages that all services use. Those about claims are in `claim_messages`.

They travel as JSON, and a reader ignores fields it does not know. They are a public contract:
add fields with defaults, and never rename or remove one.
"""

import enum
from typing import Generic, Literal, TypeVar

import msgspec

from nicbus.base.attributes import Attribute
from nicbus.base.text import escape

T = TypeVar("T")


class Message(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    pass


class Explained(Message, frozen=True):
    """Its `message` ends in an Event or a status, and may quote a name that a workload chose."""

    def __post_init__(self) -> None:
        message: str = self.message  # type: ignore[attr-defined]
        msgspec.structs.force_setattr(self, "message", escape(message))


class Empty(Message, frozen=True):
    pass


class Ref(Message, frozen=True):
    """A Kubernetes object."""

    namespace: str
    name: str
    uid: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


class Sandbox(Message, frozen=True):
    id: str
    pod: Ref
    netns: str  # The runtime's path for its network namespace; empty for the host's.


# Replies


class Code(enum.StrEnum):
    INVALID = "invalid"  # Asking again will give the same answer.
    UNAVAILABLE = "unavailable"  # May pass: a device is away or held, a server is silent.
    PENDING = "pending"  # The work goes on past the caller's deadline: ask again.
    NOT_PREPARED = "not-prepared"  # Prepare the obstacle's claims, then ask again.
    ADDRESS_IN_USE = "address-in-use"  # Another host answers for the obstacle's addresses.
    UNREACHABLE = "unreachable"  # No answer came: the bus or the service is away.
    FAILED = "failed"  # The work was tried, failed and was undone.


class Obstacle(Message, frozen=True):
    """What stands in a request's way, for a caller that acts on it."""

    claim_uids: tuple[str, ...] = ()  # Claims that are not prepared.
    addresses: tuple[str, ...] = ()  # Bare addresses that another host has.
    sandbox: Sandbox | None = None  # The live sandbox that has the claim's devices.
    netns_missing: bool = False  # The sandbox's network namespace has gone.
    link_not_ready: bool = False  # The devices are in the pod; carrier, port or GID is awaited.
    looks_free: bool = False  # Only the rest of a probe is awaited, and no host has answered yet.


class Problem(Explained, frozen=True):
    code: str
    message: str
    reason: str = ""  # An Event's or a condition's, where the caller can't know it.
    obstacle: Obstacle = Obstacle()


class Refused(Exception):
    """A problem whose message is fit for an Event. A handler's is raised again in its caller."""

    def __init__(
        self,
        code: str,
        message: str,
        *,
        reason: str = "",
        obstacle: Obstacle = Obstacle(),  # noqa: B008 (it is immutable)
    ) -> None:
        super().__init__(message := escape(message))
        self.code, self.message, self.reason, self.obstacle = code, message, reason, obstacle

    @classmethod
    def of(cls, problem: Problem) -> "Refused":
        return cls(**msgspec.structs.asdict(problem))

    @property
    def problem(self) -> Problem:
        return Problem(self.code, self.message, self.reason, self.obstacle)


class Reply(Message, Generic[T], frozen=True):
    result: T | None = None
    error: Problem | None = None


# The inventory


UNREACHABLE = "Unreachable"  # The reason of a device that has failed a class's check.
DEGRADED = "Degraded"  # Of one that flaps or has errors, and yet carries traffic.
DEAD = ("DeviceMissing", "LinkDown", "NoCarrier", "RDMAPortDown", UNREACHABLE)


class Unhealthy(Explained, frozen=True):
    reason: str  # docs/reference/attributes.md lists them.
    message: str


class Device(Message, frozen=True):
    """A link or PCI function. While it is claimed it keeps the values that it had on the host."""

    name: str
    attributes: dict[str, Attribute] = {}  # By full name, not yet cut to the API's limits.
    use: Literal["move", "share", "none"] = "move"
    why_not: str = ""  # Why `use` is "none".
    unhealthy: Unhealthy | None = None
    overdue_pods: tuple[Ref, ...] = ()  # All of its pods, once it is dead past their `evictAfter`.

    if_name: str = ""  # Empty where there is no link: an IB-only or vfio-bound function.
    if_index: int = 0
    mac: str = ""
    pci_address: str = ""
    pci_id: str = ""  # Vendor and device, as 8086:10c9.
    driver: str = ""
    rdma_device: str = ""
    pf_name: str = ""  # Of a VF: its PF's link.
    vf_index: int | None = None
    speed_mbps: int = 0  # Of a shared link; 0 is unknown.
    ipv6_gateway: str = ""  # Of the link's default route in the main table.


class AskInventory(Message, frozen=True):
    """netagent has no API token, so the publisher names the addresses that the node needs."""

    node_addresses: tuple[str, ...] = ()
    api_server_addresses: tuple[str, ...] = ()
    devices: bool = True  # False asks only whether netagent answers, and changes nothing.
    node_labels: dict[str, str] | None = None  # Only where --sriov-vfs reads them.


class Inventory(Message, frozen=True):
    epoch: str  # New at each start of netagent.
    serial: int  # Rises with each change within an epoch.
    devices: tuple[Device, ...] = ()


# Failures, status and metrics


class Failure(Explained, frozen=True):
    id: str
    at: float  # Unix time.
    service: str
    reason: str
    kind: Literal["Pod", "ResourceClaim", "Node"]
    message: str
    object: Ref | None = None  # None for this Node.
    device: str = ""


class Check(Message, frozen=True):
    name: str
    ok: bool
    message: str = ""
    required: bool = True  # False for a fault that leaves the node ready for other work.


class Verdict(Message, frozen=True):
    """What became of one device on its way to a ResourceSlice."""

    device: Device
    published: bool
    why_not: str = ""
    notes: tuple[str, ...] = ()  # Values that were cut, and attributes that were dropped.


class AskStatus(Message, frozen=True):
    devices: bool = False


class Status(Message, frozen=True):
    service: str
    version: str
    pid: int
    started_at: float
    checks: tuple[Check, ...] = ()
    claims: tuple[Message, ...] = ()  # From netagent. Only a DetailedStatus reads their fields.
    devices: tuple[Verdict, ...] = ()  # From the publisher and netagent, when asked.

    @property
    def ready(self) -> bool:
        return all(check.ok for check in self.checks if check.required)


class Metrics(Message, frozen=True):
    text: str  # In Prometheus's text format.
