"""NICs as network managers, routers and slow hardware leave them, and hosts that change."""

import pytest

from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import Detach
from nicbus.bus.messages import Refused
from tests.support import Driver, bpf, wait_for
from tests.support.agent import allocation
from tests.support.nics import add_rich_nic, settled_dump

# As runsc does, once it has taken the link's addresses for its own network stack.
READ_ETH0 = """
import signal, socket
frames = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
frames.bind(("eth0", 3))
print("bound")
signal.pause()
"""


def failed_restores(agent):
    return [one.message for one in agent.failures if one.reason == "NetworkDeviceDetachFailed"]


def test_a_managed_nic_whose_carrier_is_slow_comes_back_at_the_first_try(host, agent):
    add_rich_nic(host)
    host.write("/proc/sys/net/ipv6/conf/data0/addr_gen_mode", "1")
    host.write("/proc/sys/net/ipv4/nexthop_compat_mode", "0")
    host.ip(
        "address add fe80::10/64 dev data0 noprefixroute",
        "route add fe80::/64 dev data0 proto kernel metric 1024",
        "nexthop add id 8 via 192.0.2.8 dev data0",
        "nexthop add id 9 group 7/8 type resilient buckets 8",
        "route add 203.0.113.192/26 nhid 9",
        "route delete 192.0.2.0/24 dev data0",
        "route change 203.0.113.2 dev data0 proto kernel scope link src 203.0.113.1 initcwnd 30",
        "route change 2001:db8:1::/64 dev data0 proto kernel metric 256 mtu 1400",
    )

    def picture():
        return settled_dump(host), host.run("ip", "route"), host.ip_json("nexthop show dev data0")

    before = picture()
    pod = agent.start_pod("data0")
    host.nics["data0"].set_carrier(False)
    agent.begin(claim_subjects.DETACH, Detach(pod.message))
    wait_for(lambda: "UP" in host.links().get("data0", {}).get("flags", ()), "the link to be up")
    host.nics["data0"].set_carrier(True)
    agent.end_pod(pod)
    assert failed_restores(agent) == []
    assert picture() == before


def test_routes_whose_address_went_meanwhile_do_not_keep_the_nic_from_the_next_pod(host, agent):
    host.add_nic("data0", "203.0.113.10/25")
    host.add_nic("data1", "198.51.100.10/24")
    host.ip("route add 203.0.113.128/26 via 203.0.113.1")
    before = settled_dump(host)
    host.ip(
        "address add 192.0.2.10/24 dev data0 valid_lft 10 preferred_lft 10",
        "address add 198.51.100.11/24 dev data1 valid_lft 10 preferred_lft 10",
        "route add default via 192.0.2.1 src 192.0.2.10 proto dhcp table 100",
        "route add 203.0.113.192/26 via 203.0.113.1 src 198.51.100.11",
    )
    pod = agent.start_pod("data0")
    assert "192.0.2.10/24" in pod.status.ips
    wait_for(lambda: len(host.addresses("data1")) == 1, "the leases to run out")
    agent.end_pod(pod)
    assert (agent.claims(), failed_restores(agent)) == ((), [])
    assert settled_dump(host) == before


def test_an_ipv6_token_a_managed_neighbour_and_a_tunnels_route_come_back(host, agent):
    host.switch.add_address("192.0.2.1/24")
    host.add_nic("data0", "192.0.2.10/24")
    host.write("/proc/sys/net/ipv6/conf/data0/accept_ra", "2")
    host.ip(
        "token set ::42 dev data0",
        "neighbour add 192.0.2.1 dev data0 managed",
        "route add 198.51.100.0/24 encap ip id 5 dst 192.0.2.9 dev data0",
    )

    def wait_until_resolved():
        wait_for(lambda: "managed REACHABLE" in host.run("ip", "neighbour", "show", "192.0.2.1"))

    wait_until_resolved()
    before = settled_dump(host)
    assert before["token"][0]["token"] == "::42"
    agent.end_pod(agent.start_pod("data0"))
    assert settled_dump(host) == before
    wait_until_resolved()


def test_what_the_kernel_will_never_take_back_does_not_keep_the_nic_from_the_next_pod(host, agent):
    host.add_nic("data0", "192.0.2.10/24")
    host.write("/proc/sys/net/ipv6/conf/data0/accept_ra", "0")
    before = settled_dump(host)
    host.write("/proc/sys/net/ipv6/conf/data0/accept_ra", "2")
    host.ip("token set ::42 dev data0")
    host.write("/proc/sys/net/ipv6/conf/data0/accept_ra", "0")
    with host.entered():
        bpf.add_route("data0", "198.51.100.0/24")
    assert "encap bpf" in host.run("ip", "route")
    agent.end_pod(agent.start_pod("data0"))
    assert (agent.claims(), failed_restores(agent)) == ((), [])
    assert settled_dump(host) == before


@pytest.mark.parametrize("first_away", ["data0", "data1"])
def test_what_two_nics_share_is_whole_again_once_both_are_home(host, agent, first_away):
    host.add_nic("data0", "192.0.2.10/24")
    host.add_nic("data1", "198.51.100.10/24")
    host.ip(
        "route add 203.0.113.0/25 via 198.51.100.1 src 192.0.2.10",
        "nexthop add id 1 via 192.0.2.1 dev data0",
        "nexthop add id 2 via 198.51.100.1 dev data1",
        "nexthop add id 3 group 1,5/2",
        "route add 203.0.113.128/25 nhid 3",
    )

    def picture():
        return sorted(host.run("ip", "route").splitlines())

    before = picture()
    order = sorted(["data0", "data1"], key=lambda name: name != first_away)
    for pod in [agent.start_pod(name) for name in order]:
        agent.end_pod(pod)
    assert failed_restores(agent) == []
    assert picture() == before


def test_the_pod_and_then_the_node_go_on_hearing_the_links_router(host, agent):
    """The kernel drops an advertisement whose default route it finds there as a static one."""
    host.add_nic("data0")
    host.write("/proc/sys/net/ipv6/conf/default/accept_ra", "2")
    host.write("/proc/sys/net/ipv6/conf/data0/accept_ra", "2")
    host.switch.write("/proc/sys/net/ipv6/conf/br0/disable_ipv6", "0")
    host.switch.add_address("2001:db8:1::1/64")
    host.switch.dnsmasq(
        "--dhcp-range=2001:db8:1::,ra-only", "--ra-param=br0,4", "--dhcp-range=192.0.2.0,static"
    )
    wait_for(lambda: host.run("ip", "-6", "route", "show", "default", "dev", "data0"), "a router")
    pod = agent.start_pod("data0", {"interface": {"addresses": ["192.0.2.10/24"]}})
    wait_for(lambda: "2001:db8:1:" in str(pod.net.addresses("data0")), "an advertised address")
    agent.end_pod(pod)
    host.ip("address flush dev data0 scope global")
    wait_for(lambda: "2001:db8:1:" in str(host.addresses("data0")), "an advertised address")
    assert failed_restores(agent) == []


def test_links_that_took_the_indexes_of_nics_are_never_mistaken_for_them(host, agent):
    """A CNI plugin's veth keeps the low index that it got in its pod, if the host has that free."""
    host.switch.add_address("192.0.2.1/24")
    host.switch.dnsmasq("--dhcp-range=192.0.2.100,192.0.2.104,2m")
    host.add_nic("data0", "192.0.2.10/24")
    host.add_nic("data1", "198.51.100.10/24")
    host.ip("route add 203.0.113.0/24 nexthop via 192.0.2.1 nexthop via 198.51.100.1")
    before, was = sorted(host.run("ip", "route").splitlines()), host.links()
    leased, other = (
        agent.start_pod("data0", {"interface": {"dhcp": True}}),
        agent.start_pod("data1"),
    )
    for n in (0, 1):
        host.ip(f"link add cni{n} index {was[f'data{n}']['ifindex']} up type bridge")

    agent.detach(leased)
    again = agent.sandbox(leased.pod)
    assert (
        agent.attach(again, leased.claim)[0].devices[0].hardware_address == host.nics["data0"].mac
    )
    agent.detach(again)
    agent.end_pod(other)
    agent.unprepare(leased.claim)

    assert failed_restores(agent) == []
    assert sorted(host.run("ip", "route").splitlines()) == before
    assert {"cni0", "cni1"} <= host.links().keys()
    wait_for(lambda: not host.switch.leases(), "the lease to be released")


def test_a_nexthop_id_and_a_destination_that_the_node_has_reused_stay_the_nodes(host, agent):
    host.add_nic("data0", "192.0.2.10/24")
    host.add_nic("data1", "198.51.100.10/24")
    host.ip(
        "nexthop add id 5 via 192.0.2.1 dev data0",
        "route add 203.0.113.0/26 nhid 5",
        "route add 203.0.113.64/26 nexthop via 192.0.2.1 nexthop via 192.0.2.2",
    )
    pod = agent.start_pod("data0")
    host.ip(
        "nexthop add id 5 via 198.51.100.1 dev data1",
        "route add 203.0.113.128/26 nhid 5",
        "route add 203.0.113.64/26 via 198.51.100.1",
    )

    agent.end_pod(pod)

    assert failed_restores(agent) == []
    for address in ("203.0.113.65", "203.0.113.129"):
        assert host.ip_json(f"route get {address}")[0]["dev"] == "data1"
    assert len(host.ip_json("route show 203.0.113.64/26")) == 2
    assert not host.ip_json("route show 203.0.113.0/26")


def make_it_the_uplink(host, agent):
    host.ip("link set data0 up", "address replace 192.0.2.10/24 dev data0")
    host.ip("route replace default via 192.0.2.1")
    host.add_nic("witness")
    wait_for(lambda: "witness" in agent.devices(), "netagent to hear of it")


def test_a_link_that_becomes_the_uplink_just_after_prepare_is_not_moved(host, agent):
    host.add_nic("data0", "192.0.2.10/24")
    settled_dump(host)
    claim = agent.prepare(
        allocation("data0", {"ethtool": {"features": {"tx-checksum-ip-generic": False}}})
    )
    make_it_the_uplink(host, agent)

    with pytest.raises(Refused, match="can't be given to a pod"):
        agent.attach(agent.sandbox(), claim)

    assert "data0" in host.links()


def test_releasing_a_lease_leaves_alone_a_link_that_the_node_has_put_to_use(host, agent):
    host.switch.add_address("192.0.2.1/24")
    host.switch.dnsmasq("--dhcp-range=192.0.2.100,192.0.2.104,2m")
    host.add_nic("data0", up=False)
    claim = agent.prepare(allocation("data0", {"interface": {"dhcp": True}}))
    make_it_the_uplink(host, agent)
    before = settled_dump(host)

    agent.unprepare(claim)

    assert (settled_dump(host), agent.claims()) == (before, ())


def test_a_nic_that_lost_its_carrier_in_its_pod_comes_home_unhealthy(host, agent):
    nic = host.add_nic("data0")
    pod = agent.start_pod("data0")
    nic.set_carrier(False)
    wait_for(lambda: agent.inventories[-1].devices[0].unhealthy)
    agent.inventories.clear()

    agent.end_pod(pod)

    assert agent.devices()["data0"].unhealthy.reason == "NoCarrier"
    assert all(one.devices[0].unhealthy for one in agent.inventories)
    nic.set_carrier(True)
    wait_for(lambda: not agent.devices()["data0"].unhealthy)


def test_an_alias_and_a_name_that_are_not_utf_8_come_back_byte_for_byte(host, agent):
    host.add_nic("data0")
    host.sh(r"""
        ip link set data0 alias "$(printf 'caf\351')"
        ip link property add dev data0 altname "$(printf 'n\351')"
    """)
    show = "ip link show data0 | grep -a 'alias\\|altname' | od -c"
    before = host.sh(show)
    pod = agent.start_pod("data0")
    pod.net.sh(r"""
        ip link set data0 alias "$(printf 'caf\350')"
        ip link property del dev data0 altname "$(printf 'n\351')"
    """)

    agent.end_pod(pod)

    assert before.count("351") == 2
    assert host.sh(show) == before


def test_a_control_character_in_a_links_name_is_escaped_in_events_and_conditions(host, agent):
    nic = host.add_nic("data0")
    pod = agent.start_pod("data0")
    pod.net.sh(r"""ip link set data0 down; ip link set data0 name "$(printf 'a\033[2J')" up""")

    nic.set_carrier(False)

    assert agent.wait_failure("NetworkDeviceUnhealthy", r"a\x1b[2J has no").message.isprintable()
    ready = wait_for(lambda: agent.attachments)[-1].devices[0].conditions[0]
    assert r"a\x1b[2J" in ready.message


def test_a_kernel_that_is_too_old_is_refused_at_start(host):
    driver = Driver(host).start("nats")

    done = host.attempt("setarch", "--uname-2.6", *driver.command, "netagent")

    assert done.returncode == 1
    assert "this node runs Linux 2.6." in done.stderr
    assert "needs 5.10 or later" in done.stderr


def test_a_pod_under_kata_containers_is_refused_before_anything_moves(host, agent):
    host.add_nic("data0")
    claim, pod = agent.prepare(allocation("data0")), agent.sandbox()
    pod.net.ip("tuntap add tap0_kata mode tap")

    with pytest.raises(Refused, match="runs under Kata Containers"):
        agent.attach(pod, claim)

    assert "data0" in host.links()


def test_a_pod_whose_eth0_gvisor_has_taken_is_refused_but_one_that_is_only_sniffed_is_not(
    host, agent
):
    host.add_nic("data0")
    claim, pod = agent.prepare(allocation("data0")), agent.sandbox()
    pod.net.ip("link add eth0 up type veth", "address add 198.19.0.2/24 dev eth0")
    pod.net.spawn("python3", "-uc", READ_ETH0).wait_output("bound")
    agent.attach(pod, claim)
    agent.detach(pod)

    taken = agent.sandbox()
    taken.net.ip("link add eth0 up type veth")
    taken.net.spawn("python3", "-uc", READ_ETH0).wait_output("bound")
    with pytest.raises(Refused, match="runs under gVisor"):
        agent.attach(taken, claim)

    assert "data0" in host.links()
