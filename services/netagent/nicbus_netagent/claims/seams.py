"""The protocols through which the claim logic reaches the kernel, discovery and the disk.

A netagent is put together like this:

    server = claims.server.ClaimServer(service, journal, kernel, discovery)
    await server.start()  # Once discovery has scanned the node. Requests wait until then.
    await server.run()  # Never returns.

Discovery's damped verdicts go to `server.health_changed(name, fault)`. Of `service` the server uses
`settings`, `bus.serve`, `bus.publish`, `failures.on_pod`, `.on_claim` and `.on_node`.

A method that "blocks" is called in a thread, through `asyncio.to_thread` or `run_in_executor`.
The others are called on the event loop.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol, TypeVar

from nicbus.base.attributes import Attribute
from nicbus.base.tasks import PriorityGate
from nicbus.bus.messages import Allocation, Device, Sandbox, Unhealthy
from nicbus.config.faults import Fault
from nicbus_netagent.device.plan import Plan
from nicbus_netagent.journal.records import ClaimRecord, DeviceRecord, PodInterface, Snapshot
from nicbus_netagent.verify.checks import Finding
from nicbus_netagent.wire.dhcp_codec import Lease

T = TypeVar("T")


class PodNetns(NamedTuple):
    """A sandbox's network namespace. It is opened by its pin, or else by the runtime's path."""

    sandbox: Sandbox
    inode: int


class Outcome(NamedTuple):
    """How a restore ended. By default the device is back as it was."""

    lost: bool = False  # It no longer exists, or can't be found.
    renamed_to: str = ""  # Its name was taken, and it is back under this one.
    why: str = ""
    left_out: tuple[str, ...] = ()  # Settings that are not as they were, each with why.


class Kernel(Protocol):
    """The mechanics of whole devices. It decides nothing and remembers nothing."""

    boot_id: str
    host_netns_inode: int

    # Namespaces.

    def netns_inode(self, path: str) -> int:
        """0 where the path is no namespace, as once the runtime has dropped it."""

    def pin(self, pod: PodNetns) -> None:
        """Keep the namespace alive. Safe to repeat. Raises OSError."""

    def unpin(self, sandbox_id: str) -> None:
        """Raises OSError."""

    def keep_only_pins(self, sandbox_ids: Iterable[str]) -> None:
        """Raises OSError."""

    # Into a pod and back.

    def examine(
        self,
        claim_uid: str,
        found: Sequence[tuple[Allocation, Device]],
        away: Sequence[Snapshot],
        *,
        outline: bool,
    ) -> list[tuple[DeviceRecord, list[Fault]]]:
        """Snapshot each device, and say how its config does not suit it. `away` has the snapshots
        of the links that are in pods. Blocks. Raises StepFailed."""

    def recognise(
        self, pod: PodNetns, claim_uid: str, wanted: Sequence[tuple[Allocation, Device | None]]
    ) -> list[DeviceRecord | None]:
        """Each device that the pod has already, with its interface. Blocks. Raises StepFailed."""

    def plan(self, devices: Sequence[DeviceRecord]) -> list[Plan | None]:
        """One for each device, for `attach`. The claim logic does not look inside."""

    def choose_interfaces(
        self, pod: PodNetns, devices: Sequence[DeviceRecord], kept: Sequence[PodInterface] = ()
    ) -> list[PodInterface] | None:
        """A name and index for each, free and not among those `kept`. None where a link is no
        longer where its snapshot says. Changes nothing. Blocks. Raises StepFailed, or Refused for
        a name that is taken."""

    def attach(
        self, pod: PodNetns, devices: Sequence[DeviceRecord], plans: Sequence[Plan | None]
    ) -> list[PodInterface]:
        """Put each device at its `interface`, and return those as read back. Blocks. Raises
        StepFailed, and then leaves the work half done."""

    def restore(self, pod: PodNetns | None, device: DeviceRecord) -> Outcome:
        """From any state to the snapshot. Safe to repeat. Blocks. Raises StepFailed."""

    # In a pod.

    def faults(self, pod: PodNetns, devices: Sequence[DeviceRecord]) -> list[Unhealthy | None]:
        """`pod_link.MISSING` for a device that is not in the pod. Empty where the namespace is no
        more. Blocks. Raises OSError."""

    def not_ready(self, pod: PodNetns, devices: Sequence[DeviceRecord]) -> dict[str, str]:
        """By device name, the carrier, port or GID that is still lacking. Blocks. Raises
        StepFailed."""

    def addresses_in_pod(self, pod: PodNetns, devices: Sequence[DeviceRecord]) -> list[list[str]]:
        """The global addresses that each device's link has now. Blocks. Raises OSError."""

    async def find_duplicates(
        self, pod: PodNetns, device: DeviceRecord, cidrs: Sequence[str]
    ) -> dict[str, str]:
        """The MAC of each of the pod's addresses that another host has too. Raises OSError."""

    def gid_index(self, pod: PodNetns, device: DeviceRecord) -> int | None:
        """Blocks. Raises OSError."""

    async def verify(
        self, pod: PodNetns, devices: Sequence[DeviceRecord], beside: Sequence[DeviceRecord]
    ) -> list[Finding | None]:
        """Run each device's `verify`. `beside` has all of the pod's. Raises OSError."""

    async def hear_switches(self, pod: PodNetns, devices: Sequence[DeviceRecord]) -> None:
        """Listen to LLDP on these devices, until cancelled. Raises OSError."""

    def follow_links(
        self, pod: PodNetns, on_change: Callable[[bool], None]
    ) -> AbstractContextManager[object]:
        """Call `on_change(a_link_went)` on the loop when a link or an address of the pod changes.
        Raises OSError."""

    def announce(self, pod: PodNetns, devices: Sequence[DeviceRecord]) -> None:
        """Send gratuitous ARP and neighbour advertisements. Blocks. Raises OSError."""

    async def keep_lease(
        self,
        pod: PodNetns,
        device: DeviceRecord,
        on_lease: Callable[[Lease], Awaitable[None]],
        on_lost: Callable[[str], Awaitable[None]],
        on_unusable: Callable[[str], None],
    ) -> None:
        """Renew the device's lease while the sandbox is alive, until cancelled."""

    def change_lease(self, pod: PodNetns, before: DeviceRecord, after: DeviceRecord) -> None:
        """Make the link follow a lease that changed, ended or came back. Blocks. Raises
        StepFailed."""

    # On a device's network, from the host. These raise OSError, StepFailed or Refused.

    def needs_waking(self, device: DeviceRecord) -> bool:
        """Whether the host must be changed before the device can send, and so restored."""

    async def wake(self, device: DeviceRecord) -> None:
        """Set the link up or make one, and wait a bounded time for its carrier."""

    async def passes_on_host(self, device: DeviceRecord, check: str) -> bool:
        """Whether that check of its `verify` would pass now. For "mtu" it may raise the link's."""

    async def acquire_lease(self, device: DeviceRecord, client_id: str) -> Lease: ...

    async def release_lease(self, device: DeviceRecord) -> None: ...

    async def find_owners(
        self, device: DeviceRecord, addresses: Sequence[str], own_macs: Collection[str]
    ) -> dict[str, str]:
        """The MAC of each bare address that another host has. Children with `own_macs` are left
        out."""

    async def find_mac_owner(self, device: DeviceRecord) -> str:
        """An address of another host that has the MAC which the pod is to have, if any."""


class Devices(Protocol):
    """What the claim logic asks of discovery."""

    gate: PriorityGate

    async def lookup_all(self, names: Sequence[str]) -> list[Device | None]:
        """Each device as it is on the host now, claimed or not."""

    def last_seen(self, name: str) -> Device | None:
        """The same, by the events that have been read so far."""

    def hold(self, device: Device) -> None:
        """Keep exactly this in the inventory until `release`."""

    def release(self, name: str) -> None: ...

    def observe(self, name: str, fault: Unhealthy | None) -> None:
        """Report a claimed device's health."""

    def set_failed_check(self, name: str, fault: Unhealthy | None) -> None:
        """Show the device as unhealthy, claimed or not, until this is called with None."""

    def annotations(self, device: Device) -> dict[str, Attribute]:
        """Its switch's attributes."""

    def owner_of(self, address_or_mac: str) -> str | None:
        """The name of a host link that has it; of several, one that no pod could take."""

    def is_movable(self, link_name: str) -> bool:
        """Whether the host's link is offered whole."""


class Storage(Protocol):
    """The journal on its disk."""

    records: dict[str, ClaimRecord]  # By claim uid, as committed.

    def commit(self, changes: Mapping[str, ClaimRecord | None]) -> str:
        """Write all or none; None deletes a row. Where the journal had vanished it is written
        anew, also for no changes, and the answer says so for an Event. Blocks, in one thread at a
        time. Raises `journal.JournalError`."""

    def flush(self) -> None:
        """Wait until the disk has every commit. Blocks. Raises OSError."""

    def note(self, name: str, kind: type[T]) -> T | None:
        """A fact that is not about a claim."""

    def set_note(self, name: str, value: object) -> None:
        """Blocks. Raises `journal.JournalError`."""
