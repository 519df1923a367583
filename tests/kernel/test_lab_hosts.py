"""The lab's bare nodes, on which every kernel test stands."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from nicbus_lab.errors import LabError
from nicbus_lab.lab import Lab
from tests.support import CommandFailed, TimedOut, wait_for
from tests.support.leftovers import Leftovers


def test_hosts_reach_each_other_through_the_switch_while_the_cable_is_in(lab):
    one, two = lab.add_host(), lab.add_host()
    nic = one.add_nic("data0", "192.0.2.1/24")
    two.add_nic("data0", "192.0.2.2/24")
    assert one.can_ping("192.0.2.2")
    nic.set_carrier(False)
    assert not one.can_ping("192.0.2.2", timeout_s=1)


def test_a_host_has_its_own_links_and_files(host):
    host.add_nic("data0", mtu=9000)
    host.write("/var/run/mark", "here")
    assert set(host.run("ls", "/sys/class/net").split()) == {"lo", "uplink", "data0"}
    assert host.links()["data0"]["mtu"] == 9000
    assert host.path("/var/run/mark").read_text() == "here"
    assert not Path("/run/mark").exists()
    assert host.run("pwd").strip() == os.getcwd()


def test_a_thread_can_visit_a_namespace(host):
    pod = host.add_netns("pod")
    home = socket.if_nameindex()
    with pod.entered():
        assert [name for _, name in socket.if_nameindex()] == ["lo"]
    with host.entered():
        assert "uplink" in dict(socket.if_nameindex()).values()
    assert socket.if_nameindex() == home


def test_a_background_process_takes_signals_from_outside(host):
    process = host.spawn("sh", "-c", "echo started; exec sleep 1000")
    process.wait_output("started")
    process.freeze()
    wait_for(lambda: "T (stopped)" in Path(f"/proc/{process.pid}/status").read_text())
    assert process.stop() == -signal.SIGTERM


def test_failures_show_what_was_seen(host):
    with pytest.raises(CommandFailed, match="does not exist"):
        host.run("ip", "link", "show", "absent0")
    with pytest.raises(TimedOut, match="last saw 41"):
        wait_for(lambda: 41, until=lambda value: value == 42, timeout_s=0)


def test_a_reboot_keeps_the_disk_and_the_nics_and_nothing_else(host):
    host.add_nic("data0")
    host.sh("touch /run/lost /var/lib/kept")
    process = host.spawn("sleep", "1000")
    boot_id, link = host.read("/proc/sys/kernel/random/boot_id"), host.links()["data0"]

    host.reboot()

    assert not process.running
    assert not host.path("/run/lost").exists()
    assert host.path("/var/lib/kept").exists()
    assert host.read("/proc/sys/kernel/random/boot_id") != boot_id
    assert host.links()["data0"]["address"] == link["address"]
    assert host.links()["data0"]["ifindex"] != link["ifindex"]


def test_a_dump_sees_each_kind_of_change(host):
    host.add_nic("data0", "192.0.2.10/24")
    for change in [
        "ip link set data0 alias spare",
        "ip address add 2001:db8::1/64 dev data0",
        "ip route add 198.51.100.0/24 via 192.0.2.1 table 120",
        "ip rule add from 192.0.2.10 table 120",
        "ip neighbour add 192.0.2.7 lladdr 02:00:00:00:00:07 dev data0",
        "tc qdisc add dev data0 root pfifo",
        "ethtool -K data0 tso off",
        "echo 2 >/proc/sys/net/ipv4/conf/data0/arp_ignore",
    ]:
        before = host.dump("data0")
        host.sh(change)
        assert host.dump("data0") != before, change


def test_a_dump_is_the_same_after_a_round_trip_that_restores_all(host):
    host.add_nic("data0", "192.0.2.10/24")
    before = host.dump("data0")
    pod = host.add_netns("pod")
    host.ip("link set data0 netns pod")
    pod.ip("link set data0 netns 1")
    host.ip("link set data0 up", "address add 192.0.2.10/24 dev data0")
    assert host.dump("data0") == before


def test_the_switch_serves_dhcp(host):
    nic = host.add_nic("data0")
    host.switch.add_address("192.0.2.1/24")
    host.switch.dnsmasq("--dhcp-range=192.0.2.50,192.0.2.50,2m")
    host.run("busybox", "udhcpc", "-i", "data0", "-nq", "-T", "1", "-t", "10", "-s", "/bin/true")
    assert wait_for(host.switch.leases) == {"192.0.2.50": nic.mac}


def test_a_name_serves_one_lab_at_a_time(lab):
    with pytest.raises(LabError, match="already up"):
        Lab(lab.folder.name)
    with pytest.raises(LabError, match="a lab's name"):
        Lab("../escape")
    assert lab.switch.run("hostname") == "switch\n"


OWNER = """
from nicbus_lab.lab import Lab
host = Lab().add_host(own_cgroups=True)
host.spawn("sleep", "1000")
print("up", flush=True)
input()
"""


def test_nothing_is_left_when_the_owner_is_killed():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", OWNER], **pipes) as owner:
        assert owner.stdout.readline() == b"up\n"
        leftovers = Leftovers(owner.pid)
        assert leftovers.kinds() == {"process", "cgroup", "folder"}
        owner.kill()
    wait_for(leftovers.find, until=lambda found: not found)
