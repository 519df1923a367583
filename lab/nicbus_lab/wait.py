"""Waiting for conditions."""

import inspect
import time
from collections.abc import Callable
from typing import TypeVar

from nicbus_lab.errors import LabError, TimedOut

T = TypeVar("T")

# What a probe raises while the thing that it looks at is not there yet.
NOT_YET = (AssertionError, LabError, LookupError, OSError)


def wait_for(
    probe: Callable[[], T],
    what: str = "",
    *,
    until: Callable[[T], object] = bool,
    timeout_s: float = 60,
) -> T:
    """Call `probe` until its value is true, or passes `until`, and return that value.

    A timeout shows the last value, or the last exception.
    """
    deadline = time.monotonic() + timeout_s
    pause_s = 0.02
    while True:
        last: object
        try:
            last = value = probe()
            if until(value):
                return value
        except NOT_YET as error:
            last = error
        if time.monotonic() > deadline:
            raise TimedOut(
                f"waited {timeout_s:g} s for {what or _describe(probe)}; last saw {last!r}"
            )
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.5, 0.25)


def _describe(probe: Callable[[], object]) -> str:
    try:
        return "`" + " ".join(inspect.getsource(probe).split())[:200] + "`"
    except (OSError, TypeError):
        return repr(probe)
