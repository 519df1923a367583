"""Whether the node can serve a pod, and what it may offer meanwhile. No I/O and no clock."""

import enum
from collections.abc import Sequence
from typing import NamedTuple, assert_never

from nicbus.base.backoff import Backoff
from nicbus.bus.messages import Check

DRANET = "dranet"
# The plugin's checks that a pod's start depends on. A cause comes before its consequences.
NEEDED_CHECKS = (DRANET, "kubelet", "nri", "cdi", "netagent")

# Each look wakes four processes, so a node that serves gets only a few in each grace.
_LOOKS_IN_GRACE, _LEAST_GAP_S = 3, 0.1
# A pod may be waiting for an outage's end, which is seen within a few percent of its length.
_LOOK_AGAIN = Backoff(first_s=0.015, limit_s=1.0, factor=1.07)


class Phase(enum.Enum):
    SERVING = enum.auto()
    INTERRUPTED = enum.auto()  # It can't serve, but a restart may be all that is wrong.
    BROKEN = enum.auto()  # That has outlasted the grace.


class Offering(enum.Enum):
    """What becomes of a device that is otherwise fit to be published."""

    OFFER = enum.auto()
    KEEP = enum.auto()  # It stays in its slice, and loses no taint.
    TAINT = enum.auto()
    WITHHOLD = enum.auto()


class Look(NamedTuple):
    """What the plugin and netagent answered."""

    checks: Sequence[Check] = ()  # The plugin's.
    no_answer: str = ""  # Why one of the two gave none.

    @property
    def obstacle(self) -> str:
        """Why the node can't serve; empty if it can."""
        failing = {check.name: check.message for check in self.checks if not check.ok}
        for name in NEEDED_CHECKS:
            if name in failing:
                return f"the plugin's check {name} fails: {failing[name] or 'it is not ok'}"
        return self.no_answer


class Readiness:
    """Give `observe` a look after each `next_look_s`, and another before any write of a slice."""

    def __init__(self, grace_s: float, now: float) -> None:
        self.phase = Phase.INTERRUPTED
        self.obstacle = "the plugin has not been asked yet"
        self.dranet: Check | None = None  # The plugin's last word on it.
        self._grace_s = grace_s
        self._gap_s = max(grace_s / _LOOKS_IN_GRACE, _LEAST_GAP_S)
        self._looked_at = self._obstacle_changed_at = now
        self._outage_s = 0.0
        self._same_looks = 0
        self._was_silent = False

    def observe(self, look: Look, now: float) -> None:
        obstacle = look.obstacle
        # A change between two looks is taken to have come halfway.
        blocked_share = (bool(self.obstacle) + bool(obstacle)) / 2
        self._outage_s += min(now - self._looked_at, self._gap_s) * blocked_share
        self._looked_at = now
        if obstacle != self.obstacle:
            self.obstacle, self._obstacle_changed_at, self._same_looks = obstacle, now, 0
        self._same_looks += 1
        self.dranet = next((check for check in look.checks if check.name == DRANET), self.dranet)
        was_silent, self._was_silent = self._was_silent, bool(look.no_answer)
        if obstacle:
            self.phase = Phase.BROKEN if self._outage_s >= self._grace_s else Phase.INTERRUPTED
            return
        # A plugin that was frozen may answer before it has seen what it lost meanwhile.
        if was_silent and self.phase is Phase.BROKEN:
            return
        self.phase = Phase.SERVING
        # A plugin that serves for a moment between its crashes earns no new grace.
        if now - self._obstacle_changed_at >= self._gap_s / 2:
            self._outage_s = 0.0

    @property
    def next_look_s(self) -> float:
        if self.phase is Phase.SERVING:
            return self._gap_s
        return min(_LOOK_AGAIN.pause_s(self._same_looks), self._gap_s)

    def may_write(self, *, has_foreign_slices: bool) -> bool:
        """A live DraNet writes the same pool, and the two would undo each other without end."""
        if self.dranet and not self.dranet.ok:
            return False
        # Until the node serves, slices that nicbus has not written may be a live DraNet's.
        return self.phase is Phase.SERVING or not has_foreign_slices


def decide(phase: Phase, *, is_published: bool, can_taint: bool) -> Offering:
    """A device whose slice was deleted, as by a kubelet that starts, is not published."""
    match phase:
        case Phase.SERVING:
            return Offering.OFFER
        case Phase.INTERRUPTED:
            return Offering.KEEP if is_published else Offering.WITHHOLD
        case Phase.BROKEN:
            return Offering.TAINT if is_published and can_taint else Offering.WITHHOLD
        case _:
            assert_never(phase)
