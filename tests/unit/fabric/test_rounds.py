import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nicbus_cli.fabric import rounds
from tests.support import fabrics


def pairs_of(schedule):
    for pairs in schedule:
        nodes = [node for pair in pairs for node in pair]
        assert len(nodes) == len(set(nodes)), "a node is in two pairs of one round"
    pairs = [frozenset(pair) for pairs in schedule for pair in pairs]
    assert len(pairs) == len(set(pairs))
    return set(pairs)


@pytest.mark.parametrize("count", [0, 1, 2, 3, 4, 7, 32])
def test_all_pairs_take_the_fewest_rounds(count):
    nodes = [f"gpu{number}" for number in range(count)]
    schedule = rounds.all_pairs(nodes)
    assert pairs_of(schedule) == set(map(frozenset, itertools.combinations(nodes, 2)))
    assert len(schedule) == (count - 1 + count % 2 if count > 1 else 0)


@settings(max_examples=25)
@given(st.integers(33, 300), st.integers(1, 3), st.integers(1, 40), st.booleans(), st.randoms())
def test_a_sample_covers_each_link_and_each_two_switches(nodes, rails, per_leaf, apart, random):
    links = fabrics.invent(nodes, rails, per_leaf, leaf_per_rail=apart)
    for position in random.sample(range(len(links)), 3):  # Cabled unlike their neighbours.
        links[position] = links[position]._replace(switch=random.choice(["", links[0].switch]))
    switch = {(link.node, link.rail): link.switch for link in links}

    pairs = pairs_of(rounds.sample(links))

    peers = [node for pair in pairs for node in pair]
    assert all(peers.count(f"gpu{number}") >= 3 for number in range(nodes))
    for rail in {link.rail for link in links}:
        covered = {frozenset(switch[node, rail] for node in pair) for pair in pairs}
        switches = {link.switch for link in links if link.rail == rail} - {""}
        assert covered >= set(map(frozenset, itertools.combinations(switches, 2)))


@pytest.mark.parametrize(("nodes", "per_leaf"), [(3, 1), (3, 3), (4, 2), (5, 4), (500, 32)])
def test_a_few_rounds_give_each_node_two_peers(nodes, per_leaf):
    schedule = rounds.few(fabrics.invent(nodes, 1, per_leaf))
    peers = [node for pair in pairs_of(schedule) for node in pair]
    assert all(peers.count(f"gpu{number}") >= 2 for number in range(nodes))
    assert len(schedule) <= 5
