"""From the frames that were heard to the neighbour that is published for each device.

Whatever is sent, a device's neighbour changes only seldom: each change rewrites a ResourceSlice.
"""

import asyncio
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from nicbus_netagent.wire.lldp import Neighbour

SETTLE_S = 1.0  # How long a new neighbour waits for a frame that contradicts it.
LEAST_GAP_S = 5.0  # Between two changes. It doubles with each change that follows soon.
MOST_GAP_S = 300.0
LEAST_TTL_S = 30  # A link that moves, or a switch's agent that restarts, misses a few frames.


@dataclass
class _Entry:
    shown: Neighbour | None = None
    expires_at: float = math.inf
    candidate: Neighbour | None = None
    heard: int = 0  # The candidate's frames in a row.
    due_at: float = math.inf
    changed_at: float = -math.inf
    gap_s: float = 0.0
    timer: asyncio.TimerHandle | None = None


class Table:
    def __init__(
        self,
        known: Mapping[str, Neighbour],
        on_change: Callable[[str, Neighbour | None], None],
        is_claimed: Callable[[str], bool],
    ) -> None:
        self._on_change, self._is_claimed = on_change, is_claimed
        self._loop = asyncio.get_running_loop()
        self._entries = {name: _Entry(neighbour) for name, neighbour in known.items()}
        for name in known:
            self.prolong(name)

    def shown(self) -> dict[str, Neighbour]:
        return {name: entry.shown for name, entry in self._entries.items() if entry.shown}

    def hear(self, name: str, neighbour: Neighbour) -> None:
        entry, now = self._entries.setdefault(name, _Entry()), self._loop.time()
        shown = entry.shown
        if not neighbour.ttl_s:  # Its agent is stopping.
            if shown and shown[:2] == neighbour[:2]:
                entry.expires_at = min(entry.expires_at, now + LEAST_TTL_S)
        elif shown and shown[:3] == neighbour[:3]:
            entry.shown = neighbour
            self.prolong(name)
        else:
            if entry.candidate is None or entry.candidate[:3] != neighbour[:3]:
                entry.candidate, entry.heard, entry.due_at = neighbour, 0, math.inf
            entry.heard += 1
            # Another port's frames count once they come in a row: a bond hears two ports in turn.
            if entry.heard > 1 or not shown or shown[:2] == neighbour[:2]:
                due_at = max(now + SETTLE_S, entry.changed_at + entry.gap_s)
                entry.due_at = min(entry.due_at, due_at)
        self._settle(name)

    def prolong(self, name: str) -> None:
        """Keep the neighbour as if it had just been heard, and forget any other."""
        if entry := self._entries.get(name):
            entry.candidate, entry.due_at = None, math.inf
            if entry.shown:
                entry.expires_at = self._loop.time() + max(entry.shown.ttl_s, LEAST_TTL_S)
            self._settle(name)

    def _settle(self, name: str) -> None:
        entry, now = self._entries[name], self._loop.time()
        if entry.timer:
            entry.timer.cancel()
        expires_at = max(entry.expires_at, entry.changed_at + entry.gap_s)
        if now >= entry.due_at or (now >= expires_at and not self._is_claimed(name)):
            is_soon = now < entry.changed_at + 2 * MOST_GAP_S
            entry.gap_s = min(max(2 * entry.gap_s * is_soon, LEAST_GAP_S), MOST_GAP_S)
            entry.shown, entry.changed_at, entry.expires_at = entry.candidate, now, math.inf
            self._on_change(name, entry.shown)
            self.prolong(name)
        elif now >= expires_at:  # A device that is bound to vfio-pci hears nothing.
            self.prolong(name)
        elif (next_look_at := min(entry.due_at, expires_at)) < math.inf:
            entry.timer = self._loop.call_later(next_look_at - now + 0.001, self._settle, name)
