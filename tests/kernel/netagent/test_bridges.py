"""A veth into a shared bridge."""

import pytest

from nicbus.bus.messages import Code, Refused
from tests.support import wait_for
from tests.support.agent import allocation

SHARE = '--share=attributes["dra.net/ifName"].StringValue in ["br0", "data1"]'


def bridged(*addresses, **more):
    return {"interface": {"name": "net1", "type": "Bridge", "addresses": list(addresses), **more}}


def picture(host):
    return {name: (link["address"], link["mtu"]) for name, link in host.links().items()}


@pytest.fixture
def agent(host, start_agent):
    host.ip("link add br0 mtu 9000 up type bridge")
    return start_agent(host, SHARE)


def test_an_empty_bridge_is_healthy_and_is_the_same_after_its_pods(host, agent):
    before = picture(host)
    one = agent.start_pod("br0", bridged("2001:db8::1/64", mtu=1400), share_id="a")
    other = agent.start_pod("br0", bridged("2001:db8::2/64"), share_id="b")

    assert one.net.can_ping("2001:db8::2")
    assert [pod.net.links()["net1"]["mtu"] for pod in (one, other)] == [1400, 9000]
    assert picture(host)["br0"] == before["br0"]
    assert not [name for name in agent.devices() if "nb" in name]
    for pod in (one, other):
        agent.end_pod(pod)
    assert picture(host) == before
    assert agent.devices()["br0"].unhealthy is None
    agent.end_pod(agent.start_pod("br0", bridged(), share_id="c"))
    assert agent.failures == []


def test_a_lease_and_a_probe_go_through_the_bridges_uplink(host, agent):
    nic = host.add_nic("data0", mtu=9000)
    host.ip("link set data0 master br0")
    host.switch.add_address("192.0.2.1/24")
    host.switch.dnsmasq("--dhcp-range=192.0.2.100,192.0.2.199")
    before = picture(host)

    pod = agent.start_pod("br0", bridged(dhcp=True), share_id="a")
    assert pod.net.can_ping("192.0.2.1")
    assert list(host.switch.leases().values()) == [pod.status.hardware_address]
    taken = bridged("192.0.2.1/24") | {"ipam": {"conflictDetection": True}}
    with pytest.raises(Refused, match=r"192\.0\.2\.1 is in use"):
        agent.prepare(allocation("br0", taken, share_id="b"))
    agent.end_pod(pod)
    wait_for(lambda: not host.switch.leases(), "the lease to be released")
    assert picture(host) == before

    nic.set_carrier(False)
    wait_for(lambda: agent.devices()["br0"].unhealthy, "a bridge with a dead uplink to say so")


def test_its_rates_and_hairpin_are_set_on_the_right_ends(host, agent):
    said = {"hairpin": True, "ingressRate": 8_000_000, "egressRate": 16_000_000}
    pod = agent.start_pod("br0", bridged(bridge=said), share_id="a")

    [port] = host.ip_json("-d link show master br0")
    assert port["linkinfo"]["info_slave_data"]["hairpin"] is True
    assert "rate 8Mbit" in host.run("tc", "qdisc", "show", "dev", port["ifname"])
    assert "rate 16Mbit" in pod.net.run("tc", "qdisc", "show", "dev", "net1")


def test_with_the_journal_lost_the_veth_is_taken_over_and_removed(host, agent):
    before = picture(host)
    wanted = allocation("br0", bridged("192.0.2.5/24"), share_id="a")
    claim, pod = agent.prepare(wanted), agent.sandbox()
    agent.attach(pod, claim)
    index = pod.net.links()["net1"]["ifindex"]
    agent.driver.kill("netagent")
    host.sh("rm /var/lib/nicbus/journal.db*")
    agent.restart()

    agent.prepare(wanted, claim=claim, running_in=pod.message)

    [attached] = agent.attach(pod, claim)
    assert (attached.adopted, attached.devices[0].ips) == (True, ("192.0.2.5/24",))
    assert pod.net.links()["net1"]["ifindex"] == index
    agent.detach(pod)
    assert picture(host) == before


@pytest.mark.parametrize(
    ("device", "more", "words"),
    [("data1", {}, "is not a Linux bridge"), ("br0", {"vlan": {"id": 7}}, "vlan_filtering")],
)
def test_a_parent_that_cannot_serve_is_refused(host, agent, device, more, words):
    host.add_nic("data1")
    with pytest.raises(Refused, match=words) as refusal:
        agent.prepare(allocation(device, bridged(**more), share_id="a"))
    assert refusal.value.code == Code.INVALID
