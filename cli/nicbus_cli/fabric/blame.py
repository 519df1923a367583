"""From the pairs that failed to the fewest parts of the fabric that explain them. No I/O.

A pair depends on its two links, their nodes and switches, and the path between those. A part is
suspect if the pairs that depend on it fail. The suspect that explains the most is blamed, and then
the one that explains the most of the rest, and so on. Each check is judged alone, as a pair that
is unreachable says nothing about its MTU.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nicbus_cli.fabric.model import Check, Link, Pair

# Of two suspects that explain as much, the earlier kind is the likelier.
_KINDS = ("rails", "link", "node", "path", "uplinks", "switch", "rail", "fabric")
# A lossy or slow part lets a pair pass now and then.
_NOISY = (Check.LOSS, Check.TCP, Check.RDMA)
_LUCKY_SHARE = 0.1


class Part(NamedTuple):
    kind: str
    names: tuple[str, ...] = ()  # Of its node, its switches or its rails.
    rail: str = ""  # If it is only what carries this rail.


@dataclass
class Cause:
    parts: tuple[Part, ...]  # More than one where the pairs can't tell them apart.
    pairs: dict[Check, list[Pair]] = field(default_factory=dict)
    is_partial: bool = False  # Other pairs through the part pass, as with one bad link of many.


#: @cause link: All use one link.
#: @cause node: All use one node.
#: @cause switch: All use one switch, perhaps on one rail only.
#: @cause path: All are between two switches.
#: @cause uplinks: All are between one switch and the others.
#: @cause rail: They are all of one rail's pairs.
#: @cause rails: All are between two rails.
#: @cause fabric: They are all the pairs.
def parts_of_link(link: Link) -> Iterator[Part]:
    yield Part("link", (link.node,), link.rail)
    yield Part("node", (link.node,))
    if link.switch:
        yield Part("switch", (link.switch,))
        yield Part("switch", (link.switch,), link.rail)


def _parts_of(pair: Pair) -> set[Part]:
    a, b = pair.a, pair.b
    parts = {Part("fabric"), *parts_of_link(a), *parts_of_link(b)}
    is_one_rail = a.rail == b.rail
    parts |= {Part("rail", (a.rail,))} if is_one_rail else {_between_rails(pair), Part("rails")}
    if a.switch and b.switch and a.switch != b.switch:
        for rail in ("", a.rail) if is_one_rail else ("",):
            parts.add(Part("path", tuple(sorted((a.switch, b.switch))), rail))
            parts |= {Part("uplinks", (link.switch,), rail) for link in (a, b)}
    return parts


def _between_rails(pair: Pair) -> Part:
    return Part("rails", tuple(sorted((pair.a.rail, pair.b.rail))))


def blame(pairs: Sequence[Pair]) -> list[Cause]:
    """Every failed pair is explained by a cause, or runs through a part that one names."""
    causes: dict[tuple[Part, ...], Cause] = {}
    leftovers: list[tuple[Check, Pair]] = []
    for check in Check:
        judged = [pair for pair in pairs if check in pair.results]
        if any(pair.results[check] for pair in judged):
            explained, unexplained = _explain(check, judged)
            for parts, failed in explained:
                causes.setdefault(parts, Cause(parts)).pairs[check] = failed
            leftovers += ((check, pair) for pair in unexplained)
    blamed = {part for parts in causes for part in parts}
    for check, pair in leftovers:
        # A link that loses packets can also fail another check, by chance.
        if blamed.isdisjoint(_parts_of(pair)):
            parts = (_between(pair),)
            cause = causes.setdefault(parts, Cause(parts, is_partial=True))
            cause.pairs.setdefault(check, []).append(pair)
    return list(causes.values())


def _between(pair: Pair) -> Part:
    """What lies between two links that both work with others."""
    if pair.a.rail != pair.b.rail:
        return _between_rails(pair)
    switches = tuple(sorted({pair.a.switch, pair.b.switch}))
    if not all(switches):
        return Part("rail", (pair.a.rail,))
    return Part("path" if len(switches) > 1 else "switch", switches)


def _is_suspect(check: Check, part: Part, failed: int, passed: int) -> bool:
    if check not in _NOISY:
        return not passed
    return passed < failed if part.kind == "link" else passed <= _LUCKY_SHARE * failed


def _explain(
    check: Check, pairs: Sequence[Pair]
) -> tuple[list[tuple[tuple[Part, ...], list[Pair]]], list[Pair]]:
    """The blamed parts, each with the pairs that it explains; and the failed pairs left over."""
    failing: dict[Part, set[int]] = defaultdict(set)
    passing = Counter[Part]()
    for number, pair in enumerate(pairs):
        if pair.results[check]:
            for part in _parts_of(pair):
                failing[part].add(number)
        else:
            passing.update(_parts_of(pair))
    left = set(failing[Part("fabric")])

    def rank(part: Part) -> tuple[int, int, bool, Part]:
        score = len(failing[part] & left) - passing[part]
        return -score, _KINDS.index(part.kind), bool(part.rail), part

    queue = sorted(
        rank(part)
        for part, failed in failing.items()
        if _is_suspect(check, part, len(failed), passing[part])
    )
    explained = []
    while queue and left:
        best = heapq.heappop(queue)
        if (current := rank(part := best[-1]))[0] >= 0:
            continue
        if current != best:  # An earlier cause has taken some of its pairs.
            heapq.heappush(queue, current)
            continue
        own = [pairs[number] for number in sorted(failing[part] & left)]
        twins = (
            other
            for other in _parts_of(own[0])
            if other.kind == part.kind and part.kind in ("link", "node")
            if (failing[other], passing[other]) == (failing[part], passing[part])
        )
        explained.append((tuple(sorted({part, *twins})), own))
        left -= failing[part]
    return explained, [pairs[number] for number in sorted(left)]
