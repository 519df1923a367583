"""Which failures of a class's `verify` taint a parent, and when that taint lifts."""

import pytest

from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import Attach, ClassReport
from tests.support import wait_for
from tests.support.agent import allocation

FLAGS = '--share=attributes["dra.net/ifName"].StringValue == "data0"', "--verify-interval=0.3s"
GATEWAY, MISTYPED = "192.0.2.1", "192.0.2.11"


@pytest.fixture
def agent(host, start_agent):
    host.add_nic("data0")
    host.switch.add_address(f"{GATEWAY}/24")
    return start_agent(host, *FLAGS)


def of_class(number, gateway):
    """A config and the allocation's other fields. The gateway stands in for the class's digest."""
    config = {
        "interface": {"name": "net1", "addresses": [f"192.0.2.{number}/24"]},
        "routes": [{"destination": "198.51.100.0/24", "gateway": gateway}],
        "verify": {"gateway": True},
    }
    return config, {"share_id": f"s{number}", "class_checks": ("gateway",), "class_digest": gateway}


def start(agent, number, **more):
    config, fields = of_class(number, GATEWAY)
    return agent.start_pod("data0", config | more, **fields)


def start_in_vain(agent, number):
    config, fields = of_class(number, MISTYPED)
    pod = agent.sandbox()
    pod.claim = agent.prepare(allocation("data0", config, **fields))
    agent.call(claim_subjects.BEGIN_ATTACH, Attach(pod.message, (pod.claim,)))
    wait_for(lambda: agent.taint("data0") == "Unreachable")
    return pod


def report_classes(agent, *digests):
    agent.call(claim_subjects.REPORT_CLASSES, ClassReport({"data0": digests}))


def taints_ever(agent):
    devices = (device for inventory in agent.inventories for device in inventory.devices)
    return {device.unhealthy.reason for device in devices if device.unhealthy}


@pytest.mark.parametrize("classes", [(GATEWAY,), ()], ids=["mended", "deleted"])
def test_a_taint_lifts_once_its_class_has_changed_also_after_a_restart(agent, classes):
    agent.end_pod(start_in_vain(agent, 5))
    agent.restart()
    report_classes(agent, MISTYPED, GATEWAY)
    assert agent.taint("data0") == "Unreachable"

    report_classes(agent, *classes)

    assert agent.taint("data0") is None


def test_a_pod_that_waits_with_a_classs_old_config_taints_nothing_again(agent):
    pod = start_in_vain(agent, 5)

    report_classes(agent, GATEWAY)

    assert agent.wait_failure("NetworkUnreachable", "DeviceClass has changed").object == pod.pod
    agent.failures.clear()
    agent.restart()
    agent.wait_failure("NetworkUnreachable", "DeviceClass has changed")
    assert agent.taint("data0") is None


def test_a_taint_lifts_with_its_cause_while_pods_of_another_class_run(host, agent):
    start(agent, 5)
    agent.end_pod(start_in_vain(agent, 6))
    agent.driver.processes["netagent"].wait_output("the check still fails")
    assert agent.taint("data0") == "Unreachable"

    host.switch.add_address(f"{MISTYPED}/24")

    wait_for(lambda: agent.taint("data0") is None, "the taint to lift")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("ip link set net1 down", "the pod has set its interface down"),
        ("ip address flush dev net1", "the pod no longer has its address 192.0.2.5/24"),
        ("tc qdisc add dev net1 root pfifo limit 0", "passes from the node"),
    ],
    ids=["set down", "address removed", "packets dropped"],
)
def test_a_pods_own_doing_affects_only_that_pod(agent, command, words):
    careless, other = start(agent, 5), start(agent, 6)

    careless.net.sh(command)

    assert agent.wait_failure("NetworkUnreachable", words).object == careless.pod
    wait_for(lambda: agent.condition(careless, "Reachable") == "Unreachable")
    wait_for(lambda: agent.condition(careless) in ("InterfaceDown", "Unreachable"))
    assert agent.condition(other) is agent.condition(other, "Reachable") is True
    assert (agent.taint("data0"), taints_ever(agent)) == (None, set())
    assert [failure for failure in agent.failures if "cable" in failure.message] == []


def test_a_gateway_that_has_gone_for_the_node_too_taints_the_parent_until_it_is_back(host, agent):
    pod = start(agent, 5)

    host.switch.ip(f"address flush to {GATEWAY}/32")
    wait_for(lambda: (agent.taint("data0"), agent.condition(pod)) == ("Unreachable",) * 2)

    host.switch.add_address(f"{GATEWAY}/24")
    wait_for(lambda: (agent.taint("data0"), agent.condition(pod)) == (None, True))


def test_a_parent_that_is_set_down_is_not_blamed_on_its_cable(host, agent):
    start(agent, 5)

    host.ip("link set data0 down")

    agent.wait_failure("NetworkUnreachable", "its parent is down on the node")
    wait_for(lambda: agent.taint("data0") == "LinkDown")
    assert taints_ever(agent) == {"LinkDown"}


def test_another_classs_taint_evicts_no_pod_whose_own_network_works(host, agent):
    clock = host.add_nic("data1")
    wait_for(lambda: "data1" in agent.devices())
    agent.start_pod("data1", {"interface": {"name": "net1"}, "evictAfter": "5s"})
    pod = start(agent, 4, evictAfter="5s")
    agent.end_pod(start_in_vain(agent, 5))

    clock.set_carrier(False)  # Later than the taint, so its pod's turn is the later one.
    wait_for(lambda: agent.devices()["data1"].overdue_pods)
    assert (agent.taint("data0"), agent.devices()["data0"].overdue_pods) == ("Unreachable", ())

    host.switch.ip(f"address delete {GATEWAY}/24 dev br0")

    wait_for(lambda: agent.devices()["data0"].overdue_pods == (pod.pod,))
