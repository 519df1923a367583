"""Stories of pods that list no claim, of a runtime with CDI off, and of SIGTERM."""

import pytest
from msgspec.structs import replace

from nicbus.base.reasons import Reason
from tests.sim.scenario import RUNTIMES, Claim, Fault, Pod, Scenario
from tests.sim.stories import events, first, play, started_at, starts

NIC, NAMED = (Claim("nic"),), (Claim("nic", name="named"),)
NO_CDI = Scenario(runtime="containerd-1.7", cdi=False)


def errors(world, position):
    return " ".join(world.control_plane.pods[position].errors)


def exceptions(world):
    return [name for name in world.counts if name.startswith("exception")]


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("steps", range(0, 120, 6))
def test_by_default_no_death_of_the_plugin_lets_an_unlisted_pod_start_bare(runtime, steps):
    fault = Fault("kill", "plugin", 0, 20, steps)
    world = play(Scenario(runtime=runtime, pods=(Pod(0, NIC, listed=False),), faults=(fault,)))

    assert starts(world, 0)
    assert exceptions(world) == events(world, Reason.ATTACHED_LATE) == []


@pytest.mark.parametrize("group", [False, True])
def test_with_no_start_guard_an_unlisted_pod_is_refused_and_takes_no_address(group):
    pod = Pod(0, (Claim("child", "pool", "named", group), Claim("gpu")), listed=False)
    world = play(Scenario(start_guard=False, pods=(pod,)))

    assert not starts(world, 0)
    assert 'Add `resources: {claims: [{name: "c0"}]}` to container main' in errors(world, 0)
    assert events(world, Reason.CLAIM_PREPARE_FAILED) == ["named"]
    assert not any("locks" in words for _, words in world.notes)


def test_an_unlisted_pod_with_only_another_drivers_claim_is_left_alone():
    assert starts(play(Scenario(start_guard=False, pods=(Pod(0, (Claim("gpu"),), False),))), 0)


def test_allow_lets_an_unlisted_pod_start():
    assert starts(
        play(Scenario(start_guard=False, unlisted="allow", pods=(Pod(0, NIC, False),))), 0
    )


def test_an_unlisted_pod_that_joins_a_prepared_claim_is_refused_by_the_runtime():
    pods = (Pod(0, NAMED, runs_s=5), Pod(2, NAMED, listed=False))
    world = play(Scenario(start_guard=False, pods=pods))

    assert not starts(world, 1)
    assert "dra.net: pod p1 is refused" in errors(world, 1)
    assert events(world, Reason.ATTACH_FAILED) == ["p1"]


@pytest.mark.parametrize("group", [False, True])
@pytest.mark.parametrize("seed", range(15))
def test_a_refused_pod_does_not_hold_up_the_next_on_its_claim(seed, group):
    claims = (Claim("nic", "pool", "named", group),)
    pods = (Pod(0, claims, listed=False), Pod(5, claims))

    assert started_at(play(Scenario(seed, start_guard=False, pods=pods)), 1) < 9


def test_once_cdi_is_seen_off_pods_wait_across_a_restart_and_start_when_it_is_turned_on():
    pods = (Pod(0, NIC, runs_s=60), Pod(2, NIC), Pod(12, NIC))
    faults = (Fault("kill", "plugin", 6, 2), Fault("kill-container", 0, 15))
    world = play(replace(NO_CDI, pods=pods, faults=faults))

    turned_on_at = first(world, "turn-cdi-on")
    assert [at < turned_on_at for at in starts(world, 0)] == [True, True]
    for position in (1, 2):
        assert "enable_cdi = true" in errors(world, position)
        assert turned_on_at < started_at(world, position) < turned_on_at + 8


def test_allow_accepts_a_runtime_with_cdi_off():
    world = play(replace(NO_CDI, unlisted="allow", pods=(Pod(0, NIC), Pod(2, NIC))))

    assert started_at(world, 1) < 4


@pytest.mark.parametrize("target", ["", "plugin", "netagent"])
@pytest.mark.parametrize("cni_results", [False, True])
def test_sigterm_lets_the_attach_under_way_end_and_the_pod_start(target, cni_results):
    faults = (Fault("slow-link", "nic0", -1, 6), Fault("terminate", target, 1, 30))
    scenario = Scenario(nics=1, cni_results=cni_results, faults=faults)
    world = play(replace(scenario, pods=(Pod(0, NIC),)))

    assert 3 < started_at(world, 0) < 7
    assert 3 < first(world, "exits") < 6


@pytest.mark.parametrize("target", ["", "plugin", "netagent"])
def test_after_sigterm_no_attach_begins(target):
    faults = (Fault("slow-link", "nic0", -1, 6), Fault("terminate", target, 1, 10))
    pods = (Pod(0, NIC), Pod(1.5, (Claim("child", "pool"),)))
    world = play(Scenario(nics=1, pods=pods, faults=faults))

    assert "is stopping" in errors(world, 1)
    assert 13 < started_at(world, 1) < 22


def test_a_service_with_nothing_under_way_stops_at_once():
    world = play(Scenario(pods=(Pod(0, NIC),), faults=(Fault("terminate", "", 3, 1),)))

    assert [at < 3.1 for at, words in world.notes if "exits" in words] == [True, True]


@pytest.mark.parametrize(("signalled_at", "exits_by"), [(5, 12.5), (30, 30.1)])
def test_an_attach_that_waits_on_a_dead_link_does_not_keep_a_service(signalled_at, exits_by):
    faults = (Fault("no-carrier", "nic2", 0, 60), Fault("terminate", "", signalled_at, 1))
    world = play(Scenario(nics=3, pods=(Pod(1, NIC, runs_s=100),) * 3, faults=faults))

    assert [at < exits_by for at, words in world.notes if "exits" in words] == [True, True]
    assert 60 < max(started_at(world, position) for position in range(3)) < 65
