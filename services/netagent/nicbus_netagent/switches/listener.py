"""Hears LLDP in one network namespace, at a bounded cost however much is sent."""

import asyncio
import collections
from collections.abc import Callable

from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.switches.table import Table
from nicbus_netagent.wire import lldp

MOST_FRAMES = 8  # On one link within the window. A switch's quickest is one a second.
WINDOW_S = 1.0
MUTED_S = 5.0
_BATCH = 64


class Listener:
    """`name_of` gives the device that a link is, or None. Raises OSError."""

    def __init__(self, ns: Namespace, table: Table, name_of: Callable[[int], str | None]) -> None:
        self._table, self._name_of = table, name_of
        self.socket, self._loop = lldp.Socket(ns), asyncio.get_running_loop()
        self._counts, self._counted_since = collections.Counter[int](), 0.0
        self._muted: set[int] = set()
        self._unmuting: asyncio.TimerHandle | None = None
        self._loop.add_reader(self.socket.fileno(), self._read)

    def close(self) -> None:
        if self._unmuting:
            self._unmuting.cancel()
        self._loop.remove_reader(self.socket.fileno())
        self.socket.close()

    def _read(self) -> None:
        if (now := self._loop.time()) > self._counted_since + WINDOW_S:
            self._counts, self._counted_since = collections.Counter(), now
        for _ in range(_BATCH):
            if (received := self.socket.receive()) is None:
                return
            index, frame = received
            if index in self._muted:
                continue
            self._counts[index] += 1
            name = self._name_of(index)
            if self._counts[index] > MOST_FRAMES:
                self._mute(index, name)
            elif name and (neighbour := lldp.parse(frame)):
                self._table.hear(name, neighbour)

    def _mute(self, index: int, name: str | None) -> None:
        """Ignore a link that floods for a while, and keep the neighbour that it had."""
        if name:
            self._table.prolong(name)
        self._muted.add(index)
        if len(self._muted) <= lldp.MOST_MUTED:
            self.socket.mute(self._muted)
        else:
            self._loop.remove_reader(self.socket.fileno())
        self._unmuting = self._unmuting or self._loop.call_later(MUTED_S, self._unmute)

    def _unmute(self) -> None:
        self._muted, self._unmuting = set(), None
        self.socket.mute(())
        self._loop.add_reader(self.socket.fileno(), self._read)
