"""What the lifecycle hears of the world."""

from typing import NamedTuple

from msgspec import Struct

from nicbus.bus import messages as m
from nicbus.kube.claims import Claim
from nicbus.kube.pods import Pod
from nicbus_plugin.lifecycle import effects
from nicbus_plugin.lifecycle.needs import SavedPod
from nicbus_plugin.lifecycle.state import Call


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
        return self.has_process or not all(one.has_exited for one in self.containers)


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
    unmarked: str = ""  # The container's name, if it came without CDI's edits.


class StopSandbox(Struct):
    sandbox: m.Sandbox
    is_removal: bool


# From the pod watch and netagent


class PodChanged(Struct):
    pod: Pod
    is_deleted: bool = False


class WatchChanged(Struct):
    listed: frozenset[str] | None  # The uids of the node's pods; None while the watch is behind.


class NetagentReturned(Struct):
    pass


class InventoryChanged(Struct):
    pass


class AddressFreed(Struct):
    """In a subnet of which a claim wants an address, perhaps by another node."""


class HoldIntended(Struct):
    claim: m.Ref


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
    result: tuple[m.Allocation, ...] | m.Problem


class PrepareReply(Struct):
    request: m.Prepare
    result: m.Empty | m.Problem


class UnprepareReply(Struct):
    request: m.Unprepare
    result: m.Unprepared | m.Problem


class Released(Struct):
    request: effects.Release
    result: m.Problem | None


class AttachReply(Struct):
    request: effects.Attach
    result: m.Attachments | m.Problem


class AttachBegun(Struct):
    """Or it was not: the attach that follows does all that is left."""


class SpecsWritten(Struct):
    request: effects.WriteSpecs
    result: m.Problem | None


class DetachReply(Struct):
    request: m.Detach
    result: m.Attachments | m.Problem


class JournalListed(Struct):
    result: m.Claims | m.Problem


class SyncReply(Struct):
    result: m.Attachments | m.Problem


class Woken(Struct):
    request: effects.Wake
    result: m.Problem | None


Input = (
    Start
    | Tick
    | Stopping
    | KubeletRegistered
    | KubeletPrepare
    | KubeletUnprepare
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
    | m.Attachment
    | AddressFreed
    | HoldIntended
    | PodRead
    | PodsListed
    | SandboxesListed
    | PodClaimsRead
    | ClaimRead
    | Resolved
    | PrepareReply
    | UnprepareReply
    | Released
    | AttachBegun
    | AttachReply
    | SpecsWritten
    | DetachReply
    | JournalListed
    | SyncReply
    | Woken
)
