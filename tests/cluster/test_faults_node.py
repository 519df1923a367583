"""Restarts of what nicbus depends on: containerd, the kubelet, the API server and the node."""

import json
import sys
import time

from nicbus_lab.kube_config import API_ADDRESS
from nicbus_lab.soak.audit import plugin_is_ok
from tests.support import Driver, relay, wait_for
from tests.support.stage import ALLOW

CONTROL_FILE = "/run/control/hold"


def running_pair(stage):
    pair = stage.pair()
    for actor in pair:
        actor.pod.wait_running()
    return pair


def test_pods_older_than_a_containerd_restart_keep_their_nics_and_give_them_back(
    stage, node, driver
):
    kept, recreated = running_pair(stage)

    node.restart("containerd")
    driver.wait_ready()
    recreated.kill_sandbox()
    newer = stage.actor(listed=False)

    recreated.assert_never_bare(2)
    newer.assert_never_bare()
    kept.assert_never_bare()
    assert len(kept.starts()) == 1
    stage.end(kept, recreated, newer)


def test_after_a_kubelet_restart_the_slices_return_and_pods_come_and_go(
    stage, cluster, node, driver
):
    recreated, kept = running_pair(stage)
    wiped = {one["metadata"]["uid"] for one in cluster.slices()}

    node.restart("kubelet")

    wait_for(lambda: {one["metadata"]["uid"] for one in cluster.slices()} - wiped, "new slices")
    cluster.wait_published(kept.nic, recreated.nic)
    recreated.kill_sandbox()
    newer = stage.actor(listed=False)
    recreated.assert_never_bare(2)
    newer.assert_never_bare()
    kept.assert_never_bare()
    assert len(kept.starts()) == 1
    stage.end(kept, recreated, newer)


def test_a_pod_that_slips_by_while_only_the_plugins_api_path_is_silent_is_mended(
    stage, cluster, node, no_start_guard
):
    path = node.spawn(sys.executable, "-P", relay.__file__, "6443", API_ADDRESS, "443")
    path.wait_output("listening")
    config = json.loads(cluster.kubeconfig.read_text())
    relayed = {"server": "https://127.0.0.1:6443", "insecure-skip-tls-verify": True}
    config["clusters"][0]["cluster"] = relayed
    node.write("/run/relayed.kubeconfig", json.dumps(config))
    driver = Driver(node, ALLOW, "--reconcile-interval=200ms")
    driver.start("plugin", flags=["--kubeconfig=/run/relayed.kubeconfig"]).start()
    first = stage.actor()
    first.pod.wait_running()
    path.freeze()

    second = stage.cast(first.claim, first.nic, first.wanted, listed=False)
    assert second.wait_starts() == [False]
    first.pod.delete()
    stage.wait_reconciled()
    path.thaw()

    second.assert_mended_and_told()
    stage.end(second)


def test_with_the_api_server_away_and_nicbus_restarted_prepared_and_plain_pods_start(
    stage, cluster, node, driver
):
    with stage.sandboxes_held():
        pair, plain = stage.pair(), stage.plain()
        stage.wait_sandboxes(3)
        cluster.control_plane.stop("kube-apiserver")
        restarted_at = time.time()
        driver.restart(wait=False)
        wait_for(lambda: plugin_is_ok(node, "nri", restarted_at) and plugin_is_ok(node, "netagent"))

    plain.wait_starts()
    assert [actor.wait_starts() for actor in pair] == [[True], [True]]

    cluster.control_plane.start("kube-apiserver")
    for actor in pair:
        assert wait_for(actor.claim.devices)[0]["networkData"]["interfaceName"] == "net1"
    stage.end(*pair, plain)


def test_after_a_reboot_pods_wait_for_the_driver_and_their_nics_then_start_by_themselves(
    stage, cluster, node, driver
):
    deleted = stage.actor()
    listed, unlisted = running_pair(stage)
    deleted.pod.wait_running()
    slow = node.nics[unlisted.nic]

    node.reboot(hold=["kubelet"])
    node.remove_nic(slow.name)
    deleted.pod.delete(force=True)
    deleted.claim.delete()
    stage.pictures = {nic: node.dump(nic) for nic in node.nics}
    node.write(CONTROL_FILE, "")
    node.start("kubelet")
    Driver(node, env={"REGISTER_CONTROL_FILE": CONTROL_FILE}).start(wait=False)

    for actor in (listed, unlisted):
        actor.pod.wait_event("FailedPrepareDynamicResources", "not registered")
        assert len(actor.starts()) == 1
    node.run("rm", CONTROL_FILE)

    listed.assert_never_bare(2)
    unlisted.claim.wait_event("ClaimPrepareFailed", f"{slow.name} is missing")
    assert len(unlisted.starts()) == 1
    node.add_nic(slow.name, *slow.addresses, mtu=slow.mtu, mac=slow.mac)

    unlisted.assert_never_bare(2)
    stage.end(listed, unlisted)
    assert node.addresses(slow.name) == list(slow.addresses)
