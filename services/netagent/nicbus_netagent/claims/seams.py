"""The protocols through which the claim logic reaches the kernel, discovery, disk and monitor.

The kernel's protocols decide nothing. `linux/` implements them, and so does the simulator.
A method that "blocks" is called in a thread, and the others on the event loop.
"""

import asyncio
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, NoReturn, Protocol, TypeVar

from nicbus.bus.claim_messages import Allocation, Condition
from nicbus.bus.messages import Device, Sandbox, Unhealthy
from nicbus.bus.policy_messages import PeerChange
from nicbus.config.faults import Fault
from nicbus_netagent.device.plan import Plan
from nicbus_netagent.journal.records import ClaimRecord, DeviceRecord, PodInterface, Snapshot
from nicbus_netagent.wire.dhcp_codec import Lease

T = TypeVar("T")


class PodNetns(NamedTuple):
    """A sandbox's network namespace. It is opened by its pin, or else by the runtime's path."""

    sandbox: Sandbox
    inode: int


class Outcome(NamedTuple):
    """How a restore ended. By default the device is back as it was."""

    lost: bool = False  # The device no longer exists, or can't be found.
    renamed_to: str = ""  # Its name was taken, and it is back under this name.
    why: str = ""
    left_out: tuple[str, ...] = ()  # Settings that are not as they were, each with why.


class Namespaces(Protocol):
    """The node's network namespaces, and the pins that keep pods' namespaces alive."""

    boot_id: str
    host_netns_inode: int

    def netns_inode(self, path: str) -> int:
        """0 where the path is no namespace, as once the runtime has dropped it."""

    def pin(self, pod: PodNetns) -> None:
        """Keep the namespace alive. Safe to repeat. Raises OSError."""

    def unpin(self, sandbox_id: str) -> None:
        """Raises OSError."""

    def keep_only_pins(self, sandbox_ids: Iterable[str]) -> None:
        """Raises OSError."""


class Mover(Protocol):
    """Takes devices into a pod and back. All of these block."""

    def examine(
        self,
        claim_uid: str,
        wanted: Sequence[tuple[Allocation, Device]],
        away: Sequence[Snapshot],
    ) -> list[tuple[DeviceRecord, list[Fault]]]:
        """Snapshot each device, and say how its config does not suit it.

        `away` has the snapshots of the links that are in pods. Raises StepFailed.
        """

    def recognise(
        self, pod: PodNetns, claim_uid: str, wanted: Sequence[tuple[Allocation, Device | None]]
    ) -> list[DeviceRecord | None]:
        """Each device that the pod has already, with its interface. Raises StepFailed."""

    def plan(self, devices: Sequence[DeviceRecord]) -> list[Plan | None]:
        """A plan for each device, for `attach`. The claim logic does not look inside."""

    def choose_interfaces(
        self, pod: PodNetns, devices: Sequence[DeviceRecord], kept: Sequence[PodInterface] = ()
    ) -> list[PodInterface] | None:
        """A name and index for each device, free and not among those `kept`. Changes nothing.

        Returns None if a link is no longer where its snapshot says. Raises StepFailed, or Refused
        for a name that is taken.
        """

    def attach(
        self,
        pod: PodNetns,
        devices: Sequence[DeviceRecord],
        plans: Sequence[Plan | None],
        before_up: Callable[[], None],
    ) -> list[PodInterface]:
        """Put each device at its `interface`, and return the interfaces as read back.

        `before_up` is called once all links are in the pod, and none can pass a packet yet.
        Raises StepFailed, and then leaves the work half done.
        """

    def restore(self, pod: PodNetns | None, device: DeviceRecord) -> Outcome:
        """Go from any state to the snapshot. Safe to repeat. Raises StepFailed."""


class HostProbes(Protocol):
    """Asks a device's network from the host. These raise OSError, StepFailed or Refused."""

    async def wake(self, device: DeviceRecord) -> None:
        """Set the link up or make one, and wait a bounded time for its carrier."""

    async def acquire_lease(self, device: DeviceRecord, client_id: str) -> Lease: ...

    async def release_lease(self, device: DeviceRecord) -> None: ...

    async def decline_lease(self, device: DeviceRecord, lease: Lease) -> None: ...

    def begin_early(
        self, claim_uid: str, allocation: Allocation, device: Device, addresses: Sequence[str]
    ) -> None:
        """Start to ask for bare addresses, if that needs no change to the link. Raises nothing."""

    async def find_owners(
        self,
        device: DeviceRecord,
        addresses: Sequence[str],
        own_macs: Collection[str],
        on_silence: Callable[[], object],
    ) -> dict[str, str]:
        """The MAC of each bare address that another host has, but for children with `own_macs`.

        `on_silence` is called midway, if no host has answered in the time that an owner takes.
        An early probe that meets only silence takes the place of a new one.
        """

    async def find_mac_owner(self, device: DeviceRecord) -> str:
        """An address of another host that has the MAC which the pod is to have, if any."""


class Filters(Protocol):
    """What a pod's links may pass. The filters are in its namespace, and outlive netagent.

    Calls for one pod must not overlap. All but `follow_filters` and `links_with_xdp_sockets`
    block, and raise StepFailed.
    """

    has_egress_hook: bool  # Without one, a packet socket can get round an egress policy.

    def apply_filters(
        self,
        pod: PodNetns,
        claims: Sequence[ClaimRecord],
        peer_sets: Mapping[str, Collection[str]] | None,
        plans: Mapping[str, Plan],
    ) -> bool:
        """Make the filters those of these claims, all at once. False if the pod needs none.

        With None the peer sets keep their members, and a policy that this netagent never knew of
        stays. `plans` has those that are at hand, by their links' names in the pod.
        """

    def hold_queues(self, pod: PodNetns) -> None:
        """Keep AF_XDP sockets off a NIC that has come up since its filters were applied."""

    def links_with_xdp_sockets(self, pod: PodNetns) -> Sequence[str]:
        """The names of the filtered links on which the workload had one, at the last look."""

    def change_peers(self, pod: PodNetns, changes: Sequence[PeerChange]) -> None: ...

    def forget_connections(self, pod: PodNetns, addresses: Collection[str]) -> None:
        """What these addresses send is no longer a reply to what the pod has sent them."""

    def follow_filters(
        self, pod: PodNetns, on_change: Callable[[], None]
    ) -> AbstractContextManager[object]:
        """Call `on_change` on the loop when the filters may need repair. Raises OSError."""

    def repair_filters(self, pod: PodNetns, claims: Sequence[ClaimRecord]) -> bool:
        """Apply the filters again if they need it. True if the workload had changed them."""

    def remove_filters(self, pod: PodNetns, *, had_rules: bool) -> None:
        """For a sandbox that has no device left."""


class Kernel(NamedTuple):
    namespaces: Namespaces
    mover: Mover
    probes: HostProbes
    filters: Filters


class Devices(Protocol):
    """What the claim logic asks of discovery."""

    async def lookup_all(self, names: Sequence[str]) -> list[Device | None]:
        """Each device as it is on the host now, claimed or not."""

    def last_seen(self, name: str) -> Device | None:
        """As `lookup_all`, but by the events that have been read so far."""

    def hold(self, device: Device) -> None:
        """Keep exactly this in the inventory until `release`."""

    def hold_parent(self, device: Device) -> None:
        """Keep the device's name and watch its link for its children, until `release`."""

    def release(self, name: str) -> None:
        """End either kind of hold."""

    def is_set_down(self, name: str) -> bool:
        """Whether the device's link is on the host and administratively down."""

    def observe(self, name: str, fault: Unhealthy | None) -> None:
        """Report a held device's health."""

    def owner_of(self, address_or_mac: str) -> str | None:
        """The name of a host link that has it. Of several, a link that no pod could take."""

    def is_movable(self, link_name: str) -> bool:
        """Whether the host's link is offered whole."""


class Storage(Protocol):
    """The journal on its disk."""

    records: dict[str, ClaimRecord]  # By claim uid, as committed.

    def commit(self, changes: Mapping[str, ClaimRecord | None]) -> str:
        """Write all changes or none. None deletes a row.

        A journal that has vanished is written anew, even for no changes, and the answer is then
        the text of an Event. Blocks, in one thread at a time. Raises JournalError.
        """

    def flush(self) -> None:
        """Wait until the disk has every commit. Blocks. Raises OSError."""

    def note(self, name: str, kind: type[T]) -> T | None:
        """A fact that is not about a claim."""

    def set_note(self, name: str, value: object) -> None:
        """Blocks. Raises JournalError."""


class DeviceHealth(NamedTuple):
    fault: Unhealthy | None = None
    conditions: tuple[Condition, ...] = ()  # Beyond those that every device has.


class Monitoring(Protocol):
    """What the transactions ask of whatever watches claimed devices."""

    async def run(self) -> NoReturn:
        """Do the work that belongs to no attached claim."""

    # Before an attach.

    def config_faults(self, device: DeviceRecord) -> list[Fault]:
        """What in the config keeps the checks that it asks for from being made."""

    def must_wait(self, record: ClaimRecord) -> bool:
        """Whether containers must wait for devices that have just gone in.

        Blocks. Raises StepFailed.
        """

    # While a claim is attached.

    def start(self, uid: str) -> None:
        """Watch the claim until `stop`. Safe to repeat."""

    async def resume(self, uid: str) -> None:
        """As `start`, and catch up with what has happened to the claim while netagent was away."""

    def stop(self, uid: str) -> None:
        """Call with the claim's lock, so that no task is cut short in a change."""

    def is_watching(self, uid: str) -> bool: ...

    def link_wait_over(self, uid: str) -> asyncio.Event:
        """Set once a claim that is `awaiting_link` may be used, or is no longer watched."""

    async def refresh(self, uid: str) -> None:
        """Bring what is known of the claim's devices up to date, if they can be read."""

    async def read_faults(self, record: ClaimRecord) -> list[Unhealthy | None]:
        """Each device's fault as the pod shows it now, with nothing damped. Raises OSError."""

    # At any time.

    def health_of(self, record: ClaimRecord, position: int) -> DeviceHealth:
        """What the claim's status is to say of the device at this position."""
