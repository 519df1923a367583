"""Tells when all that a prepare still awaits is the end of probes that nobody has answered.

The runtime can make the pod's sandbox meanwhile. Nothing else follows from a good outlook: the
claim stays Probing, in memory and on disk, and so can't be attached.
"""

from collections.abc import Callable, Iterable

from nicbus_netagent.device import kinds
from nicbus_netagent.journal.records import DeviceRecord

_Key = tuple[str, str]


def _key(device: DeviceRecord) -> _Key:
    return device.name, device.allocation.share_id


class Outlook:
    """Calls `on_good` at most once. A device that is refused reports nothing."""

    def __init__(self, devices: Iterable[DeviceRecord], on_good: Callable[[], object]) -> None:
        self._on_good = on_good
        self._unknown, self._listening = set(map(_key, devices)), set[_Key]()

    def on_silence(self, device: DeviceRecord) -> None:
        """The device's last probe is under way, and has had no answer so far."""
        self._listening.add(_key(device))
        self._settle(device)

    def on_passed(self, device: DeviceRecord) -> None:
        self._listening.discard(_key(device))
        self._settle(device)

    def _settle(self, device: DeviceRecord) -> None:
        # A link that was woken is yet to be restored, which hardware can take seconds over.
        if _key(device) in self._unknown and not kinds.of(device).needs_waking(device):
            self._unknown.remove(_key(device))
            if self._listening and not self._unknown:
                self._on_good()
