"""What an operator does to a parent, and a workload to its own link, while the pod runs."""

import pytest

from nicbus.bus.messages import Code, Refused
from tests.support import wait_for
from tests.support.agent import allocation

SHARE = '--share=attributes["dra.net/ifName"].StringValue in ["data0", "data1"]'
GATEWAY = "192.0.2.1"


@pytest.fixture
def agent(host, start_agent):
    host.add_nic("data0", mtu=9000)
    host.switch.add_address(f"{GATEWAY}/24")
    return start_agent(host, SHARE)


def addressed(number, **more):
    return {"interface": {"name": "net1", "addresses": [f"192.0.2.{number}/24"], **more}}


def start(agent, number=5, **more):
    return agent.start_pod("data0", addressed(number, **more), share_id=f"share{number}")


def mtu_of(pod):
    return pod.net.links()["net1"]["mtu"]


def test_a_shared_link_that_is_set_down_is_tainted_and_left_down_and_its_pods_are_told(host, agent):
    pod = start(agent)

    host.ip("link set data0 down")

    assert agent.wait_failure("NetworkDeviceUnhealthy", "data0 is down").object == pod.pod
    wait_for(lambda: (agent.taint("data0"), agent.condition(pod)) == ("LinkDown", "LinkDown"))
    agent.restart()
    assert agent.taint("data0") == "LinkDown"
    assert "UP" not in host.links()["data0"]["flags"]
    host.ip("link set data0 up")
    wait_for(lambda: (agent.taint("data0"), agent.condition(pod)) == (None, True))
    assert pod.net.can_ping(GATEWAY)


def test_a_shared_link_with_no_pod_is_tainted_while_it_is_down(host, agent):
    host.ip("link set data0 down")

    assert agent.wait_failure("NetworkDeviceUnhealthy", "data0 is down").kind == "Node"
    assert agent.taint("data0") == "LinkDown"


def test_a_link_that_is_not_shared_is_tainted_for_being_down_only_while_it_has_a_child(host, agent):
    host.add_nic("own0")
    pod = agent.start_pod("own0", addressed(5, type="Macvlan"))

    host.ip("link set own0 down")
    wait_for(lambda: (agent.taint("own0"), agent.condition(pod)) == ("LinkDown", "LinkDown"))

    agent.end_pod(pod)
    assert agent.taint("own0") is None


def test_a_renamed_parent_is_the_same_device_with_the_same_children(host, agent):
    pod, before = start(agent), agent.devices()["data0"]

    for name in ("data1", "outside"):  # The first is in --share, and the second is not.
        host.ip(f"link set dev {agent.devices()['data0'].if_name} name {name}")
        wait_for(lambda name=name: agent.devices()["data0"].attributes["dra.net/ifName"] == name)
        now = agent.devices()["data0"]
        assert (now.use, now.speed_mbps) == ("share", before.speed_mbps)
        assert name not in agent.devices()
        with pytest.raises(Refused, match=pod.status.hardware_address) as refusal:
            agent.prepare(allocation("data0", addressed(5), share_id="b"))
        assert refusal.value.code == Code.ADDRESS_IN_USE
        with pytest.raises(Refused, match="is not on node"):
            agent.prepare(allocation(name))

    assert start(agent, 6).net.can_ping("192.0.2.5")
    assert agent.failures == []


@pytest.mark.parametrize("is_away", [False, True], ids=["netagent runs", "netagent is away"])
def test_an_allocation_that_is_not_yet_prepared_finds_its_renamed_parent(host, agent, is_away):
    agent.end_pod(start(agent))  # The journal is written in order, so it has the shared link now.
    if is_away:
        agent.driver.kill("netagent")
    host.ip("link set data0 name outside")
    host.add_nic("data0")

    agent.restart()

    assert (agent.devices()["data0"].if_name, agent.devices()["data0"].use) == ("outside", "share")
    pod = start(agent)
    assert pod.net.links()["net1"]["link_index"] == host.links()["outside"]["ifindex"]


def test_a_renamed_link_is_no_longer_shared_once_the_flag_leaves_it_out(host, agent, start_agent):
    agent.end_pod(start(agent))
    host.ip("link set data0 name outside")
    wait_for(lambda: agent.devices()["data0"].if_name == "outside")

    devices = start_agent(host).devices()

    assert (devices["outside"].use, "data0" in devices) == ("move", False)


@pytest.mark.parametrize("kind", ["Passthrough", "Macvlan"])
def test_a_claimed_link_that_is_renamed_serves_its_claim_and_keeps_its_new_name(host, agent, kind):
    host.add_nic("own0")
    claim, pod = agent.prepare(allocation("own0", addressed(5, type=kind))), agent.sandbox()
    host.ip("link set own0 name data1")  # --share selects that name.
    agent.restart()
    assert (agent.devices()["own0"].use, "data1" in agent.devices()) == ("move", False)

    agent.attach(pod, claim)
    assert pod.net.can_ping(GATEWAY)
    assert ("data1" in host.links()) == (kind == "Macvlan")

    agent.detach(pod)
    agent.unprepare(claim)
    assert {"own0", "data1"} & set(host.links()) == {"data1"}


def test_a_parent_that_leaves_the_node_is_missed_though_its_child_stays_in_the_pod(host, agent):
    pod, elsewhere = start(agent), host.add_netns("elsewhere")

    host.ip("link set data0 netns elsewhere")
    agent.wait_failure("NetworkDeviceUnhealthy", "has gone from the node")
    wait_for(lambda: agent.condition(pod) == "DeviceMissing")

    elsewhere.ip("link set data0 netns 1")
    host.ip("link set data0 up")
    agent.wait_failure("NetworkDeviceReattached")
    assert pod.net.can_ping(GATEWAY)


def test_a_child_gets_its_mtu_back_after_its_parents_was_lowered_for_a_moment(host, agent):
    inherited, configured, chosen = start(agent, 5), start(agent, 6, mtu=4000), start(agent, 7)
    chosen.net.ip("link set net1 mtu 1300")

    host.ip("link set data0 mtu 1400", "link set data0 mtu 9000")

    agent.wait_failure("NetworkDeviceRepaired", "from 1400 to 9000")
    agent.wait_failure("NetworkDeviceRepaired", "from 1400 to 4000")
    assert list(map(mtu_of, [inherited, configured, chosen])) == [9000, 4000, 1300]


def test_a_pod_is_told_while_its_parent_holds_its_mtu_down_also_across_a_restart(host, agent):
    pod = start(agent, mtu=9000)

    host.ip("link set data0 mtu 1400")
    agent.wait_failure("NetworkDeviceUnhealthy", "data0 has MTU 1400")
    wait_for(lambda: agent.condition(pod) == "MTUTooSmall")
    assert (agent.taint("data0"), host.links()["data0"]["mtu"]) == (None, 1400)
    agent.prepare(allocation("data0", share_id="b"))  # The journal is written in order.
    agent.driver.kill("netagent")
    host.ip("link set data0 mtu 9000")
    agent.restart()

    agent.wait_failure("NetworkDeviceRepaired", "from 1400 to 9000")
    [attachment] = agent.sync(pod)  # As the plugin does after a restart.
    assert (attachment.devices[0].conditions[0].ok, mtu_of(pod)) == (True, 9000)


def test_a_child_that_lost_ipv6_to_a_small_mtu_is_made_anew(host, agent):
    host.switch.add_address("2001:db8::1/64")
    config = {"interface": {"name": "net1", "addresses": ["2001:db8::5/64"]}}
    pod = agent.start_pod("data0", config, share_id="a")

    host.ip("link set data0 mtu 1000", "link set data0 mtu 9000")

    agent.wait_failure("NetworkDeviceReattached")
    assert pod.net.can_ping("2001:db8::1")


@pytest.mark.parametrize("device", ["data0", "own0"], ids=["child", "whole"])
def test_a_link_that_its_workload_sets_down_is_left_down_and_is_not_ready(host, agent, device):
    host.add_nic("own0")
    pod = agent.start_pod(device, addressed(5))

    pod.net.ip("link set net1 down")

    wait_for(lambda: agent.condition(pod) == "InterfaceDown")
    agent.restart()
    agent.prepare(allocation(device, addressed(5)), claim=pod.claim)
    assert "UP" not in pod.net.links()["net1"]["flags"]
    pod.net.ip("link set net1 up")
    wait_for(lambda: agent.condition(pod) is True)
    assert (agent.taint(device), agent.failures) == (None, [])
