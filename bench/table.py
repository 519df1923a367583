"""The samples of a run, the one table that they make, and its misses."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from bench.meters import percentile

NICBUS, PEER, FLOOR, CNI = "nicbus", "peer", "floor", "CNI"
_PERCENTS = {(50, 99): ", p50 / p99", (100,): ", the worst"}


@dataclass(frozen=True)
class Target:
    """Upper bounds: in the measure's unit, or as multiples of the figure that `of` has."""

    aim: float
    worst: float | None = None  # The limit, if it is not the aim.
    of: str = ""

    @property
    def limit(self) -> float:
        return self.aim if self.worst is None else self.worst

    def words(self, unit: str) -> str:
        suffix = "x" if self.of else f" {unit}".rstrip()
        aim = f"{self.aim:g}{suffix} {self.of}".rstrip()
        return aim if self.worst is None else f"{aim}, {self.worst:g}{suffix} at worst"


@dataclass(frozen=True)
class Measure:
    title: str
    unit: str
    target: Target | None = None
    percents: tuple[int, ...] = (50,)

    @property
    def name(self) -> str:
        return self.title + _PERCENTS.get(self.percents, "")


class Table:
    def __init__(self) -> None:
        self._samples: dict[Measure, dict[str, list[float]]] = {}

    def add(self, measure: Measure, who: str, *values: float) -> None:
        self._samples.setdefault(measure, defaultdict(list))[who] += values

    def _figures(self, measure: Measure, who: str) -> list[float]:
        samples = self._samples[measure].get(who)
        return [percentile(samples, percent) for percent in measure.percents] if samples else []

    def _ratios(self, measure: Measure, other: str) -> list[float]:
        pairs = zip(self._figures(measure, NICBUS), self._figures(measure, other), strict=False)
        return [ours / theirs for ours, theirs in pairs if theirs]

    def _judged(self, measure: Measure) -> list[float]:
        """The figures that its target bounds. Empty if the other side did not run."""
        other = measure.target.of if measure.target else ""
        return self._ratios(measure, other) if other else self._figures(measure, NICBUS)

    def lines(self) -> list[str]:
        rows = [["Measure", "nicbus", "Peer", "Other", "Ratio", "Target", "Samples"], ["---"] * 7]
        for measure, samples in self._samples.items():
            ours, peers = (_show(self._figures(measure, w), measure.unit) for w in (NICBUS, PEER))
            others = [who for who in samples if who not in (NICBUS, PEER)]
            other = "".join(
                f"{w}: {_show(self._figures(measure, w), measure.unit)}" for w in others
            )
            target = measure.target
            against = (target and target.of) or (PEER if peers else "".join(others))
            ratio = " / ".join(f"{figure:.2f}x" for figure in self._ratios(measure, against))
            words = target.words(measure.unit) if target else ""
            rows.append([measure.name, ours, peers, other, ratio, words, str(len(samples[NICBUS]))])
        return [f"| {' | '.join(row)} |" for row in rows]

    def unjudged(self) -> list[str]:
        return [
            measure.name
            for measure in self._samples
            if measure.target and not self._judged(measure)
        ]

    def misses(self) -> list[str]:
        missed = []
        for measure in self._samples:
            figures, target = self._judged(measure), measure.target
            if target and any(figure > target.limit for figure in figures):
                shown = " / ".join(f"{figure:.2f}x" for figure in figures)
                shown = shown if target.of else _show(figures, measure.unit)
                missed.append(
                    f"{measure.name}: {shown}; the target is {target.words(measure.unit)}"
                )
        return missed


def _show(values: Sequence[float], unit: str) -> str:
    texts = [f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}" for value in values]
    return f"{' / '.join(texts)} {unit}".strip() if texts else ""
