"""Scenarios by chance, of three kinds."""

from tests.sim.generate import one_node, policies, pools

# By an episode's number: its kind, and its faults as a multiple of the run's rate.
_TURNS = ((pools, 3), (policies, 2), *[(one_node, 1)] * 8)


def scenario(seed, faults_per_pod):
    kind, multiple = _TURNS[seed % len(_TURNS)]
    return kind.scenario(seed, faults_per_pod * multiple)
