"""One namespace's Services, and the limits that keep them from costing other namespaces."""

import asyncio
import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from nicbus.kube.endpoints import Service
from nicbus_controller.endpoints.members import Members
from nicbus_controller.endpoints.writer import Pace, SliceWriter

MAX_SERVICES, MAX_ENDPOINTS = 200, 20_000


@dataclass(slots=True)
class Served:
    """A Service's name that has slices, or is to have them."""

    writer: SliceWriter
    members: Members | None = None  # None until the Service, as it now is, has been accepted.


class Tenant:
    def __init__(self) -> None:
        self.served: dict[str, Served] = {}  # By the Service's name.
        self.pace = Pace()
        # So that it gets no more of the CPU for having more Services.
        self.judging = asyncio.Lock()
        self.admitted: set[str] = set()
        self.is_admission_due = True

    @property
    def room(self) -> int:
        return MAX_ENDPOINTS - sum(members.size for members in self.members())

    def members(self) -> Iterator[Members]:
        return (served.members for served in self.served.values() if served.members)

    def admit(self, services: Iterable[Service]) -> set[str]:
        """Admit the oldest. Returns the names for which that is a change."""
        ages = ((s.metadata.creation_timestamp or "", s.metadata.name) for s in services)
        before = self.admitted
        self.admitted = {name for _, name in heapq.nsmallest(MAX_SERVICES, ages)}
        self.is_admission_due = False
        return before ^ self.admitted
