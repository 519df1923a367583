"""A lease whose routes the pod could not have is not taken, and its server is named."""

import sys

import pytest

from nicbus.bus.messages import Refused
from tests.kernel.netagent.test_dhcp import DHCP, RANGE, routes
from tests.support import wait_for
from tests.support.agent import allocation

QUICK = ("--dhcp-option=option:T1,2", "--dhcp-option=option:T2,5", "--dhcp-authoritative")
GOOD_ROUTE = "--dhcp-option=121,198.51.100.0/24,192.0.2.2"
OFF_LINK_ROUTE = "--dhcp-option=121,198.51.100.0/24,203.0.113.1"
OFF_LINK_ROUTER = "--dhcp-option=3,203.0.113.1"
DEFAULT = {"interface": DHCP["interface"] | {"dhcpDefaultRoute": True}}
SPOIL_THE_GATEWAY = """
import sqlite3
with sqlite3.connect("/var/lib/nicbus/journal.db") as journal:
    ((uid, record),) = journal.execute("SELECT * FROM claims")
    assert b'"192.0.2.2"' in record
    spoilt = record.replace(b'"192.0.2.2"', b'"203.0.113.1"')
    journal.execute("REPLACE INTO claims VALUES (?, ?)", (uid, spoilt))
"""


@pytest.fixture(autouse=True)
def network(host):
    host.switch.add_address("192.0.2.1/24")
    host.add_nic("data0")


@pytest.mark.parametrize(
    ("option", "words"),
    [
        (OFF_LINK_ROUTE, r"option 121 .* 203\.0\.113\.1, which is not on the link"),
        (OFF_LINK_ROUTER, r"option 3 .* 203\.0\.113\.1, which is not on the link"),
        ("--dhcp-option=121,0.0.0.0/0,192.0.2.255", "option 121 .* no host can have"),
    ],
    ids=["classless route", "router", "broadcast gateway"],
)
def test_it_is_refused_at_prepare_and_the_next_try_asks_again(host, agent, option, words):
    server, claim = host.switch.dnsmasq(RANGE, option), agent.new_claim()

    with pytest.raises(Refused, match=rf"DHCP server 192\.0\.2\.1 .*{words}"):
        agent.prepare(allocation("data0", DEFAULT), claim=claim)

    assert not host.switch.leases()
    server.stop()
    host.switch.dnsmasq(RANGE, GOOD_ROUTE)
    pod = agent.sandbox()
    agent.attach(pod, agent.prepare(allocation("data0", DEFAULT), claim=claim))
    assert ("198.51.100.0/24", "192.0.2.2", "net1") in routes(pod)


@pytest.mark.parametrize(
    ("option", "config", "destination"),
    [
        (OFF_LINK_ROUTER, DHCP, None),
        (f"{OFF_LINK_ROUTE},203.0.113.1/32,0.0.0.0", DHCP, "198.51.100.0/24"),
        (
            OFF_LINK_ROUTER,
            DEFAULT | {"routes": [{"destination": "203.0.113.1/32", "scope": 253}]},
            "default",
        ),
    ],
    ids=["unused", "reached by the lease's route", "reached by the claim's route"],
)
def test_a_gateway_outside_the_subnet_is_no_fault_where_it_is(
    host, agent, option, config, destination
):
    host.switch.dnsmasq(RANGE, option)

    pod = agent.start_pod("data0", config)

    through = [to for to, via, _ in routes(pod) if via == "203.0.113.1"]
    assert through == ([destination] if destination else [])


def test_at_renewal_the_pod_keeps_what_it_has_until_the_server_is_mended(host, agent):
    server = host.switch.dnsmasq(RANGE, *QUICK, GOOD_ROUTE)
    pod = agent.start_pod("data0", DHCP)
    before = routes(pod)
    server.stop()
    server = host.switch.dnsmasq(RANGE, *QUICK, OFF_LINK_ROUTE)

    failure = agent.wait_failure("DHCPLeaseUnusable", "option 121")

    assert failure.object == pod.pod
    assert "DHCP server 192.0.2.1" in failure.message
    assert routes(pod) == before
    server.stop()
    host.switch.dnsmasq(RANGE, *QUICK, "--dhcp-option=121,198.51.100.0/24,192.0.2.3")
    wait_for(lambda: ("198.51.100.0/24", "192.0.2.3", "net1") in routes(pod), timeout_s=90)


def test_one_that_an_older_release_journalled_is_not_used_again(host, agent):
    host.switch.dnsmasq(RANGE, GOOD_ROUTE)
    claim = agent.prepare(allocation("data0", DHCP))
    agent.driver.stop("netagent")
    host.run(sys.executable, "-c", SPOIL_THE_GATEWAY)
    agent.restart()

    pod = agent.sandbox()
    agent.attach(pod, agent.prepare(allocation("data0", DHCP), claim=claim))

    assert ("198.51.100.0/24", "192.0.2.2", "net1") in routes(pod)
