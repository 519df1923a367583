"""Failures folded into Events: which are repeats, and which Event is to be written next."""

import dataclasses
import hashlib
import math
import time
from collections.abc import Callable
from typing import NamedTuple

from nicbus.bus.failure_stream import Ack
from nicbus.bus.messages import Failure, Ref

# Between two writes of one Event. It doubles while repeats keep coming.
FIRST_GAP_S, LONGEST_GAP_S = 1.0, 30.0
# An object's messages for one reason. Further ones share an Event, which shows the latest.
MAX_DISTINCT, COMBINED_GAP_S = 10, 4.0
COMBINED = "(combined from similar events): "
FORGET_S = 600.0
# The bus hands over 1,000 failures that are not acknowledged, and no more. Well before that,
# the largest series is written early, so that a flood can't keep a new cause queued behind it.
MAX_WAITING = 500


class Topic(NamedTuple):
    kind: str
    target: Ref
    reason: str


class Waiting(NamedTuple):
    at: float
    ack: Ack | None


@dataclasses.dataclass(eq=False)
class Series:
    """One Event, and the failures that it does not count yet."""

    topic: Topic
    name: str
    combined: bool
    message: str = ""
    waiting: dict[str, Waiting] = dataclasses.field(default_factory=dict)  # By failure id.
    count: int = 0  # As stored.
    gap_s: float = 0.0
    due_at: float = 0.0
    seen_at: float = 0.0
    refused_since: float | None = None

    def rest(self, now: float) -> None:
        """Put off the next write, for twice as long as the last time."""
        longest_s = COMBINED_GAP_S if self.combined else LONGEST_GAP_S
        self.gap_s = min(max(2 * self.gap_s, FIRST_GAP_S), longest_s)
        self.due_at = now + self.gap_s


class SeriesTable:
    def __init__(self, node: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._node, self._clock = node, clock
        self._topics: dict[Topic, dict[str | None, Series]] = {}  # None is the combined one.
        self._busy: dict[Series, None] = {}
        self._served_at: dict[str, float] = {}  # By reason.
        self._swept_at = clock()

    def add(self, failure: Failure, ack: Ack | None) -> Series:
        """A failure that is delivered again while it waits counts once."""
        now = self._clock()
        self._sweep(now)
        # `kubectl describe node` takes the name for the uid, which saves reading the Node.
        target = failure.object or Ref(namespace="", name=self._node, uid=self._node)
        topic = Topic(failure.kind, target, failure.reason)
        message = failure.message
        if failure.device and failure.device not in message:
            message = f"device {failure.device}: {message}"
        known = self._topics.setdefault(topic, {})
        key = message if message in known or len(known) < MAX_DISTINCT else None
        if key not in known:
            known[key] = Series(topic, self._name(topic, key), combined=key is None)
        series = known[key]
        if failure.id not in series.waiting:
            series.message = COMBINED + message if series.combined else message
            if not series.waiting and now > series.due_at + series.gap_s:
                series.gap_s = 0.0
        series.waiting[failure.id] = Waiting(failure.at, ack)
        series.seen_at = now
        self._busy[series] = None
        return series

    def _name(self, topic: Topic, message: str | None) -> str:
        """The same after a restart, so that a repeat still raises the first Event's count."""
        identity = repr((self._node, topic.kind, topic.target.uid, topic.reason, message))
        digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
        return f"{topic.target.name[:230].rstrip('.-')}.{digest}"

    @property
    def waiting(self) -> int:
        return sum(len(series.waiting) for series in self._busy)

    def next(self) -> Series | float:
        """The series to write now, or the seconds until one is due.

        Reasons take turns, and within a reason new Events go before repeats.
        """
        now = self._clock()
        self._busy = {series: None for series in self._busy if series.waiting}
        due = [series for series in self._busy if series.due_at <= now]
        if not due and self.waiting >= MAX_WAITING:
            hopeful = [series for series in self._busy if series.refused_since is None]
            due = sorted(hopeful, key=lambda series: len(series.waiting))[-1:]
        if not due:
            return min((series.due_at - now for series in self._busy), default=math.inf)
        chosen = min(
            due,
            key=lambda s: (self._served_at.get(s.topic.reason, -math.inf), s.count > 0, s.due_at),
        )
        self._served_at[chosen.topic.reason] = now
        return chosen

    def _sweep(self, now: float) -> None:
        if now - self._swept_at < FORGET_S / 10:
            return
        self._swept_at = now
        for topic, known in list(self._topics.items()):
            for key, series in list(known.items()):
                if not series.waiting and now - series.seen_at > FORGET_S:
                    del known[key]
            if not known:
                del self._topics[topic]
