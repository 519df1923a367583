"""When a node counts as able to serve, and what it may publish when it does not."""

import pytest

from nicbus.bus.messages import Check
from nicbus.kube.objects import Taint
from nicbus.kube.resource_slice import Entry
from nicbus_publisher.offers import NOT_READY, TAINT, restrict
from nicbus_publisher.readiness import NEEDED_CHECKS, Look, Phase, Readiness

WELL, SILENT = Look(), Look(no_answer="nicbus's plugin is not answering")


def phases(look_at, until_s):
    """The phase after each look, with the looks made when it asks for them."""
    readiness, now, seen = Readiness(30, 0), 0.0, {}
    while now < until_s:
        readiness.observe(look_at(now), now)
        seen[now] = readiness.phase
        now += readiness.next_look_s
    return seen


def first(seen, phase):
    return min(at for at, found in seen.items() if found is phase)


@pytest.mark.parametrize("name", NEEDED_CHECKS)
def test_each_needed_check_is_an_obstacle_and_no_other_is(name):
    other = Check(name="api-server", ok=False, message="away")
    assert not Look([other, Check(name=name, ok=True)]).obstacle
    assert "gone" in Look([other, Check(name=name, ok=False, message="gone")]).obstacle


@pytest.mark.parametrize("began", [100.1, 105, 109.9])
def test_an_outage_outlasts_the_grace_after_about_thirty_seconds(began):
    seen = phases(lambda now: SILENT if now >= began else WELL, 200)
    assert 25 <= first(seen, Phase.BROKEN) - began <= 36


def test_restarts_that_are_far_apart_never_add_up():
    seen = phases(lambda now: SILENT if now % 60 >= 45 else WELL, 1000)
    assert set(seen.values()) == {Phase.SERVING, Phase.INTERRUPTED}


def test_a_plugin_that_serves_only_between_its_crashes_uses_up_the_grace():
    seen = phases(lambda now: WELL if now % 7 < 1.5 else SILENT, 100)
    assert first(seen, Phase.SERVING) < first(seen, Phase.BROKEN) < 60


def test_a_start_is_seen_at_once_and_a_serving_node_is_seldom_asked():
    seen = phases(lambda now: WELL if now >= 2 else SILENT, 602)
    assert first(seen, Phase.SERVING) < 2.2
    assert list(seen.values()).count(Phase.SERVING) == 60


def test_dranets_slices_are_not_touched_when_the_plugin_falls_silent():
    readiness = Readiness(0, 0)
    readiness.observe(SILENT, 1)
    assert readiness.may_write(has_foreign_slices=False)
    assert not readiness.may_write(has_foreign_slices=True)
    readiness.observe(Look([Check(name="dranet", ok=False)]), 2)
    readiness.observe(SILENT, 3)
    assert not readiness.may_write(has_foreign_slices=False)


def test_a_node_that_can_not_serve_adds_no_device_and_lifts_no_taint():
    healthy, sick = Entry(name="a"), Taint(key=TAINT, value="NoCarrier", effect="NoSchedule")
    stored = Entry(name="a", taints=(sick,))
    assert restrict(healthy, stored, Phase.SERVING, can_taint=True) == healthy
    assert restrict(healthy, stored, Phase.INTERRUPTED, can_taint=True) == stored
    assert restrict(healthy, stored, Phase.BROKEN, can_taint=True).taints == (NOT_READY, sick)
    assert restrict(healthy, healthy, Phase.BROKEN, can_taint=False) is None
    for phase in (Phase.INTERRUPTED, Phase.BROKEN):
        assert restrict(healthy, None, phase, can_taint=True) is None


def test_after_a_long_silence_one_good_answer_is_not_enough():
    no_runtime = Look([Check(name="nri", ok=False)])
    answers = iter([WELL])
    seen = phases(lambda now: SILENT if now < 70 else next(answers, no_runtime), 100)
    assert Phase.SERVING not in seen.values()

    seen = phases(lambda now: SILENT if now < 70 else WELL, 100)
    assert first(seen, Phase.SERVING) < 71.1
