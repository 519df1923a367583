"""Pods that end badly or mistreat their NICs, and NICs that fail."""

import re
import time
from types import SimpleNamespace

import grpc

from nicbus_lab.soak.audit import plugin_is_ok
from nicbus_lab.workloads import TASKS, kill_task, tasks
from nicbus_plugin.pb import dra_pb2 as dra
from tests.support import Driver, wait_for
from tests.support.hurt import HURT
from tests.support.stage import ALLOW, LATE

MEDDLE = (
    "ip link set net1 down; ip address flush dev net1; "
    "ip link set net1 address 02:00:00:00:00:26 mtu 1280 promisc on; "
    "ip link set net1 name mine; ip address add 203.0.113.9/24 dev mine"
)


def test_a_sandbox_that_dies_is_recreated_with_its_nic(stage, driver):
    pair = stage.pair()
    for actor in pair:
        actor.pod.wait_running()

    for actor in pair:
        actor.kill_sandbox()

    for actor in pair:
        actor.assert_never_bare(2)
    assert sum("/pins/" in one for one in stage.leftovers()) == 2
    stage.end(*pair)


def test_what_a_workload_does_to_its_link_reaches_neither_the_node_nor_the_next_pod(stage, driver):
    meddler = stage.actor(then=MEDDLE)
    wait_for(lambda: meddler.pod.net.addresses("mine") == ["203.0.113.9/24"])

    meddler.pod.delete(wait=False)
    heir = stage.actor(meddler.nic)

    heir.assert_never_bare()
    assert heir.pod.net.links()["net1"]["address"] == stage.node.nics[heir.nic].mac
    stage.end(heir)


def test_a_nic_outlives_its_namespace_and_a_destroyed_one_is_withdrawn(
    stage, cluster, node, driver
):
    first, unplugged = stage.pair()
    for actor in (first, unplugged):
        actor.pod.wait_running()
    driver.kill()

    node.remove_nic(unplugged.nic)
    del stage.pictures[unplugged.nic]
    for actor in (first, unplugged):
        actor.pod.delete(wait=False)
    wait_for(lambda: not list(node.path("/run/netns").iterdir()), "the namespaces to go")
    assert first.nic not in node.links()
    driver.start()

    stage.end(first, unplugged)
    wait_for(lambda: set(cluster.published()) == {first.nic})


def test_after_a_forced_deletion_the_next_claim_waits_for_the_nic_and_keeps_it(stage, node):
    Driver(node, command=HURT).start()
    first = stage.actor()
    first.pod.wait_running()
    stage.order("hold")

    first.pod.delete(force=True)
    second = stage.actor(first.nic, listed=False)

    second.claim.wait_event(
        "ClaimPrepareFailed", f"/{first.claim.name}; the pod starts once it is free"
    )
    assert not second.starts()
    stage.order("")
    second.assert_never_bare()
    assert f"journal row {first.claim.uid}" not in stage.leftovers()
    stage.end(second)


def test_a_deleted_claim_is_dropped_only_once_its_sandbox_is_dead(stage, node):
    Driver(node, "--reconcile-interval=200ms").start()
    actor = stage.actor()
    actor.pod.wait_running()
    sandbox = actor.pod.net
    node.stop("kubelet")  # So that no unprepare comes.
    stale_pin = "/run/nicbus/pins/stale"
    node.sh('touch "$1" && mount --bind "$2" "$1"', stale_pin, sandbox.path)

    actor.pod.delete(force=True)
    actor.claim.delete()
    stage.wait_reconciled()

    assert stale_pin not in stage.leftovers()
    assert f"journal row {actor.claim.uid}" in stage.leftovers()
    actor.wait_whole()

    sandbox.delete()

    stage.end()


def test_a_deleted_pods_nic_returns_once_nothing_runs_though_its_sandbox_is_never_stopped(
    stage, node
):
    Driver(node, "--reconcile-interval=2s").start()
    dead, running = stage.pair()
    for actor in (dead, running):
        actor.pod.wait_running()
    sandbox, doomed = dead.pod.net, [one for one in tasks(node) if one.pod_uid == dead.pod.uid]
    node.stop("kubelet")

    for actor in (running, dead):
        actor.pod.delete(force=True)
    for task in sorted(doomed, key=lambda one: not one.container):
        kill_task(node, task.id)

    stage.wait_home(dead.nic)
    assert "net1" not in sandbox.run("ip", "link")
    running.wait_whole()


def test_a_nic_without_carrier_is_tainted_and_gets_no_pod_until_it_has_one(stage, cluster, driver):
    nic = stage.add_nic()
    cluster.wait_published(nic)

    stage.node.nics[nic].set_carrier(False)

    (taint,) = wait_for(lambda: cluster.published()[nic]["taints"])
    assert taint["effect"] == "NoSchedule"
    actor = stage.actor(nic)
    actor.pod.wait_event("FailedScheduling", "cannot allocate all claims")
    assert "allocation" not in actor.claim.status()

    stage.node.nics[nic].set_carrier(True)

    actor.assert_never_bare()
    assert not cluster.published()[nic].get("taints")
    stage.end(actor)


def test_after_a_corrupt_journal_running_pods_are_taken_over_and_their_nics_return(
    stage, node, driver
):
    actor = stage.actor(listed=False)
    actor.pod.wait_running()
    driver.kill("netagent")
    node.sh("cd /var/lib/nicbus; rm journal.db-*; echo not a database, by any means >journal.db")

    driver.start("netagent")

    wait_for(lambda: actor.pod.name in driver.cli("status").stdout)
    actor.assert_never_bare()
    actor.pod.delete()
    wait_for(lambda: node.addresses(actor.nic) == [f"{stage.address_of(actor.nic)}/30"])
    assert not actor.pod.events(LATE)
    wait_for(stage.leftovers, until=lambda left: not left)


def test_a_claim_allocated_anew_gives_its_next_pod_the_new_nic_after_a_restart_too(
    stage, cluster, node, driver
):
    old, new = stage.add_nic(), stage.add_nic()
    claim = cluster.claim(None, {"interface": {"name": "net1"}})
    cluster.wait_published(old, new)
    first = stage.cast(claim, old, {"net1": stage.address_of(old)})
    first.pod.wait_running()
    api_server = cluster.control_plane.daemons["kube-apiserver"]

    # The kubelet never unprepares the claim, as the second pod has it before the first has ended.
    with stage.sandboxes_held():
        node.nics[old].set_carrier(False)
        wait_for(lambda: cluster.published()[old]["taints"])
        driver.freeze("netagent")  # Or reconciling might drop the old allocation.
        first.pod.delete(force=True)
        wait_for(lambda: "allocation" not in claim.status())
        second = stage.cast(claim, new, {"net1": stage.address_of(new)})
        stage.wait_sandboxes(2)
        node.nics[old].set_carrier(True)
        wait_for(node.path(f"/run/nicbus/pods/needs/{second.pod.uid}.json").exists)
        # With no API server the new plugin can't learn of the old allocation by reconciling.
        api_server.freeze()
        restarted_at = time.time()
        driver.restart("plugin", wait=False)
        driver.thaw("netagent")
        wait_for(lambda: plugin_is_ok(node, "nri", restarted_at))
    wait_for(lambda: second.pod.uid in {task.pod_uid for task in tasks(node)}, "its sandbox")
    api_server.thaw()

    second.assert_never_bare()
    stage.end(second)


def stray_unprepare(node, actor):
    """The kubelet sends them for a claim's earlier pod, whose first try failed. Gives the error."""
    claim = dra.Claim(namespace=actor.claim.namespace, name=actor.claim.name, uid=actor.claim.uid)
    socket = node.path("/var/lib/kubelet/plugins/dra.net/dra.sock")

    with grpc.insecure_channel(f"unix:{socket}") as channel:
        call = channel.unary_unary(
            "/k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin/NodeUnprepareResources"
        )
        answer = call(dra.NodeUnprepareResourcesRequest(claims=[claim]).SerializeToString(), 45)

    return dra.NodeUnprepareResourcesResponse.FromString(answer).claims[claim.uid].error


def test_stray_unprepares_are_refused_while_a_pod_starts_and_while_it_runs(stage, node, driver):
    with stage.sandboxes_held():
        actor = stage.actor()
        stage.wait_sandboxes(1)
        for _ in range(2):
            assert f"{actor.pod.name} has joined claim" in stray_unprepare(node, actor)

    actor.assert_never_bare()
    assert f"in use by pod {actor.pod.namespace}/{actor.pod.name}" in stray_unprepare(node, actor)
    assert "net1" in actor.pod.net.links()
    actor.claim.wait_event("ClaimUnprepareFailed", "stays Terminating")
    stage.end(actor)


def test_a_stray_unprepare_leaves_a_pod_its_nic_while_it_shuts_down(stage, cluster, node, driver):
    claim = cluster.claim(nic := stage.add_nic())
    pod = cluster.start_pod(claim, command="trap '' TERM; sleep 3600 & wait; wait")
    net = pod.net
    cluster.api.request("DELETE", cluster.api.path("Pod", pod.name), {"gracePeriodSeconds": 600})
    cluster.start_pod()  # By then the plugin's watch has told of the deletion.

    assert "in use by pod" in stray_unprepare(node, SimpleNamespace(claim=claim))

    assert nic in net.links()
    kill_task(node, pod.task("main").id)
    pod.wait_gone()
    stage.end()


def test_a_pod_that_completes_at_once_is_not_taken_for_its_claims_next(stage, cluster, driver):
    nic = stage.add_nic()
    cluster.pod(cluster.claim(nic), command="true", restartPolicy="Never").wait_phase("Succeeded")
    stage.wait_home(nic)
    metrics = driver.http_get("/metrics")[1]
    counts = re.findall(r'"UnprepareResourceClaims",status="(\w+)"} ([1-9])', metrics)
    assert counts == [("success", "1")]


def test_a_pod_that_joins_a_claim_while_it_is_being_unprepared_starts(stage, node):
    Driver(node, command=HURT).start()
    first = stage.actor()
    first.pod.wait_running()
    stage.order("hold")
    first.pod.delete(force=True)
    wait_for(lambda: not list(node.path("/run/netns").iterdir()), "the sandbox to go")

    second = stage.cast(first.claim, first.nic, first.wanted)
    wait_for(lambda: second.pod.events("FailedCreatePodSandBox") + second.pod.events("Failed"))
    stage.order("")

    second.assert_never_bare()
    stage.end(second)


def test_an_unprepare_that_a_claims_next_pod_overtook_does_not_cost_that_pod_its_nic(
    stage, node, no_start_guard
):
    driver = Driver(node, ALLOW, "--reconcile-interval=200ms").start()
    first = stage.actor()
    first.pod.wait_running()
    driver.freeze("netagent")
    first.pod.delete(force=True)
    wait_for(lambda: not list(stage.node.path("/run/netns").iterdir()), "the sandbox to go")
    driver.freeze("plugin")
    second = stage.cast(first.claim, first.nic, first.wanted, listed=False)
    assert second.wait_starts() == [False]

    driver.thaw("plugin")
    driver["plugin"].wait_output("closed the NRI connection")
    driver.thaw("netagent")

    second.assert_mended_and_told()
    stage.wait_reconciled()
    second.wait_whole()
    stage.end(second)


def test_the_plugin_connects_though_a_hung_shim_makes_the_runtimes_list_slow(stage, node):
    driver = Driver(node).start()
    plain = stage.plain()
    plain.pod.wait_running()
    pause = node.path(f"{TASKS}/{plain.pod.task().id}/init.pid").read_text()
    shim = node.path(f"/proc/{pause}/stat").read_text().split()[3]
    node.sh('kill -STOP "$1"', shim)
    try:
        driver.restart("plugin")

        actor = stage.actor()

        actor.assert_never_bare()
    finally:
        node.sh('kill -CONT "$1"', shim)
    stage.end(actor, plain)
