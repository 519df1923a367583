"""The samples of a run, and the one table that they make."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from bench.meters import percentile
from bench.rig import NICBUS, PEER

FLOOR = "floor"


@dataclass(frozen=True)
class Measure:
    title: str
    unit: str
    target: str = ""
    percents: tuple[int, ...] = (50,)
    against: str = PEER


class Table:
    def __init__(self) -> None:
        self._samples: dict[Measure, dict[str, list[float]]] = {}

    def add(self, measure: Measure, who: str, *values: float) -> None:
        self._samples.setdefault(measure, defaultdict(list))[who] += values

    def lines(self) -> list[str]:
        rows = [["Measure", "nicbus", "Peer", "Floor", "Ratio", "Target", "Samples"], ["---"] * 7]
        for measure, samples in self._samples.items():
            values = {
                who: [percentile(found, percent) for percent in measure.percents]
                for who, found in samples.items()
            }
            cells = [_show(values.get(who, ()), measure.unit) for who in (NICBUS, PEER, FLOOR)]
            pairs = zip(values.get(NICBUS, ()), values.get(measure.against, ()), strict=False)
            ratio = " / ".join(f"{ours / theirs:.2f}x" for ours, theirs in pairs if theirs)
            ratio += f" {measure.against}" if ratio else ""
            which = ", p50 / p99" if len(measure.percents) > 1 else ""
            rows.append(
                [measure.title + which, *cells, ratio, measure.target, str(len(samples[NICBUS]))]
            )
        return [f"| {' | '.join(row)} |" for row in rows]


def _show(values: Sequence[float], unit: str) -> str:
    texts = [f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}" for value in values]
    return f"{' / '.join(texts)} {unit}".strip() if texts else ""
