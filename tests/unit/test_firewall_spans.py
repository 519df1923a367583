"""The arithmetic on runs of addresses, against plain sets."""

import random
from itertools import pairwise

from nicbus_netagent.firewall import spans


def members(runs):
    assert all(before[1] + 1 < after[0] for before, after in pairwise(runs))
    return {number for first, last in runs for number in range(first, last + 1)}


def test_runs_are_merged_subtracted_and_coarsened_as_sets_are():
    chance = random.Random(1)
    for _ in range(500):
        one, other = (set(chance.sample(range(40), chance.randrange(40))) for _ in range(2))
        runs = spans.of_numbers(*one)
        coarse = spans.coarsened(runs, 3)

        assert members(runs) == one
        assert members(spans.without(runs, spans.of_numbers(*other))) == one - other
        assert (members(coarse) >= one, len(coarse)) == (True, min(len(runs), 3))
