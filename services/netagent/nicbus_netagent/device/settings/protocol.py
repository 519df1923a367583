"""What a setting of the config can do to a device, stage by stage."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from nicbus.bus.claim_messages import Allocation
from nicbus.config.faults import Fault
from nicbus.settings.model import Settings
from nicbus_netagent.device.outcome import Restored
from nicbus_netagent.device.plan import Plan
from nicbus_netagent.journal.records import DeviceRecord, PodInterface, Snapshot
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace


@dataclass
class PodLink:
    """A link that is in its pod and is being configured."""

    pod: Namespace
    record: DeviceRecord
    plan: Plan
    flags: Settings  # netagent's command line.
    # `interface.index` is the link itself. `interface.addressed` is the link that gets its
    # addresses and routes, which differs where a setting has put another link on top of it.
    interface: PodInterface
    # False where another of the pod's devices configures `interface.addressed`.
    owns_network: bool = True


class Setting:
    """One setting of the config. It has no state, and overrides only the stages that it needs.

    The stages are listed in the order in which they run. Within a stage, the settings run in the
    order of `SETTINGS`. A stage that changes the kernel does so inside `steps.step`, which turns
    an OSError into a StepFailed that names the step.
    """

    needs_link = True  # If so, it is passed over for a device that gives its pod no link.

    def is_used(self, allocation: Allocation) -> bool:
        """Whether the config has this setting. No stage runs for one that it lacks."""
        return True

    # At prepare. These change nothing.

    def record(self, host: Namespace, record: DeviceRecord) -> DeviceRecord:
        """Add to the snapshot what `undo` will need. A link's own settings are there already."""
        return record

    def faults(self, record: DeviceRecord, pf: Link | None) -> Iterator[Fault]:
        """How the setting does not suit the device. `pf` is the link of a VF's PF."""
        return iter(())

    def plan(self, record: DeviceRecord, plan: Plan) -> Plan:
        """Amend the plan. It is made again after a restart, so this must be a pure function."""
        return plan

    # At attach. After a failure in any stage, the device is restored.

    def extra_link_names(self, allocation: Allocation) -> Sequence[str]:
        """The links that the setting makes in the pod. No device is given their names."""
        return ()

    def on_arrival(self, link: PodLink) -> None:
        """Change the link itself, which is down and has no addresses."""

    def before_up(self, link: PodLink) -> None:
        """Change the addressed link, which is down. Runs only if `link.owns_network`."""

    def once_up(self, link: PodLink) -> None:
        """The link is up, and has no addresses yet."""

    def before_routes(self, link: PodLink, plan: Plan) -> Plan:
        """Fit the routes that are about to be added to those that the pod has. Runs only if
        `link.owns_network`, and again when the DHCP lease changes."""
        return plan

    def after_routes(self, link: PodLink) -> None:
        """The link has its addresses and routes. Runs only if `link.owns_network`, and again when
        the DHCP lease changes, so it must be safe to repeat."""

    def confirm(self, record: DeviceRecord, read_back: Link) -> None:
        """Raise OSError if the kernel accepted a value and did not apply it."""

    def once_attached(self, host: Namespace, record: DeviceRecord) -> None:
        """The pod has all of the device, its RDMA side included."""

    def after_all_links(self, pod_links: Sequence[PodLink]) -> None:
        """Runs once for all of the pod's new links that use the setting, and again for a link
        whose DHCP lease changes."""

    # While the pod has the device.

    def failover_group(self, allocation: Allocation) -> str:
        """A pod's devices of one group stand in for each other, so one with carrier is enough."""
        return ""

    def upper_link(self, pod: Namespace, link: Link) -> Link | None:
        """The link that the setting has put on top of this one, and that has its addresses."""
        return None

    # At restore, which may follow an attach that stopped at any stage, and may be repeated.

    def restore_target(self, snapshot: Snapshot) -> Snapshot:
        """The state to go back to, for a setting whose effect is meant to outlast the pod."""
        return snapshot

    def undo(
        self, host: Namespace, pod: Namespace | None, record: DeviceRecord, restored: Restored
    ) -> None:
        """Undo what is left once the device has left the pod and matches its snapshot again."""
