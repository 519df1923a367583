"""The record of a pod, a sandbox and a claim: its phase, and the facts that outlast a phase."""

import enum
import math
from dataclasses import dataclass, field

from msgspec import Struct

from nicbus.bus import claim_messages
from nicbus.bus.claim_messages import Attachment
from nicbus.bus.messages import Problem, Ref, Sandbox
from nicbus.kube.claims import Claim
from nicbus.kube.pods import Pod
from nicbus.kube.unlisted import Request
from nicbus_plugin.lifecycle import effects
from nicbus_plugin.lifecycle.calls import Call
from nicbus_plugin.lifecycle.inputs import PolicyKnown
from nicbus_plugin.lifecycle.needs import Grant, Need
from nicbus_plugin.lifecycle.saved import SavedPod
from nicbus_plugin.lifecycle.state import claim_phases, pod_phases, sandbox_phases
from nicbus_plugin.lifecycle.state.doubts import Doubt
from nicbus_plugin.lifecycle.state.retry import Retry
from nicbus_plugin.lifecycle.state.sandbox_phases import Admitting, Attaching, Attempt, LinkWait
from nicbus_plugin.lifecycle.state.unwatched import Oversight


@dataclass(slots=True, eq=False)
class SandboxRecord:
    ref: Sandbox
    work_began_at: float  # When the last attempt began, or else when the sandbox was listed.
    oversight: Oversight
    doubts: set[Doubt]
    phase: sandbox_phases.Phase = field(default_factory=Attaching)

    attachments: dict[str, Attachment] = field(default_factory=dict)  # By claim uid.
    changed_in_step: int = 0  # The step that last changed the attachments.
    in_specs: tuple[Attachment, ...] = ()  # What the CDI specs were written from.
    request: effects.Attach | effects.WriteSpecs | None = None  # Its reply is awaited.
    retry: Retry = field(default_factory=Retry)
    last_reported: str = ""  # The message of the last failure that got an Event.

    create_call: Call | None = None  # A CreateContainer that awaits its answer.
    has_had_container: bool = False
    # The requests whose CDI ids the kubelet had when the sandbox was made.
    cdi_requests: frozenset[Request] = frozenset()

    @property
    def is_live(self) -> bool:
        return not isinstance(self.phase, (sandbox_phases.Refused, sandbox_phases.Ended))

    @property
    def is_ready(self) -> bool:
        return isinstance(self.phase, sandbox_phases.Ready)

    @property
    def call(self) -> Call | None:
        """The runtime's call that awaits its answer. The runtime makes one at a time."""
        return self.phase.call if isinstance(self.phase, Admitting) else self.create_call

    @property
    def attempt(self) -> Attempt | None:
        return self.phase.attempt if isinstance(self.phase, (Admitting, Attaching)) else None

    @property
    def link_wait(self) -> LinkWait | None:
        return attempt.link_wait if (attempt := self.attempt) else None

    @property
    def devices(self) -> list[claim_messages.DeviceStatus]:
        return [device for attached in self.attachments.values() for device in attached.devices]


class Detach(Struct):
    """A sandbox that has stopped, from which netagent is yet to take the devices back."""

    sandbox: Sandbox
    since: float
    is_worth_an_event: bool  # The sandbox had devices, and their delay has no Event yet.
    request: claim_messages.Detach | None = None


class EarlyAnswer(enum.Enum):
    GIVEN = enum.auto()
    MISTAKEN = enum.auto()  # netagent has refused the claim since.


class Networked(Struct, frozen=True):
    """A sandbox that CNI has set up, and whose early attach is yet to begin."""

    sandbox: Sandbox
    heard_at: float


class EarlyAttach(Struct, frozen=True):
    sandbox_id: str
    began_at: float = -math.inf


@dataclass(slots=True, eq=False)
class PodRecord:
    ref: Ref
    named_at: float  # When the plugin first heard of the pod.
    phase: pod_phases.Phase = field(default_factory=pod_phases.Unknown)

    claim_names: tuple[str, ...] | None = None  # None until the pod itself has been read.
    # By claim name; None for another driver's claim. A claim that is deleted under its pod stays.
    needs: dict[str, Need | None] = field(default_factory=dict)
    read: effects.ReadPod | effects.ReadPodClaims | None = None  # Its reply is awaited.
    read_retry: Retry = field(default_factory=Retry)

    sandbox: SandboxRecord | None = None
    last_error: Problem | None = None  # Why the last attempt to attach failed.
    accounted_ids: tuple[str, ...] = ()  # Ended sandboxes that are owed no Event.
    missed: list[Sandbox] = field(default_factory=list)  # Ended ones that may have run bare.
    networked: Networked | None = None  # See fast_paths.early_attach, for the next too.
    early_attach: EarlyAttach | None = None

    policy_wish: effects.FollowPolicy | None = None  # See network_policy.
    policy_known: PolicyKnown | None = None
    has_rules: bool | None = None  # Whether netagent may have any for the pod, if that is known.

    is_waiting: bool = False  # The kubelet may be backing off after a failure of nicbus's.
    wake_retry: Retry = field(default_factory=Retry)
    # Until then the pod counts as about to start, and holds up an unprepare of its claims.
    awaited_until: float = math.inf

    saved: SavedPod = field(default_factory=SavedPod)
    due_at: float = math.inf  # When a timer settles the pod again.

    @property
    def manifest(self) -> Pod | None:
        """The pod as it was last read. The checkpoint does not have it."""
        return None if isinstance(self.phase, pod_phases.Unknown) else self.phase.manifest

    @property
    def is_unknown(self) -> bool:
        return isinstance(self.phase, pod_phases.Unknown)

    @property
    def is_pending(self) -> bool:
        return isinstance(self.phase, pod_phases.Pending)

    @property
    def has_ended(self) -> bool:
        return isinstance(self.phase, pod_phases.Ended)

    @property
    def is_staying(self) -> bool:
        return not isinstance(self.phase, (pod_phases.Deleting, pod_phases.Ended))

    @property
    def is_read(self) -> bool:
        """Whether the pod and all its claims have been read."""
        return self.claim_names is not None and all(map(self.needs.__contains__, self.claim_names))

    @property
    def to_attach(self) -> list[Need]:
        return [need for need in self.needs.values() if need and need.to_attach]

    @property
    def live_sandbox(self) -> SandboxRecord | None:
        return self.sandbox if self.sandbox and self.sandbox.is_live else None

    @property
    def is_attaching(self) -> bool:
        return self.sandbox is not None and self.sandbox.attempt is not None

    def sandbox_with_id(self, sandbox_id: str) -> SandboxRecord | None:
        return self.sandbox if self.sandbox and self.sandbox.ref.id == sandbox_id else None

    def attach_message(self, sandbox: Sandbox) -> claim_messages.Attach:
        return claim_messages.Attach(sandbox, tuple(need.claim for need in self.to_attach))


@dataclass(slots=True, eq=False)
class ClaimRecord:
    ref: Ref
    phase: claim_phases.Phase = field(default_factory=claim_phases.Idle)
    moved_in_step: int = 0
    manifest: Claim | None = None  # The claim as it was last read.
    outlives_pods: bool = False  # It stays allocated for a group of pods.

    # What netagent's journal has for the claim.
    grants: tuple[Grant, ...] = ()
    spaces: tuple[tuple[Grant, str], ...] = ()  # The address space that each was prepared in.
    has_holds: bool = False  # It may have addresses or profiles.
    excludes_others: bool = False  # It is prepared, with a fixed address, MAC or VLAN.

    # Who wants the claim, or wants it gone.
    pods: dict[str, PodRecord] = field(default_factory=dict)  # By uid; none of them has ended.
    holder: PodRecord | None = None  # The pod whose sandbox has the devices.
    prepare_calls: list[Call] = field(default_factory=list)
    unprepare_calls: list[Call] = field(default_factory=list)
    head_start_until: float | None = None  # See fast_paths.head_start.
    is_suspect: bool = False  # The journal has the claim, and no pod names it.
    suspect_read: effects.ReadClaim | None = None  # Its reply says whether that is a leftover.
    is_leftover: bool = False  # The claim is of no use unless a pod names it again.

    # What the kubelet was told.
    cdi_requests: frozenset[Request] = frozenset()  # This process gave out their CDI ids.
    early_answer: EarlyAnswer | None = None  # See fast_paths.early_answer.
    presumed_caller: PodRecord | None = None  # It was taken to wait no more, as a call came.
    was_refused: bool = False  # Its last call was, perhaps for a pod that is not known yet.

    # What went wrong, and when to try again.
    last_error: Problem | None = None
    has_failed: bool = False  # Unlike `last_error`, it outlasts the kubelet's next call.
    conflicts: list[Problem] = field(default_factory=list)  # Pool addresses found in use.
    retry: Retry = field(default_factory=Retry)
    release_error: Problem | None = None
    drop_retry: Retry = field(default_factory=Retry)
    due_at: float = math.inf  # When a timer settles the claim again.

    @property
    def is_idle(self) -> bool:
        return isinstance(self.phase, claim_phases.Idle)

    @property
    def is_prepared(self) -> bool:
        return isinstance(self.phase, claim_phases.Prepared)

    @property
    def request(self) -> effects.Request | None:
        """The request whose reply is awaited. A claim has at most one in flight."""
        if isinstance(self.phase, (claim_phases.Idle, claim_phases.Prepared)):
            return self.suspect_read
        return self.phase.request

    def is_prepared_for(self, need: Need) -> bool:
        return self.is_prepared and self.grants == need.to_attach
