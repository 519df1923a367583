"""Discovery on emulated hardware, and soft-RoCE in pods. One netagent serves them all."""

import pytest

from nicbus.bus import claim_subjects
from nicbus.bus import messages as m
from nicbus.bus.claim_messages import Attach
from nicbus_lab.guest import RESET, SHARE_RDMA
from nicbus_lab.guest_qemu import PF_ADDRESSES
from tests.support import wait_for
from tests.support.agent import Agent, allocation
from tests.support.sysfs import Sysfs

PF0, PF1 = "pci-0000-41-00-0", "pci-0000-81-00-0"
VF0, VF1 = "pci-0000-41-10-0", "pci-0000-41-10-2"
FLAGS = (
    '--share=attributes["dra.net/alias"].StringValue == "shared"',
    "--inventory-max-poll-interval=1h",  # So that only events can explain a change.
)
HOLD_ROCE_PORT = """
import signal, socket
held = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
held.bind(("", 4791))
print("bound")
signal.pause()
"""
REPLACE_IN_JOURNAL = """
import sqlite3, sys
with sqlite3.connect("/var/lib/nicbus/journal.db") as db:
    db.execute("UPDATE claims SET record = replace(record, ?, ?)", sys.argv[1:])
"""


class PatientAgent(Agent):
    def ask(self, call, message, timeout_s=5):
        """Emulation is slow, and slower still beside other tests."""
        return super().ask(call, message, timeout_s * 5)


@pytest.fixture(scope="module")
def running(booted_guest):
    booted_guest.run("modprobe", "-a", "rdma_rxe", "rdma_ucm", "ib_umad")
    agent = PatientAgent(booted_guest, *FLAGS)
    yield agent
    agent.close()
    booted_guest.reset()


@pytest.fixture
def agent(running, show_logs):
    guest = running.machine
    show_logs(guest)
    running.driver.start("netagent")
    running.wait_ready()
    wait_for(lambda: set(running.devices()) == {"lo", PF0, PF1}, "the fresh hardware")
    running.failures.clear()
    yield running
    for state in running.claims() if running.driver.is_running("netagent") else ():
        running.unprepare(state.claim)
    guest.sh(RESET, *PF_ADDRESSES)
    wait_for(lambda: guest.sh(SHARE_RDMA) == "", "RDMA's shared mode")


@pytest.fixture
def guest(agent):
    return agent.machine


def published(agent, name, until=bool):
    return wait_for(lambda: agent.devices()[name], f"device {name}", until=until)


def rdma_links(place):
    """The link of each RDMA device that is seen there; None where the link is elsewhere."""
    rows = [line.split() for line in place.run("rdma", "link").splitlines()]
    return {row[1].partition("/")[0]: row[-1] if "netdev" in row else None for row in rows}


def add_roce_pair(agent, mode):
    """Two RoCE NICs on one cable: roce0 with rxe0, and roce1 with rxe1."""
    agent.machine.sh(f"""
        rdma system set netns {mode}
        ip link add roce0 type veth peer name roce1
        for n in 0 1; do ip link set roce$n up; rdma link add rxe$n type rxe netdev roce$n; done
    """)

    def is_settled(found):
        is_up = found.attributes["dra.net/state"] == "up"
        return is_up and found.rdma_device and not found.unhealthy

    return [published(agent, name, is_settled) for name in ("roce0", "roce1")]


def failures_but_for_the_cable(agent):
    """One end has no carrier while the other moves, which is reported if that takes long."""
    return [one for one in agent.failures if "roce1 has no carrier" not in one.message]


def net1(address):
    return {"interface": {"name": "net1", "addresses": [f"{address}/24"]}}


def device_nodes(guest, rdma_device):
    """What the kernel made under /dev for this device."""
    script = f"""
        cd /sys/class
        owners=$(grep -lx {rdma_device} infiniband_verbs/*/ibdev infiniband_mad/*/ibdev)
        for name in $(echo "$owners" | cut -d/ -f2) rdma_cm; do
            stat -c '%n %Hr %Lr' /dev/infiniband/$name
        done
    """
    return guest.sh(script).splitlines()


def without_umad(nodes):
    kept = [node for node in nodes if "/umad" not in node]
    assert kept != nodes
    return kept


def given_nodes(pod):
    return [f"{node.path} {node.major} {node.minor}" for node in pod.status.nodes]


def test_functions_have_their_numa_node_and_root_and_vfs_their_pf(agent, guest):
    wanted = {
        "dra.net/ifName": "eth1",
        "dra.net/type": "device",
        "dra.net/virtual": False,
        "dra.net/pciAddress": "0000:81:00.0",
        "dra.net/numaNode": 1,
        "resource.kubernetes.io/numaNode": 1,
        "resource.kubernetes.io/pcieRoot": "pci0000:80",
        "dra.net/sriov": True,
        "dra.net/sriovVfs": 0,
    }
    pf = published(agent, PF1)
    assert {name: pf.attributes.get(name) for name in wanted} == wanted
    assert (pf.use, pf.pci_id, pf.driver) == ("move", "8086:10c9", "igb")

    guest.sh("echo 2 >/sys/class/net/eth0/device/sriov_numvfs; ip link set eth0 name pf0")
    vf = published(agent, VF1, lambda found: found.if_name and found.pf_name == "pf0")
    names = ("isSriovVf", "pfName", "vfIndex", "numaNode")
    assert [vf.attributes[f"dra.net/{name}"] for name in names] == [True, "pf0", 1, 0]
    pf = published(agent, PF0, lambda found: found.attributes["dra.net/sriovVfs"] == 2)
    assert (vf.use, pf.why_not) == ("move", "it is a PF that has VFs")

    guest.sh("""
        modprobe vfio-pci; cd /sys/bus/pci
        echo vfio-pci >devices/0000:41:10.2/driver_override
        echo 0000:41:10.2 >drivers/igbvf/unbind; echo 0000:41:10.2 >drivers_probe
    """)
    published(agent, VF1, lambda found: "--publish-vfio" in found.why_not)
    guest.write("/sys/class/net/pf0/device/sriov_numvfs", "0")
    published(agent, PF0, lambda found: found.use == "move")
    wait_for(lambda: not {VF0, VF1} & agent.devices().keys(), "the VFs to go")


def test_bonds_bridges_and_whatever_is_under_an_uplink_stay(agent, guest):
    guest.ip(
        "link add bond7 type bond mode 802.3ad",
        "link set eth0 master bond7",
        "link set eth1 master bond7",
        "link add br7 type bridge",
        "link add blue type vrf table 10",
        "link add member master blue type dummy",
        "link add trunk up type dummy",
        "link add spare link trunk type vlan id 8",
        "link add wan link trunk up type vlan id 7",
        "route add default dev wan",
        "link add tunnel type ipip remote 192.0.2.1",
    )
    published(agent, "tunnel")
    devices = agent.devices()
    free = {name for name, device in devices.items() if device.use != "none"}
    assert free == {"member", "spare"}
    assert devices["tunnel"].why_not.startswith("it is a tunnel of the node's, of type ipip")
    assert devices[PF0].why_not == "it is a port of bond bond7"
    assert devices["trunk"].why_not == "the node's uplink wan is built on it"
    assert devices["member"].attributes["dra.net/type"] == "dummy"

    guest.ip("link set bond7 up alias shared")
    published(agent, "bond7", lambda found: found.use == "share")
    guest.sh("ip link delete tunnel; rmmod ipip")  # Its fallback link can't be deleted.


@pytest.mark.parametrize("mode", ["shared", "exclusive"])
def test_rdma_goes_into_pods_carries_traffic_and_comes_back(agent, guest, mode):
    before = add_roce_pair(agent, mode)
    server = agent.start_pod("roce0", net1("192.0.2.1"))
    client = agent.start_pod("roce1", net1("192.0.2.2"))

    assert given_nodes(server) == device_nodes(guest, "rxe0")
    reasons = {condition.reason for condition in server.status.conditions if condition.ok}
    if mode == "exclusive":
        assert (rdma_links(server.net), rdma_links(guest)) == ({"rxe0": "net1"}, {})
        assert "RDMALinkReady" in reasons
    else:
        assert rdma_links(server.net) == {"rxe0": "net1", "rxe1": None}
        assert "RDMALinkReady" not in reasons
    ping_pong = ("ibv_rc_pingpong", "--gid-idx=1", "--iters=20")
    listener = server.net.spawn(*ping_pong, "--ib-dev=rxe0")
    wait_for(lambda: server.net.run("ss", "-Hltn"), "the server to listen")
    assert "20 iters" in client.net.run(*ping_pong, "--ib-dev=rxe1", "192.0.2.1")
    assert listener.wait() == 0

    agent.end_pod(client)
    agent.end_pod(server)
    assert rdma_links(guest) == {"rxe0": "roce0", "rxe1": "roce1"}
    for device in before:
        published(agent, device.name, lambda found, was=device: found == was)
    assert agent.start_pod("roce0").status.nodes
    assert all(failure.reason == "NetworkDeviceUnhealthy" for failure in agent.failures)


def test_four_pods_share_a_roce_nic_but_not_in_exclusive_mode(agent, guest):
    add_roce_pair(agent, "exclusive")
    guest.ip("link set roce0 alias shared")
    with pytest.raises(m.Refused, match=r"rxe0 can't be shared .* exclusive") as refusal:
        agent.prepare(allocation("roce0", share_id="0"))
    assert refusal.value.code == m.Code.INVALID

    guest.run("rdma", "system", "set", "netns", "shared")
    pods = [agent.start_pod("roce0", net1(f"192.0.2.{n}"), share_id=str(n)) for n in (1, 2, 3, 4)]
    assert len({pod.status.hardware_address for pod in pods}) == 4
    nodes = device_nodes(guest, "rxe0")
    assert all(given_nodes(pod) == without_umad(nodes) for pod in pods)
    gids = guest.sh("cat /sys/class/infiniband/rxe0/ports/1/gids/? 2>/dev/null || true")
    assert all(f"ffff:c000:020{n}" in gids for n in (1, 2, 3, 4))

    agent.end_pod(pods[0])
    assert pods[1].net.can_ping("192.0.2.4")
    assert (rdma_links(guest)["rxe0"], device_nodes(guest, "rxe0")) == ("roce0", nodes)
    assert agent.failures == []


def test_an_rdma_device_is_never_taken_for_that_of_another_link(agent, guest):
    add_roce_pair(agent, "shared")
    guest.ip("link add tagged link roce0 up type vlan id 7", "link add net1 type dummy")
    assert published(agent, "tagged").rdma_device == "rxe0"
    nodes = device_nodes(guest, "rxe0")

    on_vlan = agent.start_pod("tagged")
    assert (given_nodes(on_vlan), rdma_links(guest)["rxe0"]) == (without_umad(nodes), "roce0")
    agent.end_pod(on_vlan)
    assert rdma_links(guest)["rxe0"] == "roce0"

    agent.start_pod("roce1", net1("192.0.2.2"))
    assert agent.start_pod("net1").status.nodes == ()


def test_a_pod_waits_for_an_rdma_port_that_was_never_active_and_starts_with_its_gid(agent, guest):
    add_roce_pair(agent, "shared")
    guest.ip("link set roce0 down", "link set roce1 down")
    published(agent, "roce1", lambda found: found.attributes["dra.net/state"] == "down")
    unprobed = net1("192.0.2.1") | {"ipam": {"conflictDetection": False}}  # Or prepare would wait.
    claim, pod = agent.prepare(allocation("roce0", unprobed)), agent.sandbox()
    agent.begin(claim_subjects.ATTACH, Attach(pod.message, (claim,)), 60)
    agent.wait_failure("NetworkDeviceNotReady", "interface.requireCarrier: false")

    guest.ip("link set roce1 up")
    agent.attach(pod, claim)

    shown = pod.net.run("ibv_devinfo", "--verbose", "--ib-dev=rxe0")
    assert "PORT_ACTIVE" in shown
    assert "::ffff:192.0.2.1" in shown


def test_another_card_in_the_slot_of_one_that_was_in_a_pod_is_offered(agent, guest):
    pod = agent.start_pod(PF1)
    slot = "/sys/bus/pci/devices/0000:81:00.0"
    guest.write(f"{slot}/driver/unbind", "0000:81:00.0")
    guest.write("/sys/bus/pci/drivers_probe", "0000:81:00.0")
    agent.driver.stop("netagent")
    # QEMU's card keeps its MAC, so the journal is made to remember another.
    mac = guest.read("/sys/class/net/eth1/address").strip()
    guest.run("python3", "-c", REPLACE_IN_JOURNAL, mac, "02:00:00:00:00:77")
    agent.driver.start("netagent")
    agent.wait_ready()

    agent.end_pod(pod)

    assert agent.claims() == ()
    assert published(agent, PF1, lambda found: found.mac == mac).use == "move"


def test_rdma_failures_have_their_own_reasons_and_lose_nothing(agent, guest):
    add_roce_pair(agent, "exclusive")
    claim, blocked = agent.prepare(allocation("roce0")), agent.sandbox()
    holder = blocked.net.spawn("python3", "-c", HOLD_ROCE_PORT)
    holder.wait_output("bound")
    with pytest.raises(m.Refused, match="can't give the pod RDMA device rxe0") as refusal:
        agent.attach(blocked, claim)
    holder.stop()
    assert refusal.value.reason == "RDMADeviceAttachFailed"
    assert rdma_links(guest)["rxe0"] == "roce0"

    pod = agent.sandbox()
    agent.attach(pod, claim)
    guest.sh("ip link add other type dummy; rdma link add rxe0 type rxe netdev other")
    agent.detach(pod)
    agent.wait_failure("RDMADeviceDetachFailed", "roce0")
    assert agent.devices()["roce0"].unhealthy.reason == "RestoreFailed"
    assert rdma_links(guest)["rxe0"] == "other"

    guest.run("rdma", "link", "delete", "rxe0")
    wait_for(lambda: rdma_links(guest)["rxe0"] == "roce0", "the restore to be tried again")
    published(agent, "roce0", lambda found: not found.unhealthy)


def test_an_ib_only_device_moves_alone_and_its_port_is_watched_in_the_pod(agent, guest):
    """A real RDMA device, which a made-up sysfs shows as that of a function with no link."""
    add_roce_pair(agent, "exclusive")
    guest.run("rdma", "link", "delete", "rxe0")  # The move then gives rxe1 other device files.
    assert device_nodes(guest, "rxe1")[0].startswith("/dev/infiniband/uverbs1 ")
    sysfs = Sysfs(guest.shared / "ib-only")
    sysfs.add_function("0000:07:00.0", pci_class=0x020700)
    sysfs.add_rdma("0000:07:00.0", "rxe1")
    for group in ("infiniband_verbs", "infiniband_mad", "misc"):
        (sysfs.root / "class" / group).symlink_to(f"/sys/class/{group}")
    agent.driver.stop("netagent")
    agent.driver.start("netagent", flags=[f"--sysfs-root={sysfs.root}"])
    agent.wait_ready()

    pod = agent.start_pod("pci-0000-07-00-0")
    assert (rdma_links(pod.net), list(pod.net.links())) == ({"rxe1": None}, ["lo"])
    assert given_nodes(pod) == device_nodes(guest, "rxe1")
    assert pod.status.nodes[0].path == "/dev/infiniband/uverbs0"
    assert "RDMAOnlyDeviceReady" in {condition.reason for condition in pod.status.conditions}
    guest.ip("link set roce0 down")
    agent.wait_failure("NetworkDeviceUnhealthy", "port 1 of RDMA device rxe1 is down")
    agent.end_pod(pod)
    assert rdma_links(guest)["rxe1"] == "roce1"
    agent.driver.stop("netagent")


def test_a_roce_nic_that_the_workload_moved_on_comes_back_with_its_rdma_device(agent, guest):
    add_roce_pair(agent, "exclusive")
    pod = agent.start_pod("roce0", net1("192.0.2.1"))
    guest.add_netns("nested")
    pod.net.sh("rdma dev set rxe0 netns nested; ip link set net1 netns nested")

    agent.end_pod(pod)

    wait_for(lambda: not agent.claims(), "the restore")
    assert rdma_links(guest) == {"rxe0": "roce0", "rxe1": "roce1"}
    assert "NetworkDeviceLost" not in {failure.reason for failure in agent.failures}


def test_a_function_that_is_no_vf_is_bound_to_vfio_as_in_a_virtual_machine(agent, guest):
    guest.run("modprobe", "vfio-pci")
    guest.ip("link set eth1 mtu 1400")
    wait_for(lambda: agent.devices()[PF1].attributes["dra.net/mtu"] == 1400)
    before, dpdk = guest.dump("eth1"), {"vf": {"driver": "vfio-pci"}}
    with pytest.raises(m.Refused, match="only a PF on this node could set it"):
        agent.prepare(allocation(PF1, dpdk | {"interface": {"hardwareAddr": "02:00:00:00:00:01"}}))

    pod = agent.start_pod(PF1, dpdk)

    assert pod.status.env == {"PCIDEVICE_DRA_NET_NIC": "0000:81:00.0"}
    assert "eth1" not in guest.links()
    agent.end_pod(pod)
    assert guest.dump("eth1") == before


def traffic_class(place, rdma_device):
    script = f"""
        mount -t configfs none /mnt; cd /mnt/rdma_cm
        mkdir {rdma_device}; cat {rdma_device}/ports/1/default_roce_tos; rmdir {rdma_device}
    """
    return int(place.run("unshare", "--mount", "sh", "-ec", script))


@pytest.mark.parametrize("mode", ["shared", "exclusive"])
def test_a_traffic_class_is_set_for_the_pods_rdma_device_alone_and_restored(agent, guest, mode):
    add_roce_pair(agent, mode)

    pod = agent.start_pod("roce0", net1("192.0.2.1") | {"rdma": {"tos": 106}})

    assert (traffic_class(pod.net, "rxe0"), traffic_class(guest, "rxe1")) == (106, 0)
    agent.end_pod(pod)
    assert (traffic_class(guest, "rxe0"), failures_but_for_the_cable(agent)) == (0, [])


def test_a_traffic_class_is_refused_where_it_would_not_be_the_pods_alone(agent, guest):
    add_roce_pair(agent, "shared")
    guest.ip("link set roce0 alias shared")
    published(agent, "roce0", lambda found: found.use == "share")
    tos = {"rdma": {"tos": 106}}

    with pytest.raises(m.Refused, match=r"rdma\.tos.*others use"):
        agent.prepare(allocation("roce0", net1("192.0.2.1") | tos, share_id="0"))
    with pytest.raises(m.Refused, match=r"rdma\.tos.*no RoCE device"):
        agent.prepare(allocation(PF1, tos))
