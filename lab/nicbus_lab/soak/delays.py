"""Whether slow links delay pods that have no claim.

A loaded machine is slow by itself, so each sample with a slow link has one beside it with none.
"""

import re
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nicbus_lab.driver import Driver

# A plugin that waits for a link keeps a call for all of the 1.3 s that it allows itself.
_BUCKET = re.compile(
    r'^dranet_driver_nri_plugin_requests_latency_seconds_bucket\{.*le="(1\.0|\+Inf)".*\} (\S+)$',
    re.MULTILINE,
)
SPARE_S, SPARE_CALLS = 3.0, 2


class NriCalls(NamedTuple):
    total: int
    over_1_s: int

    def since(self, earlier: "NriCalls") -> "NriCalls":
        return NriCalls(self.total - earlier.total, self.over_1_s - earlier.over_1_s)


def nri_calls(driver: Driver) -> NriCalls:
    """The runtime's calls that this run of the plugin has answered."""
    counts = {"1.0": 0, "+Inf": 0}
    page = driver.http_get("/metrics")[1]
    if not re.search(r'^nicbus_service_up\{service="plugin"\} 1', page, re.MULTILINE):
        raise LookupError("the plugin gave no metrics")
    for bound, count in _BUCKET.findall(page):
        counts[bound] += int(float(count))
    return NriCalls(counts["+Inf"], counts["+Inf"] - counts["1.0"])


class Sample(NamedTuple):
    start_s: float  # Of one pod with no claim.
    calls: NriCalls


def _summary(samples: Sequence[Sample]) -> Sample:
    calls = NriCalls(*map(sum, zip(*(sample.calls for sample in samples), strict=True)))
    return Sample(statistics.median(sample.start_s for sample in samples), calls)


class Delays:
    def __init__(self) -> None:
        self.calm: list[Sample] = []
        self.slow: list[Sample] = []

    def lines(self) -> Iterator[str]:
        for name, samples in (("no fault", self.calm), ("a slow link", self.slow)):
            if samples:
                start_s, calls = _summary(samples)
                yield (
                    f"with {name}: pods with no claim started in {start_s:.1f} s (median of "
                    f"{len(samples)}); {calls.over_1_s} of {calls.total} NRI calls took over 1 s"
                )

    def are_acceptable(self) -> bool:
        if not self.slow:
            return True
        calm, slow = _summary(self.calm), _summary(self.slow)
        share = 2 * calm.calls.over_1_s / max(calm.calls.total, 1) + 0.05
        return (
            slow.start_s <= 2 * calm.start_s + SPARE_S
            and slow.calls.over_1_s <= share * slow.calls.total + SPARE_CALLS
        )
