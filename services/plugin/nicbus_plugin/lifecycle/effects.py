"""What the lifecycle asks of the world.

A request is answered by an input that carries it. Its owner remembers the one request that it
awaits, so the reply to any older one changes nothing.
"""

from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from nicbus.base.reasons import Reason
from nicbus.bus import messages as m
from nicbus.kube.claims import Claim
from nicbus_plugin.lifecycle.needs import SavedPod

if TYPE_CHECKING:
    from nicbus_plugin.lifecycle.state import Call


class ReadPod(Struct):
    pod: m.Ref


class ListPods(Struct):
    """Those that the kubelet may have heard of before the watch."""


class ListSandboxes(Struct):
    """As the runtime has them now."""


class ReadPodClaims(Struct):
    pod: m.Ref
    names: tuple[str, ...]
    is_final: bool  # The pod has a sandbox, so a claim that is missing or unallocated is not ours.


class ReadClaim(Struct):
    claim: m.Ref


class Resolve(Struct):
    """Merge the claim's configs, and take its profiles and addresses."""

    claim: m.Ref
    found: Claim
    avoid: tuple[str, ...]
    running_in: m.Sandbox | None


class Release(Struct):
    claim: m.Ref
    holds: tuple[m.Hold, ...]


class Attach(Struct):
    message: m.Attach
    runtime_waits: bool


class BeginAttach(Struct):
    """Have netagent start on an attach that will be asked for."""

    message: m.Attach


class WriteSpecs(Struct):
    sandbox: m.Sandbox
    attachments: tuple[m.Attachment, ...]


class Wake(Struct):
    """Have the kubelet retry the pod now."""

    pod: m.Ref


class Answer(Struct):
    call: "Call"
    result: m.Problem | Claim | tuple[m.Attachment, ...] | None = None


class EmitEvent(Struct):
    kind: Literal["Pod", "ResourceClaim"]
    about: m.Ref
    reason: Reason
    message: str


class WriteStatus(Struct):
    claim: m.Ref
    devices: tuple[m.DeviceStatus, ...]
    if_staying: bool = False  # Not for a pod that turns out to be ending.


class DropStatus(Struct):
    claim: m.Ref
    clear: bool  # The claim stays allocated, so the API server will not clear it.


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
    """Keep and show which runtime ignores CDI. None once that runtime has been restarted."""

    runtime_id: str | None


Request = (
    ReadPod
    | ListPods
    | ListSandboxes
    | ReadPodClaims
    | ReadClaim
    | Resolve
    | m.Prepare
    | m.Unprepare
    | Release
    | Attach
    | BeginAttach
    | m.Detach
    | m.ListClaims
    | m.Sync
    | Wake
)
Effect = (
    Request
    | WriteSpecs
    | Answer
    | EmitEvent
    | WriteStatus
    | DropStatus
    | RemoveSpec
    | KeepOnlySpecs
    | SavePod
    | SaveSynchronized
    | SaveCdiOff
)
