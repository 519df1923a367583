"""The node as the plugin knows it. Each fact has one owner: a pod, its sandbox, or a claim."""

import heapq
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TypeVar

from nicbus.base.backoff import Backoff
from nicbus.bus.messages import Allocation, Attachment, Code, Problem, Ref, Sandbox
from nicbus.kube.claims import Claim
from nicbus.kube.pods import Pod
from nicbus.kube.unlisted import Request
from nicbus_plugin.lifecycle import timing
from nicbus_plugin.lifecycle.effects import Effect
from nicbus_plugin.lifecycle.needs import Grant, Need, SavedPod

E = TypeVar("E", bound=Effect)

AT_WORK = Problem(Code.PENDING, "nicbus is still at work on the devices")


class PodPhase(Enum):
    UNKNOWN = auto()  # Only the checkpoint, a claim or the runtime has named it.
    PENDING = auto()
    RUNNING = auto()
    DELETING = auto()
    ENDED = auto()


class SandboxPhase(Enum):
    ADMITTING = auto()  # The runtime waits for the answer to RunPodSandbox.
    ATTACHING = auto()
    READY = auto()  # The only phase in which a container may start.
    DEGRADED = auto()  # A device has gone from it.
    REFUSED = auto()
    ENDED = auto()


class ClaimPhase(Enum):
    IDLE = auto()
    RESOLVING = auto()
    PREPARING = auto()
    PREPARED = auto()
    UNPREPARING = auto()
    RELEASING = auto()


class Unwatched(Enum):
    """Whether containers have started in a sandbox without the plugin's consent."""

    NO = auto()
    MAYBE = auto()  # The runtime does not list containers that have exited.
    DURING_ATTACH = auto()
    BEFORE_ATTACH = auto()


def is_verdict(problem: Problem | None) -> bool:
    """Whether somebody looked and said no, as against being slow or away."""
    return problem is not None and problem.code not in (Code.PENDING, Code.UNREACHABLE)


def is_retryable(problem: Problem) -> bool:
    """Whether it may pass with no change to the claim, and trying again disturbs nothing."""
    return problem.code not in (Code.INVALID, Code.FAILED)


def explain(problem: Problem) -> str:
    """The text for an Event. A verdict carries its own remedy."""
    if is_verdict(problem):
        return problem.message
    return f"{problem.message}. The pod waits; if this lasts, run `nicbus status` on the node"


@dataclass(slots=True, eq=False)
class Call:
    """A call of the kubelet or the runtime that awaits its answer."""

    asked_at: float
    deadline: float
    reported: set[str] = field(default_factory=set)


@dataclass(slots=True)
class Retry:
    failures: int = 0
    at: float = -math.inf

    def after(self, backoff: Backoff, now: float) -> None:
        self.failures += 1
        self.at = now + backoff.pause_s(self.failures)

    def reset(self) -> None:
        self.failures, self.at = 0, -math.inf


@dataclass(slots=True, eq=False)
class SandboxState:
    ref: Sandbox
    phase: SandboxPhase
    since: float  # When the last attempt began, or else when it was listed.
    attachments: dict[str, Attachment] = field(default_factory=dict)  # By claim uid.
    specs: tuple[Attachment, ...] = ()  # What its CDI specs were written from.
    call: Call | None = None
    pending: Effect | None = None
    retry: Retry = field(default_factory=Retry)
    changed: int = 0  # The step that last changed its attachments.
    link_wait: tuple[float, Problem] | None = None  # Since when only a link is awaited.
    reported: str = ""
    unwatched: Unwatched = Unwatched.NO
    unmarked: tuple[str, ...] = ()  # Containers found in it without CDI's edits, after its attach.
    cdi_requests: frozenset[Request] = frozenset()  # The kubelet had their ids when it was made.
    racing: bool = False  # Were NRI lost now, a container could start ahead of the attach.
    started: bool = False  # The runtime has created a container in it.
    found: bool = False  # It may have devices that netagent knows nothing of.
    unsynced: bool = False  # netagent has not said what it has, since the runtime listed it.
    in_doubt: bool = False  # The runtime listed it with no sign of life.

    @property
    def ran_bare(self) -> bool:
        was_unwatched = self.unwatched in (Unwatched.DURING_ATTACH, Unwatched.BEFORE_ATTACH)
        return self.racing and was_unwatched and not self.unmarked

    @property
    def is_live(self) -> bool:
        return self.phase not in (SandboxPhase.REFUSED, SandboxPhase.ENDED)


@dataclass(slots=True, eq=False)
class PodState:
    ref: Ref
    since: float  # When it ended, or else when it was first named.
    phase: PodPhase = PodPhase.UNKNOWN
    claim_names: tuple[str, ...] | None = None  # None until the pod itself has been read.
    # By claim name; None for another driver's. A claim that is deleted under its pod stays.
    needs: dict[str, Need | None] = field(default_factory=dict)
    manifest: Pod | None = None  # As it was last read. The checkpoint does not have it.
    pending: Effect | None = None
    retry: Retry = field(default_factory=Retry)
    sandbox: SandboxState | None = None
    begun_in: str = ""  # The sandbox in which an attach was begun before the runtime asked.
    begun_at: float = -math.inf
    last_error: Problem | None = None  # Why its last attempt to attach failed.
    is_waiting: bool = False  # The kubelet may be backing off after a failure of ours.
    wakes: Retry = field(default_factory=Retry)
    awaited_until: float = math.inf  # Past once the runtime has created a container for it.
    accounted: tuple[str, ...] = ()  # Ended sandboxes about which nothing remains to be said.
    missed: list[Sandbox] = field(default_factory=list)  # Those that may have run without devices.
    saved: SavedPod = field(default_factory=SavedPod)
    due_at: float = math.inf

    @property
    def is_staying(self) -> bool:
        return self.phase not in (PodPhase.DELETING, PodPhase.ENDED)

    @property
    def is_read(self) -> bool:
        return self.claim_names is not None and all(map(self.needs.__contains__, self.claim_names))

    @property
    def to_attach(self) -> list[Need]:
        return [need for need in self.needs.values() if need and need.to_attach]

    @property
    def live_sandbox(self) -> SandboxState | None:
        return self.sandbox if self.sandbox and self.sandbox.is_live else None


@dataclass(slots=True, eq=False)
class LocalClaim:
    ref: Ref
    phase: ClaimPhase = ClaimPhase.IDLE
    changed: int = 0  # The step that last changed its phase.
    found: Claim | None = None  # As it was last read.
    allocations: tuple[Allocation, ...] = ()  # Only while PREPARING, so none outlives its lock.
    grants: tuple[Grant, ...] = ()  # The devices that netagent has for it.
    checked_at: float = -math.inf
    cdi_requests: frozenset[Request] = frozenset()  # This process gave the kubelet their ids.
    has_holds: bool = False  # The journal may have addresses or profiles for it.
    excludes_others: bool = False  # It is prepared, with a fixed address, MAC or VLAN.
    conflicts: list[Problem] = field(default_factory=list)  # Pool addresses found in use.
    # Who wants it, or wants it gone.
    pods: dict[str, PodState] = field(default_factory=dict)  # Those that have not ended.
    holder: PodState | None = None  # Whose sandbox has its devices.
    prepare_calls: list[Call] = field(default_factory=list)
    unprepare_calls: list[Call] = field(default_factory=list)
    ahead_until: float | None = None  # Set while it is prepared with no call of the kubelet.
    is_suspect: bool = False  # It is in the journal, and no pod names it.
    is_leftover: bool = False  # It is of no use unless a pod names it again.
    outlives_pods: bool = False
    was_refused: bool = False  # The kubelet's last call was, perhaps for a pod not heard of yet.
    pending: Effect | None = None
    last_error: Problem | None = None
    release_error: Problem | None = None
    retry: Retry = field(default_factory=Retry)
    drop_retry: Retry = field(default_factory=Retry)
    due_at: float = math.inf

    def is_prepared_for(self, need: Need) -> bool:
        return self.phase is ClaimPhase.PREPARED and self.grants == need.to_attach


@dataclass(slots=True)
class Relist:
    """The listings of the runtime's sandboxes since its last Synchronize."""

    recheck_at: float = math.inf  # When to look for sandboxes that Synchronize left out.
    named_by: float = math.inf  # A pod first named after this had no sandbox at Synchronize.
    pending: Effect | None = None
    asked_at: float = -math.inf
    done_at: float = -math.inf
    retry: Retry = field(default_factory=Retry)
    suspects: dict[str, Sandbox] = field(default_factory=dict)  # By id: their pods have gone.
    overtaken: set[str] = field(default_factory=set)  # Pods with a call newer than the asking.

    def note_pods_named(self, now: float) -> None:
        if self.named_by == math.inf:
            self.named_by = now
            if self.recheck_at == math.inf:  # A listing came before the watch, and knew too few.
                self.recheck_at = now

    def note_call(self, ref: Sandbox) -> None:
        if self.pending:
            self.overtaken.add(ref.pod.uid)


@dataclass(slots=True, eq=False)
class Node:
    name: str
    reconcile_interval_s: float
    refuses_unlisted: bool = True
    pods: dict[str, PodState] = field(default_factory=dict)
    claims: dict[str, LocalClaim] = field(default_factory=dict)
    attaching: dict[str, SandboxState] = field(default_factory=dict)  # Attempts, by pod uid.
    detaching: dict[str, SandboxState] = field(default_factory=dict)  # By id.

    watch_is_current: bool | None = None  # None until the API server has answered or failed.
    has_listed_pods: bool = False
    has_synchronized: bool = False
    is_registered: bool = False
    listing: Effect | None = None  # Of the pods that were bound before the registration.
    is_stopping: bool = False
    runtime_id: str = ""  # It changes when the runtime restarts.
    cdi_off_in: str | None = None  # The id of the runtime that was seen to ignore CDI.
    runtime_error: Problem | None = None
    netagent_error: Problem | None = None
    knows_journal: bool = False
    reconciling_since: int | None = None  # The step that sent the request that is awaited.
    reconcile_at: float = -math.inf
    relist: Relist = field(default_factory=Relist)

    # The step that is being taken.
    step: int = 0
    now: float = 0.0
    effects: list[Effect] = field(default_factory=list)
    touched: dict[PodState | LocalClaim, None] = field(default_factory=dict)
    timers: list[tuple[float, int, PodState | LocalClaim]] = field(default_factory=list)
    serials: Iterator[int] = field(default_factory=itertools.count)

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
        reconcile_at = self.reconcile_at if self.reconciling_since is None else math.inf
        return min(self.timers[0][0], reconcile_at) if self.timers else reconcile_at

    def emit(self, effect: E) -> E:
        self.effects.append(effect)
        return effect

    def touch(self, *owners: PodState | LocalClaim) -> None:
        """Have these settled before the step ends."""
        for owner in owners:
            self.touched[owner] = None

    def has_come(self, at: float, owner: PodState | LocalClaim) -> bool:
        """Whether that time has come. If not, the owner is settled again then."""
        if self.now < at < owner.due_at:
            owner.due_at = at
            heapq.heappush(self.timers, (at, next(self.serials), owner))
        return self.now >= at

    def pod(self, ref: Ref) -> PodState:
        if ref.uid not in self.pods:
            self.pods[ref.uid] = PodState(ref, self.now)
        self.touch(pod := self.pods[ref.uid])
        return pod

    def claim(self, ref: Ref) -> LocalClaim:
        if ref.uid not in self.claims:
            self.claims[ref.uid] = LocalClaim(ref)
        self.touch(claim := self.claims[ref.uid])
        return claim

    def claims_of(self, pod: PodState) -> list[LocalClaim]:
        found = (self.claims.get(need.claim.uid) for need in pod.needs.values() if need)
        return [claim for claim in found if claim]

    def live_needs(self) -> Iterator[Need]:
        for pod in self.pods.values():
            if pod.phase is not PodPhase.ENDED:
                yield from filter(None, pod.needs.values())

    def has_staying_pod(self, claim_uid: str) -> bool:
        claim = self.claims.get(claim_uid)
        return claim is not None and any(pod.is_staying for pod in claim.pods.values())

    def reconcile_soon(self) -> None:
        self.reconcile_at = min(self.reconcile_at, self.now + timing.GATHER_S)

    def lose_netagent(self, problem: Problem) -> None:
        """Work waits, and the runtime is refused at once, until a reconcile gets an answer."""
        if self.netagent_error != problem:
            self.netagent_error = problem
            self.touch(*self.pods.values(), *self.claims.values())
        self.reconcile_at = min(self.reconcile_at, self.now + timing.NETAGENT_PROBE_S)
