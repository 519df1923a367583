"""The tables of transitions, and the functions that make every move."""

import ast
import typing
from pathlib import Path

import pytest

import nicbus_plugin
from nicbus_plugin.lifecycle.state import claim_phases, moves, pod_phases, sandbox_phases
from tests.support.lifecycle import CLAIM, POD, Core


@pytest.mark.parametrize(
    ("phases", "first"),
    [
        (pod_phases, pod_phases.Unknown),
        (claim_phases, claim_phases.Idle),
        (sandbox_phases, sandbox_phases.Attaching),
    ],
)
def test_every_phase_is_in_its_table_and_can_be_reached(phases, first):
    reached = {first}
    for _ in phases.TRANSITIONS:
        reached = reached.union(*(phases.TRANSITIONS[phase] for phase in reached))

    assert reached == set(phases.TRANSITIONS) == set(typing.get_args(phases.Phase))


def test_a_move_that_is_not_in_the_table_raises_and_changes_nothing():
    node = Core().start().node
    pod, claim = node.pods[POD.uid], node.claims[CLAIM.uid]

    with pytest.raises(moves.IllegalTransition, match="from Pending to Unknown"):
        moves.move_pod(node, pod, pod_phases.Unknown())
    with pytest.raises(moves.IllegalTransition, match="from Prepared to Preparing"):
        moves.move_claim(node, claim, claim_phases.Preparing(()))
    with pytest.raises(moves.IllegalTransition, match="from Ready to Refused"):
        moves.move_sandbox(pod.sandbox, sandbox_phases.Refused())

    assert pod.is_pending
    assert claim.is_prepared
    assert pod.sandbox.is_ready


def test_only_moves_sets_a_phase():
    def sets_a_phase(path):
        return any(
            isinstance(node, ast.Attribute)
            and node.attr == "phase"
            and isinstance(node.ctx, ast.Store)
            for node in ast.walk(ast.parse(path.read_text()))
        )

    sources = Path(nicbus_plugin.__file__).parent.rglob("*.py")

    assert list(filter(sets_a_phase, sources)) == [Path(moves.__file__)]
