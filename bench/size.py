"""How much of everything a run has."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Size:
    pods: int = 12  # Timed one by one, for each start of a driver.
    turns: int = 4
    burst: int = 110
    bursts: int = 10
    links: int = 100  # That appear together.
    devices: tuple[int, ...] = (100, 1000, 4000)
    churn_devices: int = 1000
    routes: tuple[int, int] = (10_000, 100_000)
    idle_s: float = 60  # Long enough for every periodic job to run once.
    quiet_s: float = 2.5  # Long enough for a driver that limits its scans to be ready for another.
    wait_s: float = 60
    carrier_s: float = 5


FULL = Size()
# Enough to show that each scenario runs. Its figures mean nothing.
SMALL = Size(
    pods=1,
    turns=1,
    burst=2,
    bursts=1,
    links=2,
    devices=(4,),
    churn_devices=4,
    routes=(10, 100),
    idle_s=0.1,
    quiet_s=0,
    wait_s=0,
    carrier_s=0.1,
)
