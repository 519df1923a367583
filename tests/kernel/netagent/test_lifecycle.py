"""Claims and sandboxes arriving in every order."""

import pytest

from nicbus.bus import claim_subjects
from nicbus.bus import messages as m
from nicbus.bus.claim_messages import Attach, Detach, Hold, Holds
from nicbus.bus.messages import Code, Refused
from tests.support import wait_for
from tests.support.agent import allocation
from tests.support.hurt import HURT, ORDERS
from tests.support.nics import settled_dump

NET1 = {"interface": {"name": "net1"}}


@pytest.fixture(autouse=True)
def before(host):
    host.add_nic("data0", "192.0.2.10/24")
    return settled_dump(host)


def test_a_failed_attach_restores_every_device_of_the_pod(host, agent, before):
    host.add_nic("data1", "198.51.100.10/24")
    other = settled_dump(host, "data1")
    astray = {"routes": [{"destination": "203.0.113.0/24", "gateway": "203.0.113.1"}]}
    claims = agent.prepare(allocation("data0", NET1)), agent.prepare(allocation("data1", astray))
    sandbox = agent.sandbox()

    with pytest.raises(
        Refused, match=r"device data1: can't add the route.*203.0.113.1.*use a gateway"
    ):
        agent.attach(sandbox, *claims)
    assert (settled_dump(host), settled_dump(host, "data1")) == (before, other)
    assert list(sandbox.net.links()) == ["lo"]
    assert agent.pins() == []


def test_a_second_claim_waits_and_a_late_unprepare_never_touches_its_nic(host, agent, before):
    first, second = agent.start_pod("data0", NET1), agent.new_claim()
    with pytest.raises(Refused, match=f"still held by claim {first.claim}") as refusal:
        agent.prepare(allocation("data0"), claim=second)
    assert refusal.value.code == Code.UNAVAILABLE

    agent.unprepare(first.claim)
    sandbox = agent.sandbox()
    agent.attach(sandbox, agent.prepare(allocation("data0"), claim=second))
    agent.unprepare(first.claim)
    agent.detach(first)
    assert sandbox.net.addresses("data0") == ["192.0.2.10/24"]


def test_a_prepared_claim_is_remembered_across_a_restart_and_a_sync(agent):
    claim = agent.prepare(allocation("data0", NET1))
    agent.restart()
    agent.sync()
    sandbox = agent.sandbox()
    agent.attach(sandbox, claim)
    assert sandbox.net.addresses("net1") == ["192.0.2.10/24"]


def test_prepare_and_attach_can_be_repeated(host, agent, before):
    pod = agent.start_pod("data0", NET1)
    in_pod = settled_dump(pod.net, "net1")
    agent.prepare(allocation("data0", NET1), claim=pod.claim)
    assert agent.attach(pod, pod.claim)[0].devices[0] == pod.status
    assert pod.net.dump("net1") == in_pod
    agent.end_pod(pod)
    assert settled_dump(host) == before


def test_a_pods_new_sandbox_takes_the_nic_from_its_old_one(host, agent, before):
    old = agent.start_pod("data0", NET1)
    new = agent.sandbox(old.pod)
    agent.attach(new, old.claim)
    agent.detach(old)
    assert new.net.addresses("net1") == ["192.0.2.10/24"]
    assert (list(old.net.links()), len(agent.pins())) == (["lo"], 1)


def test_a_second_pod_on_one_claim_waits_for_the_first_to_end(agent):
    first, second = agent.start_pod("data0", NET1), agent.sandbox()
    with pytest.raises(Refused, match=f"in use by pod {first.pod}.*ResourceClaimTemplate"):
        agent.attach(second, first.claim)
    first.net.delete()
    agent.attach(second, first.claim)
    assert "net1" in second.net.links()


def test_sync_restores_only_from_a_sandbox_that_is_both_unlisted_and_gone(host, agent, before):
    pod = agent.start_pod("data0", NET1)
    assert [one.sandbox for one in agent.sync()] == [pod.message]
    with pytest.raises(Refused, match="still alive"):
        agent.unprepare(pod.claim, only_if_idle=True)
    pod.net.delete()
    agent.sync(pod)
    assert "data0" not in host.links()

    host.run("touch", "/run/nicbus/pins/stale")
    assert agent.sync() == ()
    assert settled_dump(host) == before
    assert (agent.pins(), agent.claims()[0].phase) == ([], "prepared")


@pytest.mark.parametrize(
    ("netns", "words"),
    [("", "hostNetwork"), ("/proc/1/ns/net", "hostNetwork"), ("/etc/passwd", "has gone")],
)
def test_a_sandbox_with_no_namespace_of_its_own_is_refused(host, agent, before, netns, words):
    claim = agent.prepare(allocation("data0"))
    sandbox = m.Sandbox("../x", m.Ref("default", "pod", "uid"), netns)
    with pytest.raises(Refused, match=words):
        agent.call(claim_subjects.ATTACH, Attach(sandbox, (claim,)))
    assert host.dump("data0") == before


def test_a_device_that_is_missing_unhealthy_or_an_uplink_is_refused_by_name(host, agent):
    host.add_nic("data1").set_carrier(False)
    wait_for(lambda: agent.devices().get("data1"), "the link to be seen")
    with pytest.raises(Refused) as refusal:
        agent.prepare(*map(allocation, ("data0", "data1", "data9", "uplink")))
    assert refusal.value.code == Code.UNAVAILABLE
    for words in ("data1 is unhealthy", "data9 is not on node", "uplink can't be given"):
        assert words in refusal.value.message


def test_a_pods_start_and_end_change_nothing_in_the_inventory(host, agent):
    published = wait_for(lambda: agent.devices().get("data0"), "the link to be seen")
    pod = agent.start_pod("data0", {"interface": {"name": "net1", "mtu": 1400}})
    agent.restart()
    assert agent.devices()["data0"] == published
    agent.end_pod(pod)
    host.add_nic("marker")
    wait_for(lambda: "marker" in str(agent.inventories[-1]), "a later change")
    seen = [{one.name: one for one in inventory.devices} for inventory in agent.inventories]
    assert all(devices["data0"] == published for devices in seen)
    assert not any("net1" in devices for devices in seen)


def test_a_lost_carrier_in_the_pod_is_a_condition_and_an_event_until_it_returns(host, agent):
    nic = host.add_nic("data1")
    pod = agent.start_pod("data1", NET1)

    def ready():
        return agent.attachments and agent.attachments[-1].devices[0].conditions[0]

    nic.set_carrier(False)
    assert agent.wait_failure("NetworkDeviceUnhealthy", "no carrier").object == pod.pod
    assert wait_for(ready, "a condition").reason == "NoCarrier"
    with pytest.raises(Refused, match="unhealthy"):
        agent.prepare(allocation("data1", NET1), claim=pod.claim)
    nic.set_carrier(True)
    wait_for(lambda: ready().ok, "the device to recover")


def test_a_claimed_device_that_goes_while_it_waits_on_the_host_is_reported(host, start_agent):
    agent = start_agent(host, "--link-ready-timeout=0")
    agent.prepare(allocation("data0"))
    host.remove_nic("data0")
    agent.wait_failure("NetworkDeviceUnhealthy", "has gone from the node")
    assert agent.devices()["data0"].unhealthy.reason == "DeviceMissing"
    (told,) = wait_for(lambda: agent.attachments, "a change of condition")
    assert told.devices[0].conditions[0].reason == "DeviceMissing"


def test_work_whose_caller_has_gone_is_not_started(host, start_agent):
    agent = start_agent(host, command=HURT)
    pod, late = agent.start_pod("data0", NET1), agent.sandbox()
    host.write(ORDERS, "slow 2")
    leaving = agent.begin(claim_subjects.DETACH, Detach(pod.message), 30)
    with pytest.raises(Refused) as refusal:
        agent.ask(claim_subjects.ATTACH, Attach(late.message, (pod.claim,)), 0.5)
    assert refusal.value.code == Code.PENDING
    leaving.result()
    agent.call(claim_subjects.INTEND, Holds(pod.claim, ()))  # This queues behind the attach.
    assert "data0" in host.links()
    assert agent.claims()[0].phase == "prepared"


def test_holds_stay_until_they_are_forgotten(agent):
    claim, hold = agent.new_claim(), Hold("address", "nic#0", {"address": "192.0.2.7"})
    agent.call(claim_subjects.INTEND, Holds(claim, (hold,)))
    agent.prepare(allocation("data0"), claim=claim)
    assert agent.unprepare(claim).holds == (hold,)
    agent.restart()
    assert [(one.phase, one.holds) for one in agent.claims()] == [("released", (hold,))]
    agent.call(claim_subjects.FORGET, Holds(claim, (hold,)))
    assert agent.claims() == ()


def test_after_a_reboot_a_claim_is_prepared_afresh_and_only_with_the_same_device(host, start_agent):
    agent = start_agent(host)
    claim = agent.start_pod("data0", NET1).claim
    host.reboot()
    agent = start_agent(host)
    sandbox = agent.sandbox()
    with pytest.raises(Refused) as refusal:
        agent.attach(sandbox, claim)
    assert refusal.value.code == Code.NOT_PREPARED

    host.ip(
        "link set data0 down",
        "link set data0 name spare",
        "link add link spare name data0 type macvlan",
    )
    with pytest.raises(Refused, match="is not the device that this claim had"):
        agent.prepare(allocation("data0", NET1), claim=claim)

    host.ip("link delete data0", "link set spare name data0", "link set data0 up")
    agent.attach(sandbox, agent.prepare(allocation("data0", NET1), claim=claim))
    assert sandbox.net.addresses("net1") == ["192.0.2.10/24"]


def test_cleanup_restores_every_device_with_no_bus(host, agent, before):
    agent.start_pod("data0", NET1).net.delete()
    refused = agent.driver.cli("cleanup")
    assert (refused.returncode, "stop it first" in refused.stderr) == (1, True)

    agent.driver.kill()
    for words in ("data0: restored", "every device is home"):
        done = agent.driver.cli("cleanup")
        assert (done.returncode, words in done.stdout) == (0, True)
    assert settled_dump(host) == before
    assert agent.pins() == []
