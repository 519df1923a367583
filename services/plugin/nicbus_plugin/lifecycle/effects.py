"""What the lifecycle asks of the world.

The reply to a request is an input that carries the request. Each record remembers the one request
that it awaits, so the reply to an older request changes nothing.
"""

from typing import Literal

from msgspec import Struct

from nicbus.base.reasons import Reason
from nicbus.bus import claim_messages
from nicbus.bus import messages as m
from nicbus.kube.claims import Claim
from nicbus_plugin.lifecycle.calls import Call
from nicbus_plugin.lifecycle.needs import Grant, Need
from nicbus_plugin.lifecycle.saved import SavedPod


class ReadPod(Struct):
    pod: m.Ref


class ListPods(Struct):
    """List the node's pods now: the kubelet may have heard of some before the watch has."""


class ListSandboxes(Struct):
    """Ask the runtime which sandboxes it has now."""


class ReadPodClaims(Struct):
    pod: m.Ref
    names: tuple[str, ...]
    is_final: bool  # The pod has a sandbox, so a claim that is missing or unallocated is not ours.


class ReadClaim(Struct):
    claim: m.Ref


class Resolve(Struct):
    """Merge the claim's configs, and take its profiles and addresses."""

    claim: m.Ref
    manifest: Claim
    avoid: tuple[str, ...]  # Addresses that were found in use.
    running_in: m.Sandbox | None  # A sandbox that may already have the devices.
    has_failed: bool = False  # The last attempt did, so the classes may have been mended since.
    was_prepared: bool = False


class Release(Struct):
    claim: m.Ref
    holds: tuple[claim_messages.Hold, ...]


class Attach(Struct):
    message: claim_messages.Attach


class BeginAttach(Struct):
    """Have netagent start on an attach that will be asked for."""

    message: claim_messages.Attach


class WriteSpecs(Struct):
    sandbox: m.Sandbox
    attachments: tuple[claim_messages.Attachment, ...]


class Wake(Struct):
    """Have the kubelet retry the pod now."""

    pod: m.Ref


class Answer(Struct):
    """A Problem refuses the call. A prepare gets its claim, and a container its attachments."""

    call: Call
    result: m.Problem | Claim | tuple[claim_messages.Attachment, ...] | None = None


class EmitEvent(Struct):
    kind: Literal["Pod", "ResourceClaim"]
    about: m.Ref
    reason: Reason
    message: str


class WriteStatus(Struct):
    claim: m.Ref
    devices: tuple[claim_messages.DeviceStatus, ...]
    if_staying: bool = False  # Write nothing if the pod turns out to be ending.
    pod_uid: str = ""  # Of the pod that has the devices, as several may name the claim.


class DropStatus(Struct):
    claim: m.Ref
    clear: bool  # The claim stays allocated, so the API server will not clear it.


class PolicySubject(Struct, frozen=True):
    """What a pod's rules are worked out for."""

    pod: m.Ref
    needs: tuple[Need, ...]
    spaces: tuple[tuple[str, Grant, str], ...]  # A claim's uid, with each of its `spaces`.


class FollowPolicy(Struct):
    """Answer with PolicyKnown, now and at each change, and keep the sandbox's rules current."""

    subject: PolicySubject
    sandbox: m.Sandbox | None = None  # Only one that has devices.
    attachments: tuple[claim_messages.Attachment, ...] = ()
    had_rules: bool | None = None  # What the checkpoint said.


class DropPolicy(Struct):
    pod: m.Ref


class RemoveSpec(Struct):
    claim_uid: str


class KeepOnlySpecs(Struct):
    claim_uids: frozenset[str]


class SavePod(Struct):
    uid: str
    before: SavedPod
    after: SavedPod


class SaveSynchronized(Struct):
    pass


class SaveCdiOff(Struct):
    """Save and report which runtime ignores CDI. None once that runtime has been restarted."""

    runtime_id: str | None


Request = (
    ReadPod
    | ListPods
    | ListSandboxes
    | ReadPodClaims
    | ReadClaim
    | Resolve
    | claim_messages.Prepare
    | claim_messages.Unprepare
    | Release
    | Attach
    | BeginAttach
    | claim_messages.Detach
    | claim_messages.ListClaims
    | claim_messages.Sync
    | Wake
)
Effect = (
    Request
    | WriteSpecs
    | Answer
    | EmitEvent
    | WriteStatus
    | DropStatus
    | FollowPolicy
    | DropPolicy
    | RemoveSpec
    | KeepOnlySpecs
    | SavePod
    | SaveSynchronized
    | SaveCdiOff
)
