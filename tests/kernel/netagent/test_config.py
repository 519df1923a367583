"""What a pod finds on its NIC."""

import pytest

from nicbus.bus.messages import Code, Refused
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.netlink import Netlink
from tests.support import wait_for
from tests.support.agent import allocation
from tests.support.nics import add_rich_nic, settled_dump


def routes(net, family="-4"):
    return net.run("ip", family, "route", "show", "table", "all")


def with_cluster_network(agent):
    """A sandbox with what a CNI plugin gives it."""
    sandbox = agent.sandbox()
    sandbox.net.ip(
        "link add eth0 type veth peer name far",
        "link set far up",
        "link set eth0 up",
        "address add 198.19.0.2/24 dev eth0",
        "address add 2001:db8:c::2/64 dev eth0 nodad",
        "route add default via 198.19.0.1",
        "route add ::/0 via 2001:db8:c::1",
    )
    return sandbox


def test_a_pod_inherits_addresses_routes_rules_and_neighbours_whole(host, agent):
    add_rich_nic(host)
    pod = agent.start_pod("data0", {"interface": {"name": "net1"}})

    assert {"192.0.2.10/24", "192.0.2.11/24", "2001:db8:1::10/64"} <= set(pod.status.ips)
    assert {"192.0.2.10/24", "2001:db8:3::10/64"} <= set(pod.net.addresses("net1"))
    v4, v6 = routes(pod.net), routes(pod.net, "-6")
    assert (
        "198.51.100.0/25 via 192.0.2.1 dev net1 proto babel src 192.0.2.11 metric 5 mtu 1400" in v4
    )
    assert "198.51.100.128/25 via 203.0.113.77 dev net1 onlink initcwnd 20" in v4
    assert "198.51.100.0/24 via 192.0.2.1 dev net1 table 120" in v4
    assert "203.0.113.128/26 via 192.0.2.7 dev net1" in v4
    assert "2001:db8:8::/64 via 2001:db8:1::1 dev net1 src 2001:db8:1::10 metric 99 pref high" in v6
    assert (v4.count("192.0.2.0/24"), v6.count("2001:db8:1::/64")) == (1, 1)
    rules = pod.net.run("ip", "rule")
    assert "from 192.0.2.10 fwmark 0x7 lookup 120" in rules
    assert "not from all to 203.0.113.64/26 oif net1 lookup 70000" in rules
    neighbours = pod.net.run("ip", "neighbour", "show", "nud", "permanent")
    assert "192.0.2.50 dev net1 lladdr 02:00:00:00:00:50" in neighbours
    assert "2001:db8:1::50 dev net1 lladdr 02:00:00:00:00:51 router" in neighbours


def test_a_pod_with_its_own_addresses_inherits_the_routes_but_not_their_sources(host, agent):
    add_rich_nic(host)
    pod = agent.start_pod("data0", {"interface": {"addresses": ["192.0.2.99/24"]}})
    assert pod.net.addresses("data0") == ["192.0.2.99/24"]
    assert "198.51.100.0/25 via 192.0.2.1 dev data0 proto babel metric 5" in routes(pod.net)


def test_an_unnumbered_link_has_no_address(host, agent):
    host.add_nic("data0", "192.0.2.10/24")
    pod = agent.start_pod("data0", {"interface": {"addressing": "Unnumbered"}})
    assert pod.net.addresses("data0") == []
    assert "192.0.2" not in routes(pod.net)


def test_link_settings_take_effect(host, agent):
    host.add_nic("data0")
    interface = {
        "name": "net1",
        "mtu": 4321,
        "hardwareAddr": "02-00-00-00-00-AB",
        "gsoMaxSize": 70000,
        "groMaxSize": 71000,
        "gsoIPv4MaxSize": 72000,
        "groIPv4MaxSize": 73000,
        "arpIgnore": 2,
        "arpAnnounce": 1,
        "forwarding": True,
        "arpNotify": True,
        "addrGenMode": 1,
    }
    features = {"tcp-segmentation-offload": False, "gro": True, "large-receive-offload": False}
    before = settled_dump(host)
    pod = agent.start_pod("data0", {"interface": interface, "ethtool": {"features": features}})

    link = pod.net.ip_json("-d link show net1")[0]
    assert (link["mtu"], link["address"]) == (4321, "02:00:00:00:00:ab")
    assert (link["gso_max_size"], link["gro_max_size"]) == (70000, 71000)
    assert ipv4_sizes(pod.net, "net1") == (72000, 73000)
    settings = ("ipv4/conf/net1/arp_ignore", "ipv4/conf/net1/arp_announce")
    settings += ("ipv4/conf/net1/forwarding", "ipv6/conf/net1/forwarding")
    settings += ("ipv4/conf/net1/arp_notify", "ipv6/conf/net1/addr_gen_mode")
    assert [pod.net.read(f"/proc/sys/net/{key}").strip() for key in settings] == list("211111")
    offloads = pod.net.run("ethtool", "-k", "net1")
    assert "tcp-segmentation-offload: off" in offloads
    assert "generic-receive-offload: on" in offloads

    agent.end_pod(pod)
    assert settled_dump(host) == before
    assert ipv4_sizes(host, "data0") == (65536, 65536)


def ipv4_sizes(net, name):
    """Debian 12's `ip` is too old to show these."""
    with net.entered(), Netlink() as route:
        link = links.get(route, name)
    return link.gso_ipv4_max_size, link.gro_ipv4_max_size


def test_routes_go_in_whatever_their_order(host, agent):
    host.add_nic("data0")
    config = {
        "interface": {"addresses": ["192.0.2.5/32", "2001:db8:1::5/128"]},
        "routes": [
            {"destination": "198.51.100.0/24", "gateway": "192.0.2.1", "source": "192.0.2.5"},
            {
                "destination": "2001:db8:9::/64",
                "gateway": "2001:db8:1::1",
                "source": "2001:db8:1::5",
            },
            {"destination": "192.0.2.1/32", "scope": 253},
            {"destination": "2001:db8:1::1/128", "scope": 253},
        ],
        "neighbors": [{"destination": "192.0.2.1", "hardwareAddr": "02:00:00:00:00:01"}],
    }
    pod = agent.start_pod("data0", config)
    assert "198.51.100.0/24 via 192.0.2.1 dev data0 src 192.0.2.5" in routes(pod.net)
    assert "2001:db8:9::/64 via 2001:db8:1::1 dev data0 src 2001:db8:1::5" in routes(pod.net, "-6")
    assert "02:00:00:00:00:01 PERMANENT" in pod.net.run("ip", "neighbour")


def test_two_pods_talk_through_a_router_pod_by_rules_and_tables(host, agent):
    for bridge, names in (("left", ("a0", "r0")), ("right", ("b0", "r1"))):
        host.switch.add_bridge(bridge)
        for name in names:
            host.add_nic(name, bridge=bridge)

    def end(device, own, far):
        config = {
            "interface": {"addresses": [f"{own}.2/24"]},
            "routes": [{"destination": f"{far}.0/24", "gateway": f"{own}.1", "table": 100}],
            "rules": [{"priority": 10, "destination": f"{far}.0/24", "table": 100}],
        }
        return agent.start_pod(device, config)

    sides = [
        allocation(name, {"interface": {"addresses": [cidr], "forwarding": True}})
        for name, cidr in (("r0", "192.0.2.1/24"), ("r1", "198.51.100.1/24"))
    ]
    agent.attach(agent.sandbox(), agent.prepare(*sides))
    a, _ = end("a0", "192.0.2", "198.51.100"), end("b0", "198.51.100", "192.0.2")
    assert a.net.can_ping("198.51.100.2")
    assert "198.51.100" not in a.net.run("ip", "route")


def test_a_default_route_from_the_config_or_the_host_stays_behind_the_pods_own(host, start_agent):
    agent = start_agent(host, "--uplinks=uplink")
    host.add_nic("data0", "192.0.2.10/24", "2001:db8:1::10/64")
    host.add_nic("data1", "198.51.100.10/24", "2001:db8:2::10/64")
    host.ip("route add ::/0 via 2001:db8:1::1 metric 100", "route append default via 192.0.2.1")
    asked = [
        {"destination": "0.0.0.0/0", "gateway": "198.51.100.1"},
        {"destination": "::/0", "gateway": "2001:db8:2::1"},
    ]
    sandbox = with_cluster_network(agent)
    agent.attach(
        sandbox, agent.prepare(allocation("data0"), allocation("data1", {"routes": asked}))
    )

    assert routes(sandbox.net).count("default via") == 3
    assert routes(sandbox.net, "-6").count("default via") == 3
    for far in ("203.0.113.1", *(f"2001:db8:f::{n}" for n in range(1, 5))):
        assert "dev eth0" in sandbox.net.run("ip", "route", "get", far)


def test_an_advertised_route_does_not_displace_the_pods_default(host, agent):
    host.add_nic("data0")
    host.write("/proc/sys/net/ipv6/conf/data0/accept_ra", "0")
    host.switch.write("/proc/sys/net/ipv6/conf/br0/disable_ipv6", "0")
    host.switch.add_address("2001:db8:1::1/64")
    host.switch.dnsmasq(
        "--dhcp-range=2001:db8:1::,ra-only",
        "--ra-param=br0,high,4",
        "--dhcp-range=192.0.2.0,static",
    )
    sandbox = with_cluster_network(agent)
    agent.attach(sandbox, agent.prepare(allocation("data0")))

    wait_for(
        lambda: "dev data0 proto ra" in sandbox.net.run("ip", "-6", "route", "show", "default"),
        "an advertised default route",
    )
    assert "dev eth0" in sandbox.net.run("ip", "route", "get", "2001:db8:f::1")


def test_ipv6_is_turned_on_for_the_link_in_a_pod_that_has_it_off(host, agent):
    host.add_nic("data0", "2001:db8:1::10/64")
    sandbox = agent.sandbox()
    sandbox.net.write("/proc/sys/net/ipv6/conf/all/disable_ipv6", "1")
    agent.attach(sandbox, agent.prepare(allocation("data0")))
    assert sandbox.net.addresses("data0") == ["2001:db8:1::10/64"]
    assert "tentative" not in sandbox.net.run("ip", "address", "show", "data0", "scope", "global")


def test_a_nic_called_eth0_goes_beside_the_pods_own_and_the_name_eth0_is_refused(host, agent):
    host.add_nic("eth0", "192.0.2.10/24")
    before = settled_dump(host, "eth0")
    sandbox = with_cluster_network(agent)

    claim = agent.prepare(allocation("eth0", {"interface": {"name": "eth0"}}))
    with pytest.raises(Refused, match='name is "eth0"'):
        agent.attach(sandbox, claim)
    assert host.dump("eth0") == before
    agent.unprepare(claim)

    claim = agent.prepare(allocation("eth0"))
    assert agent.attach(sandbox, claim)[0].devices[0].interface_name == "net1"
    assert sandbox.net.addresses("net1") == ["192.0.2.10/24"]
    agent.unprepare(claim)
    assert settled_dump(host, "eth0") == before


def test_faults_that_depend_on_the_device_are_all_named_at_once(host, agent):
    host.add_nic("data0")
    config = {
        "interface": {"mtu": 70000, "hardwareAddr": "02:00:00:00:00:00:00:01"},
        "ethtool": {"features": {"tcp-segmentaton-offload": False}},
        "vf": {"vlan": 3},
    }
    with pytest.raises(Refused) as refusal:
        agent.prepare(allocation("data0", config))
    assert refusal.value.code == Code.INVALID
    for words in ("mtu is 70000", "have 6 bytes", "tcp-segmentation-offload", "not an SR-IOV VF"):
        assert words in refusal.value.message
    assert agent.claims() == ()


def test_the_nodes_own_address_and_mac_are_refused(host, agent):
    host.add_nic("data0")
    address, mac = host.addresses("uplink")[0], host.links()["uplink"]["address"]
    for interface in ({"addresses": [address]}, {"hardwareAddr": mac}):
        with pytest.raises(Refused, match="the node's own, on uplink"):
            agent.prepare(allocation("data0", {"interface": interface}))
