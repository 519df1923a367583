"""LLDP, from Debian's lldpd and from a sender that means harm."""

import socket

from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import Attach
from nicbus_lab import programs
from nicbus_lab.programs import Package
from tests.support import wait_for
from tests.support.agent import allocation
from tests.support.lldp import frame, frame_size

LLDPD = Package(("lldpd", "lldpcli"), version_args=("-v",), debian="lldpd")
# It gives up its privileges to a user of its own, in a folder of its own.
START = """
echo '_lldpd:x:150:150::/run/lldpd:/bin/false' | cat /etc/passwd - >/run/passwd
echo '_lldpd:x:150:' | cat /etc/group - >/run/group
mount --bind /run/passwd /etc/passwd; mount --bind /run/group /etc/group; mkdir -p /run/lldpd
exec lldpd -d -L "$(command -v lldpcli)" -O /run/lldpd.conf -I "$1"
"""


def start_lldpd(machine, link, name):
    programs.require([LLDPD])
    machine.write(
        "/run/lldpd.conf", f"configure system hostname {name}\nconfigure lldp tx-interval 1\n"
    )
    return machine.spawn("unshare", "--mount", "sh", "-ec", START, "sh", link, name="lldpd")


def cabling(agent, device="data0"):
    found = agent.devices()[device].attributes
    return [found.get(f"dra.net/{name}") for name in ("switch", "switchPort", "switchMtu")]


def sender(host, nic):
    with host.switch.entered():
        sock = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        sock.bind((nic.port, 0))
    return sock


def test_the_switch_is_heard_on_the_host_and_in_a_pod_and_named_in_an_event(host, agent):
    nic = host.add_nic("data0", bridge=None)
    start_lldpd(host, "data0", "node")
    switch = start_lldpd(host.switch, nic.port, "leaf1")

    wait_for(lambda: cabling(agent)[:2] == ["leaf1", nic.port])
    wait_for(lambda: "leaf1" in host.run("lldpcli", "show", "neighbors"), "the node's own lldpd")

    route = {"destination": "198.51.100.0/24", "gateway": "192.0.2.1"}
    config = {
        "interface": {"addresses": ["192.0.2.5/24"]},
        "routes": [route],
        "verify": {"gateway": True},
    }
    claim = agent.prepare(allocation("data0", config))
    agent.begin(claim_subjects.ATTACH, Attach(agent.sandbox().message, (claim,)))
    agent.wait_failure("NetworkUnreachable", f"(device data0, port {nic.port} of switch leaf1)")

    host.switch.run("lldpcli", "configure", "system", "hostname", "leaf2")
    wait_for(lambda: cabling(agent)[0] == "leaf2", "a frame to be heard in the pod")

    switch.stop()
    agent.restart()
    assert cabling(agent)[:2] == ["leaf2", nic.port]


def test_a_flood_changes_nothing_and_another_link_is_still_heard(host, agent):
    flooded, quiet = host.add_nics(["data0", "data1"], bridge=None)
    wait_for(lambda: "01:80:c2:00:00:0e" in host.run("ip", "maddress", "show", "data1"))
    with sender(host, flooded) as loud, sender(host, quiet) as other:
        loud.send(frame(more=frame_size(9216)))
        wait_for(lambda: cabling(agent)[0])
        agent.inventories.clear()

        def flood():
            for number in range(20_000):
                loud.send(frame(b"forged%d" % (number // 50)))
            return cabling(agent, "data1")[0]

        flood()
        other.send(frame(b"leaf2"))
        wait_for(flood)

    assert cabling(agent) == ["leaf1", "Ethernet1/1", 9216]
    assert len(agent.inventories) == 1  # With data1's switch.
