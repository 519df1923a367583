"""The node's end of a pod's own network is no device, even with an empty --filter."""

import json

from tests.support import wait_for

POD_LINK = "it is the node's end of a pod's own network"


def test_a_pods_own_veth_is_never_offered_and_its_start_and_end_write_no_slice(
    cluster, node, driver
):
    node.add_nic("data0")
    wait_for(lambda: cluster.published()["data0"]["attributes"]["dra.net/state"]["string"] == "up")
    before, links = cluster.slices(), set(node.links())

    pod = cluster.start_pod(cluster.claim("data0"))

    (veth,) = set(node.links()) - links
    listed = {one["link"]: one for one in json.loads(driver.cli("devices", "--json").stdout)}
    assert listed[veth]["why_not"] == POD_LINK
    pod.delete()
    assert cluster.slices() == before


def test_other_veths_are_offered_wherever_their_peers_are(cluster, node, driver):
    far = node.add_netns("far")
    node.ip("link add left type veth peer name right", "link set right up")
    first = cluster.start_pod(cluster.claim("left"))
    node.ip(f"link add near type veth peer name eth0 netns {far.name}")

    cluster.wait_published("near")
    second = cluster.start_pod(cluster.claim("right"))

    assert "left" in first.net.links()
    assert "right" in second.net.links()


def test_a_name_that_an_operator_gives_a_pods_namespace_does_not_get_its_veth_offered(
    cluster, node, driver
):
    links = set(node.links())
    pod = cluster.start_pod()
    (veth,) = set(node.links()) - links
    node.sh('touch /run/netns/debug && mount --bind "$1" /run/netns/debug', pod.net.path)

    driver.restart("netagent")

    listed = wait_for(lambda: json.loads(driver.cli("devices", "--json").stdout or "[]"))
    assert [one["why_not"] for one in listed if one["link"] == veth] == [POD_LINK]
    node.ip("netns delete debug")
