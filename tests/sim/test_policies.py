"""A pod's rules come before its first container, and stay. `play` checks that at every step."""

import pytest

from nicbus.base.reasons import Reason
from tests.sim.scenario import RUNTIMES, Claim, Fault, Pod, Policy, Scenario
from tests.sim.stories import events, first, play, rules_in, started_at, starts

CHILD, CLOSED = (Claim("child", "pool"),), (Policy(8000),)
STAYING = Pod(0, CHILD, runs_s=100)


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_the_rules_come_before_an_init_container(runtime):
    world = play(Scenario(runtime=runtime, policies=CLOSED, pods=(Pod(0, CHILD, init_s=1),)))

    assert rules_in(world, 0)[0][0] < first(world, "init") < 2


def test_a_policy_binds_the_next_pod_though_no_watch_has_told_of_it_or_its_crd():
    faults = (Fault("stale-watch", "customresourcedefinitions", 5, 60),)
    pods = (Pod(0, CHILD, runs_s=30, label="db"), Pod(10.1, CHILD))
    world = play(Scenario(crd_at=10, policies=CLOSED, pods=pods, faults=faults))

    assert rules_in(world, 1)[0][0] < started_at(world, 1) < 12


def test_a_pod_whose_rules_the_kernel_refuses_waits_with_an_event():
    faults = (Fault("rules-fail", at=-1, lasts_s=20),)
    world = play(Scenario(policies=CLOSED, pods=(Pod(0, CHILD),), faults=faults))

    assert started_at(world, 0) > 19
    assert events(world, Reason.POLICY_FAILED) == ["p0"]


def test_the_rules_stay_while_nicbus_is_down_and_restarts_with_the_api_server_away():
    faults = (Fault("terminate", at=5, lasts_s=10), Fault("kill", "api", 10, 30))
    world = play(Scenario(policies=CLOSED, pods=(STAYING,), faults=faults))

    assert all(ingress for at, ingress in rules_in(world, 0) if at < 100)
    assert world.counts["rules checked"] > 50


@pytest.mark.parametrize("fault", [Fault("reboot", at=5, lasts_s=10), Fault("kill-sandbox", 0, 5)])
def test_a_new_sandbox_gets_the_rules_again(fault):
    world = play(Scenario(policies=CLOSED, pods=(STAYING,), faults=(fault,)))

    assert any(5 < at < starts(world, 0)[1] and ingress for at, ingress in rules_in(world, 0))


def test_the_rules_follow_a_label_within_a_second():
    faults = (Fault("relabel", 0, 10), Fault("relabel", 0, 20))
    world = play(Scenario(policies=CLOSED, pods=(STAYING,), faults=faults))

    changes = [(int(at), bool(ingress)) for at, ingress in rules_in(world, 0) if 5 < at < 50]
    assert changes == [(10, False), (20, True)]


def test_rules_that_a_workload_removes_are_put_back():
    world = play(Scenario(policies=CLOSED, pods=(STAYING,), faults=(Fault("flush-rules", 0, 10),)))

    assert any(10 < at < 11 and ingress for at, ingress in rules_in(world, 0))


def test_an_address_that_passes_to_a_stranger_loses_its_permission():
    pods = (STAYING, Pod(1, CHILD, runs_s=10, label="db"), Pod(5, CHILD, runs_s=20))
    world = play(Scenario(pool=2, policies=CLOSED, pods=pods))

    assert started_at(world, 2) > 11
    assert world.counts["peers checked"] > 20


def test_a_pod_that_waits_for_a_claim_does_not_lend_its_labels_to_the_claims_holder():
    shared = (Claim("child", "pool", name="shared"),)
    pods = (Pod(0, shared, runs_s=30), Pod(4, shared, label="db"))
    world = play(Scenario(policies=CLOSED, pods=pods))

    assert world.counts["peers checked"] > 10
