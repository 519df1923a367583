"""The protocols through which the monitor reaches the kernel.

A method that "blocks" is called in a thread, and the others on the event loop.
"""

from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from nicbus.bus.messages import Unhealthy
from nicbus_netagent.claims.seams import PodNetns
from nicbus_netagent.device.outcome import Repair
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.wire.dhcp_codec import Lease


class PodLinks(Protocol):
    """Reads the state of a pod's links."""

    def faults(self, pod: PodNetns, devices: Sequence[DeviceRecord]) -> list[Unhealthy | None]:
        """Each device's fault, which may be MISSING or SET_DOWN.

        Empty where the namespace is no more. Blocks. Raises OSError.
        """

    def not_ready(self, pod: PodNetns, devices: Sequence[DeviceRecord]) -> dict[str, str]:
        """By device name, the carrier, port or GID that it lacks. Blocks. Raises StepFailed."""

    def addresses_in_pod(
        self, pod: PodNetns, devices: Sequence[DeviceRecord]
    ) -> list[dict[str, bool]]:
        """The global addresses of each device's link now, and whether a router advertised each.

        Blocks. Raises OSError.
        """

    def gid_index(self, pod: PodNetns, device: DeviceRecord) -> int | None:
        """Blocks. Raises OSError."""

    def follow_links(
        self, pod: PodNetns, on_change: Callable[[bool], None]
    ) -> AbstractContextManager[object]:
        """Call `on_change(a_link_went)` on the loop when a link or an address of the pod changes.

        Raises OSError.
        """


class PodWire(Protocol):
    """Sends and listens on a pod's links. All of these raise OSError."""

    def announce(self, pod: PodNetns, devices: Sequence[DeviceRecord]) -> None:
        """Send gratuitous ARP and neighbour advertisements. Blocks."""

    async def find_duplicates(
        self, pod: PodNetns, device: DeviceRecord, cidrs: Sequence[str]
    ) -> dict[str, str]:
        """The MAC of each of the pod's addresses that another host has too."""

    async def hear_switches(self, pod: PodNetns, devices: Sequence[DeviceRecord]) -> None:
        """Listen to LLDP on these devices, until cancelled."""


class Leases(Protocol):
    """DHCP from inside a pod."""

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
        """Make the link follow a lease that changed, ended or came back.

        Blocks. Raises StepFailed.
        """


class Children(Protocol):
    def repair(self, pod: PodNetns, device: DeviceRecord, parent_mtus: Collection[int]) -> Repair:
        """Put right what a change on the node has done to a child. Blocks. Raises OSError.

        `parent_mtus` has each MTU that the parent may have passed on since the last call.
        """


class PodKernel(NamedTuple):
    links: PodLinks
    wire: PodWire
    leases: Leases
    children: Children
