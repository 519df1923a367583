"""Links that flap or have errors, and pods whose device stays dead."""

import socket
import time

from tests.support import wait_for
from tests.support.sysfs import Sysfs

DEGRADED = "NetworkDeviceDegraded"
NET1 = {"interface": {"name": "net1"}}
SHARE = '--share=attributes["dra.net/ifName"].StringValue == "shared0"'


def flap(nic, times=1):
    nic.switch.ip(*[f"link set {nic.port} {state}" for state in ("down", "up")] * times)


def until_degraded(agent, device, hurt):
    """Only what follows netagent's first reading counts, so go on until it has had one."""
    wait_for(
        lambda: hurt() or any(device in f.message for f in agent.failures if f.reason == DEGRADED)
    )
    wait_for(lambda: agent.taint(device) == "Degraded")
    return agent.wait_failure(DEGRADED, f"device {device}").message


def test_a_link_that_flaps_is_tainted_across_a_restart_until_it_is_quiet(host, start_agent):
    nic = host.add_nic("data0")
    agent = start_agent(host, "--health-recovery-time=100ms")
    assert "carrier_down_count rose by" in until_degraded(agent, "data0", lambda: flap(nic))

    wait_for(lambda: "degraded-links" in host.sh("cat /var/lib/nicbus/journal.db* | tr -cd 'a-z-'"))
    agent.restart()
    assert agent.taint("data0") == "Degraded"

    agent.driver.kill("netagent")
    agent.driver.start("netagent", flags=["--degraded-window=1s"])
    agent.wait_ready()
    wait_for(lambda: agent.taint("data0") is None)


def test_a_link_flaps_in_a_pod_which_stays_ready_and_its_own_doing_does_not_count(
    host, start_agent
):
    nic, _ = host.add_nics(["data0", "data1"])
    agent = start_agent(host, "--health-recovery-time=100ms")
    restless, pod = agent.start_pod("data1", NET1), agent.start_pod("data0", NET1)

    def hurt():
        restless.net.ip(*["link set net1 down", "link set net1 up"] * 3)
        flap(nic)

    until_degraded(agent, "data0", hurt)

    wait_for(lambda: {f.object for f in agent.failures if f.reason == DEGRADED} == {None, pod.pod})
    wait_for(lambda: agent.condition(pod) is True and agent.condition(pod, "Stable") == "Degraded")
    for sandbox in (pod, restless):
        agent.end_pod(sandbox)
    assert agent.taint("data0") == "Degraded"
    assert not [f for f in agent.failures if f.reason == DEGRADED and "data1" in f.message]


def test_pods_that_come_and_go_are_no_flaps(host, start_agent):
    host.add_nic("data0")
    witness = host.add_nic("data1")
    agent = start_agent(host, "--degraded-flaps=1", "--health-recovery-time=100ms")
    until_degraded(agent, "data1", lambda: flap(witness))  # So data0 has had a reading too.
    for _ in range(3):
        agent.end_pod(agent.start_pod("data0", NET1))
    late = host.add_nic("data2")
    until_degraded(agent, "data2", lambda: flap(late))
    assert agent.taint("data0") is None


def test_a_link_that_is_set_down_and_up_on_the_node_has_not_flapped(host, start_agent):
    _, witness = host.add_nics(["data0", "data1"])
    host.ip("link set data0 up", "link set data1 up")
    agent = start_agent(host, "--health-recovery-time=100ms")

    def hurt():
        host.ip("link set data0 down", "link set data0 up")
        flap(witness)

    until_degraded(agent, "data1", hurt)
    assert not [f for f in agent.failures if f.reason == DEGRADED and "data0" in f.message]


def test_errors_of_a_link_in_a_pod_are_named(host, start_agent):
    # Each packet of a tunnel that has no route to its far end is a carrier error.
    host.ip("route add unreachable 203.0.113.0/24")
    host.ip("link add tunnel0 up type vxlan id 7 remote 203.0.113.9 dstport 4789")
    agent = start_agent(host, "--offer-links=tunnel0", "--reconcile-interval=1s")
    pod = agent.start_pod("tunnel0", NET1)
    with pod.net.entered():
        sender = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)

    def send():
        for _ in range(150):
            sender.sendto(b"\xff" * 6 + b"\x02" * 6 + b"\x88\xb5" + bytes(50), ("net1", 0))

    with sender:
        assert "tx_carrier_errors rose by" in until_degraded(agent, "tunnel0", send)


def test_errors_of_an_rdma_port_are_named_and_a_peers_fault_is_not(host, start_agent, tmp_path):
    sysfs, errors = Sysfs(tmp_path / "sys"), iter(range(0, 10**9, 200))
    for number in (1, 2):
        sysfs.add_function(f"0000:0{number}:00.0", pci_class=0x020700)
        sysfs.add_rdma(f"0000:0{number}:00.0", f"mlx5_{number}")
    agent = start_agent(host, f"--sysfs-root={sysfs.root}", "--reconcile-interval=200ms")

    def count():
        sysfs.write("class/infiniband/mlx5_2/ports/1/hw_counters", packet_seq_err=next(errors))
        sysfs.write("class/infiniband/mlx5_1/ports/1/counters", symbol_error=next(errors))

    message = until_degraded(agent, "pci-0000-01-00-0", count)
    assert "symbol_error of RDMA port mlx5_1/1 rose by" in message
    assert agent.taint("pci-0000-02-00-0") is None


def test_a_pod_is_overdue_only_once_all_pods_on_its_dead_link_are(host, start_agent):
    shared, own = host.add_nics(["shared0", "data0"])
    agent, hasty = start_agent(host, SHARE), NET1 | {"evictAfter": "5s"}
    child = agent.start_pod("shared0", hasty, share_id="a")
    patient = agent.start_pod("shared0", NET1, share_id="b")
    whole = agent.start_pod("data0", hasty)

    def overdue(device):
        return agent.devices()[device].overdue_pods

    shared.set_carrier(False)
    wait_for(lambda: agent.taint("shared0"))
    cut_at = time.monotonic()
    own.set_carrier(False)
    wait_for(lambda: overdue("data0") == (whole.pod,))
    assert time.monotonic() - cut_at >= 5
    assert overdue("shared0") == ()

    agent.end_pod(patient)
    wait_for(lambda: overdue("shared0") == (child.pod,))
    own.set_carrier(True)
    wait_for(lambda: not overdue("data0"))
