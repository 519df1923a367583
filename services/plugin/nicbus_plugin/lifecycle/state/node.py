"""All the records, what is known of the plugin's peers, and the step that is being taken."""

import heapq
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from nicbus.bus.messages import Problem, Ref
from nicbus_plugin.lifecycle import timing
from nicbus_plugin.lifecycle.effects import Effect, ListPods
from nicbus_plugin.lifecycle.needs import Need
from nicbus_plugin.lifecycle.problems import AT_WORK
from nicbus_plugin.lifecycle.state.listings import Listings
from nicbus_plugin.lifecycle.state.records import ClaimRecord, Detach, PodRecord

E = TypeVar("E", bound=Effect)
Record = PodRecord | ClaimRecord  # What can be touched and settled. A pod settles its sandbox.


@dataclass(slots=True, eq=False)
class Node:
    name: str
    reconcile_interval_s: float
    refuses_unlisted: bool = True
    enforces_policy: bool = False
    pods: dict[str, PodRecord] = field(default_factory=dict)  # By uid.
    claims: dict[str, ClaimRecord] = field(default_factory=dict)  # By uid.
    detaches: dict[str, Detach] = field(default_factory=dict)  # By sandbox id.
    is_stopping: bool = False

    # The API server and the kubelet.
    watch_is_current: bool | None = None  # None until the API server has answered or failed.
    has_listed_pods: bool = False
    has_policy_crd: bool = False  # If so, other nodes' rules may name this node's addresses.
    is_registered: bool = False
    pod_listing: ListPods | None = None  # Asks for the pods that were bound before registration.

    # The runtime.
    runtime_error: Problem | None = None
    has_synchronized: bool = False  # Since the node booted.
    runtime_id: str = ""  # It changes when the runtime restarts.
    cdi_off_in: str | None = None  # The id of the runtime that was seen to ignore CDI.
    listings: Listings = field(default_factory=Listings)

    # netagent.
    netagent_error: Problem | None = None
    knows_journal: bool = False
    reconcile_asked_in_step: int | None = None  # None unless a reconcile awaits a reply.
    reconcile_at: float = -math.inf

    # The step that is being taken.
    step: int = 0
    now: float = 0.0
    effects: list[Effect] = field(default_factory=list)
    touched: dict[Record, None] = field(default_factory=dict)
    timers: list[tuple[float, int, Record]] = field(default_factory=list)
    timer_serials: Iterator[int] = field(default_factory=itertools.count)

    @property
    def obstacle(self) -> Problem | None:
        """Why no claim can be prepared or attached now."""
        starting = None if self.knows_journal else AT_WORK
        return self.runtime_error or self.netagent_error or starting

    @property
    def is_cdi_off(self) -> bool:
        return self.cdi_off_in == self.runtime_id

    @property
    def due_at(self) -> float:
        reconcile_at = self.reconcile_at if self.reconcile_asked_in_step is None else math.inf
        return min(self.timers[0][0], reconcile_at) if self.timers else reconcile_at

    def emit(self, effect: E) -> E:
        self.effects.append(effect)
        return effect

    def touch(self, *records: Record) -> None:
        """Have the records settled before the step ends."""
        for record in records:
            self.touched[record] = None

    def touch_all(self) -> None:
        self.touch(*self.pods.values(), *self.claims.values())

    def has_come(self, at: float, record: Record) -> bool:
        """Whether the time `at` has come. If not, a timer settles the record again then."""
        if self.now < at < record.due_at:
            record.due_at = at
            heapq.heappush(self.timers, (at, next(self.timer_serials), record))
        return self.now >= at

    def touch_due(self) -> None:
        """Touch each record whose timer has run out."""
        while self.timers and self.timers[0][0] <= self.now:
            _, _, record = heapq.heappop(self.timers)
            if record.due_at <= self.now:
                record.due_at = math.inf
                self.touch(record)

    def pod(self, ref: Ref) -> PodRecord:
        """Find or make the pod's record, and touch it."""
        if ref.uid not in self.pods:
            self.pods[ref.uid] = PodRecord(ref, self.now)
        self.touch(pod := self.pods[ref.uid])
        return pod

    def claim(self, ref: Ref) -> ClaimRecord:
        """Find or make the claim's record, and touch it."""
        if ref.uid not in self.claims:
            self.claims[ref.uid] = ClaimRecord(ref)
        self.touch(claim := self.claims[ref.uid])
        return claim

    def claims_of(self, pod: PodRecord) -> list[ClaimRecord]:
        claims = (self.claims.get(need.claim.uid) for need in pod.needs.values() if need)
        return [claim for claim in claims if claim]

    def live_needs(self) -> Iterator[Need]:
        for pod in self.pods.values():
            if not pod.has_ended:
                yield from filter(None, pod.needs.values())

    def has_staying_pod(self, claim_uid: str) -> bool:
        claim = self.claims.get(claim_uid)
        return claim is not None and any(pod.is_staying for pod in claim.pods.values())

    def reconcile_by(self, at: float) -> None:
        self.reconcile_at = min(self.reconcile_at, at)

    def reconcile_soon(self) -> None:
        self.reconcile_by(self.now + timing.GATHER_S)

    def lose_netagent(self, problem: Problem) -> None:
        """Work waits, and the runtime is refused at once, until a reconcile gets an answer."""
        if self.netagent_error != problem:
            self.netagent_error = problem
            self.touch_all()
        self.reconcile_by(self.now + timing.NETAGENT_PROBE_S)
