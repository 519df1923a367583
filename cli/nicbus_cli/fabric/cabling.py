"""Finds cables that are in the wrong port, from three kinds of evidence. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from nicbus_cli.fabric.model import Check, Finding, Link

Hearers = Mapping[Link, Collection[Link]]  # By a link, those that heard its broadcast.

_SWAPPED = "their cables are swapped"
_VERIFY_SAYS = "cables or switch ports are swapped"


#: @cause cables: All use two or more links that are swapped.
def miscabled(
    links: Collection[Link], hearers: Hearers, faults: Mapping[Link, str]
) -> list[Finding]:
    """`hearers` has only links that reach no peer. `faults` has what keeps a link out of a pod."""
    findings: list[Finding] = []
    named: set[Link] = set()
    for finding in (*_by_broadcasts(hearers), *_by_lldp(links), *_by_verify(faults)):
        if named.isdisjoint(finding.links):
            findings.append(finding)
            named.update(finding.links)
    return findings


def _finding(links: Iterable[Link], symptom: str) -> Finding:
    ordered = tuple(sorted(links))
    kind = "cables" if len(ordered) > 1 else "link"
    return Finding(kind, " and ".join(map(str, ordered)), {Check.CABLING: symptom}, ordered)


def _by_broadcasts(hearers: Hearers) -> Iterator[Finding]:
    """A link that only another rail hears is on that rail's segment."""
    heard_on: dict[Link, str] = {}
    for link, others in hearers.items():
        rails = {other.rail for other in others if other not in hearers}
        if len(rails) == 1 and link.rail not in rails:
            heard_on[link] = rails.pop()
    while heard_on:
        link = min(heard_on)
        rail = heard_on.pop(link)
        opposite = [
            other for other, on in heard_on.items() if (other.rail, on) == (rail, link.rail)
        ]
        partners = [other for other in opposite if other.node == link.node] or opposite
        if len(partners) == 1:
            del heard_on[partners[0]]
            yield _finding([link, *partners], f"{_SWAPPED}: each is heard on the other's rail")
        else:
            yield _finding(
                [link], f"it is heard on rail {rail}: check its cable and its port's VLAN"
            )


def _by_lldp(links: Iterable[Link]) -> Iterator[Finding]:
    """A node that has the same switches as its peers, but on other rails."""
    by_node: dict[str, list[Link]] = defaultdict(list)
    for link in sorted(links):
        by_node[link.node].append(link)
    orders: dict[object, Counter[tuple[str, ...]]] = defaultdict(Counter)

    def peers_of(own: list[Link]) -> Counter[tuple[str, ...]]:
        return orders[tuple(link.rail for link in own), tuple(sorted(link.switch for link in own))]

    heard = [own for own in by_node.values() if all(link.switch for link in own)]
    for own in heard:
        peers_of(own)[tuple(link.switch for link in own)] += 1
    for own in heard:
        usual, count = peers_of(own).most_common(1)[0]
        if count > peers_of(own)[tuple(link.switch for link in own)]:
            odd = {link: due for link, due in zip(own, usual, strict=True) if link.switch != due}
            places = " and ".join(f"{link.rail} on {due}" for link, due in odd.items())
            yield _finding(odd, f"{_SWAPPED}: {count} peers have {places}")


def _by_verify(faults: Mapping[Link, str]) -> Iterator[Finding]:
    """On routed rails no broadcast gets through, but a class's `verify` looks for each gateway."""
    by_node: dict[str, list[Link]] = defaultdict(list)
    for link, fault in faults.items():
        if _VERIFY_SAYS in fault:
            by_node[link.node].append(link)
    for own in by_node.values():
        if len(own) > 1:
            yield _finding(own, f"{_SWAPPED}: each one's gateway is found on another")
