"""Providers on the real cluster. The stand-ins listen on the node's own loopback."""

import pytest

from tests.support import Driver, wait_for
from tests.support.provider_servers import Azure, Webhook, endpoints

BLUE = {"profile": "example.com/blue"}


@pytest.fixture
def webhook(node):
    with Webhook(machine=node) as webhook:
        yield webhook


def test_a_webhook_gives_an_attribute_an_mtu_and_a_profiles_address(cluster, node, webhook):
    node.add_nic("data0")
    before = node.dump("data0")
    webhook.documents[Webhook.ATTRIBUTES] |= {
        "example.com/firmware": {"version": "1.2.3"},
        "example.com/not-a-name": {"int": 1},
    }
    Driver(node, "--cloud-provider-hint=webhook", f"--webhook-url={webhook.url}").start()

    attributes = cluster.wait_published("data0")["data0"]["attributes"]
    assert attributes["example.com/firmware"] == {"version": "1.2.3"}
    selector = {"cel": {"expression": 'device.attributes["example.com"].rail == 3'}}
    pod = cluster.start_pod(cluster.claim(None, BLUE, selectors=[selector]))

    assert pod.net.links()["data0"]["mtu"] == 1400
    assert pod.net.addresses("data0") == ["192.0.2.1/29"]
    assert pod.net.ip_json("route show 198.51.100.0/24")[0]["dev"] == "data0"
    wait_for(lambda: "example.com/not-a-name" in cluster.kubectl("describe", "node", node.name))

    pod.delete()
    wait_for(lambda: not webhook.leases, "the profile to be released")
    assert node.dump("data0") == before


def test_profiles_give_addresses_from_a_range_and_are_released_after_an_outage(
    cluster, node, webhook
):
    node.add_nics(["data0", "data1", "data2"])
    flags = ("--profile-provider=webhook", f"--webhook-url={webhook.url}")
    driver = Driver(node, *flags).start()
    cluster.wait_published("data0", "data1", "data2")

    claims = [cluster.claim(link, BLUE) for link in ("data0", "data1")]
    misspelt = cluster.claim("data2", {"profile": "example.com/bleu"})
    first, second, refused = (cluster.pod(claim) for claim in (*claims, misspelt))
    [one] = first.wait_running().net.addresses("data0")
    [two] = second.wait_running().net.addresses("data1")
    assert {one, two} == {"192.0.2.1/29", "192.0.2.2/29"}
    assert first.can_ping(two.removesuffix("/29"))
    misspelt.wait_event("ClaimPrepareFailed", "404: unknown profile example.com/bleu")
    assert not refused.has_started()

    webhook.stop()
    first.delete()
    claims[0].wait_event("ReleaseFailed", "connection refused")
    assert "data0" in node.links()
    driver.kill("plugin", "netagent")
    webhook.start()
    driver.start()

    wait_for(lambda: list(webhook.leases.values()) == [two], "the first address to be released")


def test_a_clouds_attributes_reach_the_slice_and_its_routes_the_pod(cluster, node):
    with Azure(machine=node) as azure:
        azure.add_nic(node.add_nic("data0", "192.0.2.10/24").mac)
        urls = ",".join(f"{name}={url}" for name, url in endpoints(azure.url).items())
        Driver(node, "--cloud-provider-hint=", f"--metadata-endpoints={urls}").start()
        cluster.wait_published("data0")

        azure.add_nic("02:00:00:00:00:77", "198.51.100.0/24")
        node.add_nic("data1", "198.51.100.10/24", mac="02:00:00:00:00:77")
        attributes = cluster.wait_published("data1")["data1"]["attributes"]
        assert attributes["azure.dra.net/vmSize"] == {"string": "Standard_Demo_v1"}
        pod = cluster.start_pod(cluster.claim("data1"))

    [route] = pod.net.ip_json("route get 203.0.113.1 from 198.51.100.10")
    assert (route["gateway"], route["dev"], route["table"]) == ("198.51.100.1", "data1", "101")
