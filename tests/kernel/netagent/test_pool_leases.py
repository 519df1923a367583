"""An address that another has on the network: leased by a real DHCP server, or named."""

import pytest

from nicbus.bus.messages import Code, Refused
from tests.kernel.netagent.test_dhcp import DHCP
from tests.support import wait_for
from tests.support.agent import allocation

HOLDER = "pod default/db-0, as its sticky address"
QUICK = ("--dhcp-option=option:T1,3", "--dhcp-option=option:T2,5", "--dhcp-authoritative")


def dhcp_range(first, last):
    return f"--dhcp-range=192.0.2.{first},192.0.2.{last},255.255.255.0,2m"


@pytest.fixture
def locked(host, agent):
    """The addresses that the plugin says are locked. With None among them it can't tell."""
    addresses = set()

    def holder_of(address):
        if None in addresses:
            raise Refused(Code.UNAVAILABLE, "the API server is away")
        return HOLDER if address in addresses else ""

    host.switch.add_address("192.0.2.1/24")
    host.add_nic("data0")
    agent.holder_of = holder_of
    return addresses


def prepare(agent):
    return agent.prepare(allocation("data0", DHCP, device_class="leased"))


def test_the_lease_is_declined_and_the_pod_waits_for_another(host, agent, locked):
    server = host.switch.dnsmasq(dhcp_range(50, 50))
    locked.add(None)
    with pytest.raises(Refused, match="the API server is away"):
        prepare(agent)
    wait_for(lambda: not host.switch.leases(), "the unchecked lease to be released")

    locked.symmetric_difference_update({None, "192.0.2.50/24"})
    with pytest.raises(Refused, match=f"gave 192.0.2.50, which IPAM has given to {HOLDER}"):
        prepare(agent)
    server.wait_output("DHCPDECLINE(")
    wait_for(lambda: not host.switch.leases(), "the server to take the lease back")


def test_a_running_pod_declines_it_in_place_of_a_lost_lease(host, agent, locked):
    server, pod = host.switch.dnsmasq(dhcp_range(40, 40), *QUICK), agent.sandbox()
    agent.attach(pod, prepare(agent))
    locked.add("192.0.2.50/24")

    server.stop()
    server = host.switch.dnsmasq(dhcp_range(50, 50), *QUICK)

    server.wait_output("DHCPDECLINE(")
    assert pod.net.addresses("net1") == []
    wait_for(lambda: any(HOLDER in failure.message for failure in agent.failures), "the Event")
    server.stop()
    host.switch.dnsmasq(dhcp_range(60, 60), *QUICK)
    wait_for(lambda: pod.net.addresses("net1") == ["192.0.2.60/24"], "another lease")


def test_one_named_network_has_an_address_once_on_whichever_links(host, agent):
    def on(link, network):
        config = {"network": network, "interface": {"addresses": ["192.0.2.5/24"]}}
        return allocation(link, config)

    for link in ("data0", "data1"):
        host.add_nic(link)
    wait_for(lambda: {"data0", "data1"} <= set(agent.devices()), "the devices")
    agent.prepare(on("data0", "red"))

    with pytest.raises(Refused, match=r"192\.0\.2\.5 is in use .* on the same network"):
        agent.prepare(on("data1", "red"))
    agent.prepare(on("data1", "blue"))
