"""How a restore ended, where it did not fail."""

import enum
from typing import NamedTuple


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
