"""Tells a service that is short of CPU from one that is frozen.

The first is late with some answers, and the second gives none. To take one for the other would
refuse sandboxes in a burst of pods, whose retries then make the node busier still.
"""

import math
import time
from typing import Any

from nicbus.bus.messages import Code, Refused
from nicbus.bus.subjects import Call


class Lateness:
    def __init__(self) -> None:
        self._answered_at: dict[str, float] = {}  # By service.

    def on_answer(self, call: Call[Any, Any]) -> None:
        self._answered_at[call.service] = time.monotonic()

    def refusal(self, call: Call[Any, Any], waited_s: float) -> Refused:
        """For a request that has timed out. Only the second half of its wait counts."""
        answered_at = self._answered_at.get(call.service, -math.inf)
        if call.may_be_pending and answered_at > time.monotonic() - waited_s / 2:
            return Refused(Code.PENDING, f"nicbus's {call.service} is busy")
        return Refused(Code.UNREACHABLE, f"nicbus's {call.service} is not answering")
