"""Addresses that a pod must not have, those that it did not ask for, and its default route."""

import pytest

from nicbus.bus.messages import Code, Refused
from tests.support import wait_for
from tests.support.agent import allocation
from tests.support.nics import add_rich_nic, settled_dump

SHARE = '--share=attributes["dra.net/ifName"].StringValue == "shared0"'


@pytest.fixture
def agent(host, start_agent):
    host.add_nic("shared0")
    return start_agent(host, SHARE)


def net1(**said):
    return {"interface": {"name": "net1", **said}}


def test_a_siblings_mac_is_refused_and_its_holder_named(agent):
    config = net1(hardwareAddr="02:00:00:00:00:42")
    first = agent.start_pod("shared0", config, share_id="a")
    with pytest.raises(Refused, match=f"claim {first.claim} of pod {first.pod}"):
        agent.prepare(allocation("shared0", config, share_id="b"))


def test_the_nodes_address_is_refused_from_a_lease_and_by_inheritance(host, agent):
    host.add_nic("data0", "198.51.100.7/24")
    host.ip("address add 198.51.100.7/32 dev lo", "address add 192.0.2.100/32 dev lo")
    host.write("/proc/sys/net/ipv4/conf/all/arp_ignore", "1")
    host.switch.add_address("192.0.2.1/24")
    host.switch.dnsmasq("--dhcp-range=192.0.2.100,192.0.2.100")
    wait_for(lambda: "192.0.2.100" in str(agent.devices()["lo"].attributes))

    with pytest.raises(Refused, match=r"gave 192\.0\.2\.100, which is the node's own, on lo"):
        agent.prepare(allocation("shared0", net1(dhcp=True), share_id="a"))
    wait_for(lambda: not host.switch.leases(), "the lease to be released")
    with pytest.raises(Refused, match=r"would inherit 198\.51\.100\.7"):
        agent.prepare(allocation("data0"))
    with pytest.raises(Refused, match="the node's own, on lo"):
        agent.prepare(allocation("data0", net1(addresses=["198.51.100.7/24"])))


def test_a_router_gives_an_address_only_where_asked_and_the_status_lists_it(host, agent):
    def listed(pod):
        [state] = (one for one in agent.claims() if one.claim == pod.claim)
        return list(state.devices[0].ips)

    host.switch.add_address("2001:db8:1::1/64")
    host.switch.dnsmasq("--enable-ra", "--dhcp-range=2001:db8:1::100,2001:db8:1::1ff,slaac")
    configs = [
        net1(addresses=["2001:db8:1::5/64"]),
        net1(addressing="Unnumbered"),
        net1(addresses=["2001:db8:1::6/64"], acceptRA=True),
        net1(acceptRA=False),
    ]
    fixed, bare, asking, deaf = (
        agent.start_pod("shared0", config, share_id=str(n)) for n, config in enumerate(configs)
    )

    for pod in (fixed, bare, asking):
        wait_for(lambda pod=pod: pod.net.ip_json("-6 route show default"), "an advertisement")
    both = wait_for(lambda: listed(asking), until=lambda ips: len(ips) == 2)
    assert both[0] == "2001:db8:1::6/64"
    assert set(both) == set(asking.net.addresses("net1"))
    assert listed(fixed) == fixed.net.addresses("net1") == ["2001:db8:1::5/64"]
    assert bare.net.addresses("net1") == deaf.net.addresses("net1") == []
    assert deaf.net.ip_json("-6 route show default") == []

    fixed.net.ip("address add 192.0.2.9/24 dev net1", "address delete 2001:db8:1::5/64 dev net1")
    wait_for(lambda: listed(fixed) == ["192.0.2.9/24"], "the status to follow the link")


def test_a_links_own_settings_are_made_and_undone(host, agent):
    before = add_rich_nic(host)
    sysctls = {"net.ipv4.conf.IFNAME.rp_filter": 1, "net/ipv6/neigh/IFNAME/gc_stale_time": "33"}
    said = net1(promiscuous=False, allMulticast=True, txQueueLen=77, sysctls=sysctls)

    pod = agent.start_pod("data0", said)

    shown = pod.net.dump("net1")
    assert {"PROMISC", "ALLMULTI"} & set(shown["link"]["flags"]) == {"ALLMULTI"}
    assert shown["link"]["txqlen"] == 77
    assert shown["sysctls"]["ipv4/conf/net1/rp_filter"] == "1"
    assert pod.net.read("/proc/sys/net/ipv6/neigh/net1/gc_stale_time").strip() == "33"
    agent.end_pod(pod)
    assert settled_dump(host) == before
    with pytest.raises(Refused, match="has no such sysctl") as refusal:
        agent.prepare(allocation("data0", net1(sysctls={"net.ipv4.conf.IFNAME.nothing": 1})))
    assert refusal.value.code == Code.INVALID


def test_the_default_route_of_each_family_is_taken_and_given_back(host, agent):
    def way(target):
        return pod.net.ip_json(f"route get {target}")[0]["dev"]

    pod = agent.sandbox()
    pod.net.ip(
        "link add eth0 up type veth peer name other",
        "link set other up",
        "address add 10.1.0.2/24 dev eth0",
        "address add fd00:1::2/64 dev eth0 nodad",
        "route add default via 10.1.0.1",
        "route add default via fd00:1::1",
    )
    config = net1(addresses=["192.0.2.5/24", "2001:db8:1::5/64"])
    config["defaultRoute"] = ["192.0.2.1", "2001:db8:1::1"]
    subnets = ("10.96.0.0/12", "fd00:96::/112", "192.0.2.77/32")
    agent.attach(pod, agent.prepare(allocation("shared0", config, cluster_subnets=subnets)))

    outside = ("203.0.113.1", "2001:db8:9::1")
    assert set(map(way, outside)) == {"net1"}
    answers = ("203.0.113.1 from 10.1.0.2", "2001:db8:9::1 from fd00:1::2")
    assert set(map(way, ("10.96.0.10", "fd00:96::a", "192.0.2.77", *answers))) == {"eth0"}
    agent.detach(pod)
    assert set(map(way, outside)) == {"eth0"}


def test_accept_ra_reaches_the_kernel_at_its_own_level(agent):
    def level(given):
        pod = agent.start_pod("shared0", net1(acceptRA=given), share_id=str(given))
        return int(pod.net.read("/proc/sys/net/ipv6/conf/net1/accept_ra"))

    assert list(map(level, (0, 1, 2, True))) == [0, 1, 2, 2]
