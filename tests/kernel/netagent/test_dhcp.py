"""DHCP through netagent's bus, against dnsmasq."""

import socket

import pytest

from nicbus.bus.messages import Refused
from tests.support import wait_for
from tests.support.agent import allocation
from tests.support.nics import settled_dump

RANGE = "--dhcp-range=192.0.2.100,192.0.2.104,2m"
QUICK = ("--dhcp-option=option:T1,3", "--dhcp-option=option:T2,30")
DHCP = {"interface": {"name": "net1", "dhcp": True}}


@pytest.fixture
def switch(host):
    host.switch.add_address("192.0.2.1/24")
    return host.switch


def picture(host):
    """A link gets its default qdisc when it first comes up, and keeps it."""
    found = settled_dump(host)
    del found["qdiscs"], found["link"]["qdisc"]
    return found


def acks(server):
    return server.output().count("DHCPACK(")


def wait_for_renewal(server):
    seen = acks(server)
    wait_for(lambda: acks(server) > seen, "a renewal")


def routes(pod):
    rows = pod.net.ip_json("-4 route")
    return [(row["dst"], row.get("gateway"), row["dev"]) for row in rows if row["dst"] != "lo"]


def with_cluster_network(agent, config):
    claim, pod = agent.prepare(allocation("data0", config)), agent.sandbox()
    pod.net.ip(
        "link add name eth0 up type veth peer name cni0",
        "link set cni0 up",
        "address add 203.0.113.2/24 dev eth0",
        "route add default via 203.0.113.1",
    )
    agent.attach(pod, claim)
    return pod


@pytest.mark.parametrize("up", [True, False], ids=["link up", "link down"])
def test_the_lease_is_taken_at_prepare_with_the_pods_mac_and_the_host_is_left_alone(
    host, switch, agent, up
):
    switch.add_address("2001:db8:1::1/64")
    switch.dnsmasq(RANGE, *["--enable-ra", "--dhcp-range=2001:db8:1::,ra-only"] * (not up))
    host.add_nic("data0", up=up)
    before, mac = picture(host), "02:00:00:00:00:19"

    claim = agent.prepare(allocation("data0", {"interface": {"dhcp": True, "hardwareAddr": mac}}))

    ((address, holder),) = wait_for(switch.leases).items()
    assert holder == mac
    assert picture(host) == before

    pod = agent.sandbox()
    assert agent.attach(pod, claim)[0].devices[0].ips == (f"{address}/24",)
    assert pod.net.can_ping("192.0.2.1")

    agent.detach(pod)
    agent.unprepare(claim)
    wait_for(lambda: not switch.leases(), timeout_s=10)
    assert picture(host) == before


def test_a_lease_is_renewed_from_the_pod_and_again_after_a_restart(host, switch, agent):
    server = switch.dnsmasq(RANGE, *QUICK)
    host.add_nic("data0")
    pod = agent.start_pod("data0", DHCP)
    wait_for_renewal(server)

    agent.driver.kill("netagent")
    agent.driver.start("netagent")
    wait_for_renewal(server)

    assert tuple(pod.net.addresses("net1")) == pod.status.ips
    assert server.output().count("DHCPOFFER(") == 1
    assert not agent.failures


def test_twenty_pods_in_turn_share_five_addresses(host, switch, agent):
    server = switch.dnsmasq(RANGE)
    host.add_nic("data0")

    for _ in range(20):
        pod = agent.start_pod("data0", DHCP)
        assert len(pod.net.addresses("net1")) == 1
        agent.end_pod(pod)

    wait_for(lambda: server.output().count("DHCPRELEASE(") == 20, timeout_s=10)
    wait_for(lambda: not switch.leases())


def test_a_pod_deleted_while_netagent_was_down_is_not_renewed(host, switch, agent):
    server = switch.dnsmasq(RANGE, *QUICK)
    host.add_nics(["data0", "data1"])
    gone, kept = (agent.start_pod(name, DHCP) for name in ("data0", "data1"))
    agent.driver.kill("netagent")
    gone.net.delete()
    seen = len(server.output())

    def renewals(pod):
        return server.output()[seen:].count(f"DHCPACK(br0) {pod.status.ips[0].split('/')[0]} ")

    agent.driver.start("netagent")

    wait_for(lambda: renewals(kept) >= 2)
    assert renewals(gone) == 0
    agent.unprepare(gone.claim)
    wait_for(lambda: list(switch.leases().values()) == [kept.status.hardware_address])


def test_only_the_classless_route_is_installed(host, switch, agent):
    switch.dnsmasq(
        RANGE,
        "--dhcp-option-force=3,192.0.2.1",
        "--dhcp-option-force=33,203.0.113.9,192.0.2.3",
        "--dhcp-option=121,198.51.100.0/24,192.0.2.2",
    )
    host.add_nic("data0")

    pod = agent.start_pod("data0", {"interface": DHCP["interface"] | {"dhcpDefaultRoute": True}})

    assert routes(pod) == [("192.0.2.0/24", None, "net1"), ("198.51.100.0/24", "192.0.2.2", "net1")]


@pytest.mark.parametrize(("asked", "way_out"), [(False, "eth0"), (True, "net1")])
def test_the_servers_router_is_the_default_only_when_the_claim_asks(
    host, switch, agent, asked, way_out
):
    server = switch.dnsmasq(RANGE, *QUICK)
    host.add_nic("data0")

    pod = with_cluster_network(
        agent, {"interface": DHCP["interface"] | {"dhcpDefaultRoute": asked}}
    )
    before = routes(pod)
    wait_for_renewal(server)

    assert pod.net.ip_json("route get 198.51.100.1")[0]["dev"] == way_out
    assert routes(pod) == before


def test_macvlan_children_of_one_parent_each_lease_renew_and_release(host, switch, agent):
    server = switch.dnsmasq(RANGE, *QUICK)
    host.add_nic("data0", "192.0.2.10/24")
    before = settled_dump(host)

    one, other = (agent.start_pod("data0", DHCP, share_id=share) for share in "ab")

    leased = {pod.status.ips[0].split("/")[0]: pod.status.hardware_address for pod in (one, other)}
    wait_for(lambda: switch.leases() == leased)
    assert all(one.net.can_ping(address) for address in (*leased, "192.0.2.1"))
    wait_for(lambda: all(server.output().count(f"DHCPACK(br0) {ip} ") > 1 for ip in leased))
    for pod in (one, other):
        agent.end_pod(pod)
    wait_for(lambda: not switch.leases())
    wait_for(lambda: host.dump("data0") == before, timeout_s=10)


def test_a_lost_lease_is_an_event_and_a_condition_until_there_is_a_new_one(host, switch, agent):
    route = "--dhcp-option=121,198.51.100.0/24,192.0.2.2"
    server = switch.dnsmasq(RANGE, *QUICK, route)
    host.add_nic("data0")
    pod = agent.start_pod("data0", DHCP)

    def told():
        (device,) = agent.attachments[-1].devices
        ready = next(one for one in device.conditions if one.type == "NetworkReady")
        return device.ips, ready.ok, ready.reason

    server.stop()
    server = switch.dnsmasq("--dhcp-range=192.0.2.0,static", "--dhcp-authoritative")

    failure = agent.wait_failure("DHCPLeaseLost", f"192.0.2.1 refused {pod.status.ips[0]}")
    assert failure.object == pod.pod
    wait_for(lambda: told() == ((), False, "DHCPLeaseLost"))
    assert pod.net.addresses("net1") == []

    server.stop()
    host.add_nic("bystander", "192.0.2.9/24")
    host.ip("neighbour add 192.0.2.200 lladdr 02:00:00:00:00:01 dev bystander nud reachable")
    switch.dnsmasq("--dhcp-range=192.0.2.200,192.0.2.200,2m", route)

    wait_for(lambda: told() == (("192.0.2.200/24",), True, "NetworkReady"))
    assert pod.net.addresses("net1") == ["192.0.2.200/24"]
    assert ("198.51.100.0/24", "192.0.2.2", "net1") in routes(pod)
    assert host.can_ping("192.0.2.200")


def test_a_lease_is_released_when_the_claims_other_device_is_refused(host, switch, agent):
    server = switch.dnsmasq(RANGE)
    host.add_nics(["data0", "data1"])
    switch.add_address("2001:db8:1::1/64")
    taken = {"interface": {"addresses": ["2001:db8:1::1/64"]}}
    claim = agent.new_claim()

    with pytest.raises(Refused, match="device data1: 2001:db8:1::1 is in use"):
        agent.prepare(allocation("data0", DHCP), allocation("data1", taken), claim=claim)

    server.wait_output("DHCPRELEASE(")
    assert acks(server) == 1
    assert host.nics["data0"].mac in server.output().partition("DHCPRELEASE(")[2]
    wait_for(lambda: not switch.leases())


def test_a_link_that_is_down_gets_a_lease_though_spanning_tree_blocks_its_port(host, switch, agent):
    switch.dnsmasq(RANGE)
    switch.ip("link set br0 type bridge stp_state 1 forward_delay 1500")
    host.add_nic("data0", up=False)
    with switch.entered():
        heard = socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM, socket.htons(0x0800))
        heard.bind(("br0", 0x0800))

    agent.prepare(allocation("data0", DHCP))

    assert wait_for(switch.leases)
    with heard:
        messages = (heard.recv(2000)[28:] for _ in range(20))
        requests = (message for message in messages if message[:3] == b"\1\1\6")
        discover, request = next(requests), next(requests)
    assert int.from_bytes(discover[8:10]) == int.from_bytes(request[8:10]) > 20  # secs
