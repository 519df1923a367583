"""Runs scenarios one at a time, but lets those that must wait share their waiting.

A scenario that only has to let time pass yields the seconds. It then rests on its own nodes while
the next one runs. When all have ended or are resting, the machine is quiet for the longest of those
times, and they go on, the last first. So no two scenarios are ever at work together.
"""

import sys
import time
import traceback
from collections.abc import Iterator, Mapping

Steps = Iterator[float]


def run(scenarios: Mapping[str, Steps]) -> None:
    """Says on stderr how long each was at work."""
    going, worked_s = dict(scenarios), dict.fromkeys(scenarios, 0.0)
    order = list(going)
    while going:
        rest_s = 0.0
        for name in [name for name in order if name in going]:
            began_at = time.monotonic()
            asked_s = next(going[name], None)
            worked_s[name] += time.monotonic() - began_at
            if asked_s is None:
                del going[name]
                say(f"{name} took {worked_s[name]:.0f} s")
            else:
                rest_s = max(rest_s, asked_s)
        if rest_s:
            say(f"{', '.join(going)} rest for {rest_s:g} s")
            time.sleep(rest_s)
        order = list(scenarios)[::-1]


def say(text: str) -> None:
    print(time.strftime("%X"), text, file=sys.stderr)


def say_failed(name: str) -> None:
    say(f"{name} FAILED:\n{traceback.format_exc()}")
