"""The lab's guest, without nicbus."""

import signal
import sys
import urllib.request

from tests.support import wait_for

# As systemd leaves it.
CGROUP_V2 = """
mount -t cgroup2 cgroup2 /sys/fs/cgroup
echo +cpu +memory +pids >/sys/fs/cgroup/cgroup.subtree_control
"""
# What a kubelet does with its node's groups.
A_NODE = """
from pathlib import Path
from nicbus_lab.machine import Machine

node = Machine(Path("/run/lab/run/one"), "node", own_cgroups=True)
node.power_on()
node.spawn("sleep", "infinity")
print(node.sh(
    "cd /sys/fs/cgroup; cat /proc/self/cgroup; mkdir kubepods; cat kubepods/cgroup.controllers"
))
node.power_off()
"""


def test_commands_and_background_processes_run_in_the_guest(guest):
    done = guest.attempt("sh", "-c", "cat; echo $WORD >&2; exit 3", stdin="in", env={"WORD": "err"})
    assert (done.returncode, done.stdout, done.stderr) == (3, "in", "err\n")

    guest.write("/run/site/page", "x" * 300_000)
    server = guest.spawn("busybox", "httpd", "-f", "-p", "127.0.0.1:8080", "-h", "/run/site")
    url = f"http://127.0.0.1:{guest.forward(8080)}/page"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    assert wait_for(lambda: direct.open(url).read()) == b"x" * 300_000
    assert (guest.copy_out("/run/site") / "page").stat().st_size == 300_000
    assert server.stop() == -signal.SIGTERM


def test_a_reset_undoes_what_a_test_did_to_the_hardware(guest):
    before = guest.dump("eth0")
    guest.sh("""
        modprobe rdma_rxe
        rdma system set netns exclusive
        echo 2 >/sys/class/net/eth0/device/sriov_numvfs
        ip link set eth0 mtu 9000 name renamed
        ip link add blue type vrf table 10
        rdma link add rxe0 type rxe netdev renamed
        ip netns add pod
        ip link set eth1 netns pod
    """)

    guest.reset()

    assert set(guest.links()) == {"lo", "eth0", "eth1"}
    assert guest.dump("eth0") == before
    assert "netns shared" in guest.run("rdma", "system")
    assert guest.run("rdma", "link") == ""


def test_with_cgroup_v2_a_node_gets_a_branch_with_controllers_and_leaves_none(guest):
    guest.sh(CGROUP_V2)
    try:
        seen = guest.run(sys.executable, "-c", A_NODE, env={"NICBUS_LAB_DIR": "/run/lab"})
        assert seen.split() == ["0::/system", "cpu", "memory", "pids"]
        assert guest.run("find", "/sys/fs/cgroup", "-mindepth", "1", "-type", "d") == ""
    finally:
        guest.run("umount", "/sys/fs/cgroup")
