"""What each kind of device provides."""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Protocol

from nicbus.bus.claim_messages import Allocation, DeviceNode
from nicbus.bus.messages import Unhealthy
from nicbus.config.faults import Fault
from nicbus.settings.model import Settings
from nicbus_netagent.device import locate
from nicbus_netagent.device.outcome import Repair, Restored
from nicbus_netagent.device.plan import Plan
from nicbus_netagent.journal.records import DeviceRecord, Mode, PodInterface
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.wire.port import Port

#: @fault DeviceMissing (Yes): A claimed device has gone. A free one just leaves its slice.
MISSING = Unhealthy("DeviceMissing", "it has gone from the pod, or from the node")
#: @fault InterfaceDown (No): The workload has set its interface down. nicbus leaves it down.
# The workload's own choice, and so no fault of the device.
SET_DOWN = Unhealthy("InterfaceDown", "the pod has set its interface down")


class Kind(Protocol):
    """A way to give a device to a pod. A kind has no state, and inherits the defaults here."""

    mode: Mode  # What the journal calls it.
    shares_host_device: bool = False  # The device stays on the host, and may serve other claims.
    has_link: bool = False  # In the pod.
    moves_link: bool = False  # That link is the host's own.
    takes_vlan: bool = False  # No other claim can use that VLAN of the device.
    outlives_parent: bool = False  # Its link stays in the pod, useless, when the device goes.
    has_rdma: bool = True  # The pod gets the device's RDMA side, if it has one.
    ready_reason: str = "NetworkDeviceReady"  # Of the claim's Ready condition.

    def faults(self, record: DeviceRecord) -> Iterator[Fault]:
        """How the config does not suit this kind. Each setting checks its own fields."""

    def check_node(self, record: DeviceRecord, settings: Settings) -> None:
        """Raise StepFailed where the node is not set up for it. Changes nothing."""
        return

    def mac(self, claim_uid: str, allocation: Allocation, link: Link | None) -> str:
        """Its MAC in the pod, where the config gives none."""
        return link.mac if link else ""

    def family(self, record: DeviceRecord) -> str:
        """What all claims on one VLAN of a shared device must agree on. Empty suits any."""
        return ""

    def needs_waking(self, record: DeviceRecord) -> bool:
        """Whether the host must be changed, and so restored, to ask the device's network."""
        return False

    def wake(self, host: Namespace, record: DeviceRecord) -> None:
        """Make that change. Raises OSError."""
        return

    def probe_link(self, host: Namespace, record: DeviceRecord) -> Link | None:
        """The host's link that is on the device's network."""
        return locate.on_host(host, record)

    def asking_port(self, port: Port, record: DeviceRecord) -> Port:
        """Where to ask who owns an address or a MAC, given the port of `probe_link`."""
        return port

    def plan(self, record: DeviceRecord, plan: Plan) -> Plan:
        """Amend its link's plan, before the settings do."""
        return plan

    def environment(self, record: DeviceRecord, claimed: Sequence[DeviceRecord]) -> dict[str, str]:
        """Variables for the pod's containers. `claimed` holds all of the claim's devices."""
        return {}

    def indexes(self, host: Namespace, record: DeviceRecord) -> Iterator[int]:
        """The indexes that its link could have in a pod, best first."""
        return iter(())

    def add_to_pod(
        self, host: Namespace, pod: Namespace, record: DeviceRecord, sysfs: Path
    ) -> PodInterface:
        """Move, make or bind it, and return where it is. Raises StepFailed."""

    def give_device_nodes(
        self, host: Namespace, pod: Namespace, record: DeviceRecord, sysfs: Path
    ) -> tuple[DeviceNode, ...]:
        """Give the pod its RDMA or vfio side, once its link is configured. Raises StepFailed."""

    def find_in_pod(self, pod: Namespace, record: DeviceRecord) -> Link | None:
        """Its link, if the pod has it."""
        return None

    def could_be_child(self, link: Link, claim_uid: str, allocation: Allocation) -> bool:
        """Whether a pod's link may be one that was made for this allocation."""
        return False

    def is_child_of(self, host: Namespace, link: Link, record: DeviceRecord) -> bool:
        """Whether a pod's link is on the record's device."""
        return False

    def health(self, pod: Namespace, record: DeviceRecord) -> Unhealthy | None:
        """Its fault, as far as the pod shows one."""

    def made_on_host(self, record: DeviceRecord) -> list[str]:
        """The names of the links that the host has for it while it is attached."""
        return []

    def repair(
        self, host: Namespace, pod: Namespace, record: DeviceRecord, parent_mtus: Collection[int]
    ) -> Repair:
        """Put right what a change on the node has done to it. Safe to repeat. Raises OSError."""
        return Repair()

    def restore(
        self, host: Namespace, pod: Namespace | None, record: DeviceRecord, sysfs: Path
    ) -> Restored:
        """Go from any half-done state to the snapshot. Safe to repeat. Raises StepFailed."""
