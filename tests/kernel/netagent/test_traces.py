"""A workload leaves no trace on its NIC, and what can't be put back is an Event."""

import sys

import pytest

from nicbus_netagent.kernel import bpf as programs
from tests.support import bpf, wait_for
from tests.support.ports import port_on

NOT_RESTORED = "NetworkDeviceNotRestored"
NET1 = {"interface": {"name": "net1"}}
AS_THE_RELEASE_WROTE_IT = """
import json, sqlite3
with sqlite3.connect("/var/lib/nicbus/journal.db") as journal:
    record = json.loads(journal.execute("SELECT record FROM claims").fetchone()[0])
    del record["devices"][0]["snapshot"]["other_settings"]
    journal.execute("UPDATE claims SET record = ?", (json.dumps(record).encode(),))
"""


def macs(host):
    """Less those that the kernel and netagent's LLDP listener add by themselves."""
    listed = host.sh("bridge fdb show dev data0; ip maddress show dev data0 | grep static || true")
    automatic = ("33:33:", "01:00:5e:00:00:01", "01:80:c2:00:00:0e")
    return sorted(line for line in listed.splitlines() if not line.startswith(automatic))


def attached_programs(host):
    with port_on(host, "data0") as port:
        xdp = programs.xdp_programs(port.ns.route, port.index)
        return xdp, programs.tcx_program_names(port.ns, port.index)


def left_out(agent):
    failure = agent.wait_failure(NOT_RESTORED, "device data0 is back, but")
    assert failure.kind == "Node"
    return failure.message.partition("by hand: ")[2].split("; ")


def test_a_workloads_extra_macs_go_and_the_nodes_come_back(host, agent):
    host.add_nic("data0")
    host.sh("""
        for mac in 02:00:00:00:00:01 01:00:5e:01:01:01 01:80:c2:00:00:0d; do
          bridge fdb add $mac dev data0 self
        done
        ip maddress add 01:00:5e:01:01:02 dev data0
    """)
    before = macs(host)
    pod = agent.start_pod("data0", NET1)
    pod.net.sh("""
        bridge fdb add 02:00:00:00:00:66 dev net1 self
        ip maddress add 01:00:5e:06:06:06 dev net1
    """)

    agent.end_pod(pod)

    assert (macs(host), agent.failures) == (before, [])
    host.sh("bridge fdb del 02:00:00:00:00:01 dev data0 self")
    host.sh("ip maddress del 01:00:5e:01:01:02 dev data0")
    assert len(macs(host)) == len(before) - 3  # The multicast one was in both lists.


def test_a_drivers_link_modes_and_message_level_come_back(host, start_agent):
    agent = start_agent(host, "--offer-links=data0", "--link-ready-timeout=100ms")
    host.sh("ip tuntap add data0 mode tap; ethtool -s data0 speed 1000 duplex full msglvl 7")
    before = host.run("ethtool", "data0")
    pod = agent.start_pod("data0", {"interface": {"name": "net1", "requireCarrier": False}})
    pod.net.sh("ethtool -s net1 speed 10 duplex half port bnc msglvl 0x7fff")

    agent.end_pod(pod)

    # A tap that no program has open has no carrier, which is rightly reported.
    others = [failure for failure in agent.failures if "carrier" not in failure.message]
    assert (host.run("ethtool", "data0"), others) == (before, [])


def test_a_workloads_tcx_program_goes_and_the_nodes_stays(host, agent):
    host.add_nic("data0")
    with host.entered():
        bpf.attach_tcx("data0", "nodes")
    pod = agent.start_pod("data0", NET1)
    with pod.net.entered():
        for hook in (bpf.TCX_INGRESS, bpf.TCX_EGRESS):
            bpf.attach_tcx("net1", "workloads", hook)

    agent.end_pod(pod)

    assert (attached_programs(host), agent.failures) == (({}, ["nodes"]), [])


def test_an_xdp_program_in_place_of_the_nodes_goes_and_the_loss_is_an_event(host, agent):
    host.add_nic("data0")
    with host.entered():
        bpf.attach_xdp("data0", generic=True)
    (program,) = attached_programs(host)[0].values()
    pod = agent.start_pod("data0", NET1)
    with pod.net.entered():
        bpf.attach_xdp("net1", generic=True)

    agent.end_pod(pod)

    assert attached_programs(host) == ({}, [])
    assert left_out(agent) == [
        f"XDP program {program} (it was detached, and only its owner can attach it)"
    ]


def test_programs_that_the_claim_had_detached_are_not_missed(host, agent):
    host.add_nic("data0")
    with host.entered():
        bpf.attach_tcx("data0", "nodes")

    agent.end_pod(agent.start_pod("data0", {"interface": {"disableEbpfPrograms": True}}))

    assert (attached_programs(host), agent.failures) == (({}, []), [])


def test_a_macvlans_mode_and_protodown_come_back(host, agent):
    host.add_nic("parent")
    host.ip("link add link parent name data0 up type macvlan mode private")
    before = host.ip_json("-details link show data0")
    pod = agent.start_pod("data0", NET1)
    pod.net.ip("link set net1 type macvlan mode bridge", "link set net1 protodown on")

    agent.end_pod(pod)

    assert host.ip_json("-details link show data0") == before
    assert NOT_RESTORED not in [failure.reason for failure in agent.failures]


def test_one_event_names_each_setting_that_the_kernel_will_not_take_back(host, agent):
    host.add_nic("data0", "192.0.2.10/24")
    host.add_nic("data1", "203.0.113.10/24")
    host.write("/proc/sys/net/ipv6/conf/data0/accept_ra", "2")
    host.ip("token set ::42 dev data0", "nexthop add id 5 via 192.0.2.1 dev data0")
    host.write("/proc/sys/net/ipv6/conf/data0/accept_ra", "0")
    host.sh("tc qdisc add dev data0 root handle 1: stab overhead 24 linklayer atm pfifo")
    with host.entered():
        bpf.add_route("data0", "198.51.100.0/24")
    pod = agent.start_pod("data0")
    host.ip("nexthop add id 5 via 203.0.113.1 dev data1")

    agent.end_pod(pod)

    assert [note.partition(" (")[0] for note in left_out(agent)] == [
        "IPv6 token",
        "nexthop 5 with its routes",
        "route 198.51.100.0/24",
        "pfifo qdisc 1:",
    ]
    assert (agent.claims(), agent.devices()["data0"].unhealthy) == ((), None)


@pytest.mark.parametrize("way", ["via 192.0.2.1", "nhid 5"])
def test_what_ended_with_an_addresss_lifetime_is_no_event(host, agent, way):
    host.add_nic("data0")
    host.add_nic("clock")
    host.ip(
        "address add 192.0.2.10/24 dev data0 valid_lft 6 preferred_lft 6",
        "address add 203.0.113.10/24 dev clock valid_lft 8 preferred_lft 8",
        "nexthop add id 5 via 192.0.2.1 dev data0",
        f"route add 198.51.100.0/24 {way}",
    )
    pod = agent.start_pod("data0")
    assert "192.0.2.10/24" in pod.status.ips
    wait_for(lambda: not host.addresses("clock"), "the lifetimes to run out")

    agent.end_pod(pod)

    assert "198.51.100.0" not in host.run("ip", "route")
    assert (agent.claims(), agent.failures) == ((), [])


def test_a_snapshot_that_lacks_these_settings_wipes_none_of_them(host, agent):
    host.add_nic("data0", "192.0.2.10/24")
    with host.entered():
        bpf.attach_tcx("data0", "nodes")
    pod = agent.start_pod("data0", NET1)
    agent.driver.kill("netagent")
    host.run(sys.executable, "-c", AS_THE_RELEASE_WROTE_IT)
    agent.driver.start("netagent", wait=False)
    agent.wait_ready()

    agent.end_pod(pod)

    assert host.addresses("data0") == ["192.0.2.10/24"]
    assert (attached_programs(host), agent.failures) == (({}, ["nodes"]), [])
