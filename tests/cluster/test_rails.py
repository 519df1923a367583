"""One request for several devices: names, ranges by device and node, and variables."""

import ipaddress

import pytest

from tests.support import IMAGE, Driver, opaque, request, wait_for

SHARE = '--share=attributes["dra.net/ifName"].StringValue == "shared0"'
LABEL = "dra.net/node-index"


def ranges(*sources, **more):
    return {"interface": {"name": "net1"}, "ipam": {"ranges": list(sources)}, **more}


@pytest.fixture
def label(cluster, node):
    def put(value):
        cluster.api.patch("Node", node.name, {"metadata": {"labels": {LABEL: value}}})

    yield put
    put(None)


def variables(pod, container):
    text = pod.exec("cat", "/proc/1/environ", container=container)
    return dict(entry.split("=", 1) for entry in text.split("\0") if entry.startswith("MY_"))


def test_variables_join_all_requests_and_the_pods_own_win(cluster, node, driver):
    for name, address in (("data10", "192.0.2.10/24"), ("data9", "192.0.2.9/24")):
        node.add_nic(name, address)
    env = {"MY_LINKS": "={interfaces}", "MY_IPS": "{addresses}", "MY_HCAS": "={rdmaDevices}"}
    claim = cluster.claim_devices(
        [request("data10", "a"), request("data9", "b")],
        [opaque({"interface": {"name": "{request}{index}"}, "env": env})],
    )
    base = {"image": IMAGE, "imagePullPolicy": "Never"}
    listing = base | {"resources": {"claims": [{"name": "claim0"}]}}
    own = listing | {"name": "own", "env": [{"name": "MY_IPS", "value": "mine"}]}

    pod = cluster.start_pod(
        claim, containers=[listing | {"name": "main"}, own, base | {"name": "bare"}]
    )

    assert variables(pod, "main") == {"MY_LINKS": "=b0,a0", "MY_IPS": "192.0.2.9,192.0.2.10"}
    assert variables(pod, "own") == {"MY_LINKS": "=b0,a0", "MY_IPS": "mine"}
    assert variables(pod, "bare") == {}


def test_a_container_that_restarts_while_the_plugin_is_down_has_its_variables(
    cluster, node, driver
):
    node.add_nic("data0")
    claim = cluster.claim("data0", {"env": {"MY_LINKS": "{interfaces}"}})
    pod = cluster.start_pod(claim, command="until [ -e /tmp/end ]; do sleep 0.1; done")
    first = pod.task("main")

    driver.kill("plugin")
    pod.attempt("touch", "/tmp/end")

    wait_for(lambda: pod.task("main") != first and variables(pod, "main") == {"MY_LINKS": "data0"})


def test_one_name_for_two_devices_is_refused_before_either_moves(cluster, node, driver):
    node.add_nics(["data0", "data1"])
    claim = cluster.claim(None, {"interface": {"name": "net1"}}, count=2)

    cluster.pod(claim)

    claim.wait_event("ClaimPrepareFailed", "put {index} in it, as in net{index}")
    assert {"data0", "data1"} <= set(node.links())


def test_a_device_that_no_range_matches_waits_for_its_nodes_label(cluster, node, driver, label):
    node.add_nic("data0")
    when = f'node.name == "{node.name}" &&\n node.labels["{LABEL}"] == "3"'
    block = {"subnet": "192.0.2.0/24", "perNodePrefix": 28, "gatewayIndex": 14, "when": when}
    claim = cluster.claim("data0", ranges(block, {"subnet": "198.51.100.0/24", "when": "false"}))
    pod = cluster.pod(claim)
    claim.wait_event("ClaimPrepareFailed", "no range of ipam.ranges matches device data0")

    label("3")

    [cidr] = pod.wait_running().net.addresses("net1")
    assert str(ipaddress.ip_interface(cidr).network) == "192.0.2.48/28"
    assert pod.net.ip_json("route get 192.0.2.200")[0]["gateway"] == "192.0.2.62"


def test_a_nodes_block_is_kept_and_is_not_another_nodes(cluster, node, driver, label):
    def block_of_a_pod():
        pod = cluster.start_pod(cluster.claim("data0", config))
        [cidr] = pod.net.addresses("net1")
        pod.delete()
        return str(ipaddress.ip_interface(cidr).network)

    node.add_nic("data0")
    config = ranges({"subnet": "2001:db8::/62", "perNodePrefix": 64, "gatewayIndex": 1})
    cluster.api.create({"kind": "Node", "metadata": {"name": "other", "labels": {LABEL: "0"}}})
    assert block_of_a_pod() == "2001:db8:0:1::/64"

    cluster.api.delete("Node", "other")
    driver.restart("plugin")
    assert block_of_a_pod() == "2001:db8:0:1::/64"

    label("4")
    claim = cluster.claim("data0", config)
    pod = cluster.pod(claim)
    claim.wait_event("ClaimPrepareFailed", "has the index 4, and ipam.ranges[0] has only 4 blocks")
    label("three")
    claim.wait_event("ClaimPrepareFailed", "is 'three': use a whole number")
    assert not pod.has_started()


def test_ranges_take_their_subnet_and_gateway_from_the_hosts_link(cluster, node):
    node.add_nic("data0", "192.0.2.7/31")
    node.add_nic("shared0", "198.51.100.2/30", "2001:db8:5::2/64")
    node.ip("route add 2001:db8:9::/48 via 2001:db8:5::1")
    Driver(node, SHARE).start()
    to_afar = [{"destination": "203.0.113.0/24"}]
    six = {"fromLink": True, "subnet": "2001:db8::/32"}

    whole = cluster.pod(cluster.claim("data0", ranges({"fromLink": True}, routes=to_afar)))
    child = cluster.pod(
        cluster.claim("shared0", ranges(six, routes=[{"destination": "2001:db8:9::/48"}]))
    )
    none_left = cluster.claim("shared0", ranges({"fromLink": True, "gatewayIndex": 1}))
    cluster.pod(none_left)

    assert whole.wait_running().net.addresses("net1") == ["192.0.2.7/31"]
    assert whole.net.ip_json("route get 203.0.113.1")[0]["gateway"] == "192.0.2.6"
    [route] = child.wait_running().net.ip_json("route get 2001:db8:9::1")
    assert (route["gateway"], route["prefsrc"][:11]) == ("2001:db8:5::1", "2001:db8:5:")
    none_left.wait_event("ClaimPrepareFailed", "it leaves no address in 198.51.100.0/30")
