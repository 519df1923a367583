"""The rest after a write: a burst of changes takes few writes, and its last is not kept waiting."""

import asyncio
import math
import time

from nicbus.base.backoff import Backoff

FIRST_REST_S, LONGEST_REST_S = 0.02, 0.25
_REST = Backoff(FIRST_REST_S, LONGEST_REST_S)
# A burst is over after a silence this many times as long as the longest within it.
_SILENCE = 1.5


class Pace:
    def __init__(self) -> None:
        self._rests = 0  # In a row, while changes keep coming.
        self._changed_at, self._longest_gap_s = -math.inf, 0.0

    def note_change(self) -> None:
        now = time.monotonic()
        gap_s, self._changed_at = now - self._changed_at, now
        self._longest_gap_s = max(self._longest_gap_s, gap_s) if gap_s < LONGEST_REST_S else 0

    def reset(self) -> None:
        self._rests = 0

    async def rest(self) -> None:
        began = time.monotonic()
        self._rests += 1
        until = began + _REST.pause_s(self._rests)
        while (left_s := min(until, self._burst_ends_at(began)) - time.monotonic()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(min(left_s, FIRST_REST_S))

    def _burst_ends_at(self, began: float) -> float:
        # With no change of late, the writes are repairs, and those get the whole rest.
        if not self._longest_gap_s or self._changed_at < began - LONGEST_REST_S:
            return math.inf
        return self._changed_at + _SILENCE * self._longest_gap_s
