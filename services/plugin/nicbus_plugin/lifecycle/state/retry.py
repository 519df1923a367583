"""When to try something again."""

import math
from dataclasses import dataclass

from nicbus.base.backoff import Backoff


@dataclass(slots=True)
class Retry:
    failures: int = 0
    at: float = -math.inf

    def back_off(self, backoff: Backoff, now: float) -> None:
        self.failures += 1
        self.at = now + backoff.pause_s(self.failures)

    def reset(self) -> None:
        self.failures, self.at = 0, -math.inf
