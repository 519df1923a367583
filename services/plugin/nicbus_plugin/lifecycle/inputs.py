"""What the lifecycle hears of the world."""

from typing import NamedTuple

from msgspec import Struct

from nicbus.bus import claim_messages
from nicbus.bus import messages as m
from nicbus.kube.claims import Claim
from nicbus.kube.pods import Pod
from nicbus_plugin.lifecycle import effects
from nicbus_plugin.lifecycle.calls import Call
from nicbus_plugin.lifecycle.saved import SavedPod


class Start(Struct):
    saved: dict[str, SavedPod]
    has_synchronized: bool  # With the runtime, since the node booted.
    cdi_off_in: str | None = None


class Tick(Struct):
    """The time in `Node.due_at` has come."""


class Stopping(Struct):
    """The plugin has had SIGTERM."""


# From the kubelet


class KubeletRegistered(Struct):
    pass


class KubeletPrepare(Struct):
    claim: m.Ref
    call: Call


class KubeletUnprepare(Struct):
    claim: m.Ref
    call: Call


class KubeletLastLook(Struct):
    """All the claims of an unprepare are done, and the kubelet is about to hear so."""

    claim: m.Ref
    call: Call


class KubeletHungUp(Struct):
    claim: m.Ref
    call: Call


# From the runtime


class ListedContainer(NamedTuple):
    name: str
    is_running: bool
    has_cdi_edits: bool
    device_paths: frozenset[str]
    has_exited: bool = False


class ListedSandbox(NamedTuple):
    sandbox: m.Sandbox
    has_process: bool
    containers: list[ListedContainer]

    @property
    def is_running(self) -> bool:
        return any(container.is_running for container in self.containers)

    @property
    def may_run(self) -> bool:
        """Whether it has a process, or a container that is yet to exit."""
        return self.has_process or not all(container.has_exited for container in self.containers)


class Synchronize(Struct):
    listed: list[ListedSandbox]
    runtime_id: str = ""


class RuntimeLost(Struct):
    why: str


class SandboxNetworked(Struct):
    """CNI has set up a sandbox, which the runtime is yet to start. It may never get further."""

    sandbox: m.Sandbox


class RunSandbox(Struct):
    sandbox: m.Sandbox
    call: Call


class CreateContainer(Struct):
    sandbox: m.Sandbox
    call: Call
    unmarked_name: str = ""  # The container's name, if it came without CDI's edits.


class StopSandbox(Struct):
    sandbox: m.Sandbox
    is_removal: bool


# From the pod watch and netagent


class PodChanged(Struct):
    pod: Pod
    is_deleted: bool = False


class WatchChanged(Struct):
    listed_uids: frozenset[str] | None  # Of all the node's pods; None while the watch is behind.


class NetagentReturned(Struct):
    pass


class InventoryChanged(Struct):
    pass


class AddressFreed(Struct):
    """Some node has freed an address in a subnet for which a claim here is waiting."""


class HoldIntended(Struct):
    """A Resolve is about to take an address or a profile for the claim."""

    claim: m.Ref


# From the plugin's `policy` package


class PolicyKnown(Struct):
    subject: effects.PolicySubject
    problem: m.Problem | None = None  # Why no device may be attached.
    has_rules: bool | None = None  # Whether netagent may have any for the pod. None is no news.


class PolicyCrdChanged(Struct):
    exists: bool


# Replies


class PodRead(Struct):
    request: effects.ReadPod
    result: Pod | m.Problem | None


class PodsListed(Struct):
    request: effects.ListPods
    result: list[Pod] | m.Problem


class SandboxesListed(Struct):
    request: effects.ListSandboxes
    result: list[ListedSandbox] | m.Problem


class PodClaimsRead(Struct):
    request: effects.ReadPodClaims
    result: list[Claim | None] | m.Problem


class ClaimRead(Struct):
    request: effects.ReadClaim
    result: Claim | m.Problem | None


class Resolved(Struct):
    request: effects.Resolve
    result: tuple[claim_messages.Allocation, ...] | m.Problem


class PrepareReply(Struct):
    request: claim_messages.Prepare
    result: m.Empty | m.Problem


class UnprepareReply(Struct):
    request: claim_messages.Unprepare
    result: claim_messages.Unprepared | m.Problem


class Released(Struct):
    request: effects.Release
    result: m.Problem | None


class AttachReply(Struct):
    request: effects.Attach
    result: claim_messages.Attachments | m.Problem


class AttachBegun(Struct):
    """The reply to BeginAttach. It has no result, as the attach that follows does what is left."""


class SpecsWritten(Struct):
    request: effects.WriteSpecs
    result: m.Problem | None


class DetachReply(Struct):
    request: claim_messages.Detach
    result: claim_messages.Attachments | m.Problem


class JournalListed(Struct):
    result: claim_messages.Claims | m.Problem


class SyncReply(Struct):
    result: claim_messages.Attachments | m.Problem


class Woken(Struct):
    request: effects.Wake
    result: m.Problem | None


ClaimReply = ClaimRead | Resolved | PrepareReply | UnprepareReply | Released

Input = (
    Start
    | Tick
    | Stopping
    | KubeletRegistered
    | KubeletPrepare
    | KubeletUnprepare
    | KubeletLastLook
    | KubeletHungUp
    | Synchronize
    | RuntimeLost
    | SandboxNetworked
    | RunSandbox
    | CreateContainer
    | StopSandbox
    | PodChanged
    | WatchChanged
    | NetagentReturned
    | InventoryChanged
    | claim_messages.Attachment
    | AddressFreed
    | HoldIntended
    | PolicyKnown
    | PolicyCrdChanged
    | PodRead
    | PodsListed
    | SandboxesListed
    | PodClaimsRead
    | ClaimReply
    | AttachBegun
    | AttachReply
    | SpecsWritten
    | DetachReply
    | JournalListed
    | SyncReply
    | Woken
)
