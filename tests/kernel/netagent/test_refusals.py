"""What a refusal says stands in the way, and what a refused claim keeps."""

import pytest

from nicbus.bus import claim_subjects
from nicbus.bus import messages as m
from nicbus.bus.claim_messages import Prepare
from nicbus.bus.messages import Code, Refused
from tests.support import wait_for
from tests.support.agent import allocation

DHCP = {"interface": {"name": "net1", "dhcp": True}}


def refusal_of(call, *arguments, **named):
    with pytest.raises(Refused) as refusal:
        call(*arguments, **named)
    return refusal.value.code, refusal.value.obstacle


def test_a_claim_that_is_allocated_anew_takes_nothing_from_a_live_sandbox(host, agent):
    host.add_nics(["data0", "data1"])
    pod = agent.start_pod("data0")
    in_use = Code.UNAVAILABLE, m.Obstacle(sandbox=pod.message)

    assert refusal_of(agent.prepare, allocation("data1"), claim=pod.claim) == in_use
    assert refusal_of(agent.attach, agent.sandbox(), pod.claim) == in_use
    assert refusal_of(agent.unprepare, pod.claim, only_if_idle=True) == in_use
    assert "data0" in pod.net.links()

    pod.net.delete()
    agent.prepare(allocation("data1"), claim=pod.claim)
    assert "data0" in agent.start_pod("data0").net.links()


def test_an_attach_names_the_unprepared_claim_or_the_namespace_that_has_gone(host, agent):
    host.add_nic("data0")
    claim, unknown, sandbox = agent.prepare(allocation("data0")), agent.new_claim(), agent.sandbox()
    unprepared = Code.NOT_PREPARED, m.Obstacle(claim_uids=(unknown.uid,))
    assert refusal_of(agent.attach, sandbox, claim, unknown) == unprepared
    sandbox.net.delete()
    gone = Code.UNAVAILABLE, m.Obstacle(netns_missing=True)
    assert refusal_of(agent.attach, sandbox, claim) == gone


@pytest.mark.parametrize("was_prepared", [False, True])
@pytest.mark.parametrize(
    "interface",
    [{"addresses": ["2001:db8:1::1/64"]}, {"type": "Macvlan", "mtu": 9000}],
    ids=["probe", "config"],
)
def test_a_refused_prepare_leaves_its_device_to_other_claims(host, agent, interface, was_prepared):
    host.switch.add_address("2001:db8:1::1/64")
    host.add_nics(["data0", "data1"])
    claim = agent.new_claim()
    if was_prepared:
        agent.prepare(allocation("data0"), allocation("data1"), claim=claim)
    wanted = allocation("data0"), allocation("data1", {"interface": interface})
    refusal_of(agent.prepare, *wanted, claim=claim)

    assert "data0" in agent.start_pod("data0").net.links()
    agent.restart()
    assert "data1" in agent.start_pod("data1").net.links()


def test_a_failed_attach_releases_its_lease_and_the_next_try_asks_again(host, agent):
    host.switch.add_address("192.0.2.1/24")
    server = host.switch.dnsmasq("--dhcp-range=192.0.2.100,192.0.2.100,2m")
    host.add_nic("data0")
    claim, sandbox = agent.prepare(allocation("data0", DHCP)), agent.sandbox()
    sandbox.net.ip("link add net1 type bridge")

    assert refusal_of(agent.attach, sandbox, claim)[0] == Code.INVALID

    server.wait_output("DHCPRELEASE(")
    wait_for(lambda: not host.switch.leases())
    sandbox.net.ip("link delete net1")
    assert refusal_of(agent.attach, sandbox, claim)[0] == Code.NOT_PREPARED
    agent.attach(sandbox, agent.prepare(allocation("data0", DHCP), claim=claim))
    assert sandbox.net.addresses("net1") == ["192.0.2.100/24"]
    assert server.output().count("DHCPACK(") == 2


def test_a_prepare_that_a_crash_cut_short_leaves_its_device_to_other_claims(host, agent):
    host.add_nic("data0")
    agent.begin(claim_subjects.PREPARE, Prepare(agent.new_claim(), (allocation("data0", DHCP),)))
    wait_for(agent.claims, "the wait for a DHCP server")
    agent.driver.kill("netagent")
    agent.restart()
    assert "data0" in agent.start_pod("data0").net.links()
