"""Changing between the released nicbus and this one while pods have devices."""

import contextlib
import re
import shutil
import signal
import sys

import pytest

from nicbus.base.reasons import Reason
from nicbus_lab import start_guard, workloads
from nicbus_lab.driver import Driver  # Each version must make its own bus config.
from nicbus_lab.workloads import kill_task
from tests.support import release, wait_for
from tests.support.account import Account
from tests.support.stage import SHARE, SHARED

FLAGS = (SHARE, "--reconcile-interval=500ms")
POOL_PEER = "203.0.113.254"
NET1 = {"interface": {"name": "net1"}}
NODE_INDEX = "100::"
NO_GUARD = ("startGuard.create=false", "args.unlistedClaims=refuse")  # The lab has its own.
LOCKS = "ipaddress.kubernetes.io/managed-by=dra.net"


@pytest.fixture
def released(node, commit):
    """The arguments of a Driver that runs the release on the node."""
    folder = node.folder / "release"
    env = {"PYTHONPATH": release.python_path(release.unpack(folder, commit))}
    where = "import nicbus, nicbus_plugin; print(nicbus.__file__, nicbus_plugin.__file__)"
    assert node.run(sys.executable, "-P", "-c", where, env=env).count(str(folder)) == 2
    yield {"env": env, "command": release.NICBUS}
    shutil.rmtree(folder)


def start_pinging(switch, address):
    ping = switch.spawn("busybox", "ping", "-i0.05", address)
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


def start_replica(cluster):
    """A StatefulSet of one pod, whose address is sticky."""
    # Its class reserves the subnet, so that can't be the one that other claims name themselves.
    cluster.switch.add_address("10.101.0.254/24")
    pool = {"subnet": "10.101.0.0/24", "rangeStart": "10.101.0.64", "rangeEnd": "10.101.0.127"}
    config = NET1 | {"ipam": {"sticky": True, "ranges": [pool]}}
    template = cluster.claim(SHARED, class_config=config, template=True)
    labels = {"app": "db"}
    pod = {"metadata": {"labels": labels}, "spec": workloads.pod_spec([template], True, None, {})}
    pod["spec"]["restartPolicy"] = "Always"
    spec = {"selector": {"matchLabels": labels}, "template": pod}
    cluster.api.create({"kind": "StatefulSet", "metadata": {"name": "db"}, "spec": spec})
    return wait_for(lambda: cluster.find_pod("db-0")).wait_running()


def start_in_block(stage):
    """A pod with the one address of its node's block."""
    stage.cluster.switch.add_address("10.100.0.1/30")
    block = {"subnet": "10.100.0.0/24", "perNodePrefix": 30, "gatewayIndex": 1}
    claim = stage.cluster.claim(SHARED, class_config=NET1 | {"ipam": {"ranges": [block]}})
    return stage.cast(claim, SHARED, {"net1": "10.100.0.2"})


def start_overriding(stage, nic, **class_fields):
    """A pod whose claim changes what its class says."""
    claim = stage.cluster.claim(
        nic,
        {"interface": {"name": "net1", "mtu": 1400}},
        class_config={"interface": {"mtu": 1500}, **class_fields},
    )
    return stage.cast(claim, nic, {"net1": stage.address_of(nic)})


def add_nics(stage, count):
    """And a shared link. The switch has an address on the subnet of each."""
    stage.add_shared()
    nics = [stage.add_nic() for _ in range(count)]
    stage.cluster.switch.add_address(f"{POOL_PEER}/24")
    for nic in nics:
        network, _, last = stage.address_of(nic).rpartition(".")
        stage.cluster.switch.add_address(f"{network}.{int(last) + 1}/30")
    return nics


def change_version(stage, old, *flags, **version):
    node = stage.node
    old.stop()
    left = " ".join(stage.leftovers())
    for kind in ("pods/needs/", "pods/accounted/", "/pins/", "/run/cdi/", "journal row"):
        assert kind in left or version, "the release stored too little for this to be a test"
    node.run("rm", "-r", "/run/nicbus/bus")  # An emptyDir, which goes with the pod.
    Driver(node, *FLAGS, *flags, **version).start()


@pytest.mark.parametrize("commit", [release.RELEASE])
@pytest.mark.parametrize("direction", ["upgrade", "rollback"])
def test_running_pods_keep_their_devices_through_a_change_of_version(
    stage, cluster, node, released, direction
):
    is_upgrade = direction == "upgrade"
    old_version, new_version = (released, {}) if is_upgrade else ({}, released)
    # The old version has every right, and the new one only the chart's, kept to this node.
    as_the_chart = f"--kubeconfig={Account(cluster, *NO_GUARD).kubeconfig(node.name)}"
    nics = add_nics(stage, 4)
    old = Driver(node, *FLAGS, **old_version).start()
    # The release had no start guard, and let a claim override its class.
    with start_guard.removed(cluster.api) if is_upgrade else contextlib.nullcontext():
        whole = [stage.actor(nics[0]), stage.actor(nics[1], listed=False)]
        children = [stage.child("203.0.113.1"), stage.child("203.0.113.2", listed=False)]
    overriding = start_overriding(stage, nics[3], **({} if is_upgrade else {"final": False}))
    in_block, plain, replica = start_in_block(stage), stage.plain(), start_replica(cluster)
    running = [*whole, *children, overriding, in_block]
    for actor in running:
        actor.assert_never_bare()
        wait_for(actor.claim.devices)
    # The runtime will list its dead sandbox, which only the run folder shows to have been served.
    whole[1].kill_sandbox()
    whole[1].assert_never_bare(2)
    (sticky,) = (cidr.partition("/")[0] for cidr in replica.net.addresses("net1"))
    addresses = [sticky, *(actor.wanted["net1"] for actor in running)]
    pings = [start_pinging(cluster.switch, address) for address in addresses]
    locked, replica_task = locks(cluster), replica.task("main")
    assert set(locked) == {"203.0.113.1", "203.0.113.2", sticky, "10.100.0.2", NODE_INDEX}

    with stage.sandboxes_held():
        prepared = stage.actor(nics[2], listed=False)
        stage.wait_sandboxes(len([*running, plain, replica, prepared]))
        change_version(stage, old, as_the_chart, **new_version)
        stage.wait_reconciled()

    prepared.assert_never_bare()
    starts = [len(actor.starts()) for actor in running]
    assert starts == [1 + (actor is whole[1]) for actor in running]
    for actor in running:
        kill_task(node, actor.pod.task("main").id)
    for actor, count in zip(running, starts, strict=True):
        actor.assert_never_bare(count + 1)
    assert [lost_pings(ping) for ping in pings] == [set()] * len(pings)
    assert replica.task("main") == replica_task
    assert overriding.pod.net.links()["net1"]["mtu"] == 1400

    # A pod that is older than the start guard gets a new sandbox only if it lists its claim.
    given_new_sandbox = (whole[0], children[0 if is_upgrade else 1], overriding)
    for actor in given_new_sandbox:
        actor.kill_sandbox()
    for actor in given_new_sandbox:
        actor.assert_never_bare(3)
    assert locks(cluster) == locked
    for actor in running:
        (device,) = actor.claim.devices()
        assert device["networkData"]["ips"][0].startswith(f"{actor.wanted['net1']}/")

    replica.delete(wait=False)
    children[0].pod.delete()
    heir = stage.child("203.0.113.1")
    heir.assert_never_bare()
    wait_for(lambda: cluster.find_pod("db-0").uid != replica.uid)
    assert cluster.find_pod("db-0").wait_running().net.addresses("net1") == [f"{sticky}/24"]
    cluster.api.delete("StatefulSet", "db")
    cluster.api.delete("IPAddress", NODE_INDEX)  # A node keeps its index for good.
    stage.end(*running, prepared, heir, plain)
    assert events_of_nicbus(cluster) == []


@pytest.mark.parametrize("commit", [release.EARLIER])
def test_what_an_earlier_version_stored_opens_whole(stage, cluster, node, released):
    (nic,) = add_nics(stage, 1)
    old = Driver(node, *FLAGS, **released).start()
    with start_guard.removed(cluster.api):
        running = [stage.actor(nic, listed=False), stage.child("203.0.113.1")]
    for actor in running:
        actor.assert_never_bare()
    running[0].kill_sandbox()  # The run folder then accounts for a dead sandbox.
    running[0].assert_never_bare(2)

    change_version(stage, old)
    stage.wait_reconciled()

    for actor in running:
        kill_task(node, actor.pod.task("main").id)
    running[0].assert_never_bare(3)
    running[1].assert_never_bare(2)
    stage.end(*running)
    assert (locks(cluster), events_of_nicbus(cluster)) == ({}, [])
