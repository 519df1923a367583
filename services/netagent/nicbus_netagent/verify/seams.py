"""The protocols through which `verify` reaches the network and discovery."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from nicbus.base.attributes import Attribute
from nicbus.bus.messages import Device, Unhealthy
from nicbus_netagent.claims.seams import PodNetns
from nicbus_netagent.journal.records import DeviceRecord

if TYPE_CHECKING:
    from nicbus_netagent.verify.checks import Finding


class Pinger(Protocol):
    async def verify(
        self, pod: PodNetns, devices: Sequence[DeviceRecord], beside: Sequence[DeviceRecord]
    ) -> "list[Finding | None]":
        """Run each device's checks. `beside` has all of the pod's devices. Raises OSError."""

    async def passes_on_host(self, device: DeviceRecord, check: str) -> bool:
        """Whether that check would pass now. For "mtu" it may raise the link's MTU.

        Raises OSError.
        """


class Taints(Protocol):
    def set_failed_check(self, name: str, fault: Unhealthy | None) -> None:
        """Show the device as unhealthy, claimed or not, until this is called with None."""

    def annotations(self, device: Device) -> dict[str, Attribute]:
        """The attributes of the device's switch."""
