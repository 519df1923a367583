"""Each subject, with the types that travel on it."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from nicbus.bus import messages as m

Q = TypeVar("Q", bound=m.Message)
R = TypeVar("R", bound=m.Message)

SERVICES = ("plugin", "netagent", "publisher", "events")

REQUEST_ID_HEADER = "Nicbus-Request-Id"
DEADLINE_HEADER = "Nicbus-Deadline"  # Unix time, in seconds.
INBOX = "_INBOX"


@dataclass(frozen=True)
class Call(Generic[Q, R]):
    subject: str
    request: type[Q]
    result: type[R]
    service: str = "netagent"


@dataclass(frozen=True)
class Feed(Generic[Q]):
    subject: str
    message: type[Q]


PREPARE = Call("nicbus.claim.prepare", m.Prepare, m.Empty)
UNPREPARE = Call("nicbus.claim.unprepare", m.Unprepare, m.Unprepared)
INTEND = Call("nicbus.claim.intend", m.Holds, m.Empty)
FORGET = Call("nicbus.claim.forget", m.Holds, m.Empty)
LIST = Call("nicbus.claim.list", m.ListClaims, m.Claims)
GET_NETWORK = Call("nicbus.claim.network", m.AskNetwork, m.Network)
REPORT_CLASSES = Call("nicbus.claim.classes", m.ClassReport, m.Empty)
ATTACH = Call("nicbus.pod.attach", m.Attach, m.Attachments)
BEGIN_ATTACH = Call("nicbus.pod.begin", m.Attach, m.Empty)
DETACH = Call("nicbus.pod.detach", m.Detach, m.Attachments)
SYNC = Call("nicbus.pod.sync", m.Sync, m.Attachments)
GET_INVENTORY = Call("nicbus.inventory.get", m.AskInventory, m.Inventory)

INVENTORY = Feed("nicbus.inventory", m.Inventory)
ATTACHMENT = Feed("nicbus.attachment", m.Attachment)

FAILURE_PREFIX = "nicbus.failure."
FAILURE_STREAM = "FAILURES"
FAILURE_CONSUMER = "events"


def status(service: str) -> Call[m.AskStatus, m.Status]:
    return Call(f"nicbus.status.{service}", m.AskStatus, m.Status, service)


def metrics(service: str) -> Call[m.Empty, m.Metrics]:
    return Call(f"nicbus.metrics.{service}", m.Empty, m.Metrics, service)
