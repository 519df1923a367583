"""An operator renames a link that stays on the node while nicbus is using it."""

import pytest

from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import Attach, Prepare
from tests.support import wait_for
from tests.support.agent import allocation
from tests.support.hurt import HELD, HURT, ORDERS

RANGE = "--dhcp-range=192.0.2.100,192.0.2.104,2m"
DHCP = {"interface": {"name": "net1", "dhcp": True}}
MULTIPATH = "203.0.113.0/24"


def rename(host, old, new):
    """Before Linux 6.2 only a link that is down can be renamed."""
    host.ip(f"link set {old} down", f"link set {old} name {new}", f"link set {new} up")


def is_up(host, name):
    return "UP" in host.links()[name]["flags"]


def hops(host):
    (route,) = host.ip_json(f"route show {MULTIPATH}")
    return [hop["dev"] for hop in route["nexthops"]]


def test_a_link_that_was_woken_for_a_lease_keeps_its_new_name_and_loses_nothing(host, agent):
    host.switch.add_address("192.0.2.1/24")
    host.add_nic("data0", up=False)
    prepare = Prepare(agent.new_claim(), (allocation("data0", DHCP),))
    agent.begin(claim_subjects.PREPARE, prepare)
    wait_for(lambda: is_up(host, "data0"), "the link to be woken")
    rename(host, "data0", "rail0")
    host.ip("link property add dev rail0 altname old-data0", "link add data0 type bridge")
    host.write("/proc/sys/net/ipv6/conf/data0/disable_ipv6", "1")

    host.switch.dnsmasq(RANGE)
    wait_for(lambda: [claim.phase for claim in agent.claims()] == ["prepared"], "the lease")

    assert not is_up(host, "rail0")
    assert host.links()["rail0"]["altnames"] == ["old-data0"]
    disabled = (f"/proc/sys/net/ipv6/conf/{name}/disable_ipv6" for name in ("rail0", "data0"))
    assert host.run("cat", *disabled).split() == ["0", "1"]
    assert "NetworkDeviceRenamed" not in [failure.reason for failure in agent.failures]


def test_a_link_whose_attach_died_before_the_move_keeps_its_new_name(host, start_agent):
    host.add_nic("data0", "192.0.2.10/24")
    agent = start_agent(host, command=HURT)
    claim, sandbox = agent.prepare(allocation("data0")), agent.sandbox()
    host.write(ORDERS, "hold")
    attaching = agent.begin(claim_subjects.ATTACH, Attach(sandbox.message, (claim,)))
    wait_for(lambda: host.path(HELD).exists(), "the move to be held up")
    rename(host, "data0", "rail0")

    attaching.cancel()
    agent.restart()
    agent.unprepare(claim)

    assert (agent.claims(), agent.pins()) == ((), [])
    assert host.addresses("rail0") == ["192.0.2.10/24"]


@pytest.fixture
def multipath(host):
    host.add_nic("data0", "192.0.2.10/24")
    host.add_nic("data1", "198.51.100.10/24")
    host.ip(f"route add {MULTIPATH} nexthop via 192.0.2.1 nexthop via 198.51.100.1")


def test_a_route_returns_through_the_link_that_was_renamed_meanwhile(host, multipath, agent):
    pod = agent.start_pod("data0")
    rename(host, "data1", "rail1")
    host.ip("link add data1 up type bridge")

    agent.end_pod(pod)

    assert hops(host) == ["data0", "rail1"]


def test_a_renamed_link_that_returns_last_brings_back_a_route_of_both(host, multipath, agent):
    first = agent.start_pod("data0")
    rename(host, "data1", "rail1")
    name = wait_for(
        lambda: next((d.name for d in agent.devices().values() if d.if_name == "rail1"), None)
    )
    second = agent.start_pod(name)

    agent.end_pod(first)
    agent.end_pod(second)

    assert hops(host) == ["data0", "rail1"]


def test_a_childs_lease_is_released_by_its_renamed_parent(host, agent):
    host.switch.add_address("192.0.2.1/24")
    host.add_nic("data0")
    server = host.switch.dnsmasq(RANGE)
    pod = agent.start_pod("data0", DHCP, share_id="a")
    rename(host, "data0", "rail0")
    host.ip("link set rail0 address 02:00:00:00:00:26")

    agent.end_pod(pod)

    wait_for(lambda: "DHCPRELEASE(" in server.output(), "the release")
    assert "rail0" in host.links()
