"""`evictAfter`: how long a pod's device may be dead before the pod is ended."""

import re

from nicbus.config.forms import Scalar, Schema, Unfit, whole_number
from nicbus.config.sections.class_options import ClassOption
from nicbus.config.setting import Setting

# With less, other nodes may not yet have published a fault that they share.
_LEAST_S, _MOST_S = 5, 24 * 3600


class _Duration(Scalar):
    """In seconds. A number with no unit is that already."""

    expected = "a duration from 5s to 24h, as in 30s or 1m30s"
    PATTERN = r"(?:([0-9]{1,6})h)?(?:([0-9]{1,6})m)?(?:([0-9]{1,6})s)?"

    def read(self, value: object) -> int | None:
        if isinstance(value, str) and not value.strip():
            return None
        seconds = whole_number(value)
        if isinstance(value, str) and (match := re.fullmatch(self.PATTERN, value.strip())):
            hours, minutes, rest = (int(part or 0) for part in match.groups())
            seconds = 3600 * hours + 60 * minutes + rest
        if seconds is None or not _LEAST_S <= seconds <= _MOST_S:
            raise Unfit(f"use {self.expected}")
        return seconds

    def schema(self) -> Schema:
        return {
            "type": ["integer", "string"],
            "minimum": _LEAST_S,
            "maximum": _MOST_S,
            "pattern": rf"^\s*(\+?[0-9]+|{self.PATTERN})\s*$",
        }


#: @field evictAfter: By default no pod is evicted. A device is dead while it is `NoCarrier`,
#: `LinkDown`, `RDMAPortDown`, `DeviceMissing` or `Unreachable`. It then gets the taint
#: `dra.net/dead`, which needs the feature gate `DRADeviceTaints`. There are exceptions:
#:
#: - Nobody is evicted if devices of three nodes died within a minute of each other. Two nodes are
#:   enough if they share the switch or are half of all nodes.
#:   A device that stays dead after the others are back does evict its pod.
#: - `Unreachable` counts only if the pod's own `verify` fails, and after at least 1.5 times
#:   `--verify-interval`.
#: - A shared link waits until each of its pods is past an `evictAfter`. A bond waits until all its
#:   ports are dead.
#: - A pod stays if its claim tolerates the taint. It also stays while the API server is away, and
#:   for 30 s after.
EVICT_AFTER: Setting[int | None] = ClassOption(
    "evictAfter", _Duration(), "In a class: end a pod whose device is dead for so long, as in 30s"
)
