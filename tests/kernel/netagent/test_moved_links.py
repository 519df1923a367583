"""A link that the workload moved on or deleted is brought back, or reported lost."""

import contextlib
import os

import pytest

from tests.support import wait_for
from tests.support.nics import add_rich_nic, settled_dump

NET1 = {"interface": {"name": "net1", "mtu": 1400}}


def assert_reported_lost(agent, why):
    agent.wait_failure("NetworkDeviceLost", why)
    since_its_attach = agent.driver["netagent"].output().rpartition("netagent: attached ")[2]
    assert "back as it was" not in since_its_attach
    assert (agent.claims(), agent.pins()) == ((), [])


@contextlib.contextmanager
def out_of_sight(net):
    """Keeps the namespace by a descriptor that nothing on the node can find."""
    with net.entered():
        descriptor = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    net.delete()
    try:
        yield
    finally:
        os.close(descriptor)


@pytest.mark.parametrize("change", ["name inner", "address 02:00:00:00:00:26", "index 77"])
def test_a_link_in_a_nested_namespace_comes_back_as_it_was(host, agent, change):
    before = add_rich_nic(host)
    pod, nested = agent.start_pod("data0", NET1), host.add_netns("nested")
    if change == "index 77":  # The kernel gives it another where its own is taken.
        nested.ip(f"link add br9 index {pod.net.links()['net1']['ifindex']} type bridge")
    pod.net.ip("link set net1 netns nested")
    if change != "index 77":
        nested.ip(f"link set net1 {change}")

    agent.end_pod(pod)

    assert settled_dump(host) == before


def test_a_link_in_a_namespace_that_only_a_process_keeps_comes_back(host, agent):
    before = add_rich_nic(host)
    pod, nested = agent.start_pod("data0", NET1), host.add_netns("nested")
    pod.net.ip("link set net1 netns nested")
    nested.spawn("sh", "-c", "echo inside; exec sleep 600").wait_output("inside")
    nested.delete()

    agent.end_pod(pod)

    assert settled_dump(host) == before


def test_a_link_in_a_namespace_that_cannot_be_opened_is_reported_lost(host, agent):
    host.add_nic("data0")
    pod, nested = agent.start_pod("data0", NET1), host.add_netns("nested")
    pod.net.ip("link set net1 netns nested")

    with out_of_sight(nested):
        agent.end_pod(pod)

    assert_reported_lost(agent, "moved data0 into a network namespace")
    wait_for(lambda: "data0" not in agent.devices(), "the device to be withdrawn")


def test_a_deleted_link_is_reported_lost_and_no_other_is_taken_for_it(host, agent):
    host.add_nic("data0")
    pod, nested = agent.start_pod("data0", NET1), host.add_netns("nested")
    index = pod.net.links()["net1"]["ifindex"]
    pod.net.ip("link delete net1", f"link add outer index {index} type veth peer inner index 80")
    nested.ip(f"link add net1 index {index} type veth peer name end index 90")
    pod.net.ip("link set inner netns nested")

    agent.detach(pod)
    agent.unprepare(pod.claim)

    assert_reported_lost(agent, "data0 was deleted")
    assert "net1" in nested.links()
    assert "outer" in pod.net.links()


def test_a_child_in_a_nested_namespace_is_deleted_and_its_sibling_is_not(host, agent):
    host.add_nic("data0")
    pod, sibling = (agent.start_pod("data0", NET1, share_id=share) for share in "ab")
    nested = host.add_netns("nested")
    pod.net.ip("link set net1 netns nested", "link add outer type veth peer name inner")
    pod.net.ip(f"link set inner netns {sibling.net.name}")

    agent.end_pod(pod)

    assert "net1" not in nested.links()
    assert "net1" in sibling.net.links()
    assert "back as it was" in agent.driver["netagent"].output()


def test_a_moved_child_that_has_another_mac_is_reported_lost(host, agent):
    host.add_nic("data0")
    pod = agent.start_pod("data0", NET1, share_id="a")
    host.add_netns("nested")
    pod.net.ip("link set net1 address 02:00:00:00:00:26", "link set net1 netns nested")

    agent.end_pod(pod)

    assert_reported_lost(agent, "it stays on data0")


def test_a_child_whose_parent_has_gone_is_reported_lost(host, agent):
    host.add_nic("data0")
    pod = agent.start_pod("data0", NET1, share_id="a")
    host.remove_nic("data0")

    agent.end_pod(pod)

    assert_reported_lost(agent, "data0 has gone from the node")
