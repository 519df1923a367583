"""Ordinary events that take the plugin and netagent together: lost links, refusals, new owners."""

import time

import grpc

from nicbus_lab import containerd2
from nicbus_lab.image import IMAGE
from nicbus_lab.soak.audit import plugin_is_ok
from nicbus_lab.workloads import kill_task
from nicbus_plugin.pb import dra_pb2 as dra
from tests.support import Driver, wait_for
from tests.support.stage import SHARE, SHARED, Stage

# It ends with 0 on SIGTERM, which lets the pod go on.
INIT = {
    "name": "init",
    "image": IMAGE,
    "imagePullPolicy": "Never",
    "command": ["sh", "-c", "trap 'exit 0' TERM; sleep 3600 & wait"],
}


def conditions(claim):
    (device,) = claim.devices()
    return {one["type"]: one["status"] for one in device["conditions"]}


def wait_conditions(claim, status):
    wanted = {"Ready": status, "NetworkReady": status}
    wait_for(lambda: conditions(claim), until=lambda got: wanted.items() <= got.items())


def prepare(node, claim):
    """Ask as the kubelet does, but with less patience. Gives the error."""
    asked = dra.Claim(namespace=claim.namespace, name=claim.name, uid=claim.uid)
    socket = node.path("/var/lib/kubelet/plugins/dra.net/dra.sock")
    with grpc.insecure_channel(f"unix:{socket}") as channel:
        call = channel.unary_unary("/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/NodePrepareResources")
        try:
            answer = call(dra.NodePrepareResourcesRequest(claims=[asked]).SerializeToString(), 5)
        except grpc.RpcError as error:
            raise ConnectionError(error) from None
    return dra.NodePrepareResourcesResponse.FromString(answer).claims[claim.uid].error


def test_after_a_loss_containers_wait_until_the_device_is_back_and_attached_again(stage, node):
    nic = stage.add_nic()
    stage.add_shared()
    driver = Driver(node, SHARE).start()
    starting = [
        stage.actor(nic, listed=False, initContainers=[INIT]),
        stage.child("203.0.113.1", initContainers=[INIT]),
    ]
    running = stage.child("203.0.113.2")
    running.assert_never_bare()
    for actor in starting:
        wait_for(lambda: actor.pod.attempt("pidof", "sleep", container="init").stdout)  # noqa: B023
    lost = [node.nics[nic], node.nics[SHARED]]

    node.remove_nic(nic, SHARED)

    for actor in (*starting, running):
        wait_conditions(actor.claim, "False")
    for actor in starting:
        actor.pod.attempt("kill", "1", container="init")
    for actor in starting:
        actor.pod.wait_event("Failed", "dra.net")
        assert not actor.starts()

    driver.freeze("netagent")  # Or it could take the NIC before the test has seen it.
    for one in lost:
        node.add_nic(one.name, *one.addresses, mtu=one.mtu, mac=one.mac)
        stage.pictures[one.name] = node.dump(one.name)
    driver.thaw("netagent")

    for actor in (*starting, running):
        actor.pod.wait_event("NetworkDeviceReattached", actor.nic)
        actor.assert_never_bare()
        wait_conditions(actor.claim, "True")
    assert len(running.starts()) == 1
    stage.end(*starting, running)


def test_a_claim_that_is_not_progressing_leaves_its_address_to_a_pod_that_can_use_it(
    stage, cluster, node
):
    stage.add_shared()
    nic = stage.add_nic()
    Driver(node, SHARE).start()
    addresses = [f"203.0.113.{number}" for number in (1, 2, 3)]
    no_way = {"routes": [{"destination": "192.0.2.0/24", "gateway": "198.51.100.99"}]}
    too_wide = stage.pool_claim(addresses[0], {"interface": {"name": "net1", "mtu": 9000}})
    sibling = cluster.claim(nic, {"interface": {"name": "net2", "mtu": 1}})
    stuck = [
        cluster.pod(too_wide),
        cluster.pod(stage.pool_claim(addresses[1]), sibling),
        cluster.pod(stage.pool_claim(addresses[2], no_way)),
    ]
    too_wide.wait_event("ClaimPrepareFailed", "interface.mtu")
    sibling.wait_event("ClaimPrepareFailed", "interface.mtu")
    stuck[2].wait_event("NetworkDeviceAttachFailed", "192.0.2.0/24")

    valid = [stage.child(address) for address in addresses]

    for actor in valid:
        actor.assert_never_bare()
    assert not any(pod.has_started() for pod in stuck)
    for pod in stuck:
        pod.delete(wait=False)
    for pod in stuck:
        pod.wait_gone()
    assert {f"IPAddress {address}" for address in addresses} <= set(stage.leftovers())
    stage.end(*valid)


def test_a_live_sandbox_keeps_its_nic_though_its_claim_is_allocated_anew_across_a_restart(
    stage, cluster, node, driver
):
    old = stage.add_nic()
    claim = cluster.claim(None, {"interface": {"name": "net1"}})
    first = stage.cast(claim, old, {"net1": stage.address_of(old)})
    first.pod.wait_running()
    net = first.pod.net
    new = stage.add_nic()
    cluster.wait_published(old, new)
    taint = {"key": "lab.test/old", "effect": "NoSchedule"}
    selector = {"driver": "dra.net", "device": cluster.published()[old]["name"]}
    rule = {"deviceSelector": selector, "taint": taint}
    cluster.api.create({"kind": "DeviceTaintRule", "metadata": {"name": "old"}, "spec": rule})

    node.stop("kubelet")  # Or the sandbox would outlive its pod by only 2 s.
    driver.kill("plugin")
    first.pod.delete(force=True)
    wait_for(lambda: "allocation" not in claim.status())
    second = stage.cast(claim, new, {"net1": stage.address_of(new)})
    wait_for(lambda: "allocation" in claim.status())
    driver.start("plugin", wait=False)

    wait_for(lambda: prepare(node, claim), until=lambda error: first.pod.name in error)
    assert net.addresses("net1") == [f"{stage.address_of(old)}/30"]

    node.start("kubelet")

    second.assert_never_bare()
    stage.wait_home(old)
    stage.end(second)


def test_containers_restart_in_sandboxes_that_an_older_containerd_made(make_cluster):
    cluster = make_cluster()
    (node,) = cluster.nodes
    stage, driver = Stage(cluster, node), Driver(node, "--reconcile-interval=200ms").start()
    pair = stage.pair()
    for actor in pair:
        actor.pod.wait_running()

    node.commands["containerd"][0] = str(containerd2.require())
    node.restart("containerd")
    restarted_at = time.time()
    driver.restart("plugin")
    wait_for(lambda: plugin_is_ok(node, "nri", restarted_at))
    assert "containerd 2." in driver["plugin"].output()
    stage.wait_reconciled()

    for actor in pair:
        kill_task(node, actor.pod.task("main").id)
    for actor in pair:
        actor.assert_never_bare(2)
    stage.end(*pair)


def test_a_claim_that_is_reserved_for_a_pod_group_is_served_like_any_other(stage, cluster, driver):
    nic = stage.add_nic()
    device = cluster.wait_published(nic)[nic]["name"]
    claim = cluster.claim(nic, {"interface": {"name": "net1"}})
    result = {"request": "nic", "driver": "dra.net", "pool": stage.node.name, "device": device}
    config = [{"source": "FromClaim", **claim.get()["spec"]["devices"]["config"][0]}]
    group = {"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": "job", "uid": "g-1"}
    status = {"allocation": {"devices": {"results": [result], "config": config}}}
    cluster.api.patch(
        "ResourceClaim", claim.name, {"status": status | {"reservedFor": [group]}}, part="status"
    )

    # Kubelet 1.34 knows no groups, and prepares only a claim that is reserved for the pod too.
    actor = stage.cast(claim, nic, {"net1": stage.address_of(nic)}, listed=False)
    actor.assert_never_bare()
    cluster.api.patch(
        "ResourceClaim", claim.name, {"status": {"reservedFor": [group]}}, part="status"
    )
    driver.kill("plugin")
    stage.node.run("rm", "-r", "/run/nicbus/pods")  # So that the claim is read again.
    driver.start("plugin")
    actor.kill_sandbox()

    actor.assert_never_bare(2)
    wait_conditions(claim, "True")
    actor.pod.delete()
    stage.wait_home(nic)
    wait_for(claim.devices, "the status to go with the pod", until=lambda left: not left)
    # The pod's record stays for two minutes, in case the plugin dies before that write.
    wait_for(stage.leftovers, until=lambda left: all(actor.pod.uid in one for one in left))
