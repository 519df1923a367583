"""SIGTERM in the middle of an attach."""

import signal

from tests.support import Driver, wait_for
from tests.support.hurt import HURT

PARTS = ("plugin", "netagent")


def signal_during_a_move(stage, driver):
    stage.order("hold")
    actor = stage.actor()
    stage.wait_moves_held(1)
    actor.pod.wait_event("Failed", "unresolvable CDI devices")
    for part in PARTS:
        driver[part].signal(signal.SIGTERM)
    for part in PARTS:
        driver[part].wait_output("stopping")
    return actor


def test_the_attach_under_way_is_finished_and_its_pod_starts_with_nicbus_gone(stage, node):
    driver = Driver(node, command=HURT).start()
    actor = signal_during_a_move(stage, driver)

    stage.order("")

    assert [driver[part].wait() for part in PARTS] == [0, 0]
    actor.assert_never_bare()
    driver.start()
    stage.end(actor)


def test_a_second_signal_ends_a_service_whose_attach_hangs(stage, node):
    driver = Driver(node, command=HURT).start()
    actor = signal_during_a_move(stage, driver)

    def has_exited():
        driver["netagent"].signal(signal.SIGTERM)
        return not driver["netagent"].running

    wait_for(has_exited)

    assert "on a second signal" in driver["netagent"].output()
    assert "exiting with work unfinished" in driver["netagent"].output()
    assert driver["plugin"].wait() == 0
    assert not actor.starts()
    stage.order("")
    driver.start()
    actor.assert_never_bare()
    stage.end(actor)
