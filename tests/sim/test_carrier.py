"""A pod waits for its link for as long as that is dead. Times are on the virtual clock."""

import pytest

from nicbus.base.reasons import Reason
from tests.sim.scenario import Claim, Fault, Pod, Scenario
from tests.sim.stories import events, play, started_at

DOWN_ON_THE_NODE = "nic2"  # So nobody knows that it has no carrier until it is in the pod.
PODS = (Pod(1, (Claim("nic"),), runs_s=200),) * 3


@pytest.mark.parametrize("faults", [(), (Fault("kill", "netagent", 30, 2),)], ids=["", "restart"])
def test_a_pod_waits_for_a_dead_link_with_an_event_and_is_woken_when_it_comes(faults):
    unplugged = Fault("no-carrier", DOWN_ON_THE_NODE, 0, 100)
    world = play(Scenario(nics=3, pods=PODS, faults=(unplugged, *faults)))

    *others, waiting = sorted(range(3), key=lambda position: started_at(world, position))
    assert 100 < started_at(world, waiting) < 104
    assert all(started_at(world, position) < 5 for position in others)
    assert events(world, Reason.NOT_READY) == [f"p{waiting}"]


def test_a_bond_starts_on_one_port():
    pods = (Pod(1, (Claim("nic"),), runs_s=200), Pod(3, (Claim("pair", "bond"),)))
    world = play(
        Scenario(nics=3, pods=pods, faults=(Fault("no-carrier", DOWN_ON_THE_NODE, 0, 100),))
    )

    assert DOWN_ON_THE_NODE in str(world.control_plane.pods[1].results)
    assert started_at(world, 1) < 8
