"""Subjects, with the types that travel on each. Those about claims are in `claim_subjects`."""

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
    may_be_pending: bool = False  # Its callers take PENDING to mean that they should ask again.


@dataclass(frozen=True)
class Feed(Generic[Q]):
    subject: str
    message: type[Q]


GET_INVENTORY = Call("nicbus.inventory.get", m.AskInventory, m.Inventory)
INVENTORY = Feed("nicbus.inventory", m.Inventory)

FAILURE_PREFIX = "nicbus.failure."
FAILURE_STREAM = "FAILURES"
FAILURE_CONSUMER = "events"


def status(service: str) -> Call[m.AskStatus, m.Status]:
    return Call(f"nicbus.status.{service}", m.AskStatus, m.Status, service)


def metrics(service: str) -> Call[m.Empty, m.Metrics]:
    return Call(f"nicbus.metrics.{service}", m.Empty, m.Metrics, service)
