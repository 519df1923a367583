"""nicbus's own processes, killed or frozen at the worst times."""

import pytest

from nicbus_lab.workloads import tasks
from tests.support import PARTS, Driver, wait_for
from tests.support.hurt import HURT
from tests.support.stage import ALLOW, LATE


@pytest.mark.parametrize("part", PARTS)
def test_a_process_killed_then_frozen_while_nics_move_in_and_out_costs_none(stage, node, part):
    driver = Driver(node, command=HURT).start()
    leaving = stage.pair()
    for actor in leaving:
        actor.wait_starts()

    for harm in (driver.kill, driver.freeze):
        stage.order("hold")
        for actor in leaving:
            actor.pod.delete(wait=False)
        listed, unlisted = coming = stage.pair()
        stage.wait_moves_held(4)
        harm(part)
        stage.order("")

        plain = stage.plain()
        plain.wait_starts()
        plain.pod.delete(wait=False)
        if part in ("publisher", "events"):  # A pod's life needs neither.
            for actor in coming:
                actor.hurry_once_attached()
                actor.wait_starts()
            stage.wait_home(*(actor.nic for actor in leaving))
        driver.revive()
        driver.wait_ready()
        for actor in coming:
            actor.hurry_once_attached()

        listed.assert_never_bare()
        unlisted.assert_never_bare()
        stage.wait_home(*(actor.nic for actor in leaving))
        for actor in leaving:
            actor.pod.wait_gone()
        leaving = coming

    stage.end(*leaving)


@pytest.mark.parametrize("harm", ["freeze", "stop"], ids=["frozen", "absent"])
def test_a_driver_lost_after_prepare_lets_only_an_unlisted_claim_start_bare(
    stage, allowing_driver, harm
):
    driver = allowing_driver
    with stage.sandboxes_held():
        listed, unlisted = stage.pair()
        plain = stage.plain()
        stage.wait_sandboxes(3)
        getattr(driver, harm)()

    plain.wait_starts()
    assert unlisted.wait_starts() == [False]
    listed.pod.wait_event("Failed", "unresolvable CDI devices dra.net/nic")
    assert not listed.starts()

    driver.revive()

    listed.assert_never_bare()
    unlisted.assert_mended_and_told()
    stage.end(listed, unlisted, plain)


def test_a_pod_is_told_of_a_bare_start_though_the_attach_ended_with_the_plugin_down(
    stage, node, no_start_guard
):
    driver = Driver(node, ALLOW, command=HURT).start()
    stage.order("hold")
    unlisted = stage.actor(listed=False)
    stage.wait_moves_held(1)
    driver.kill("plugin")
    assert unlisted.wait_starts() == [False]
    stage.order("")
    unlisted.wait_whole()

    driver.start("plugin")

    unlisted.assert_mended_and_told()
    stage.end(unlisted)


def test_a_pod_is_told_of_a_bare_start_though_that_container_has_exited_since(
    stage, allowing_driver
):
    driver = allowing_driver
    with stage.sandboxes_held():
        # The container that stays in back-off is one that the runtime does not list.
        unlisted = stage.actor(listed=False, then="[ -e /sys/class/net/net1 ] || exit 1")
        stage.wait_sandboxes(1)
        driver.kill("plugin")
    assert not any(unlisted.wait_starts())
    unlisted.pod.wait_event("BackOff")

    driver.start("plugin")

    unlisted.pod.wait_event(LATE, unlisted.nic)
    assert "net1" in unlisted.pod.net.links()
    stage.end(unlisted)


def test_pods_are_told_of_bare_starts_in_sandboxes_that_ended_with_the_plugin_down(
    stage, node, no_start_guard
):
    driver = Driver(node, ALLOW, "--reconcile-interval=200ms").start()
    whole = stage.actor(listed=False)
    whole.wait_starts()
    whole.kill_sandbox()
    whole.wait_starts(2)
    with stage.sandboxes_held():
        recreated = stage.actor(listed=False)
        job = stage.actor(listed=False, then="exit 1", restartPolicy="Never")
        stage.wait_sandboxes(3)
        driver.kill("plugin")
    assert recreated.wait_starts() == job.wait_starts() == [False]
    wait_for(lambda: job.pod.uid not in {one.pod_uid for one in tasks(node)})
    wait_for(lambda: len(list(node.path("/run/netns").iterdir())) == 2)
    with stage.sandboxes_held():  # So that the plugin finds no live sandbox to mend.
        recreated.kill_sandbox()
        wait_for(lambda: recreated.pod.uid not in {one.pod_uid for one in tasks(node)})

        driver.start("plugin")

        for actor in (recreated, job):
            actor.pod.wait_event(LATE, f"may have run without {actor.nic}")
    assert recreated.wait_starts(2) == [False, True]
    driver.restart("plugin")
    stage.wait_reconciled()
    whole.assert_never_bare()
    assert [event.get("count", 1) for event in recreated.pod.events(LATE)] == [1]
    stage.end(whole, recreated, job)


def test_claims_prepared_before_a_restart_and_its_sync_get_their_nics(stage, node):
    driver = Driver(node, "--reconcile-interval=200ms").start()
    with stage.sandboxes_held():
        pair = stage.pair()
        stage.wait_sandboxes(2)
        driver.restart()
        stage.wait_reconciled()
        assert {f"journal row {actor.claim.uid}" for actor in pair} <= set(stage.leftovers())

    for actor in pair:
        actor.assert_never_bare()
        assert not actor.pod.events("FailedCreatePodSandBox")
    stage.end(*pair)
