"""Kinds of link that only the guest's kernel has, and the examples that need them.

netagent starts slowly under emulation, so these tests share one.
"""

import json

import pytest
import yaml

from nicbus.bus import messages as m
from nicbus.bus.claim_messages import Allocation
from nicbus_lab.guest import RESET
from nicbus_lab.guest_qemu import PF_ADDRESSES
from tests.support import cni, multus, wait_for
from tests.support.agent import Agent, allocation
from tests.support.examples import config_of
from tests.support.nics import settled_dump

SHARE = '--share=attributes["dra.net/ifName"].StringValue.startsWith("shared")'
VF = "pci-0000-41-10-0"
GATEWAY = "192.0.2.1"


@pytest.fixture(scope="module")
def running(booted_guest):
    booted_guest.write("/proc/sys/net/ipv6/conf/default/dad_transmits", "0")
    agent = Agent(booted_guest, SHARE, "--offer-links=ib7")
    yield agent
    agent.close()
    booted_guest.write("/proc/sys/net/ipv6/conf/default/dad_transmits", "1")
    booted_guest.reset()


@pytest.fixture
def agent(running, show_logs):
    show_logs(running.machine)
    running.failures.clear()
    yield running
    for state in running.claims():
        running.unprepare(state.claim)
    running.machine.sh(RESET, *PF_ADDRESSES)


@pytest.fixture
def guest(agent):
    return agent.machine


def net1(*addresses, **more):
    return {"interface": {"name": "net1", "addresses": list(addresses), **more}}


def add_wire(guest, link):
    """A NIC, and the gateway at the other end of its cable."""
    guest.sh(f"""
        ip netns add far
        ip link add {link} up type veth peer name port netns far
        ip -netns far address add {GATEWAY}/24 dev port
        ip -netns far link set port up
    """)
    return link


def start_pod(agent, *allocations):
    claim, pod = agent.prepare(*allocations), agent.sandbox()
    pod.claim, pod.status = claim, agent.attach(pod, claim)[0].devices[0]
    return pod


def start_example(agent, config, device, **fields):
    return start_pod(agent, Allocation("nic", "node1", device, config=config, **fields))


def device(agent, name, until=bool):
    return wait_for(lambda: agent.devices()[name], f"device {name}", until=until)


def routes(pod, table):
    found = pod.net.ip_json(f"route show table {table} type unicast")
    return {(route["dst"], route.get("gateway")) for route in found}


def test_two_pods_talk_through_the_vrfs_of_a_router_pod(agent, guest):
    guest.ip(*(f"link add to-{end} type veth peer name of-{end}" for end in "ab"))
    guest.ip(*(f"link set {name} up" for name in ("of-a", "to-a", "of-b", "to-b")))
    before = {name: settled_dump(guest, name) for name in ("of-a", "to-a")}

    def side(name, address, gateway=None, **more):
        interface = {"addresses": [f"{address}/24"], "vrf": {"name": "blue"}, **more}
        way = [{"destination": "0.0.0.0/0", "gateway": gateway}] if gateway else []
        return allocation(name, {"interface": interface, "routes": way}, request=name)

    router = start_pod(
        agent,
        side("to-a", "192.0.2.1", forwarding=True),
        side("to-b", "198.51.100.1", forwarding=True),
    )
    a = start_pod(agent, side("of-a", "192.0.2.2", "192.0.2.1"))
    b = start_pod(agent, side("of-b", "198.51.100.2", "198.51.100.1"))

    assert a.net.can_ping("198.51.100.2", "-I", "blue")
    assert routes(a, 1541) == {("default", "192.0.2.1"), ("192.0.2.0/24", None)}
    assert routes(a, "main") == set()
    assert a.net.sh("cat /proc/sys/net/ipv4/*p_l3mdev_accept").split() == ["1", "1"]
    for pod in (a, b, router):
        agent.end_pod(pod)
    assert {name: settled_dump(guest, name) for name in before} == before


@pytest.mark.example("vrf")
def test_the_vrf_example_keeps_its_routes_in_table_100(agent, guest):
    pod = start_example(agent, config_of("vrf"), add_wire(guest, "data0"))

    assert pod.net.links()["net1"]["master"] == "blue"
    assert routes(pod, 100) == {("default", GATEWAY), ("192.0.2.0/24", None)}
    assert pod.net.can_ping(GATEWAY, "-I", "blue")
    assert not pod.net.can_ping(GATEWAY, timeout_s=1)


def test_a_dummy_takes_what_it_inherits_into_a_vrf_and_returns_to_the_hosts_own(agent, guest):
    guest.ip(
        "link add red up type vrf table 7",
        "link add data0 master red up type dummy",
        "address add 192.0.2.10/24 dev data0",
        "address add 2001:db8:1::10/64 dev data0",
        f"route add 198.51.100.0/24 via {GATEWAY} vrf red",
    )
    before = settled_dump(guest)
    own = {("192.0.2.0/24", None), ("198.51.100.0/24", GATEWAY)}

    for said, table in ({"vrf": {"name": "blue", "table": 100}}, 100), ({}, "main"):
        pod = agent.start_pod("data0", {"interface": said})
        assert pod.net.addresses("data0") == ["192.0.2.10/24", "2001:db8:1::10/64"]
        assert routes(pod, table) == own
        agent.end_pod(pod)
        assert settled_dump(guest) == before


def test_a_vrfs_name_or_table_that_is_taken_is_refused_and_nothing_is_lost(agent, guest):
    guest.ip("link add data0 up type dummy", "address add 192.0.2.10/24 dev data0")
    before, pod = settled_dump(guest), agent.sandbox()
    pod.net.ip("link add eth0 type dummy", "link add blue type vrf table 100")
    clashes = {
        "eth0 is not a VRF": {"name": "eth0"},
        "blue is a VRF with table 100": {"name": "blue", "table": 101},
        "blue already has table 100": {"name": "green", "table": 100},
    }
    for words, vrf in clashes.items():
        claim = agent.prepare(allocation("data0", net1(vrf=vrf)))
        with pytest.raises(m.Refused, match=words):
            agent.attach(pod, claim)
        agent.unprepare(claim)
    assert set(pod.net.links()) == {"lo", "eth0", "blue"}
    assert settled_dump(guest) == before

    # A link with no name of its own asked for leaves the VRF's to the VRF.
    other = agent.start_pod("data0", {"interface": {"vrf": {"name": "data0"}}})
    assert other.net.links()["net1"]["master"] == "data0"


@pytest.mark.parametrize("mode", ["l2", "l3", "l3s"])
def test_ipvlan_children_have_their_parents_mac_and_reach_each_other(agent, guest, mode):
    add_wire(guest, "shared0")

    def child(number):
        addresses = f"192.0.2.{number}/24", f"2001:db8:1::{number}/64"
        config = net1(*addresses, ipvlan={"mode": mode})
        return agent.start_pod("shared0", config, share_id=str(number))

    a, b = child(21), child(22)

    link = a.net.links()["net1"]
    assert link["linkinfo"]["info_data"]["mode"] == mode
    assert link["address"] == a.status.hardware_address == guest.links()["shared0"]["address"]
    assert a.net.can_ping("192.0.2.22")
    assert a.net.can_ping("2001:db8:1::22")
    agent.detach(b)
    assert (set(a.net.links()), set(b.net.links())) == ({"lo", "net1"}, {"lo"})
    assert agent.failures == []


def test_an_ipvlan_that_dranet_made_on_a_whole_nic_is_taken_over(agent, guest):
    pod, config = agent.sandbox(), {"interface": {"type": "IPVLAN", "addresses": ["192.0.2.21/24"]}}
    add_wire(guest, "data0")
    guest.ip(f"link add made link data0 netns {pod.net.name} type ipvlan mode l2")
    pod.net.ip("link set made name data0 up", "address add 192.0.2.21/24 dev data0")
    index = pod.net.links()["data0"]["ifindex"]
    assert pod.net.can_ping(GATEWAY)

    pod.claim = agent.prepare(allocation("data0", config), running_in=pod.message)

    assert agent.attach(pod, pod.claim)[0].adopted
    assert pod.net.links()["data0"]["ifindex"] == index
    assert pod.net.can_ping(GATEWAY)
    wait_for(lambda: agent.devices()["data0"].use == "move", "the NIC to be published")
    agent.detach(pod)
    assert ("data0" in pod.net.links(), "data0" in guest.links()) == (False, True)
    assert agent.failures == []


@pytest.mark.example("ipvlan")
def test_a_child_that_would_change_or_displace_its_siblings_is_refused(agent, guest):
    """The kernel keeps the kind, and ipvlan's mode and flag, on the parent."""
    first = start_example(agent, config_of("ipvlan"), add_wire(guest, "shared0"), share_id="a")
    assert first.net.can_ping(GATEWAY)
    before = first.net.links()["net1"]["linkinfo"]
    assert before["info_data"] == {"mode": "l2", "bridge": True}

    for said in ({"ipvlan": {"mode": "l3"}}, {"ipvlan": {"flag": "private"}}, {}):
        with pytest.raises(m.Refused, match=r"claim default/claim.* has .*IPVLAN .* on shared0"):
            agent.start_pod("shared0", net1(**said), share_id="b")
    assert first.net.links()["net1"]["linkinfo"] == before

    agent.end_pod(first)
    second = agent.start_pod("shared0", net1(), share_id="c")
    assert second.net.links()["net1"]["linkinfo"]["info_kind"] == "macvlan"

    agent.end_pod(second)
    guest.ip("link add not-ours link shared0 netns far type ipvlan")
    with pytest.raises(m.Refused, match="it has children of the other kind"):
        agent.start_pod("shared0", net1(), share_id="d")


def test_a_bond_and_a_vlan_on_it_serve_pods_and_stay_intact(agent, guest):
    far = guest.add_netns("far")
    far.ip("link add bond type bond mode 802.3ad lacp_rate fast miimon 100")
    guest.ip("link add shared-bond type bond mode 802.3ad lacp_rate fast miimon 100")
    for port in ("port1", "port2"):
        guest.ip(f"link add {port} master shared-bond type veth peer name {port} netns far")
        far.ip(f"link set {port} master bond")
    far.ip(
        "link set bond up",
        f"address add {GATEWAY}/24 dev bond",
        "link add tagged link bond up type vlan id 7",
        "address add 198.51.100.1/24 dev tagged",
    )
    guest.ip("link set shared-bond up", "link add shared-vlan link shared-bond up type vlan id 7")
    for name in ("shared-bond", "shared-vlan"):
        device(agent, name, lambda found: found.attributes["dra.net/state"] == "up")
    uses = {name: found.use for name, found in agent.devices().items()}
    assert [uses[name] for name in ("shared-bond", "shared-vlan")] == ["share", "share"]
    assert [uses[name] for name in ("port1", "port2")] == ["none", "none"]
    before = [settled_dump(guest, name) for name in ("shared-vlan", "shared-bond")]

    plain = agent.start_pod("shared-bond", net1("192.0.2.2/24"), share_id="a")
    tagged = agent.start_pod("shared-vlan", net1("198.51.100.2/24", type="IPVLAN"), share_id="b")

    assert plain.net.can_ping(GATEWAY, timeout_s=30)
    assert tagged.net.can_ping("198.51.100.1", timeout_s=30)
    far.ip("link set port1 down")
    assert plain.net.can_ping(GATEWAY, timeout_s=30)
    for pod in (plain, tagged):
        agent.end_pod(pod)
    after = [settled_dump(guest, name) for name in ("shared-vlan", "shared-bond")]
    for picture in (before[1], after[1]):
        del picture["link"]["linkinfo"]["info_data"]["ad_info"]  # LACP's own state.
    assert after == before
    assert {guest.links()[port]["master"] for port in ("port1", "port2")} == {"shared-bond"}


def test_a_long_hardware_address_is_published_moved_and_restored_whole(agent, guest):
    """QEMU has no InfiniBand. An IPv6 tunnel is not Ethernet either, and has 16 bytes."""
    guest.ip(
        "link add ib7 up type ip6tnl mode any local 2001:db8::7 remote 2001:db8::8",
        "address add 192.0.2.7/24 dev ib7",
    )
    mac = "20:01:0d:b8" + ":00" * 11 + ":07"
    before = settled_dump(guest, "ib7")
    assert device(agent, "ib7").attributes["dra.net/mac"] == mac

    refusals = {
        "have 16 bytes": {"hardwareAddr": "02:00:00:00:00:29"},
        "needs an Ethernet parent": {"type": "Macvlan"},
    }
    for words, said in refusals.items():
        with pytest.raises(m.Refused, match=words):
            agent.prepare(allocation("ib7", {"interface": said}))
    pod = agent.start_pod("ib7")

    assert (pod.status.hardware_address, pod.status.ips) == (mac, ("192.0.2.7/24",))
    assert "ib7" not in guest.links()
    agent.end_pod(pod)
    assert settled_dump(guest, "ib7") == before
    guest.sh("ip link delete ib7; rmmod ip6_tunnel")  # Its fallback link can't be deleted.


@pytest.mark.example("rdma")
def test_the_rdma_example_starts_with_an_active_port_and_its_files(agent, guest):
    add_wire(guest, "data0")
    guest.sh("modprobe -a rdma_rxe rdma_ucm; rdma link add rxe0 type rxe netdev data0")
    device(agent, "data0", lambda found: found.rdma_device)

    pod = start_example(agent, config_of("rdma"), "data0")

    shown = pod.net.run("ibv_devinfo", "--verbose")
    assert "PORT_ACTIVE" in shown
    assert "::ffff:192.0.2.16" in shown
    names = {node.path.removeprefix("/dev/infiniband/") for node in pod.status.nodes}
    assert {"rdma_cm", "uverbs0"} <= names


@pytest.mark.example("sriov-vf", "vfio")
def test_the_vf_examples_set_a_vlan_and_a_rate_and_bind_to_vfio(agent, guest):
    guest.sh("""
        modprobe vfio-pci; ip link set eth0 up; echo 1 >/sys/class/net/eth0/device/sriov_numvfs
    """)
    # Making VFs resets the PF, and igb refuses a rate until the link is back.
    wait_for(lambda: "LOWER_UP" in guest.links()["eth0"]["flags"], "the PF's carrier")
    attributes = device(agent, VF, lambda found: found.if_name).attributes
    assert (attributes["dra.net/isSriovVf"], attributes["dra.net/vfIndex"]) == (True, 0)

    pod = start_example(agent, config_of("sriov-vf"), VF)
    [vf] = guest.links()["eth0"]["vfinfo_list"]
    assert (vf["vlan_list"], vf["rate"]["max_tx"]) == ([{"vlan": 310}], 500)
    assert (vf["spoofchk"], vf["trust"]) == (True, False)
    assert pod.net.addresses("net1") == ["192.0.2.19/24"]
    agent.end_pod(pod)

    pod = start_example(agent, config_of("vfio"), VF)
    assert pod.status.env == {"PCIDEVICE_DRA_NET_NIC": "0000:41:10.0"}
    assert "/dev/vfio/vfio" in {node.path for node in pod.status.nodes}
    agent.end_pod(pod)
    device(agent, VF, lambda found: found.driver == "igbvf")


def test_a_rate_that_is_refused_for_lack_of_a_link_names_the_pf(agent, guest):
    guest.sh("ip link set eth0 up; echo 1 >/sys/class/net/eth0/device/sriov_numvfs")
    device(agent, VF, lambda found: found.if_name)
    guest.ip("link set eth0 down")

    with pytest.raises(m.Refused, match=r"vf\.maxTxRate is 500: .* eth0 has no carrier"):
        start_example(agent, config_of("sriov-vf"), VF)


def test_an_ipvlan_child_that_the_workload_moved_on_is_reported_lost(agent, guest):
    pod = agent.start_pod(add_wire(guest, "shared0"), net1(type="IPVLAN"), share_id="a")
    guest.add_netns("nested")
    pod.net.ip("link set net1 netns nested")

    agent.end_pod(pod)

    agent.wait_failure("NetworkDeviceLost", "moved its ipvlan into another network namespace")


def add_vlan_gateway(guest, vlan_id):
    guest.sh(f"""
        ip -netns far link add link port name tagged up type vlan id {vlan_id}
        ip -netns far address add 198.51.100.1/24 dev tagged
    """)


def on_vlan(number, kind, share, vlan_id=10):
    config = net1(f"198.51.100.{number}/24", type=kind, vlan={"id": vlan_id})
    return allocation("shared0", config | {"ipam": {"conflictDetection": True}}, share_id=share)


def vlans(guest):
    return [link["ifname"] for link in guest.ip_json("link show type vlan")]


@pytest.mark.parametrize("kind", ["Macvlan", "IPVLAN"])
def test_children_share_a_vlan_that_goes_with_the_last_of_them(agent, guest, kind):
    add_wire(guest, "shared0")
    add_vlan_gateway(guest, 10)
    guest.ip("address replace 203.0.113.9/32 dev lo")
    one, other = (start_pod(agent, on_vlan(n, kind, f"s{n}")) for n in (11, 12))
    elsewhere = start_pod(agent, on_vlan(11, "Macvlan", "apart", vlan_id=20))

    assert one.net.can_ping("198.51.100.12")
    assert not elsewhere.net.can_ping("198.51.100.1", timeout_s=1)
    with pytest.raises(m.Refused, match=r"198\.51\.100\.1 is in use"):
        agent.prepare(on_vlan(1, kind, "clash"))
    with pytest.raises(m.Refused, match="has VLAN 10 of shared0"):
        agent.prepare(on_vlan(13, "VLAN", "alone"))
    assert {found.use for found in agent.devices().values() if "." in found.if_name} == {"none"}

    agent.end_pod(one)
    assert other.net.can_ping("198.51.100.1")
    for pod in (other, elsewhere):
        agent.end_pod(pod)
    assert vlans(guest) == []


def test_a_made_vlan_goes_with_its_pod_though_it_and_its_parent_were_renamed(agent, guest):
    add_wire(guest, "shared0")
    add_vlan_gateway(guest, 10)
    pod = start_pod(agent, on_vlan(11, "Macvlan", "s11"))
    for old, new in ((vlans(guest)[0], "tenant"), ("shared0", "shared1")):
        guest.ip(f"link set {old} down", f"link set {old} name {new}", f"link set {new} up")
    assert pod.net.can_ping("198.51.100.1")

    agent.end_pod(pod)

    assert vlans(guest) == []


def test_the_nodes_own_vlan_is_used_and_left_and_never_taken(agent, guest):
    add_wire(guest, "shared0")
    add_vlan_gateway(guest, 10)
    guest.ip("link add link shared0 name own10 up type vlan id 10")
    before = settled_dump(guest, "own10")

    with pytest.raises(m.Refused, match="the node has that VLAN itself, as own10"):
        agent.prepare(on_vlan(11, "VLAN", "alone"))
    pod = start_pod(agent, on_vlan(11, "Macvlan", "a"))

    assert pod.net.can_ping("198.51.100.1")
    agent.end_pod(pod)
    assert (vlans(guest), settled_dump(guest, "own10")) == (["own10"], before)


def test_a_bridges_port_is_on_its_vlan_alone(agent, guest):
    guest.ip("link add shared0 up type bridge vlan_filtering 1")
    one, other = (start_pod(agent, on_vlan(n, "Bridge", f"s{n}")) for n in (11, 12))
    untagged = start_pod(
        agent, allocation("shared0", net1("198.51.100.13/24", type="Bridge"), share_id="c")
    )

    assert one.net.can_ping("198.51.100.12")
    assert not untagged.net.can_ping("198.51.100.12", timeout_s=1)
    assert other.status.ips == ("198.51.100.12/24",)


def test_a_bridge_port_is_put_back_on_its_vlan_alone(agent, guest):
    guest.ip("link add shared0 up type bridge vlan_filtering 1")
    one = start_pod(agent, on_vlan(11, "Bridge", "s11"))
    [port] = (link["ifname"] for link in guest.ip_json("link show master shared0"))
    start_pod(agent, on_vlan(12, "Bridge", "s12"))

    for command in (
        f"bridge vlan delete dev {port} vid 10",
        f"bridge vlan add dev {port} vid 20",
        f"ip link set {port} nomaster",
    ):
        agent.failures.clear()
        guest.sh(command)
        agent.wait_failure("NetworkDeviceRepaired", "back on VLAN 10")
        [shown] = json.loads(guest.run("bridge", "-j", "vlan", "show", "dev", port))
        assert [vlan["vlan"] for vlan in shown["vlans"]] == [10], command
        assert one.net.can_ping("198.51.100.12")


def test_a_vlan_that_was_made_for_pods_is_put_right_whatever_is_done_to_it(agent, guest):
    add_wire(guest, "shared0")
    add_vlan_gateway(guest, 10)
    pod = start_pod(agent, on_vlan(11, "Macvlan", "a"))
    [vlan] = vlans(guest)

    for commands, reason, words in [
        ([f"link set {vlan} down"], "Repaired", f"set its VLAN {vlan} up"),
        ([f"link set {vlan} down name mine"], "Repaired", f"the name {vlan} again"),
        ([f"link set shared0 mtu {mtu}" for mtu in (1400, 1500)], "Repaired", "net1 from 1400"),
        ([f"link set {vlan} mtu 1300"], "Repaired", "net1 from 1300"),
        ([f"link delete {vlan}"], "Reattached", ""),
    ]:
        agent.failures.clear()
        guest.ip(*commands)
        agent.wait_failure(f"NetworkDevice{reason}", words)
        assert (vlans(guest), pod.net.links()["net1"]["mtu"]) == ([vlan], 1500), commands
        assert pod.net.can_ping("198.51.100.1")


def test_a_pods_vlan_keeps_its_routes_while_its_parent_is_down(agent, guest):
    add_wire(guest, "shared0")
    add_vlan_gateway(guest, 10)
    pod = start_pod(agent, on_vlan(11, "VLAN", "a"))
    pod.net.ip("route add 203.0.113.0/24 via 198.51.100.1")

    guest.ip("link set shared0 down")
    agent.wait_failure("NetworkDeviceUnhealthy", "shared0 is down")
    guest.ip("link set shared0 up")

    assert pod.net.can_ping("198.51.100.1")
    assert pod.net.ip_json("route show 203.0.113.0/24")


def test_an_ipvlan_keeps_its_configured_mtu_when_its_parents_is_raised(agent, guest):
    pod = agent.start_pod(add_wire(guest, "shared0"), net1(type="IPVLAN", mtu=1400), share_id="a")

    guest.ip("link set shared0 mtu 9000")

    agent.wait_failure("NetworkDeviceRepaired", "from 9000 to 1400")
    assert pod.net.links()["net1"]["mtu"] == 1400


def test_a_bond_outlives_a_carrier_and_a_port_and_its_ports_return_as_they_were(agent, guest):
    def plug(number):
        guest.sh(f"""
            ip link add data{number} up type veth peer name port{number} netns far
            ip -netns far link set port{number} master br0 up
        """)

    guest.sh(f"""
        ip netns add far
        ip -netns far link add br0 address 02:00:00:00:00:01 up type bridge
        ip -netns far address add {GATEWAY}/24 dev br0
    """)
    plug(0), plug(1)
    before = settled_dump(guest, "data1")
    bond = {"bond": {"name": "bond0"}, "mtu": 1400}
    first = {"interface": bond | {"addresses": ["192.0.2.5/24", "2001:db8::5/64"]}}
    first["routes"] = [{"destination": "2001:db8:9::/64", "gateway": "2001:db8::1"}]
    further = {"interface": bond | {"addressing": "Unnumbered"}}
    pod = start_pod(
        agent, allocation("data0", first), allocation("data1", further, is_further_port=True)
    )

    assert (pod.status.interface_name, pod.net.links()["bond0"]["mtu"]) == ("bond0", 1400)
    assert pod.net.can_ping(GATEWAY)
    guest.sh("ip -netns far link set port0 down")
    assert pod.net.can_ping(GATEWAY, timeout_s=15)
    guest.sh("ip -netns far link delete port0")
    assert pod.net.can_ping(GATEWAY, timeout_s=15)
    plug(0)
    agent.wait_failure("NetworkDeviceReattached")
    assert pod.net.links()["data0"]["master"] == "bond0"
    assert len(pod.net.ip_json("-6 route show 2001:db8:9::/64")) == 1

    agent.detach(pod)
    assert list(pod.net.links()) == ["lo"]
    assert settled_dump(guest, "data1") == before


def test_a_bond_starts_on_one_live_port_and_checks_its_address_by_that_port(agent, guest):
    add_wire(guest, "data1")
    guest.ip("link add data0 up type veth peer name unplugged netns far")
    device(agent, "data0", lambda found: found.attributes["dra.net/state"] != "up")

    def ports(address):
        bond = {"bond": {"name": "bond0"}}
        first = {"interface": bond | {"addresses": [address]}, "ipam": {"conflictDetection": True}}
        further = {"interface": bond | {"addressing": "Unnumbered"}}
        return allocation("data0", first), allocation("data1", further, is_further_port=True)

    with pytest.raises(m.Refused, match=f"{GATEWAY} is in use"):
        agent.prepare(*ports(f"{GATEWAY}/24"))
    assert start_pod(agent, *ports("192.0.2.5/24")).net.can_ping(GATEWAY, timeout_s=15)


CNI_IPAM = {
    "type": "static",
    "addresses": [{"address": "192.0.2.21/24", "gateway": GATEWAY}],
    "routes": [{"dst": "198.51.100.0/24"}, {"dst": "0.0.0.0/0", "gw": "192.0.2.2"}],
}
CNI_NETWORKS = {
    "ipvlan": [
        {"type": "ipvlan", "master": "shared0", "mode": "l3", "mtu": 1400, "ipam": CNI_IPAM}
    ],
    "vlan": [{"type": "vlan", "master": "shared0", "vlanId": 7, "ipam": CNI_IPAM}],
    "vrf": [
        {"type": "macvlan", "master": "shared0", "ipam": CNI_IPAM | {"routes": []}},
        {"type": "vrf", "vrfname": "blue", "table": 77},
    ],
}


def test_each_converted_network_looks_as_its_plugins_made_it(guest, agent):
    def picture(net):
        link = net.links()["net1"]
        kind = {key: link["linkinfo"].get("info_data", {}).get(key) for key in ("mode", "id")}
        routes = net.ip_json("-4 route show table all dev net1 type unicast")
        ways = {(way["dst"], way.get("gateway"), way.get("table")) for way in routes}
        return link["linkinfo"]["info_kind"], kind, link["mtu"], link.get("master"), ways

    add_wire(guest, "shared0")
    definitions = (multus.definition(name, *plugins) for name, plugins in CNI_NETWORKS.items())
    converted = yaml.safe_load_all(cni.convert(*definitions))
    classes = [made["spec"] for made in converted if made["kind"] == "DeviceClass"]
    for plugins, made in zip(CNI_NETWORKS.values(), classes, strict=True):
        old = agent.sandbox()
        cni.run_plugins("ADD", guest, old.net, plugins)
        expected = picture(old.net)
        old.net.ip("link delete net1")

        config = made["config"][0]["opaque"]["parameters"]
        config["interface"]["name"] = "net1"
        pod = agent.start_pod("shared0", config, share_id="a")
        assert picture(pod.net) == expected
        agent.end_pod(pod)
