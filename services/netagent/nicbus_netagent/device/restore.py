"""The one way back: from any half-done state to the snapshot."""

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
