"""`interface.ingressRate` and `interface.egressRate`, with real packets."""

import contextlib
import socket
import time

import pytest

from tests.support import packets
from tests.support.firewall import (
    PEER,
    POD,
    SHARE,
    Pod,
    cable,
    config,
    connected,
    give_addresses,
    ipv4,
    udp,
)
from tests.support.nics import settled_dump

BYTES_PER_S = 250_000
RATES = {"ingressRate": BYTES_PER_S * 8, "egressRate": BYTES_PER_S * 16}


@pytest.fixture
def agent(host, start_agent):
    return start_agent(host, SHARE)


def bytes_per_s(pod, sender, receiver, address):
    """Of a short TCP transfer. A starved machine can only make it lower."""
    with connected(pod, sender, receiver, address) as (client, server):
        client.setsockopt(socket.SOL_SOCKET, 32, 2**20)  # SO_SNDBUFFORCE
        began, size = time.monotonic(), 100_000
        client.sendall(bytes(size))
        assert len(server.recv(size, socket.MSG_WAITALL)) == size
        return size / (time.monotonic() - began)


@pytest.mark.parametrize("kind", ["Macvlan", "Bridge", "Passthrough"])
def test_a_link_is_limited_both_ways(host, agent, kind):
    device, far = ("shared0", host) if kind == "Bridge" else ("data0", host.switch)
    if kind == "Bridge":
        host.ip("link add shared0 up type bridge")
    else:
        cable(host)
    before = settled_dump(host, device)
    pod = Pod(agent, host, device, said=config({"type": kind, **RATES}))
    if kind == "Bridge":
        give_addresses(host, "shared0")

    assert bytes_per_s(pod, far, pod.net, POD) < 1.1 * BYTES_PER_S
    assert bytes_per_s(pod, pod.net, far, PEER) < 2.2 * BYTES_PER_S

    queues = host.run("tc", "qdisc") + pod.net.run("tc", "qdisc")
    assert ("rate 2Mbit" in queues, "rate 4Mbit" in queues) == (True, True)
    agent.detach(pod.sandbox)
    assert list(pod.net.links()) == ["lo"]
    assert kind == "Bridge" or settled_dump(host, device) == before


def test_the_lowest_of_a_links_limits_counts(host, agent):
    host.ip("link add shared0 up type bridge")
    link = {"bridge": {"ingressRate": 1_000_000, "egressRate": 9_000_000}, **RATES}
    pod = Pod(agent, host, "shared0", said=config(link))
    assert "rate 1Mbit" in host.run("tc", "qdisc")
    assert "rate 4Mbit" in pod.net.run("tc", "qdisc")


def test_a_packet_socket_that_passes_by_the_queue_is_limited_too(host, agent):
    port = cable(host)
    pod = Pod(agent, host, "data0", said=config({"type": "Macvlan", **RATES}, spoofCheck=False))
    frame = b"\xff" * 6 + ipv4(POD, 17, udp(9, 9, bytes(1400)))
    with packets.open_socket(pod.path_of(pod.net), socket.AF_PACKET, socket.SOCK_RAW, 0) as sock:
        sock.setsockopt(263, 20, 1)  # PACKET_QDISC_BYPASS
        began = time.monotonic()
        for _ in range(5000):
            with contextlib.suppress(OSError):
                sock.sendto(frame, ("net1", 0))
        taken_s = time.monotonic() - began

    (link,) = host.switch.ip_json(f"-s link show {port}")
    assert 0 < link["stats64"]["rx"]["bytes"] < 2**20 + 2.3 * BYTES_PER_S * (1 + taken_s)
