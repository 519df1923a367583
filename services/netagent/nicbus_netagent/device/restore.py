"""The one way back: from any half-done state to the snapshot."""

from pathlib import Path

from nicbus_netagent.device import kinds, vf_steps
from nicbus_netagent.device.outcome import Restored
from nicbus_netagent.device.settings import bond
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel.netns import Namespace


def restore(host: Namespace, pod: Namespace | None, record: DeviceRecord, sysfs: Path) -> Restored:
    """Put the device back. Safe to repeat. Raises StepFailed where another try may succeed."""
    with vf_steps.retrying_resets(record, host, pod):
        restored = kinds.of(record).restore(host, pod, record, sysfs)
    if pod:
        bond.remove_if_empty(pod, record)
    return restored
