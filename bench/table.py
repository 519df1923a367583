"""The samples of a run, the tables that they make, and their misses."""

import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from bench.meters import percentile

NICBUS, PEER, FLOOR, CNI = "nicbus", "DraNet", "floor", "CNI"
_PERCENTS = {(50, 99): ", p50 / p99", (100,): ", the worst"}
_HEAD = ("Measure", "nicbus", "Peer", "Compared", "Aim (limit)", "Samples")
_RESAMPLES = 1000


@dataclass(frozen=True)
class Target:
    """Upper bounds: in the measure's unit, or as multiples of the figure that `of` has."""

    aim: float
    worst: float | None = None  # The limit, if it is not the aim.
    of: str = ""
    is_difference: bool = False  # The bounds are added to the figure that `of` has.

    @property
    def limit(self) -> float:
        return self.aim if self.worst is None else self.worst

    def words(self, unit: str) -> str:
        form = "{:+g}" if self.is_difference else "{:g}x" if self.of else "{:g}"
        bounds = form.format(self.aim)
        if self.worst is not None:
            bounds += f" ({form.format(self.worst)})"
        return bounds if self.of and not self.is_difference else _with_unit(bounds, unit)


@dataclass(frozen=True)
class Measure:
    title: str
    unit: str
    target: Target | None = None
    percents: tuple[int, ...] = (50,)

    @property
    def name(self) -> str:
        return self.title + _PERCENTS.get(self.percents, "")


class Row:
    def __init__(self, measure: Measure) -> None:
        self.measure = measure
        self.samples: dict[str, list[float]] = defaultdict(list)
        self._is_difference = bool(measure.target and measure.target.is_difference)

    @property
    def _other(self) -> str:
        """Whom nicbus is compared with."""
        target = self.measure.target
        return (target and target.of) or next((who for who in self.samples if who != NICBUS), "")

    def _figures(self, who: str) -> list[float]:
        samples = self.samples.get(who)
        return [percentile(samples, part) for part in self.measure.percents] if samples else []

    def _compare(self, ours: float, theirs: float) -> float:
        if self._is_difference:
            return ours - theirs
        return ours / theirs if theirs else float("inf") if ours else 1.0

    def _compared(self) -> list[float]:
        return list(map(self._compare, self._figures(NICBUS), self._figures(self._other)))

    def _margin(self) -> float | None:
        """Half the 95% confidence interval of the medians' comparison, by the bootstrap."""
        sides = (self.samples[NICBUS], self.samples[self._other])
        if self.measure.percents[0] != 50 or min(map(len, sides)) < 3:
            return None
        choose = random.Random(0).choices
        drawn = sorted(
            self._compare(*(percentile(choose(side, k=len(side)), 50) for side in sides))
            for _ in range(_RESAMPLES)
        )
        tail = _RESAMPLES // 40
        return (drawn[-tail - 1] - drawn[tail]) / 2

    def _comparison(self) -> str:
        if not (compared := self._compared()) or not any(self._figures(self._other)):
            return ""
        form, margin_form = ("{:+.0f}", "{:.0f}") if self._is_difference else ("{:.2f}x", "{:.2f}")
        texts = [form.format(figure) for figure in compared]
        if (margin := self._margin()) is not None:
            texts[0] += f" ±{margin_form.format(margin)}"
        return _with_unit(" / ".join(texts), self.measure.unit if self._is_difference else "")

    def judged(self) -> list[float]:
        """The figures that its target bounds. Empty if the other side did not run."""
        target = self.measure.target
        return self._compared() if target and target.of else self._figures(NICBUS)

    def is_over(self, bound: float) -> bool:
        return any(figure > bound for figure in self.judged())

    def miss(self) -> str:
        target, unit = self.measure.target, self.measure.unit
        if not (target and self.is_over(target.limit)):
            return ""
        shown = self._comparison() if target.of else _show(self._figures(NICBUS), unit)
        return f"{self.measure.name}: {shown}; the target is {target.words(unit)}"

    def cells(self) -> list[str]:
        target, unit = self.measure.target, self.measure.unit
        ours, theirs = (_show(self._figures(who), unit) for who in (NICBUS, self._other))
        if target and self.is_over(target.aim):
            ours = f"**{ours}**" if self.is_over(target.limit) else f"*{ours}*"
        if theirs and self._other != PEER:
            theirs = f"{self._other}: {theirs}"
        words, count = target.words(unit) if target else "", len(self.samples.get(NICBUS, ()))
        return [self.measure.name, ours, theirs, self._comparison(), words, str(count)]


class Table:
    """The `main` measures come first, in their order. The others follow as a table of details."""

    def __init__(self, main: Sequence[Measure] = ()) -> None:
        self._main = main
        self._rows: dict[Measure, Row] = {}

    def add(self, measure: Measure, who: str, *values: float) -> None:
        self._rows.setdefault(measure, Row(measure)).samples[who] += values

    def lines(self) -> list[str]:
        """Markdown. A figure over its limit is bold, and one over only its aim is in italics."""
        main = [self._rows[measure] for measure in self._main if measure in self._rows]
        details = [row for row in self._rows.values() if row not in main]
        between = ["", "Details:", ""] if main and details else []
        return [*_markdown(main), *between, *_markdown(details)]

    def unjudged(self) -> list[str]:
        rows = self._rows.values()
        return [row.measure.name for row in rows if row.measure.target and not row.judged()]

    def misses(self) -> list[str]:
        return [miss for row in self._rows.values() if (miss := row.miss())]


def _markdown(rows: Sequence[Row]) -> list[str]:
    lines = [f"| {' | '.join(cells)} |" for cells in (_HEAD, *(row.cells() for row in rows))]
    return [lines[0], "|---" * len(_HEAD) + "|", *lines[1:]] if rows else []


def _with_unit(text: str, unit: str) -> str:
    return f"{text}{unit}" if unit in ("", "%") else f"{text} {unit}"


def _show(values: Sequence[float], unit: str) -> str:
    texts = [f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}" for value in values]
    return _with_unit(" / ".join(texts), unit) if texts else ""
