"""How much of everything a round has."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Size:
    pods: int = 16  # Of one kind, timed one by one. Twice as many where p99 is judged.
    few_pods: int = 6  # The same, where a pod is costly and no start is judged.
    turns: int = 4
    burst: int = 110
    bursts: int = 10
    timed_bursts: int = 3  # The first of those, which take turns with the peer's.
    links: int = 100  # That appear together.
    devices: tuple[int, ...] = (1000, 4000)
    routes: tuple[int, int] = (10_000, 100_000)
    rest_s: float = 60  # Long enough for every periodic job to run once.
    quiet_s: float = 2.5  # Long enough for a driver that limits its scans to be ready for another.
    carrier_s: float = 5


FULL = Size()
# Enough to show that each scenario runs. Its figures mean nothing.
SMALL = Size(
    pods=1,
    few_pods=1,
    turns=1,
    burst=2,
    bursts=1,
    timed_bursts=1,
    links=2,
    devices=(4,),
    routes=(10, 100),
    rest_s=0.1,
    quiet_s=0,
    carrier_s=0.1,
)
