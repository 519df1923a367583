"""A node offers only what it can deliver now."""

import json
from contextlib import ExitStack

from tests.cluster.test_publisher import Rig
from tests.support import Driver, wait_for
from tests.support.stand_ins import devices

CONTROL_FILE = "/run/control/hold"
SHORT_GRACE = "--not-ready-grace=2s"


def shown(driver, link):
    """The link's row in `nicbus devices`."""
    rows = json.loads(driver.cli("devices", "--json").stdout or "[]")
    return {row["link"]: row for row in rows}[link]


def taints(cluster, link):
    return [taint["key"] for taint in cluster.published()[link].get("taints", ())]


def wait_unschedulable(pod):
    wait_for(lambda: pod.status()["conditions"][0]["reason"] == "Unschedulable")


def test_a_pending_pod_is_not_bound_until_the_kubelet_knows_the_plugin(cluster, node):
    node.add_nic("data0")
    pod = cluster.pod(cluster.claim("data0"))
    node.write(CONTROL_FILE, "")
    driver = Driver(node, env={"REGISTER_CONTROL_FILE": CONTROL_FILE}).start(wait=False)

    wait_for(lambda: "registration is held" in shown(driver, "data0")["why_not"])
    assert cluster.slices() == []
    node.run("rm", CONTROL_FILE)

    assert "data0" in pod.wait_running().net.links()
    assert not pod.events("FailedPrepareDynamicResources")


def test_a_link_that_appears_during_a_restart_waits_and_the_others_stay(cluster, node, driver):
    node.add_nic("data0")
    cluster.wait_published("data0")

    driver.kill("plugin")
    node.add_nic("data1")

    wait_for(lambda: "plugin is not answering" in shown(driver, "data1")["why_not"])
    assert list(cluster.published()) == ["data0"]
    assert taints(cluster, "data0") == []
    driver.start("plugin")
    cluster.wait_published("data0", "data1")


def test_devices_are_tainted_while_netagent_is_frozen(cluster, node):
    node.add_nic("data0")
    driver = Driver(node, SHORT_GRACE).start()
    cluster.wait_published("data0")

    driver.freeze("netagent")

    wait_for(lambda: taints(cluster, "data0") == ["dra.net/not-ready"])
    pod = cluster.pod(cluster.claim("data0"))
    wait_unschedulable(pod)
    assert "netagent is not answering" in shown(driver, "data0")["notes"][0]

    def messages():
        return [e["message"] for e in cluster.api.events("Node", node.name, "DevicesUnavailable")]

    wait_for(lambda: any("netagent is not answering" in message for message in messages()))

    driver.thaw("netagent")
    assert "data0" in pod.wait_running().net.links()


def test_a_publisher_that_starts_on_a_broken_node_taints_what_it_finds(cluster, node, driver):
    node.add_nic("data0")
    cluster.wait_published("data0")
    driver.freeze("plugin", "netagent")
    driver.kill("nats", "publisher")

    driver.start("publisher", flags=[SHORT_GRACE], wait=False)

    wait_for(lambda: taints(cluster, "data0") == ["dra.net/not-ready"])
    driver.revive()
    wait_for(lambda: taints(cluster, "data0") == [])


def test_wiped_slices_stay_away_until_a_kubelet_has_registered_the_plugin(cluster, node, driver):
    node.add_nic("data0")
    cluster.wait_published("data0")

    node.stop("kubelet")
    cluster.api.delete("ResourceSlice")  # A kubelet does so as it starts.

    wait_for(lambda: "the kubelet is not connected" in shown(driver, "data0")["why_not"])
    assert cluster.slices() == []
    pod = cluster.pod(cluster.claim("data0"))
    node.start("kubelet")
    assert "data0" in pod.wait_running().net.links()
    assert not pod.events("FailedPrepareDynamicResources")


def test_where_taints_are_dropped_a_broken_nodes_devices_are_withdrawn(make_cluster):
    with ExitStack() as stack:
        rig = Rig(make_cluster(nodes=0, feature_gates=False), stack)
        rig.start(devices(2), SHORT_GRACE)
        rig.wait_pool(devices(2))

        rig.plugin.check("nri", False, "NRI is off")

        rig.wait_pool([])
        assert "NRI is off" in rig.verdicts()["nic000"].why_not
        assert rig.wait_event("DevicesUnavailable")
        rig.plugin.check("nri", True)
        rig.wait_pool(devices(2))
