"""What an operator or a workload changes under running pods. Times are on the virtual clock."""

import pytest

from nicbus.base.reasons import Reason
from tests.sim.scenario import BRIDGE, SHARED, Claim, Fault, Pod, Scenario
from tests.sim.stories import events, play, started_at, times_withheld

MACVLAN, PORT = Claim("child", "pool"), Claim("child", "bridge")
VERIFIED, FIXED = Claim("child", "verified"), Claim("child", "fixed")
# netagent sees the change happen, or finds it when it is back.
WATCHED_OR_NOT = pytest.mark.parametrize(
    "outage", [(), (Fault("kill", "netagent", 9, 6),)], ids=["watched", "unwatched"]
)


@WATCHED_OR_NOT
def test_a_pod_on_a_bridge_that_is_made_again_is_told_and_attached_again(outage):
    faults = (*outage, Fault("remake-bridge", at=10, lasts_s=2))
    world = play(Scenario(pods=(Pod(1, (PORT,), runs_s=30),), faults=faults))

    assert events(world, Reason.UNHEALTHY) == events(world, Reason.REATTACHED) == ["p0"]


@WATCHED_OR_NOT
def test_a_port_that_is_taken_off_its_bridge_is_put_back(outage):
    faults = (*outage, Fault("detach-ports", at=10))
    world = play(Scenario(pods=(Pod(1, (PORT,), runs_s=30),), faults=faults))

    assert events(world, Reason.REPAIRED) == ["p0"]


def test_a_child_gets_its_mtu_back_with_its_parent():
    faults = (Fault("set-mtu", SHARED, 10, 5),)
    world = play(Scenario(pods=(Pod(1, (MACVLAN,), runs_s=30),), faults=faults))

    assert events(world, Reason.REPAIRED) == ["p0"]


@pytest.mark.parametrize(("parent", "claim"), [(SHARED, MACVLAN), (BRIDGE, PORT)])
def test_a_parent_that_is_down_is_tainted_and_its_pods_are_told(parent, claim):
    pods = (Pod(1, (claim,), runs_s=60), Pod(15, (claim,)))
    world = play(Scenario(pods=pods, faults=(Fault("set-down", parent, 10, 30),)))

    ((since, until),) = times_withheld(world, parent)
    assert 10 < since < 11
    assert 40 < until < 41
    assert events(world, Reason.UNHEALTHY) == ["p0"]
    assert 40 < started_at(world, 1) < 43


@WATCHED_OR_NOT
@pytest.mark.parametrize("rename", ["rename", "rename-within-share"])
def test_a_renamed_parent_is_the_same_device_with_the_same_children(rename, outage):
    pods = (Pod(1, (FIXED,), runs_s=40), Pod(20, (FIXED,)), Pod(20, (MACVLAN,)))
    world = play(Scenario(pods=pods, faults=(*outage, Fault(rename, SHARED, 10, 70))))

    assert times_withheld(world, SHARED) == []
    assert started_at(world, 2) < 23
    assert started_at(world, 1) > 41  # It waits for the first pod's address.


@pytest.mark.parametrize("outage", [(), (Fault("kill", "netagent", 35, 10),)], ids=["", "restart"])
@pytest.mark.parametrize("mistake", ["mistype-class", "delete-mistyped-class"])
def test_a_taint_lifts_once_the_mistyped_class_is_mended_or_deleted(mistake, outage):
    faults = (Fault(mistake, at=0, lasts_s=40), *outage)
    world = play(Scenario(pods=(Pod(1, (VERIFIED,)),), faults=faults))

    ((since, until),) = times_withheld(world, SHARED)
    assert since < 5
    assert 40 < until < 65


def test_a_pod_that_sets_its_child_down_taints_no_parent():
    pods = (Pod(1, (VERIFIED,), runs_s=100), Pod(60, (VERIFIED,)))
    world = play(Scenario(pods=pods, faults=(Fault("child-down", 0, 10, 80),)))

    assert times_withheld(world, SHARED) == []
    assert started_at(world, 1) < 63


def test_a_silent_gateway_taints_the_parent_until_it_answers():
    faults = (Fault("silent-gateway", at=10, lasts_s=60),)
    world = play(Scenario(pods=(Pod(1, (VERIFIED,), runs_s=150),), faults=faults))

    ((since, until),) = times_withheld(world, SHARED)
    assert since < 50
    assert 70 < until < 110


def test_the_mtu_that_an_operator_gave_a_bridge_outlasts_its_last_pod():
    faults = (Fault("set-mtu", BRIDGE, 10),)
    world = play(Scenario(pods=(Pod(1, (PORT,), runs_s=20),), faults=faults))

    assert world.node.kernel.nics[BRIDGE].link.mtu == 9000


def test_a_bridge_that_was_set_to_1500_gets_its_old_mtu_if_its_restore_is_made_twice():
    to_9000, to_1500 = Fault("set-mtu", BRIDGE, 0), Fault("set-mtu", BRIDGE, 10)
    restore_is_not_noted = Fault("full-disk", at=20, lasts_s=20), Fault("kill", "netagent", 30, 2)
    pods = (Pod(3, (PORT,), runs_s=20),)
    world = play(Scenario(pods=pods, faults=(to_9000, to_1500, *restore_is_not_noted)))

    assert world.counts["exception: a bridge's MTU of 1500 was taken for the kernel's reset"] == 1
