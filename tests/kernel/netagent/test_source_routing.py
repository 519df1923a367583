"""Traffic from a rail's address leaves by that rail."""

import pytest

from tests.support import wait_for
from tests.support.agent import allocation

AFAR, AFAR6 = "203.0.113.9", "2001:db8:f::9"


def rail(name, *addresses, routes=(), **interface):
    link = {"name": name, "addresses": list(addresses), **interface}
    return {"interface": link, "routes": list(routes), "sourceRouting": True}


def start(agent, *allocations):
    pod = agent.sandbox()
    pod.net.ip(
        "link add eth0 up type veth peer name far",
        "link set far up",
        "address add 198.19.0.2/24 dev eth0",
        "address add 2001:db8:e::2/64 dev eth0 nodad",
        "route add default via 198.19.0.1",
        "route add default via 2001:db8:e::1",
    )
    agent.attach(pod, agent.prepare(*allocations))
    return pod.net


def way(net, target, more=""):
    [route] = net.ip_json(f"route get {target} {more}")
    return route["dev"], route.get("gateway")


def test_rails_on_one_subnet_each_send_and_answer_for_themselves(host, agent):
    nics = host.add_nics(["data0", "data1"])
    host.switch.add_address("192.0.2.1/24")
    host.switch.add_address("2001:db8::1/64")
    routes = [
        {"destination": "198.51.100.0/24", "gateway": "192.0.2.1"},
        {"destination": "2001:db8:1::/64", "gateway": "2001:db8::1"},
    ]
    net = start(
        agent,
        *(
            allocation(
                f"data{n}",
                rail(f"rail{n}", f"192.0.2.1{n}/24", f"2001:db8::1{n}/64", routes=routes),
            )
            for n in range(2)
        ),
    )

    for n, nic in enumerate(nics):
        name, four, six = f"rail{n}", f"192.0.2.1{n}", f"2001:db8::1{n}"
        assert way(net, "192.0.2.77", f"from {four}") == (name, None)
        assert (
            way(net, AFAR, f"from {four}") == way(net, AFAR, f"oif {name}") == (name, "192.0.2.1")
        )
        assert way(net, "2001:db8::77", f"from {six}") == (name, None)
        assert way(net, AFAR6, f"from {six}") == (name, "2001:db8::1")
        for own in (four, six):
            assert host.switch.can_ping(own)
            assert host.switch.ip_json(f"neighbour show {own}")[0]["lladdr"] == nic.mac
    assert (way(net, AFAR)[0], way(net, AFAR6)[0]) == ("eth0", "eth0")


def test_inherited_addresses_go_by_the_hosts_gateway_and_with_none_stay_on_the_link(host, agent):
    host.add_nic("data0", "192.0.2.10/24", "2001:db8::10/64")
    host.ip("route add default via 192.0.2.1 table 101")

    net = start(agent, allocation("data0", rail("rail0")))

    assert way(net, AFAR, "from 192.0.2.10") == ("rail0", "192.0.2.1")
    assert way(net, AFAR6, "from 2001:db8::10") == ("rail0", None)
    assert way(net, AFAR)[0] == "eth0"


def test_the_rules_follow_a_lease_that_changes(host, agent):
    def serve(address, router):
        return host.switch.dnsmasq(
            f"--dhcp-range={address},{address}",
            f"--dhcp-option=3,{router}",
            "--dhcp-option=option:T1,2",
            "--dhcp-option=option:T2,3",
            "--dhcp-authoritative",
        )

    host.add_nic("data0", "192.0.2.10/24")
    host.ip(
        "route add 198.51.100.0/24 via 192.0.2.3 table 101",
        "rule add from 192.0.2.10 lookup 101 priority 9",
    )
    host.switch.add_address("192.0.2.1/24")
    server = serve("192.0.2.50", "192.0.2.1")
    net = start(agent, allocation("data0", rail("rail0", dhcp=True)))
    assert way(net, AFAR, "from 192.0.2.50") == ("rail0", "192.0.2.1")

    server.stop()
    host.switch.sh("rm /run/br0.leases")
    serve("192.0.2.60", "192.0.2.2")

    wait_for(lambda: way(net, AFAR, "from 192.0.2.60") == ("rail0", "192.0.2.2"))
    sources = [
        (rule["priority"], rule["src"]) for rule in net.ip_json("rule") if rule["src"] != "all"
    ]
    assert sources == [(9, "192.0.2.60"), (32000, "192.0.2.60")]


def test_with_no_subnet_routes_only_the_links_own_addresses_reach_its_subnets(host, agent):
    host.add_nic("data0")
    host.switch.add_address("192.0.2.1/24")
    host.switch.add_address("2001:db8::1/64")
    config = rail("rail0", "192.0.2.10/24", "2001:db8::10/64") | {"subnetRoutes": False}

    net = start(agent, allocation("data0", config))

    for own, neighbour in (("192.0.2.10", "192.0.2.77"), ("2001:db8::10", "2001:db8::77")):
        assert way(net, neighbour)[0] == "eth0"
        assert way(net, neighbour, f"from {own}") == ("rail0", None)
        assert host.switch.can_ping(own)


def test_a_lease_that_changes_keeps_its_routes_out_of_the_main_table(host, agent):
    def serve(router):
        return host.switch.dnsmasq(
            "--dhcp-range=192.0.2.50,192.0.2.50",
            f"--dhcp-option=121,198.51.100.0/24,{router},0.0.0.0/0,{router}",
            "--dhcp-option=option:T1,2",
            "--dhcp-option=option:T2,3",
            "--dhcp-authoritative",
        )

    def ways():
        targets = ("192.0.2.77", "198.51.100.9")
        return [(way(net, ip)[0], way(net, ip, "from 192.0.2.50")) for ip in targets]

    host.add_nic("data0")
    host.switch.add_address("192.0.2.1/24")
    server = serve("192.0.2.1")
    net = start(agent, allocation("data0", rail("rail0", dhcp=True) | {"subnetRoutes": False}))
    assert ways() == [("eth0", ("rail0", None)), ("eth0", ("rail0", "192.0.2.1"))]

    server.stop()
    serve("192.0.2.2")

    wait_for(lambda: ways() == [("eth0", ("rail0", None)), ("eth0", ("rail0", "192.0.2.2"))])


@pytest.mark.parametrize("source", ["198.51.100.2", "198.51.100.0/28"])
def test_the_hosts_rule_for_its_address_is_for_the_pods(host, agent, source):
    host.add_nic("data0", "198.51.100.2/24")
    host.ip("route add default via 198.51.100.1 table 101", f"rule add from {source} lookup 101")
    before = host.dump("data0")["rules"]

    net = start(agent, allocation("data0", {"interface": {"addresses": ["198.51.100.77/24"]}}))

    assert way(net, AFAR, "from 198.51.100.77") == ("data0", "198.51.100.1")
    assert "198.51.100.2" not in net.run("ip", "rule")
    agent.unprepare(agent.claims()[0].claim)
    assert host.dump("data0")["rules"] == before


def test_with_fallback_and_no_gateway_other_destinations_leave_by_eth0(host, agent):
    host.add_nics(["data0", "data1"])
    routes = [{"destination": "198.51.100.0/24", "gateway": "192.0.2.1"}]
    bare = rail("rail0", "192.0.2.10/24", routes=routes) | {"sourceFallback": True}
    pool = {"ipam": {"ranges": [{"subnet": "198.18.7.0/24", "gateway": "198.18.7.1"}]}}
    routed = rail("rail1", "198.18.7.10/24") | pool | {"sourceFallback": True}

    net = start(agent, allocation("data0", bare), allocation("data1", routed))

    assert way(net, "198.51.100.9", "from 192.0.2.10") == ("rail0", "192.0.2.1")
    assert way(net, AFAR, "from 192.0.2.10") == ("eth0", "198.19.0.1")
    assert way(net, AFAR, "from 198.18.7.10") == ("rail1", "198.18.7.1")
