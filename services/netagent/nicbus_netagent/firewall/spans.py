"""Sets of addresses, or of other numbers, as runs from a first to a last."""

from collections.abc import Iterable
from ipaddress import ip_address
from itertools import pairwise

Spans = tuple[tuple[int, int], ...]  # They rise, and neither overlap nor touch.


def merged(spans: Iterable[tuple[int, int]]) -> Spans:
    runs: list[tuple[int, int]] = []
    for first, last in sorted(spans):
        if runs and first <= runs[-1][1] + 1:
            runs[-1] = runs[-1][0], max(last, runs[-1][1])
        else:
            runs.append((first, last))
    return tuple(runs)


def of_numbers(*numbers: int) -> Spans:
    return merged((number, number) for number in numbers)


def of_addresses(addresses: Iterable[str], version: int) -> Spans:
    return of_numbers(*(int(ip) for ip in map(ip_address, addresses) if ip.version == version))


def without(spans: Spans, holes: Spans) -> Spans:
    runs = []
    for first, last in spans:
        for low, high in holes:
            if low <= last and first <= high:
                runs.append((first, low - 1))
                first = high + 1
        runs.append((first, last))
    return tuple((first, last) for first, last in runs if first <= last)


def coarsened(spans: Spans, most: int) -> Spans:
    """At most so many runs, by closing the smallest gaps."""
    gaps = [(before[1], after[0]) for before, after in pairwise(spans)]
    gaps.sort(key=lambda gap: gap[1] - gap[0])
    return merged([*spans, *gaps[: max(len(spans) - most, 0)]])
