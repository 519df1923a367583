"""What goes wrong in the lab."""

import shlex
from collections.abc import Sequence


class LabError(Exception):
    """The lab can't do what was asked; the message says why."""


class CommandFailed(LabError):
    def __init__(self, argv: Sequence[str], status: int, output: str) -> None:
        super().__init__(f"`{shlex.join(argv)}` exited with {status}: {output.strip()}")
        self.status, self.output = status, output


class TimedOut(LabError):
    """What was waited for did not come."""
