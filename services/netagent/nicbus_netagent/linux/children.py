"""Putting right a child's place on its parent."""

from collections.abc import Collection

from nicbus_netagent.claims.seams import PodNetns
from nicbus_netagent.device import kinds
from nicbus_netagent.device.outcome import Repair
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.linux.namespaces import LinuxNamespaces


class LinuxChildren:
    """Implements `monitor.seams.Children`."""

    def __init__(self, namespaces: LinuxNamespaces) -> None:
        self._namespaces = namespaces

    def repair(self, pod: PodNetns, device: DeviceRecord, parent_mtus: Collection[int]) -> Repair:
        with Namespace() as host, self._namespaces.open(pod) as inside:
            return kinds.of(device).repair(host, inside, device, parent_mtus)
