"""Uses of a link that only the guest's kernel has: dummies, IPVS, WireGuard, NFS and NVMe-oF."""

import pytest

from nicbus.bus import messages as m
from tests.support import wait_for
from tests.support.agent import Agent, allocation

# A DNS cache on one address, and an IPVS service (struct ip_vs_service_user) on another.
SERVE = """
import signal, socket, struct
ADD_SERVICE, FLUSH_SERVICES = 1154, 1157
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
cache = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
cache.bind(("203.0.113.1", 53))
service = struct.pack("Hxx4sH", 6, socket.inet_aton("203.0.113.2"), socket.htons(443))
service += struct.pack("=xxI16sIII", 0, b"rr", 0, 0, 0)
cache.setsockopt(socket.IPPROTO_IP, ADD_SERVICE, service)
print("serving", flush=True)
signal.sigwait([signal.SIGTERM])
cache.setsockopt(socket.IPPROTO_IP, FLUSH_SERVICES, b"")
"""
NVME_TARGET = """
modprobe -a rdma_rxe nvme_rdma nvmet_rdma
ip link add roce0 up type veth peer name roce1
ip link set roce1 up
ip address add 198.51.100.10/24 dev roce0
rdma link add rxe0 type rxe netdev roce0
mkdir /run/configfs; mount -t configfs none /run/configfs; cd /run/configfs/nvmet
mkdir subsystems/disk ports/1
echo 1 >subsystems/disk/attr_allow_any_host
cd ports/1
echo rdma >addr_trtype; echo ipv4 >addr_adrfam
echo 198.51.100.10 >addr_traddr; echo 4420 >addr_trsvcid
ln -s /run/configfs/nvmet/subsystems/disk subsystems/disk
"""
NO_NVME = """
echo 1 >/sys/class/nvme/nvme0/delete_controller
cd /run/configfs/nvmet; rm ports/1/subsystems/disk; rmdir ports/1 subsystems/disk
cd /; umount /run/configfs
"""
# The kernel's server, with what mountd would tell it.
NFS_SERVER = r"""
mkdir /run/export; mount -t tmpfs none /run/export
mount -t nfsd none /proc/fs/nfsd
cd /proc/net/rpc; until=$(($(date +%s) + 3600))
ip link set lo up; echo '-3 +4' >/proc/fs/nfsd/versions
echo 'tcp 2049' >/proc/fs/nfsd/portlist; echo 1 >/proc/fs/nfsd/threads
echo "nfsd 192.0.2.10 $until node" >auth.unix.ip/channel
echo "node /run/export $until 8193 65534 65534 0" >nfsd.export/channel
printf '%s\n' "node 1 \x00000000 $until /run/export" >nfsd.fh/channel
echo "0 $until 0" >auth.unix.gid/channel
echo ready; read -r _ </run/nfs-done
echo 0 >/proc/fs/nfsd/threads
"""
MOUNT = """
import ctypes, os
libc, options = ctypes.CDLL(None, use_errno=True), b"vers=4.2,addr=192.0.2.1,clientaddr=192.0.2.10"
if libc.mount(b"192.0.2.1:/", b"/run/mounted", b"nfs", 1, options):
    raise SystemExit(os.strerror(ctypes.get_errno()))
"""


@pytest.fixture(scope="module")
def agent(booted_guest):
    agent = Agent(booted_guest)
    yield agent
    agent.close()
    booted_guest.reset()


@pytest.fixture
def guest(agent, show_logs):
    show_logs(agent.machine)
    return agent.machine


def refusal_of(agent, name):
    """Empty where a claim for the device is prepared."""
    try:
        agent.unprepare(agent.prepare(allocation(name)))
    except m.Refused as refusal:
        return refusal.message
    return ""


def test_a_dummy_is_withheld_for_what_the_node_serves_on_it_and_not_for_its_address(agent, guest):
    for number, name in enumerate(("dummy7", "cache", "services")):
        guest.ip(f"link add {name} type dummy", f"address add 203.0.113.{number}/32 dev {name}")
    guest.ip("link add routed up type dummy", "route add 203.0.113.128/25 dev routed")
    guest.sh("modprobe -a ip_vs ip_vs_rr wireguard; ip link add vpn type wireguard")
    server = guest.spawn("python3", "-c", SERVE)
    server.wait_output("serving")

    assert "serves on its address 203.0.113.1 port 53" in refusal_of(agent, "cache")
    assert "serves on its address 203.0.113.2 port 443" in refusal_of(agent, "services")
    assert "tunnel of the node's, of type wireguard" in refusal_of(agent, "vpn")
    assert [refusal_of(agent, name) for name in ("dummy7", "routed")] == ["", ""]
    server.stop()


def test_a_nic_under_the_kernels_rdma_connection_is_withheld(agent, guest):
    guest.sh(NVME_TARGET)
    wait_for(lambda: not refusal_of(agent, "roce0"), "a NIC that only listens to be offered")

    guest.write("/dev/nvme-fabrics", "transport=rdma,traddr=198.51.100.10,trsvcid=4420,nqn=disk")
    why = refusal_of(agent, "roce0")
    guest.sh(NO_NVME)

    assert "RDMA connection to 198.51.100.10 port 4420 (NVMe-oF)" in why


def test_a_nic_under_an_nfs_mount_is_withheld(agent, guest):
    guest.sh("""
        modprobe -a nfsd nfsv4; mkdir /run/mounted; mkfifo /run/nfs-done
        ip netns add far
        ip link add data0 up type veth peer name port netns far
        ip address add 192.0.2.10/24 dev data0
        ip -netns far address add 192.0.2.1/24 dev port
        ip -netns far link set port up
    """)
    server = guest.spawn("ip", "netns", "exec", "far", "sh", "-ec", NFS_SERVER)
    server.wait_output("ready")

    guest.run("python3", "-c", MOUNT)
    why = refusal_of(agent, "data0")
    guest.sh("umount /run/mounted; echo >/run/nfs-done")

    assert "it carries the node's NFS mount from 192.0.2.1" in why
    assert server.wait() == 0
