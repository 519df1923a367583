"""Changing between the released nicbus and this one while pods have devices."""

import re
import shutil
import signal
import sys

import pytest

from nicbus.reasons import Reason
from nicbus_lab.driver import Driver  # Each version must make its own bus config.
from nicbus_lab.workloads import kill_task
from tests.support import release, wait_for
from tests.support.stage import SHARE

FLAGS = (SHARE, "--reconcile-interval=500ms")
POOL_PEER = "203.0.113.254"
LOCKS = "ipaddress.kubernetes.io/managed-by=dra.net"


@pytest.fixture
def released(node):
    """The variables that select the release's code on the node."""
    folder = node.folder / "release"
    env = release.unpack(folder)
    where = "import nicbus, nicbus_plugin; print(nicbus.__file__, nicbus_plugin.__file__)"
    assert node.run(sys.executable, "-P", "-c", where, env=env).count(str(folder)) == 2
    yield env
    shutil.rmtree(folder)


def start_pinging(switch, actor):
    ping = switch.spawn("busybox", "ping", "-i0.05", actor.wanted["net1"])
    ping.wait_output("seq=0 ")
    return ping


def lost_pings(ping):
    ping.signal(signal.SIGINT)
    ping.wait()
    answered = {int(number) for number in re.findall(r"seq=(\d+)", ping.output())}
    sent = int(re.search(r"(\d+) packets transmitted", ping.output())[1])
    return set(range(sent - 1)) - answered  # The last one may have been on its way.


def locks(cluster):
    found = cluster.api.list("IPAddress", labels=LOCKS)
    return {lock["metadata"]["name"]: lock["metadata"]["uid"] for lock in found}


def events_of_nicbus(cluster):
    found = cluster.api.list("Event")
    return [(one["reason"], one["message"]) for one in found if one["reason"] in set(Reason)]


@pytest.mark.parametrize("direction", ["upgrade", "rollback"])
def test_running_pods_keep_their_devices_through_a_change_of_version(
    stage, cluster, node, released, direction
):
    old_env, new_env = (released, {}) if direction == "upgrade" else ({}, released)
    stage.add_shared()
    nics = [stage.add_nic() for _ in range(3)]
    cluster.switch.add_address(f"{POOL_PEER}/24")
    for nic in nics:
        network, _, last = stage.address_of(nic).rpartition(".")
        cluster.switch.add_address(f"{network}.{int(last) + 1}/30")
    old = Driver(node, *FLAGS, env=old_env).start()
    whole = [stage.actor(nics[0]), stage.actor(nics[1], listed=False)]
    children = [stage.child("203.0.113.1"), stage.child("203.0.113.2", listed=False)]
    running, plain = [*whole, *children], stage.plain()
    for actor in running:
        actor.assert_never_bare()
        wait_for(actor.claim.devices)
    # The runtime will list its dead sandbox, which only the run folder shows to have been served.
    whole[1].kill_sandbox()
    whole[1].assert_never_bare(2)
    pings = [start_pinging(cluster.switch, actor) for actor in running]
    locked = locks(cluster)
    assert set(locked) == {"203.0.113.1", "203.0.113.2"}

    with stage.sandboxes_held():
        prepared = stage.actor(nics[2], listed=False)
        stage.wait_sandboxes(len(running) + 2)
        old.stop()
        left = " ".join(stage.leftovers())
        for kind in ("pods/needs/", "pods/accounted/", "/pins/", "/run/cdi/", "journal row"):
            assert kind in left or direction == "rollback"
        node.run("rm", "-r", "/run/nicbus/bus")  # An emptyDir, which goes with the pod.
        Driver(node, *FLAGS, env=new_env).start()
        stage.wait_reconciled()

    prepared.assert_never_bare()
    for actor in running:
        starts = len(actor.starts())
        kill_task(node, actor.pod.task("main").id)
        actor.assert_never_bare(starts + 1)
    assert [lost_pings(ping) for ping in pings] == [set()] * len(running)

    for actor in (whole[0], children[1]):
        actor.kill_sandbox()
    for actor in (whole[0], children[1]):
        actor.assert_never_bare(3)
    assert locks(cluster) == locked
    for actor in running:
        (device,) = actor.claim.devices()
        assert device["networkData"]["ips"][0].startswith(f"{actor.wanted['net1']}/")

    children[0].pod.delete()
    heir = stage.child("203.0.113.1")
    heir.assert_never_bare()
    stage.end(*running, prepared, heir, plain)
    assert events_of_nicbus(cluster) == []
