"""Taking devices into a pod and back."""

import logging
from collections.abc import (
    Callable,
    Sequence,
)
from typing import TYPE_CHECKING

from msgspec.structs import replace

from nicbus.bus.claim_messages import Allocation
from nicbus.bus.messages import Device
from nicbus.config.faults import Fault
from nicbus.settings.model import Settings
from nicbus_netagent.claims.host_probe import client_id
from nicbus_netagent.claims.seams import Outcome, PodNetns
from nicbus_netagent.device import (
    attach,
    kinds,
    outcome,
    planner,
    restore,
)
from nicbus_netagent.device.examine import examine
from nicbus_netagent.device.plan import Plan
from nicbus_netagent.device.steps import step
from nicbus_netagent.journal.records import DeviceRecord, PodInterface, Snapshot
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.linux.namespaces import LinuxNamespaces

if TYPE_CHECKING:
    from nicbus.dranet.records import Moved

log = logging.getLogger(__name__)


class LinuxMover:
    """Implements `claims.seams.Mover`, which documents each method."""

    def __init__(
        self,
        settings: Settings,
        namespaces: LinuxNamespaces,
        on_restored: Callable[[DeviceRecord], None] | None = None,
    ) -> None:
        """`on_restored` is called in a worker thread."""
        self._settings, self._namespaces, self._on_restored = settings, namespaces, on_restored

    def examine(
        self,
        claim_uid: str,
        wanted: Sequence[tuple[Allocation, Device]],
        away: Sequence[Snapshot],
    ) -> list[tuple[DeviceRecord, list[Fault]]]:
        with step("open the node's namespace"), Namespace() as host:
            return [
                examine(host, claim_uid, allocation, device, away, self._settings)
                for allocation, device in wanted
            ]

    def recognise(
        self, pod: PodNetns, claim_uid: str, wanted: Sequence[tuple[Allocation, Device | None]]
    ) -> list[DeviceRecord | None]:
        from nicbus_netagent.device.adopt import infer_snapshot, takeover  # Few nodes need these.

        by_dranet, records = self._left_by_dranet(pod), list[DeviceRecord | None]()
        with (
            step("look for devices in the running pod"),
            Namespace() as host,
            self._namespaces.open(pod) as inside,
        ):
            for allocation, on_host in wanted:
                moved = by_dranet.get(allocation.device)
                record = takeover.recognise(
                    host, inside, allocation, on_host, moved, self._settings, claim_uid
                )
                lease = (
                    infer_snapshot.lease(record, moved, client_id(claim_uid, allocation))
                    if record
                    else None
                )
                records.append(record and replace(record, lease=lease))
        return records

    def _left_by_dranet(self, pod: PodNetns) -> "dict[str, Moved]":
        from nicbus.dranet.records import read_devices

        path = self._settings.db_path
        try:
            return read_devices(path, pod.sandbox.pod.uid) if path else {}
        except ValueError as error:
            log.warning("%s; the pod's devices are found by their names instead", error)
            return {}

    def plan(self, devices: Sequence[DeviceRecord]) -> list[Plan | None]:
        return [planner.make(device) if kinds.of(device).has_link else None for device in devices]

    def choose_interfaces(
        self, pod: PodNetns, devices: Sequence[DeviceRecord], kept: Sequence[PodInterface] = ()
    ) -> list[PodInterface] | None:
        with (
            step("read the pod's interfaces"),
            Namespace() as host,
            self._namespaces.open(pod) as inside,
        ):
            return attach.choose_interfaces(host, inside, devices, kept)

    def attach(
        self,
        pod: PodNetns,
        devices: Sequence[DeviceRecord],
        plans: Sequence[Plan | None],
        before_up: Callable[[], None],
    ) -> list[PodInterface]:
        with (
            step("open the pod's namespace"),
            Namespace() as host,
            self._namespaces.open(pod) as inside,
        ):
            return attach.attach(host, inside, devices, plans, self._settings, before_up)

    def restore(self, pod: PodNetns | None, device: DeviceRecord) -> Outcome:
        with (
            step("open its namespaces"),
            Namespace() as host,
            self._namespaces.open_if_any(pod) as inside,
        ):
            ended = restore.restore(host, inside, device, self._settings.sysfs_root)
        if self._on_restored and ended.outcome is not outcome.Outcome.LOST:
            self._on_restored(device)
        is_lost = ended.outcome is outcome.Outcome.LOST
        return Outcome(is_lost, ended.name, ended.why, ended.left_out)
