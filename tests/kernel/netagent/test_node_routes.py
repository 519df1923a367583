"""No claim costs the node a route through another link."""

import itertools

import pytest

from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import AskNetwork
from nicbus.bus.messages import Refused
from tests.support import wait_for
from tests.support.agent import allocation


@pytest.fixture
def host(host):
    host.add_nic("data0", "192.0.2.10/25")
    host.add_nic("data1", "198.51.100.10/24")
    host.add_nic("data2", "192.0.2.138/25")
    return host


def routes(host):
    return sorted(host.run("ip", "-4", "route", "show", "table", "all").splitlines())


def way_to(host, address):
    (found,) = host.ip_json(f"route get {address}")
    return found["dev"], found["prefsrc"]


def test_the_source_of_the_default_route_is_refused_at_prepare_and_at_attach(host, agent):
    claim = agent.prepare(allocation("data0"))
    (default,) = host.ip_json("route show default")
    host.ip(
        f"route replace default via {default['gateway']} dev uplink src 192.0.2.10",
        "address add 198.51.100.77/32 dev data2",
        "route add default via 198.51.100.1 src 198.51.100.77 table 9",
    )
    before = routes(host)

    with pytest.raises(Refused, match="is the source of the node's default route in table 9"):
        agent.prepare(allocation("data2"))
    with pytest.raises(Refused, match="is the source of the node's default route"):
        agent.attach(agent.sandbox(), claim)

    assert routes(host) == before
    wait_for(lambda: agent.devices()["data2"].use == "none")


@pytest.mark.parametrize("table", ["main", "9"])
@pytest.mark.parametrize("way", ["via 198.51.100.1", "nhid 1"])
def test_a_route_whose_source_is_in_a_pod_goes_on_working(host, agent, table, way):
    host.ip(
        "rule add table 9",
        "nexthop add id 1 via 198.51.100.1 dev data1",
        f"route add 203.0.113.0/24 {way} src 192.0.2.10 table {table} metric 5 mtu 1400",
    )
    before = routes(host)

    pod = agent.start_pod("data0")
    assert way_to(host, "203.0.113.5") == ("data1", "198.51.100.10")
    agent.restart()
    agent.end_pod(pod)

    assert routes(host) == before


@pytest.mark.parametrize("order", list(itertools.permutations(["data0", "data2"])))
def test_a_multipath_route_keeps_the_hops_that_stay(host, agent, order):
    hops = "nexthop via 192.0.2.1 weight 3 nexthop via 198.51.100.1 nexthop via 192.0.2.129"
    host.ip(f"route add 203.0.113.0/24 {hops}")
    before = routes(host)

    pods = {name: agent.start_pod(name) for name in ("data0", "data2")}
    assert way_to(host, "203.0.113.5")[0] == "data1"
    agent.end_pod(pods[order[0]])
    assert way_to(host, "203.0.113.5")[0] in ("data1", order[0])
    agent.end_pod(pods[order[1]])

    assert routes(host) == before


def test_a_route_of_the_node_that_overlaps_a_subnet_is_named(host, agent):
    def overlapping(subnet):
        return agent.call(claim_subjects.GET_NETWORK, AskNetwork("data0", subnet)).overlapping_route

    host.ip("route add 10.208.0.0/12 via 192.0.2.1 table 7")
    wait_for(lambda: "data0" in agent.devices(), "the NIC")

    subnets = ("10.208.0.0/16", "10.192.0.0/11", "10.224.0.0/12")
    assert list(map(overlapping, subnets)) == ["10.208.0.0/12", "10.208.0.0/12", ""]
