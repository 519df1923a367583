"""How long to pause before the next try."""

from typing import NamedTuple


class Backoff(NamedTuple):
    """A pause that grows with each failure in a row, up to a limit."""

    first_s: float
    limit_s: float
    factor: float = 2.0

    def pause_s(self, failures: int) -> float:
        """`failures` counts from 1."""
        return min(self.first_s * self.factor ** min(max(failures - 1, 0), 64), self.limit_s)
