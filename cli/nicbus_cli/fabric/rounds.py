"""Which nodes to pair, and in which rounds. No node is in two pairs of one round."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from nicbus_cli.fabric.model import Link, Pair

ALL_PAIRS_UP_TO = 32  # Nodes.
# With two samples that share no node, one bad link can't hide the path between two switches.
_SAMPLES = 2

NodePair = tuple[str, str]
Round = list[NodePair]
_Cabling = tuple[tuple[str, str], ...]  # A node's rails, each with its switch.
_Path = tuple[str, frozenset[str]]  # A rail, and two of its switches.


def all_pairs(nodes: Sequence[str]) -> list[Round]:
    """In the fewest rounds: one node stays put while the others rotate past it."""
    seats = [*nodes, ""] if len(nodes) % 2 else list(nodes)
    rounds = []
    for _ in seats[1:]:
        facing = zip(seats[: len(seats) // 2], reversed(seats), strict=False)
        rounds.append([(a, b) for a, b in facing if a and b])
        seats.insert(1, seats.pop())
    return [pairs for pairs in rounds if pairs]


def few(links: Iterable[Link]) -> list[Round]:
    """Each node with its neighbours under its own switches, and with one far away."""
    return into_rounds(_near_and_far(list(_groups(links).values()), least_peers=2))


def sample(links: Iterable[Link]) -> list[Round]:
    """Each node with a few others, so that each two switches of a rail are covered too."""
    groups = _groups(links)
    pairs = _near_and_far(list(groups.values()), least_peers=3)
    turns = {cabling: itertools.cycle(nodes) for cabling, nodes in groups.items()}
    covered = Counter[_Path]()
    largest_first = sorted(groups, key=lambda cabling: -len(groups[cabling]))
    for first, second in itertools.combinations(largest_first, 2):
        paths = _paths(first, second)
        if any(covered[path] < _SAMPLES for path in paths):
            chosen = dict.fromkeys(
                (next(turns[first]), next(turns[second])) for _ in range(_SAMPLES)
            )
            pairs += chosen
            covered.update(paths * len(chosen))
    return into_rounds(pairs)


def follow_up(pairs: Sequence[Pair]) -> list[Round]:
    """More pairs, for the links and the paths that a sample tried only with a dead link."""
    tried = {frozenset((pair.a.node, pair.b.node)) for pair in pairs}
    ends = dict.fromkeys(link for pair in pairs for link in (pair.a, pair.b))
    alive = {link for pair in pairs if pair.has_reached for link in (pair.a, pair.b)}
    sound: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for link in filter(alive.__contains__, ends):
        sound[link.rail, link.switch].append(link.node)
        sound[link.rail, None].append(link.node)
    wanted: list[NodePair] = []

    def add(nodes: Sequence[str], others: Sequence[str]) -> None:
        start = len(wanted) % max(len(others), 1)  # So that no one node is in every round.
        choices = itertools.product(nodes, (*others[start:], *others[:start]))
        untried = (choice for choice in choices if frozenset(choice) not in tried)
        if choice := next(untried, None):
            tried.add(frozenset(choice))
            wanted.append(choice)

    for node, link in {link.node: link for link in ends if link not in alive}.items():
        add([node], sound[link.rail, link.switch])
        add([node], sound[link.rail, None])
    is_judged: dict[_Path, bool] = defaultdict(bool)
    for pair in pairs:
        path = pair.a.rail, frozenset((pair.a.switch, pair.b.switch))
        is_judged[path] |= pair.a in alive and pair.b in alive
    for (rail, switches), has_verdict in is_judged.items():
        if len(switches) > 1 and not has_verdict:
            add(*(sound[rail, switch] for switch in sorted(switches)))
    return into_rounds(wanted)


def into_rounds(pairs: Iterable[NodePair]) -> list[Round]:
    """Each distinct pair, in the first round in which both of its nodes are free."""
    rounds: list[Round] = []
    busy: dict[str, set[int]] = defaultdict(set)
    for a, b in {frozenset(pair): pair for pair in pairs if pair[0] != pair[1]}.values():
        taken = busy[a] | busy[b]
        number = next(number for number in itertools.count() if number not in taken)
        if number == len(rounds):
            rounds.append([])
        rounds[number].append((a, b))
        busy[a].add(number)
        busy[b].add(number)
    return rounds


def _groups(links: Iterable[Link]) -> dict[_Cabling, list[str]]:
    """The nodes that are cabled alike."""
    cablings: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for link in links:
        cablings[link.node].append((link.rail, link.switch))
    groups: dict[_Cabling, list[str]] = defaultdict(list)
    for node, cabling in cablings.items():
        groups[tuple(sorted(cabling))].append(node)
    return groups


def _paths(first: _Cabling, second: _Cabling) -> list[_Path]:
    far = dict(second)
    ends = ((rail, switch, far.get(rail, "")) for rail, switch in first)
    return [(rail, frozenset((a, b))) for rail, a, b in ends if a and b and a != b]


def _near_and_far(groups: Sequence[list[str]], least_peers: int) -> list[NodePair]:
    """A ring in each group, and pairs that lie half the cluster apart."""
    nodes = [node for group in groups for node in group]
    peers: dict[str, set[str]] = {node: {node} for node in nodes}
    pairs = []

    def add(a: str, b: str) -> None:
        pairs.append((a, b))
        peers[a].add(b)
        peers[b].add(a)

    for group in groups:
        for a, b in zip(group, (*group[1:], group[0]), strict=True):
            add(a, b)
    for a, b in zip(nodes, nodes[(len(nodes) + 1) // 2 :], strict=False):
        add(a, b)
    for position, node in enumerate(nodes):  # Those of small groups still lack peers.
        for step in range(1, len(nodes)):
            if len(peers[node]) > least_peers:
                break
            add(node, nodes[(position + step) % len(nodes)])
    return pairs
