"""An operator changes links and classes under running pods, and watches with kubectl."""

import pytest

from nicbus_lab import workloads
from tests.support import Driver, wait_for

SHARE = '--share=attributes["dra.net/ifName"].StringValue in ["shared0", "br0"]'
GATEWAY = "192.0.2.1"


def network(first, gateway=GATEWAY, **interface):
    pool = {"subnet": "192.0.2.0/24", "gateway": gateway}
    pool |= {"rangeStart": f"192.0.2.{first}", "rangeEnd": f"192.0.2.{first + 9}"}
    return {"interface": {"name": "net1", **interface}, "ipam": {"ranges": [pool]}}


def ready(claim):
    """True, or the reason why not. None until the claim has a status."""
    conditions = (one for device in claim.devices() for one in device.get("conditions", ()))
    states = (
        one["status"] == "True" or one["reason"] for one in conditions if one["type"] == "Ready"
    )
    return next(states, None)


def taints(cluster, link):
    return [taint["value"] for taint in cluster.published()[link].get("taints", ())]


@pytest.fixture
def driver(cluster, node):
    node.switch.add_address(f"{GATEWAY}/24")
    node.add_nic("shared0")
    node.add_nic("data0")
    make_bridge(node)
    driver = Driver(node, SHARE, "--verify-interval=1s").start()
    cluster.wait_published("shared0", "br0")
    return driver


def make_bridge(node):
    node.ip("link add br0 up type bridge", "link set data0 master br0")


def test_pods_are_told_of_changes_to_their_parents_and_pass_traffic_again(cluster, node, driver):
    bridged = cluster.claim("br0", class_config=network(10, type="Bridge"))
    stacked = cluster.claim("shared0", class_config=network(20))
    on_bridge, on_nic = (pod.wait_running() for pod in list(map(cluster.pod, (bridged, stacked))))

    node.ip("link delete br0")
    on_bridge.wait_event("NetworkDeviceUnhealthy", "has gone from the node")
    wait_for(lambda: ready(bridged) == "DeviceMissing")
    make_bridge(node)
    on_bridge.wait_event("NetworkDeviceReattached")
    wait_for(lambda: ready(bridged) is True)
    assert on_bridge.can_ping(GATEWAY)

    [port] = (name for name in node.links() if name.startswith("nbv"))
    node.ip(f"link set {port} nomaster")
    on_bridge.wait_event("NetworkDeviceRepaired", "back on br0")
    assert on_bridge.can_ping(GATEWAY)

    node.ip("link set shared0 down")
    on_nic.wait_event("NetworkDeviceUnhealthy", "shared0 is down")
    wait_for(lambda: (taints(cluster, "shared0"), ready(stacked)) == (["LinkDown"], "LinkDown"))
    node.ip("link set shared0 name lan", "link set lan up")
    renamed = cluster.wait_published("lan")["lan"]
    assert (renamed["name"], renamed["allowMultipleAllocations"]) == ("shared0", True)
    wait_for(lambda: (taints(cluster, "lan"), ready(stacked)) == ([], True))
    later = cluster.start_pod(cluster.claim("lan", class_config=network(30)))
    assert later.can_ping(on_nic.net.addresses("net1")[0].partition("/")[0])


def test_a_taint_lifts_with_its_classs_mistake_and_no_pod_can_set_it(cluster, node, driver):
    def checked(gateway):
        return network(10, gateway) | {"verify": {"gateway": True}}

    def claim():
        return cluster.claim_devices([workloads.request("shared0", class_name="checked")])

    cluster.api.create(workloads.device_class("checked", checked("192.0.2.111")))
    stuck = cluster.pod(claim())
    stuck.wait_event("NetworkUnreachable", "gateway 192.0.2.111 does not answer")
    wait_for(lambda: taints(cluster, "shared0") == ["Unreachable"])
    driver.restart("netagent")
    driver.restart("plugin")
    waiting = cluster.pod(mended := claim())
    waiting.wait_event("FailedScheduling", "cannot allocate all claims")
    assert taints(cluster, "shared0") == ["Unreachable"]

    config = [workloads.opaque(checked(GATEWAY))]
    cluster.api.patch("DeviceClass", "checked", {"spec": {"config": config}})

    assert waiting.wait_running().can_ping(GATEWAY)
    stuck.wait_event("NetworkUnreachable", "Its DeviceClass has changed")
    waiting.net.ip("link set net1 down")
    waiting.wait_event("NetworkUnreachable", "the pod has set its interface down")
    wait_for(lambda: ready(mended) == "InterfaceDown")
    assert taints(cluster, "shared0") == []
