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

    @classmethod
    def lost(cls, why: str) -> "Restored":
        return cls(Outcome.LOST, why=why)

    def __str__(self) -> str:
        """Completes "the device ..." in a log line or an Event."""
        if self.outcome is Outcome.LOST:
            return f"is lost: {self.why}"
        if self.outcome is Outcome.RENAMED:
            return f"is back on the node as {self.name}: {self.why}"
        return "is back as it was"
