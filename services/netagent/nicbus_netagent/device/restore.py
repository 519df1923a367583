"""The one way back: from any half-done state to the snapshot."""

# There is no log of undo steps. A comparison with the snapshot needs no knowledge of how far the
# work got, and also undoes what the workload changed.
#
# These can't be put back:
# - A virtual link that the workload moved on twice, or gave both another MAC and another index.
#   Likewise an ipvlan child that it moved on, or a macvlan child that also has another MAC. Nothing
#   tells them from other links, so they are reported lost.
# - A link in a namespace that is neither under /run/netns nor has a process that netagent can see.
# - The link's index, if another link has taken it.
# - The routes of a VLAN that is stacked on the link, and the source of another link's IPv6 route.
#   The kernel drops them when the link leaves, and they are not the link's own.
# - A route or nexthop that runs a BPF program, or whose gateway, source or nexthop id has gone.
# - Neighbours other than permanent, managed and proxy ones, and sockets bound to the link.
# - The permanent MAC of a VF that was bound to vfio-pci, as igbvf makes one up each time.

from pathlib import Path

from msgspec.structs import replace

from nicbus_netagent.device import kinds, pci_function, settings
from nicbus_netagent.device.outcome import Restored
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel.netns import Namespace


def restore(host: Namespace, pod: Namespace | None, record: DeviceRecord, sysfs: Path) -> Restored:
    """Put the device back. Safe to repeat. Raises StepFailed where another try may succeed."""
    used = settings.of(record)
    for setting in used:
        record = replace(record, snapshot=setting.restore_target(record.snapshot))
    with pci_function.retrying_resets(record, host, pod):
        restored = kinds.of(record).restore(host, pod, record, sysfs)
    for setting in reversed(used):
        setting.undo(host, pod, record, restored)
    return restored
