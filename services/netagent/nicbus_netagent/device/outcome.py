"""How a restore or a repair ended, where it did not fail."""

import enum
from typing import NamedTuple

from nicbus.bus.messages import Unhealthy


class Outcome(enum.Enum):
    BACK = enum.auto()
    RENAMED = enum.auto()  # Back, but another link has its name or one of its alternative names.
    LOST = enum.auto()


class Restored(NamedTuple):
    outcome: Outcome = Outcome.BACK
    name: str = ""  # Of its link on the host, if it was renamed.
    why: str = ""
    left_out: tuple[str, ...] = ()  # Settings that are not as they were, each with why.

    @classmethod
    def lost(cls, why: str) -> "Restored":
        return cls(Outcome.LOST, why=why)


class Repair(NamedTuple):
    """What a comparison of a child with its record found. By default all is as it should be."""

    done: tuple[str, ...] = ()  # What was put right, each as words that follow "nicbus".
    fault: Unhealthy | None = None  # What only the operator can put right.
    why_remake: str = ""  # Set where only a new child will do.
    held_mtu: int = 0  # The MTU at which its parent holds it down, if it does.
