"""A workload's settings on the guest's igb NICs, and on kinds of link that the host lacks."""

import contextlib
import sys

import pytest

from tests.guest.test_sriov import agent, node  # noqa: F401
from tests.support import wait_for
from tests.support.agent import Agent

# ruff: noqa: F811 (the fixtures)
NIC, DEVICE = "eth1", "pci-0000-81-00-0"
NET1 = {"interface": {"name": "net1"}}
# The lab has no program for this. `hwstamp_ctl` makes the same two calls.
TIMESTAMPS = """
import array, fcntl, socket, struct, sys
config = array.array("i", [0, *map(int, sys.argv[2:] or "00")])
request = struct.pack("16sP16x", sys.argv[1].encode(), config.buffer_info()[0])
fcntl.ioctl(socket.socket(), 0x89B0 if sys.argv[2:] else 0x89B1, request)
print(*config)
"""


@pytest.fixture(scope="module")
def shared_agent(booted_guest):
    booted_guest.sh("modprobe mpls_router; ip link set eth0 up")
    with contextlib.closing(Agent(booted_guest)) as running:
        yield running
    booted_guest.reset()


def timestamps(place, name, *values):
    return place.run(sys.executable, "-S", "-c", TIMESTAMPS, name, *values)


def picture(node, name=NIC):
    wait_for(lambda: "LOWER_UP" in node.links()[name]["flags"], "a carrier")
    shown = node.sh(f"""
        ethtool {name} | grep -v 'MDI-X: o.. (auto)'
        for what in -l -x -k; do ethtool $what {name} 2>&1 || true; done
        for flow in udp4 udp6; do ethtool -n {name} rx-flow-hash $flow 2>&1 || true; done
        bridge fdb show dev {name} | grep ^02 || true
    """)
    return shown.splitlines()


def not_restored(agent):
    reasons = ("NetworkDeviceNotRestored", "NetworkDeviceDetachFailed")
    return [failure.message for failure in agent.failures if failure.reason in reasons]


def test_a_workloads_steering_on_queues_that_it_added_is_gone_for_the_next(node, agent):
    node.sh(f"ethtool -L {NIC} combined 2; ip link set {NIC} up")
    before = picture(node), timestamps(node, NIC)
    pod = agent.start_pod(DEVICE, NET1)
    timestamps(pod.net, "net1", "1", "12")  # Of what it sends, and of PTP events.
    pod.net.sh("""
        ethtool -L net1 combined 4
        ethtool -X net1 weight 0 0 1 3
        ethtool -N net1 rx-flow-hash udp4 sdfn
        ethtool -s net1 wol u msglvl 0x7fff advertise 0x008 mdix on
    """)

    agent.end_pod(pod)

    assert (picture(node), timestamps(node, NIC)) == before
    assert not_restored(agent) == []
    node.sh(f"ethtool -L {NIC} combined 1")  # Refused if the table still counted as set by hand.


def test_the_nodes_own_steering_comes_back_though_the_workload_removed_it(node, agent):
    node.sh(f"""
        ip link set {NIC} up
        ethtool -s {NIC} wol g msglvl 3 advertise 0x028
        ethtool -L {NIC} combined 4
        ethtool -X {NIC} weight 1 0 2 5
        ethtool -N {NIC} rx-flow-hash udp6 sdfn
        bridge fdb add 02:00:00:00:00:01 dev {NIC} self
    """)
    before = picture(node)
    pod = agent.start_pod(DEVICE, NET1)
    pod.net.sh("""
        ethtool -X net1 equal 1
        ethtool -L net1 combined 1
        ethtool -N net1 rx-flow-hash udp6 sd
        ethtool -s net1 wol d autoneg off speed 100 duplex full
    """)

    agent.end_pod(pod)

    assert (picture(node), not_restored(agent)) == (before, [])


def test_a_vfs_message_level_comes_back_and_its_speed_is_not_taken_for_a_setting(node, agent):
    node.write("/sys/class/net/eth0/device/sriov_numvfs", "1")
    wait_for(lambda: agent.devices().get("pci-0000-41-10-0"), "the VF")
    node.ip("link set eth2 up")
    before = picture(node, "eth2")
    pod = agent.start_pod("pci-0000-41-10-0", NET1)
    pod.net.sh("ethtool -s net1 msglvl 0x7fff")

    agent.end_pod(pod)

    assert (picture(node, "eth2"), not_restored(agent)) == (before, [])


def test_a_vlans_options_and_a_dummys_carrier_mpls_routes_and_chain_templates_come_back(
    node, agent
):
    node.sh("""
        ip link add parent up type dummy; ip link add data1 up type dummy
        ip link add link parent name data0 up type vlan id 5 egress-qos-map 1:2
        ip address add 192.0.2.10/24 dev data1
        echo 1000 >/proc/sys/net/mpls/platform_labels; echo 1 >/proc/sys/net/mpls/conf/data1/input
        ip -M route add 100 as 200 via inet 192.0.2.1 dev data1
        tc qdisc add dev data1 clsact
        tc chain add dev data1 ingress chain 3 protocol ip flower dst_ip 0.0.0.0/16
    """)

    def shown():
        # A dummy's state is "unknown" until its carrier first changes, and "up" for ever after.
        links = [node.dump(name)["link"] | {"operstate": ""} for name in ("data0", "data1")]
        rest = (
            "ip -M route; cat /proc/sys/net/mpls/conf/data1/input; tc chain show dev data1 ingress"
        )
        return *links, node.sh(rest)

    before = shown()
    assert "chain 3" in before[-1]
    wait_for(lambda: {"data0", "data1"} <= agent.devices().keys(), "the links to be seen")
    pods = [agent.start_pod(name, NET1) for name in ("data0", "data1")]
    pods[0].net.ip("link set net1 type vlan reorder_hdr off egress-qos-map 0:7 1:7")
    pods[1].net.ip("link set net1 carrier off")

    for pod in pods:
        agent.end_pod(pod)

    assert not_restored(agent) == []
    assert shown() == before
