"""Prepare and attach look again at what uses a link, as that can begin after the last scan."""

import pytest

from nicbus.bus.messages import Refused
from tests.support import wait_for
from tests.support.agent import allocation
from tests.support.connections import connection


def test_a_connection_that_begins_before_prepare_or_attach_keeps_the_nic_on_the_node(host, agent):
    host.add_nic("data0", "192.0.2.10/24")
    host.switch.add_address("192.0.2.1/24")
    why = r"connection to 192\.0\.2\.1 port 2049 \(NFS\); --offer-links=data0"
    with connection(host, host.switch, "192.0.2.1"), pytest.raises(Refused, match=why):
        agent.prepare(allocation("data0"))

    claim, sandbox = agent.prepare(allocation("data0")), agent.sandbox()
    with connection(host, host.switch, "192.0.2.1"), pytest.raises(Refused, match=why):
        agent.attach(sandbox, claim)
    assert "data0" in host.links()

    assert agent.attach(sandbox, claim)[0].devices[0].ips == ("192.0.2.10/24",)


def test_a_macvlan_that_another_plugin_makes_in_its_pod_keeps_the_parent_there(host, agent):
    host.add_nic("data0")
    claim, other = agent.prepare(allocation("data0")), agent.sandbox()
    host.ip(f"link add net1 link data0 netns {other.net.name} type macvlan")

    with pytest.raises(Refused, match="macvlan in another network namespace is built on it"):
        agent.attach(agent.sandbox(), claim)

    assert "data0" in host.links()


def test_a_nic_that_was_claimed_whole_for_a_child_is_never_withheld_for_that_child(host, agent):
    host.add_nic("data0")
    pod = agent.start_pod("data0", {"interface": {"type": "Macvlan"}})
    host.add_nic("data1")
    agent.prepare(allocation("data1"))  # This looks at every link, and sees the child.
    agent.end_pod(pod)

    host.add_nic("marker")
    wait_for(lambda: "marker" in str(agent.inventories[-1]), "a later change")
    seen = (device for inventory in agent.inventories for device in inventory.devices)
    assert {device.why_not for device in seen if device.name == "data0"} == {""}


def test_the_nodes_macvlan_in_a_pod_keeps_its_parent_from_other_pods(host, agent):
    host.add_nic("data0")
    host.ip("link add upper link data0 up type macvlan")
    pod = agent.start_pod("upper")
    wait_for(lambda: agent.devices()["data0"].use == "none", "the parent to be withheld")
    agent.end_pod(pod)
    wait_for(lambda: agent.devices()["data0"].use == "move", "the parent to be offered")
