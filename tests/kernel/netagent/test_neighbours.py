"""Addresses that are usable at once, through netagent's bus."""

import socket

import pytest

from nicbus.bus.messages import Code, Refused
from tests.support import wait_for
from tests.support.agent import allocation


def with_addresses(*addresses, **more):
    return {"interface": {"name": "net1", "addresses": list(addresses)}, **more}


def test_an_ipv6_address_can_be_bound_at_once_twenty_times_over(host, agent):
    host.add_nic("data0")

    for _ in range(20):
        pod = agent.start_pod("data0", with_addresses("2001:db8:1::5/64"))
        with (
            pod.net.entered(),
            socket.create_server(("2001:db8:1::5", 80), family=socket.AF_INET6) as server,
        ):
            assert server.getsockname()[0] == "2001:db8:1::5"
        agent.end_pod(pod)


@pytest.mark.parametrize("up", [True, False], ids=["link up", "link down"])
def test_an_address_that_a_neighbour_owns_is_refused_with_its_mac(host, agent, up):
    host.add_nic("data0", up=up)
    host.switch.add_address("2001:db8:1::5/64")
    host.switch.add_address("192.0.2.5/24")
    mac = host.switch.links()["br0"]["address"]
    config = with_addresses("192.0.2.5/24", "2001:db8:1::5/64", ipam={"conflictDetection": True})

    with pytest.raises(Refused, match=f"2001:db8:1::5 is in use by {mac}") as refusal:
        agent.prepare(allocation("data0", config))

    assert refusal.value.code == Code.ADDRESS_IN_USE
    assert set(refusal.value.obstacle.addresses) == {"192.0.2.5", "2001:db8:1::5"}
    assert ("UP" in host.links()["data0"]["flags"]) == up


def test_a_neighbour_learns_of_a_silent_pod_that_reuses_an_address(host, agent):
    host.add_nic("data0")
    host.switch.add_address("192.0.2.1/24")
    host.switch.add_address("2001:db8:1::1/64")
    addresses = ["192.0.2.20", "2001:db8:1::20"]
    config = with_addresses("192.0.2.20/24", "2001:db8:1::20/64")
    old = agent.start_pod("data0", config, share_id="a")
    assert all(map(host.switch.can_ping, addresses))
    agent.end_pod(old)

    new = agent.start_pod("data0", config, share_id="b")

    def cached():
        rows = host.switch.ip_json("neighbour show dev br0")
        return {row.get("lladdr") for row in rows if row["dst"] in addresses}

    assert new.status.hardware_address != old.status.hardware_address
    wait_for(lambda: cached() == {new.status.hardware_address}, timeout_s=5)
    assert all(host.switch.can_ping(address, timeout_s=1) for address in addresses)
