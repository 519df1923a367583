"""A link that is slow to find its carrier delays only its own pod."""

import pytest

from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import Attach, Prepare
from nicbus.bus.messages import Code, Refused
from tests.support import wait_for
from tests.support.agent import allocation

NET1 = {"interface": {"name": "net1"}}


@pytest.fixture
def agent(host, start_agent):
    return start_agent(host, "--link-ready-timeout=1h")


def waits_for_its_link(agent, sandbox, claim):
    with pytest.raises(Refused) as refusal:
        agent.ask(claim_subjects.ATTACH, Attach(sandbox.message, (claim,)), timeout_s=3600)
    assert refusal.value.code == Code.PENDING
    return refusal.value.obstacle.link_not_ready


def begin_slow_attach(host, agent, name):
    nic, sandbox = host.add_nic(name), agent.sandbox()
    claim = agent.prepare(allocation(name, NET1))
    nic.set_carrier(False)
    wait_for(lambda: waits_for_its_link(agent, sandbox, claim))
    return nic, sandbox, claim


def test_the_attach_says_that_it_waits_for_the_link_also_after_a_restart(host, agent):
    nic, sandbox, claim = begin_slow_attach(host, agent, "data0")
    assert "net1" in sandbox.net.links()
    agent.driver.kill("netagent")
    agent.restart()
    wait_for(lambda: waits_for_its_link(agent, sandbox, claim))
    assert (agent.sync(sandbox), agent.attachments) == ((), [])

    nic.set_carrier(True)

    assert wait_for(lambda: agent.attachments)[0].sandbox == sandbox.message
    assert agent.attach(sandbox, claim)[0].devices[0].conditions[0].ok
    assert agent.failures == []


def test_a_sandbox_that_stops_while_it_waits_gives_its_device_back(host, agent):
    _, sandbox, _ = begin_slow_attach(host, agent, "data0")
    agent.detach(sandbox)
    assert ("data0" in host.links(), agent.pins()) == (True, [])


def test_twenty_links_that_wait_in_attach_and_twenty_in_prepare_hold_up_no_other_pod(host, agent):
    for number in range(20):
        begin_slow_attach(host, agent, f"slow{number}")
    names = [f"down{number}" for number in range(20)]
    for name in names:
        host.add_nic(name, up=False).set_carrier(False)
        wanted = (allocation(name, {"interface": {"dhcp": True}}),)
        agent.begin(claim_subjects.PREPARE, Prepare(agent.new_claim(), wanted), 60)
    wait_for(
        lambda: all("UP" in link["flags"] for name, link in host.links().items() if name in names)
    )

    host.add_nic("data0")
    pod = agent.start_pod("data0", NET1)

    assert "net1" in pod.net.links()
    agent.end_pod(pod)
