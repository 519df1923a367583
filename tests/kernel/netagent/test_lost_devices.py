"""A device that goes from a running pod, and returns."""

import itertools
import json

import pytest

from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import Holds
from tests.support import wait_for
from tests.support.agent import allocation
from tests.support.hurt import HURT, ORDERS
from tests.support.nics import settled_dump

CONFIG = {
    "interface": {"name": "net1", "mtu": 1400, "addresses": ["192.0.2.20/24"]},
    "routes": [{"destination": "203.0.113.0/24", "gateway": "192.0.2.1", "table": 120}],
    "rules": [{"source": "192.0.2.20/32", "table": 120, "priority": 100}],
}
KINDS = pytest.mark.parametrize("share_id", ["", "a"], ids=["a whole NIC", "a child"])


def published(agent, *, missing):
    """The first device, once the latest Attachment says so of it."""

    def latest():
        device = agent.attachments and agent.attachments[-1].devices[0]
        return device and device.missing == missing and device

    return wait_for(latest, f"an Attachment with missing={missing}")


def conditions(device):
    return {one.type: one.ok for one in device.conditions}


@KINDS
def test_a_lost_device_is_missing_in_every_answer_until_it_is_attached_again(host, agent, share_id):
    host.switch.add_address("192.0.2.1/24")
    host.add_nic("data0", "192.0.2.10/24")
    pod = agent.start_pod("data0", CONFIG, share_id=share_id)

    host.remove_nic("data0")

    assert agent.attach(pod, pod.claim)[0].devices[0].missing
    assert agent.sync(pod)[0].devices[0].missing
    assert conditions(published(agent, missing=True)) == {"Ready": False, "NetworkReady": False}

    host.add_nic("data0", "192.0.2.11/24", mtu=9000)

    assert agent.wait_failure("NetworkDeviceReattached", "again as net1").object == pod.pod
    device = published(agent, missing=False)
    wait_for(lambda: all(conditions(agent.attachments[-1].devices[0]).values()))
    assert device.hardware_address == pod.net.links()["net1"]["address"]
    assert pod.net.addresses("net1") == ["192.0.2.20/24"]
    assert "203.0.113.0/24" in pod.net.run("ip", "route", "show", "table", "120")
    assert pod.net.can_ping("192.0.2.1")

    agent.end_pod(pod)
    assert (host.addresses("data0"), host.links()["data0"]["mtu"]) == (["192.0.2.11/24"], 9000)
    assert (agent.claims(), agent.pins()) == ((), [])


@KINDS
def test_a_loss_and_a_return_are_noticed_across_restarts(host, agent, share_id):
    host.add_nic("data0")
    pod = agent.start_pod("data0", CONFIG, share_id=share_id)
    agent.driver.kill("netagent")
    host.remove_nic("data0")
    agent.restart()
    assert agent.sync(pod)[0].devices[0].missing

    agent.driver.kill("netagent")
    host.add_nic("data0")
    agent.restart()

    agent.wait_failure("NetworkDeviceReattached")
    assert pod.net.addresses("net1") == ["192.0.2.20/24"]


def test_only_the_lost_device_is_touched_and_it_gets_a_lease_that_is_renewed(host, agent):
    host.switch.add_address("192.0.2.1/24")
    server = host.switch.dnsmasq(
        "--dhcp-range=192.0.2.100,192.0.2.104,2m", "--dhcp-option=option:T1,3"
    )
    host.add_nics(["data0", "data1"])
    dhcp, pod = {"interface": {"name": "net1", "dhcp": True}}, agent.sandbox()
    agent.attach(pod, agent.prepare(allocation("data0", dhcp), allocation("data1")))
    pod.net.ip("address add 198.51.100.7/24 dev data1")

    host.remove_nic("data0")
    mac = host.add_nic("data0", mac="02:00:00:00:00:31").mac

    agent.wait_failure("NetworkDeviceReattached")
    (cidr,) = pod.net.addresses("net1")
    granted = f"DHCPACK(br0) {cidr.partition('/')[0]} {mac}"
    wait_for(lambda: server.output().count(granted) > 1, "a renewal")
    assert pod.net.addresses("data1") == ["198.51.100.7/24"]


def test_another_device_under_the_lost_ones_name_is_left_on_the_node(host, agent):
    host.add_nics(["data0", "data1"])
    pod = agent.start_pod("data0", CONFIG)
    host.remove_nic("data0")
    host.ip("link add link data1 name data0 up type macvlan")

    agent.wait_failure("NetworkDeviceAttachFailed", "is not the device that this claim had")

    assert list(pod.net.links()) == ["lo"]
    host.ip("link delete data0")
    host.add_nic("data0")
    agent.wait_failure("NetworkDeviceReattached")


def test_a_link_that_the_workload_sent_back_to_the_node_keeps_none_of_the_pods_settings(
    host, agent
):
    host.add_nic("data0", "192.0.2.10/24", mtu=9000)
    before = settled_dump(host)
    pod = agent.start_pod("data0", CONFIG)

    pod.net.ip("link set net1 netns 1 name data0")

    agent.wait_failure("NetworkDeviceReattached")
    assert pod.net.addresses("net1") == ["192.0.2.20/24"]
    agent.end_pod(pod)
    assert settled_dump(host) == before


def test_a_kill_at_any_step_of_attaching_again_costs_neither_the_pod_nor_the_nic(host, start_agent):
    agent = start_agent(host, command=HURT)
    host.add_nic("data0")
    for write in itertools.count(1):
        pod = agent.start_pod("data0", {"interface": {"name": "net1", "mtu": 1400}})
        host.remove_nic("data0")
        assert agent.attach(pod, pod.claim)[0].devices[0].missing
        agent.call(claim_subjects.INTEND, Holds(pod.claim, ()))  # The loss is on disk after this.
        host.write(ORDERS, f"die {write}")
        host.add_nic("data0", "192.0.2.11/24", mtu=9000)

        def is_back():
            return "net1" in pod.net.links() and not agent.attachments[-1].devices[0].missing  # noqa: B023

        wait_for(lambda: not agent.driver.is_running("netagent") or is_back(), "an end")
        died = host.attempt("rm", ORDERS).returncode != 0
        if died:
            agent.restart()
        wait_for(lambda: not agent.sync(pod)[0].devices[0].missing)  # noqa: B023
        assert pod.net.addresses("net1") == ["192.0.2.11/24"], f"killed before write {write}"
        agent.end_pod(pod)
        after = host.addresses("data0"), host.links()["data0"]["mtu"]
        assert after == (["192.0.2.11/24"], 9000), f"killed before write {write}"
        if not died:
            break
    assert write > 6


def test_a_device_that_never_returns_is_reported_lost_on_the_node(host, agent):
    host.add_nic("data0")
    pod = agent.start_pod("data0")
    host.remove_nic("data0")
    agent.end_pod(pod)
    assert agent.wait_failure("NetworkDeviceLost", "device data0 is lost").kind == "Node"


def test_a_device_whose_name_was_taken_is_reported_under_its_new_one(host, agent):
    host.add_nic("data0")
    pod = agent.start_pod("data0")
    host.ip("link add data0 type bridge")
    agent.end_pod(pod)
    assert agent.wait_failure("NetworkDeviceRenamed", "as data0-r1").kind == "Node"
    wait_for(lambda: "data0-r1" in agent.devices())


def test_the_health_watch_goes_on_after_netagent_ran_out_of_descriptors(host, agent):
    host.add_nic("data0")
    pod = agent.start_pod("data0", CONFIG)
    pid = str(json.loads(host.read("/run/nicbus/status/netagent.json"))["pid"])
    host.run("prlimit", "--pid", pid, "--nofile=3:")
    pod.net.ip("link set net1 alias changed")
    agent.driver["netagent"].wait_output("the health watch failed")

    host.run("prlimit", "--pid", pid, "--nofile=1024:")
    host.remove_nic("data0")

    assert published(agent, missing=True)
