"""The rest of a probe runs while the sandbox is made. The simulator's pods have no volumes."""

import pytest

from nicbus.base.reasons import Reason
from nicbus.bus.claim_subjects import ATTACH, BEGIN_ATTACH
from nicbus_netagent.wire.probe import PROBE_S
from tests.sim.bus import Client
from tests.sim.promises.addresses import Addresses
from tests.sim.promises.bystanders import Bystanders
from tests.sim.promises.reports import Reports
from tests.sim.scenario import FIRST_IN_POOL, POOL_PREFIX, RUNTIMES, Claim, Fault, Pod, Scenario
from tests.sim.stories import addresses_given, events, play, started_at

POOLED, FIXED = (Claim("child", "pool"),), (Claim("child", "fixed"),)
IN_USE = "198.18.9.9 is in use by 02:00:00:00:01:02"
OWNERS = ("address-taken", "address-taken-by-slow-host")


@pytest.fixture
def times_of(monkeypatch):
    """Gives a list that takes the time and the arguments of each call of a check's method."""

    def follow(owner, name):
        calls, original = [], getattr(owner, name)

        def note(checks, *args):
            calls.append((checks.clock.now, *args))
            return original(checks, *args)

        monkeypatch.setattr(owner, name, note)
        return calls

    return follow


@pytest.mark.parametrize("claims", [POOLED, FIXED, (Claim("child", "dhcp"),)], ids=str)
def test_the_kubelet_has_its_answer_before_the_probe_ends(times_of, claims):
    answers, passes = times_of(Reports, "kubelet_call_ended"), times_of(Addresses, "probe_passed")
    world = play(Scenario(pods=(Pod(0, claims),)))

    [(passed_at, *_)] = passes
    assert answers[0][0] < passed_at - PROBE_S / 2
    assert (world.control_plane.pods[0].errors, world.events) == ([], [])


def test_the_kubelet_waits_for_a_probe_whose_link_must_be_restored(times_of):
    answers, passes = times_of(Reports, "kubelet_call_ended"), times_of(Addresses, "probe_passed")
    play(Scenario(pods=(Pod(0, (Claim("child", "on-vlan"),)),)))

    assert answers[0][0] > passes[0][0]


def test_an_early_attach_begins_when_the_probe_has_passed(times_of):
    calls, uses = times_of(Bystanders, "nri_call_ended"), times_of(Addresses, "configured")
    play(Scenario(cni_results=True, pods=tuple(Pod(2 * n, POOLED) for n in range(12))))

    asked_at = {call[2]: call[3] for call in calls if call[1] == "RunPodSandbox"}
    in_order = zip(uses, asked_at.values(), strict=True)
    assert sum(used_at < run_at for (used_at, _), run_at in in_order) >= 3


def test_the_runtimes_call_after_an_early_attach_need_not_ask_netagent(monkeypatch):
    subjects, request = [], Client.request

    def note(client, call, *args):
        subjects.append(call.subject)
        return request(client, call, *args)

    monkeypatch.setattr(Client, "request", note)
    unprobed = (Claim("child", "on-vlan"),)  # Its probe ends before the sandbox is begun.
    world = play(Scenario(cni_results=True, pods=tuple(Pod(2 * n, unprobed) for n in range(12))))

    assert subjects.count(BEGIN_ATTACH.subject) > 6 > subjects.count(ATTACH.subject)
    assert world.events == []


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("owner", OWNERS)
def test_a_pool_address_that_is_in_use_gives_way_to_another(runtime, owner):
    given = set()
    for taken in range(2):
        faults = (Fault(owner, taken, -1, 60),)
        world = play(Scenario(runtime=runtime, pool=2, pods=(Pod(0, POOLED),), faults=faults))

        assert addresses_given(world, "p0") == [f"{POOL_PREFIX}{FIRST_IN_POOL + 1 - taken}"]
        assert started_at(world, 0) < 3
        assert world.events == []
        given.add(sum("locks" in words for _, words in world.notes))
    assert given == {1, 2}  # One of the two met the owner.


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("owner", OWNERS)
def test_a_fixed_address_that_is_in_use_is_an_event_and_no_container(runtime, owner):
    faults = (Fault(owner, "fixed", -1, 31),)
    world = play(Scenario(runtime=runtime, pods=(Pod(0, FIXED),), faults=faults))

    assert events(world, Reason.CLAIM_PREPARE_FAILED) == ["p0-0"]
    assert all(IN_USE in event.message for event in world.events)
    assert 30 < started_at(world, 0) < 38


@pytest.mark.parametrize("seed", range(6))
def test_the_runtime_waits_for_no_second_probe(times_of, seed):
    calls = times_of(Bystanders, "nri_call_ended")
    faults = (Fault("address-taken-by-slow-host", "fixed", -1, 60),)
    play(Scenario(seed, cdi=False, unlisted="allow", pods=(Pod(0, FIXED),), faults=faults))

    first, *later = (ended_at - began_at for ended_at, _, _, began_at in calls)
    assert first < 2 * PROBE_S
    assert len(later) > 3
    assert max(later) < PROBE_S / 4


@pytest.mark.parametrize("program", ["plugin", "netagent"])
@pytest.mark.parametrize("fault", ["kill", "terminate"])
def test_a_crash_during_the_probe_leads_to_no_unprobed_address(times_of, program, fault):
    owner = Fault("address-taken-by-slow-host", "fixed", -1, 11)
    answers = times_of(Reports, "kubelet_call_ended")
    scenario = Scenario(cni_results=True, pods=(Pod(0, FIXED),), faults=(owner,))
    zero = play(scenario).when(0)
    answered_at = answers[0][0] - zero

    for after_s in (-0.005, 0.001, 0.05, 0.1, 0.15, 0.25):
        faults = (owner, Fault(fault, program, answered_at + after_s, 0.1))
        world = play(Scenario(cni_results=True, pods=(Pod(0, FIXED),), faults=faults))
        assert 10 < started_at(world, 0) < 30
