"""A macvlan on a subnet of the node's own, with a fixed MAC, DHCP and multicast."""

import pytest

from tests.support import wait_for
from tests.support.agent import allocation

SHARE = '--share=attributes["dra.net/ifName"].StringValue in ["lan0", "br0"]'
NODE, NEIGHBOUR, ETH0 = "192.0.2.10", "192.0.2.77", "10.244.1.2"
RANGE = "--dhcp-range=192.0.2.100,192.0.2.200,1h"
MAC = "02:00:00:00:00:77"


@pytest.fixture
def agent(host, start_agent):
    host.add_nic("lan0", f"{NODE}/24")
    host.switch.add_address("192.0.2.1/24")
    return start_agent(host, SHARE)


def start(agent, config, device="lan0", share="a"):
    pod = agent.sandbox()
    pod.net.ip(
        "link add eth0 up type veth peer name other",
        "link set other up",
        f"address add {ETH0}/24 dev eth0",
        "route add default via 10.244.1.1",
    )
    config = config | {"interface": {"name": "net1", **config["interface"]}}
    pod.claim = agent.prepare(allocation(device, config, share_id=share))
    pod.status = agent.attach(pod, pod.claim)[0].devices[0]
    return pod


def way(pod, target):
    [route] = pod.net.ip_json(f"route get {target}")
    return route["dev"], route.get("gateway")


@pytest.mark.parametrize("interface", [{"addresses": ["192.0.2.5/24"]}, {"dhcp": True}])
def test_a_macvlan_on_the_nodes_subnet_reaches_the_node_by_eth0(host, agent, interface):
    host.switch.dnsmasq(RANGE)
    pod = start(agent, {"interface": interface})
    assert way(pod, NODE) == ("eth0", "10.244.1.1")
    assert way(pod, NEIGHBOUR) == ("net1", None)
    assert way(pod, f"{NEIGHBOUR} from {ETH0}") == ("eth0", "10.244.1.1")


def test_a_pod_on_the_nodes_bridge_talks_to_it_there_and_answers_its_probes_by_eth0(host, agent):
    host.ip("link add br0 up type bridge", "address add 198.51.100.10/24 dev br0")
    pod = start(agent, {"interface": {"type": "Bridge", "addresses": ["198.51.100.5/24"]}}, "br0")
    assert way(pod, "198.51.100.10") == ("net1", None)
    assert way(pod, f"198.51.100.10 from {ETH0}") == ("eth0", "10.244.1.1")


def test_a_multicast_route_is_on_the_link_though_the_pool_has_a_gateway(agent):
    config = {
        "interface": {"addresses": ["192.0.2.5/24"]},
        "ipam": {"ranges": [{"subnet": "192.0.2.0/24", "gateway": "192.0.2.1"}]},
        "routes": [{"destination": "224.0.0.0/4"}, {"destination": "203.0.113.0/24"}],
    }
    pod = start(agent, config)
    assert way(pod, "224.0.0.251") == ("net1", None)
    assert way(pod, "203.0.113.9") == ("net1", "192.0.2.1")


def test_a_pod_with_a_fixed_mac_gets_its_lease_again_after_a_lost_release(host, agent):
    host.switch.dnsmasq(RANGE)
    config = {"interface": {"dhcp": True, "hardwareAddr": MAC, "dhcpHostname": "hub"}}
    first = start(agent, config)
    host.switch.ip(f"link set {host.nics['lan0'].port} nomaster")
    agent.end_pod(first)
    host.switch.ip(f"link set {host.nics['lan0'].port} master br0")

    second = start(agent, config, share="b")

    assert second.status.ips == first.status.ips
    [lease] = host.switch.read("/run/br0.leases").splitlines()
    assert lease.split()[1:4] == [MAC, second.status.ips[0].partition("/")[0], "hub"]


def test_a_server_in_a_pod_on_the_same_parent_gives_a_lease_and_gets_it_back(host, agent):
    server = start(agent, {"interface": {"addresses": ["192.0.2.2/24"]}})
    options = ("--no-daemon", "--conf-file=/dev/null", "--port=0", "--no-ping", "--bind-interfaces")
    dnsmasq = server.net.spawn(
        "dnsmasq", *options, "--interface=net1", "--dhcp-leasefile=/run/pod.leases", RANGE
    )
    dnsmasq.wait_output("sockets bound")
    links_before = set(host.links())

    client = start(agent, {"interface": {"dhcp": True}}, share="b")

    assert client.net.can_ping("192.0.2.2")
    assert client.status.ips[0].partition("/")[0] in host.read("/run/pod.leases")
    agent.end_pod(client)
    wait_for(lambda: not host.read("/run/pod.leases"), "the release")
    assert set(host.links()) == links_before
