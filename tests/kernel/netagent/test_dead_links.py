"""No container starts on a link without carrier, unless its config says that it may."""

import pytest

from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import Attach
from nicbus.bus.messages import Code, Refused
from tests.support import wait_for
from tests.support.agent import allocation

NET1 = {"interface": {"name": "net1"}}
CARELESS = {"interface": {"name": "net1", "requireCarrier": False}}
BRIDGED = {"interface": {"name": "net1", "type": "Bridge"}}
NOT_READY, WAY_OUT = "NetworkDeviceNotReady", "interface.requireCarrier: false"


@pytest.fixture
def agent(host, start_agent):
    share = '--share=attributes["dra.net/ifName"].StringValue.startsWith("shared")'
    return start_agent(host, "--link-ready-timeout=200ms", share)


def assert_pending(agent, sandbox, *claims):
    with pytest.raises(Refused) as refusal:
        agent.ask(claim_subjects.ATTACH, Attach(sandbox.message, claims))
    assert refusal.value.code == Code.PENDING


def attach_until_overdue(agent, words, *claims, sandbox=None):
    sandbox = sandbox or agent.sandbox()
    assert_pending(agent, sandbox, *claims)
    event = agent.wait_failure(NOT_READY, words)
    assert (event.object, WAY_OUT in event.message) == (sandbox.pod, True)
    assert_pending(agent, sandbox, *claims)
    return sandbox


def is_ready(agent, sandbox, *claims):
    return all(one.devices[0].conditions[0].ok for one in agent.attach(sandbox, *claims))


@pytest.mark.parametrize("up", [True, False], ids=["up on the node", "down on the node"])
def test_a_pod_waits_past_the_timeout_and_a_restart_until_its_link_has_carrier(host, agent, up):
    nic = host.add_nic("data0", up=up)
    claim = agent.prepare(allocation("data0", NET1))
    nic.set_carrier(False)
    sandbox = attach_until_overdue(agent, "device data0: net1 has no carrier", claim)

    agent.driver.kill("netagent")
    agent.failures.clear()
    agent.restart()
    attach_until_overdue(agent, "net1 has no carrier", claim, sandbox=sandbox)
    assert agent.sync(sandbox) == ()

    nic.set_carrier(True)
    wait_for(lambda: is_ready(agent, sandbox, claim), "the link to be ready")


@pytest.mark.parametrize("words", ["has no carrier", "is dormant"])
def test_a_child_waits_for_its_parent(host, agent, words):
    nic = host.add_nic("shared0")
    claim = agent.prepare(allocation("shared0", NET1, share_id="a"))
    if words == "is dormant":
        host.ip("link set shared0 mode dormant state dormant")
    else:
        nic.set_carrier(False)
    sandbox = attach_until_overdue(agent, f"net1 {words}", claim)

    nic.set_carrier(True)
    host.ip("link set shared0 mode default state up")
    wait_for(lambda: is_ready(agent, sandbox, claim), "the link to be ready")


def test_another_pods_port_does_not_hide_that_a_bridge_leads_nowhere(host, agent):
    nic = host.add_nic("data0")
    host.ip("link add shared-br up type bridge", "link set data0 master shared-br")
    running = agent.start_pod("shared-br", BRIDGED, share_id="a")
    claim = agent.prepare(allocation("shared-br", BRIDGED, share_id="b"))
    nic.set_carrier(False)
    wait_for(lambda: agent.devices()["shared-br"].unhealthy, "the bridge to be unhealthy")

    sandbox = attach_until_overdue(agent, "shared-br has no carrier", claim)
    assert agent.attach(running, running.claim)

    nic.set_carrier(True)
    wait_for(lambda: is_ready(agent, sandbox, claim), "the link to be ready")


def test_a_link_that_dies_while_another_claims_is_awaited_is_awaited_too(host, agent):
    first, second = host.add_nic("data0"), host.add_nic("data1")
    claims = [agent.prepare(allocation(name)) for name in ("data0", "data1")]
    second.set_carrier(False)
    sandbox = attach_until_overdue(agent, "data1 has no carrier", *claims)

    first.set_carrier(False)
    agent.wait_failure(NOT_READY, "data0 has no carrier; device data1")
    second.set_carrier(True)

    attach_until_overdue(agent, "data0 has no carrier. ", *claims, sandbox=sandbox)


def test_prepare_names_the_way_out_and_that_way_starts_the_pod_after_the_timeout(host, agent):
    host.add_nic("data0").set_carrier(False)
    with pytest.raises(Refused, match=f"data0 has no carrier.*{WAY_OUT}"):
        agent.prepare(allocation("data0", NET1))

    assert "net1" in agent.start_pod("data0", CARELESS).net.links()

    agent.wait_failure(NOT_READY, "the pod starts, though 0.2 s after the move device data0: net1")


def test_a_pod_that_runs_is_not_held_back_by_a_later_loss_or_a_restart(host, agent):
    nic = host.add_nic("data0")
    pod = agent.start_pod("data0", NET1)
    nic.set_carrier(False)
    agent.restart()

    assert [attachment.sandbox for attachment in agent.sync(pod)] == [pod.message]
    assert not agent.attach(pod, pod.claim)[0].devices[0].missing
    assert NOT_READY not in {failure.reason for failure in agent.failures}


def test_a_link_that_comes_back_dead_counts_as_missing_until_it_has_carrier(host, agent):
    host.add_nic("data0")
    pod = agent.start_pod("data0", NET1)
    host.remove_nic("data0")
    wait_for(lambda: agent.attachments and agent.attachments[-1].devices[0].missing, "the loss")

    nic = host.add_nic("data0", up=False)
    nic.set_carrier(False)
    agent.wait_failure(NOT_READY, "net1 has no carrier. New containers wait")
    assert agent.attach(pod, pod.claim)[0].devices[0].missing

    nic.set_carrier(True)
    agent.wait_failure("NetworkDeviceReattached")
    assert not agent.attach(pod, pod.claim)[0].devices[0].missing
