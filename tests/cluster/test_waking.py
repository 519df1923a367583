"""Pods that wait for nicbus, under a kubelet that lets its usual minute pass before a retry."""

import pytest

from nicbus_lab.cluster import Cluster
from nicbus_lab.soak.delays import nri_calls
from tests.support import Driver, tidy, wait_for
from tests.support.stage import SHARE, SHARED

WOKEN = "dra.net/woken-at"
NOT_PREPARED = "FailedPrepareDynamicResources"


@pytest.fixture(scope="module")
def patient_cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(patient_cluster, show_logs, request):
    patient_cluster.use_namespace(f"test{request.node.location[1]}")
    before = tidy.Baseline(patient_cluster)
    show_logs(patient_cluster)
    yield patient_cluster
    before.restore()


def was_woken(actor):
    return WOKEN in actor.pod.get()["metadata"].get("annotations", {})


def test_a_pod_that_waited_for_the_node_is_bound_only_once_it_can_be_prepared(stage, node):
    actor = stage.actor()
    actor.pod.wait_event("FailedScheduling")

    Driver(node).start()

    actor.assert_never_bare()
    assert not actor.pod.events(NOT_PREPARED)
    stage.end(actor)


def test_pods_that_met_a_restart_of_the_plugin_are_woken(stage, cluster, driver):
    nics = [stage.add_nic() for _ in range(3)]
    running = stage.actor(nics[0])
    running.pod.wait_running()
    cluster.wait_published(*nics)
    driver.stop("plugin")
    waiting = [stage.actor(nics[1]), stage.actor(nics[2], listed=False)]
    for actor in waiting:
        actor.pod.wait_event(NOT_PREPARED)

    driver.start("plugin")

    for actor in waiting:
        actor.assert_never_bare()
        assert was_woken(actor)
    assert not was_woken(running)
    stage.end(running, *waiting)


def test_pods_on_a_dormant_parent_keep_no_call_waiting_and_are_woken_when_it_is_up(stage, node):
    stage.add_shared()
    node.ip(f"link set {SHARED} mode dormant state dormant")
    driver = Driver(node, SHARE, "--link-ready-timeout=2m").start()
    slow = [stage.child(f"203.0.113.{n + 1}", listed=n % 2 == 0) for n in range(6)]
    for actor in slow:
        actor.pod.wait_event("Failed")

    plain = stage.plain()
    plain.wait_starts()

    # Waiting for the link would cost each pod two such calls. A loaded machine may cost a few.
    assert wait_for(lambda: nri_calls(driver)).over_1_s < len(slow)
    assert not any(actor.starts() for actor in slow)
    sandboxes = [actor.pod.task().id for actor in slow]

    node.ip(f"link set {SHARED} mode default state up")

    for actor in slow:
        actor.assert_never_bare()
        assert was_woken(actor)
    assert [actor.pod.task().id for actor in slow] == sandboxes
    stage.end(*slow, plain)
