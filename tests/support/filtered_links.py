"""Tests of policy, forgery and rates on the kinds of link that only a guest's kernel has.

A guest's test module imports those that it runs, and has the fixtures `host` and `agent`.
"""

import pytest

from nicbus.bus.messages import Refused
from nicbus.bus.policy_messages import Rule
from tests.support import packets
from tests.support.firewall import (
    GATEWAY,
    PEER,
    PEER6,
    POD,
    STRANGER,
    STRANGER6,
    Pod,
    arp,
    cable,
    config,
    give_addresses,
    ipv4,
    udp,
)

RULES = {
    "ingress": (Rule("friends"),),
    "egress": (Rule("friends"),),
    "peer_sets": {"friends": (PEER, PEER6)},
}
RATES = {"ingressRate": 8_000_000, "egressRate": 9_000_000}


def only_friends_are_met(pod, **options):
    def flows(*peers):
        inward = [pod.inbound("UDP", peer, 80) for peer in peers]
        return inward + [pod.outbound("TCP", peer, 80) for peer in peers]

    strangers = [(*flow[:4], 81, *flow[5:]) for flow in flows(STRANGER, STRANGER6)]
    pod.expect(flows(PEER, PEER6), strangers, **options)


def cannot_forge(pod, port, link="net1"):
    mac = pod.net.links()[link]["address"]
    dropped = {"ARP": arp(GATEWAY, mac), "IPv4": ipv4(POD, 17, udp(9, 9), mac=mac)}
    pod.expect_frames(port, link=link, dropped=dropped, passing={"own": arp(POD, mac)})
    if link == "bond0":  # Its frames meet the filters of its ports.
        assert not pod.leaves_by_xdp(port, dropped["ARP"], link, wait_s=0.2)
    else:
        assert pod.free_queues(link) == []


@pytest.mark.parametrize("kind", ["IPVLAN", "VLAN"])
def test_a_child_has_its_policy_its_guard_and_its_rates(host, agent, kind):
    port, link = host.add_nic("data0", bridge=None).port, {"type": kind, **RATES}
    if kind == "VLAN":
        host.switch.ip(f"link add link {port} name vlan7 up type vlan id 7")
        port, link = "vlan7", link | {"vlan": {"id": 7}}
    give_addresses(host.switch, port)

    pod = Pod(agent, host, "data0", said=config(link, spoofCheck=True), **RULES)

    only_friends_are_met(pod)
    cannot_forge(pod, port)
    queues = pod.net.run("tc", "qdisc")
    assert ("rate 8Mbit" in queues, "rate 9Mbit" in queues) == (True, True)
    assert pod.net.ip_json("-s link show type ifb")[0]["stats64"]["tx"]["packets"] > 0


def test_a_policy_is_refused_on_an_ipvlan_that_it_could_not_bind(host, agent):
    cable(host)
    with pytest.raises(Refused, match=r"set interface\.ipvlan\.mode to l3 or l2"):
        Pod(agent, host, "data0", said=config({"ipvlan": {"mode": "l3s"}}), ingress=())


def test_a_bond_has_its_policy_and_its_guard_on_whichever_port_is_left(host, agent):
    ports = [host.add_nic(name).port for name in ("data0", "data1")]
    give_addresses(host.switch, "br0")
    said = config({"name": None, "bond": {"name": "bond0"}}, spoofCheck=True)
    pod = Pod(agent, host, "data0", "data1", said=said, **RULES)
    only_friends_are_met(pod)
    cannot_forge(pod, ports[1], "data1")

    host.remove_nic("data0")

    only_friends_are_met(pod)
    cannot_forge(pod, ports[1], "bond0")


def test_each_queue_of_a_nic_is_held_under_an_egress_policy_and_is_free_at_home(host, agent):
    pod = Pod(agent, host, "pci-0000-41-00-0", said=config({"requireCarrier": False}), egress=())
    assert pod.free_queues() == []

    agent.detach(pod.sandbox)

    assert 0 in pod.call(packets.free_queues, "/proc/1/ns/net", "eth0")


def test_a_link_in_a_vrf_has_its_policy(host, agent):
    cable(host)
    pod = Pod(agent, host, "data0", said=config({"vrf": {"name": "blue"}}), **RULES)
    only_friends_are_met(pod, vrf="blue")
