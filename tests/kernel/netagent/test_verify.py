"""`verify`: before the pod starts, while it runs, and for a tainted device with no pod."""

import pytest

from nicbus.bus import claim_subjects
from nicbus.bus import messages as m
from nicbus.bus.claim_messages import Attach
from tests.support import wait_for
from tests.support.agent import allocation
from tests.support.nics import settled_dump

ALL = ("gateway", "mtu", "minSpeed")
FAMILIES = {4: ("192.0.2.{}", 24), 6: ("2001:db8::{}", 64)}


def config(version=4, **verify):
    form, length = FAMILIES[version]
    return {
        "interface": {"name": "rail0", "mtu": 9000, "addresses": [f"{form.format(5)}/{length}"]},
        "routes": [{"destination": f"{form.format(0)}/{length - 1}", "gateway": form.format(1)}],
        "verify": verify or {"gateway": True, "mtu": True, "minSpeed": "10G"},
    }


def cable(host, **options):
    """A NIC whose switch port is its gateway."""
    port = host.add_nic("data0", bridge=None, **options).port
    host.switch.ip(
        f"address add 192.0.2.1/24 dev {port}", f"address add 2001:db8::1/64 dev {port} nodad"
    )
    return port


def begin(agent, device="data0", said=None, **fields):
    pod, claim = agent.sandbox(), agent.prepare(allocation(device, said or config(), **fields))
    pod.claim = claim
    with pytest.raises(m.Refused) as waiting:
        agent.ask(claim_subjects.ATTACH, Attach(pod.message, (claim,)))
    assert waiting.value.code == m.Code.PENDING
    return pod


def conditions(agent):
    return {one.type: one.ok for one in agent.claims()[0].devices[0].conditions}


def taint(agent):
    fault = agent.devices()["data0"].unhealthy
    return fault and fault.reason


@pytest.mark.parametrize("version", FAMILIES)
def test_the_event_has_the_largest_size_that_passed(host, agent, version):
    port = cable(host)
    host.switch.ip(f"link set {port} mtu 4000")

    pod = begin(agent, said=config(version))

    agent.wait_failure("NetworkUnreachable", "The largest that does has 4000 bytes")
    assert conditions(agent) == {"Ready": False, "NetworkReady": True, "Reachable": False}
    assert taint(agent) is None  # The check is not a class's.
    host.switch.ip(f"link set {port} mtu 9000")
    agent.attach(pod, pod.claim)
    assert conditions(agent) == {"Ready": True, "NetworkReady": True, "Reachable": True}


def test_a_link_that_trained_too_slow_is_named_with_both_speeds(host, agent):
    cable(host)

    begin(agent, said=config(minSpeed="200G"))

    agent.wait_failure("NetworkUnreachable", "it runs at 10G, and verify.minSpeed is 200G")


def test_a_gateway_that_drops_pings_is_not_called_dead(host, agent):
    cable(host)
    host.switch.sh("echo 1 >/proc/sys/net/ipv4/icmp_echo_ignore_all")

    begin(agent)

    agent.wait_failure("NetworkUnreachable", "192.0.2.1 is on the link, but answers no ping")


def test_a_check_with_nothing_to_ping_is_refused_at_prepare(host, agent):
    host.add_nic("data0", "192.0.2.5/24")

    with pytest.raises(m.Refused, match=r"verify\.mtu is true: it needs a gateway"):
        agent.prepare(allocation("data0", {"verify": {"mtu": True}}))


def test_the_condition_follows_the_network_of_a_running_pod_and_a_restart(host, start_agent):
    port, agent = cable(host), start_agent(host, "--verify-interval=0.3s")
    pod = agent.start_pod("data0", config(), class_checks=ALL)
    agent.restart()

    host.switch.ip(f"address delete 192.0.2.1/24 dev {port}")
    agent.wait_failure("NetworkUnreachable", "The pod goes on running")
    wait_for(lambda: (conditions(agent)["Reachable"], taint(agent)) == (False, "Unreachable"))
    assert agent.attachments[-1].sandbox == pod.message

    host.switch.ip(f"address add 192.0.2.1/24 dev {port}")
    wait_for(lambda: (conditions(agent)["Reachable"], taint(agent)) == (True, None))


@pytest.mark.parametrize("up", [True, False], ids=["link up", "link down"])
@pytest.mark.parametrize("fault", ["mtu", "gateway"])
def test_a_taint_outlives_its_pod_and_a_restart_and_lifts_with_no_pod(host, agent, fault, up):
    port = cable(host, up=up)
    breaking, mending = {
        "mtu": (f"link set {port} mtu 1500", f"link set {port} mtu 9000"),
        "gateway": (f"address del 192.0.2.1/24 dev {port}", f"address add 192.0.2.1/24 dev {port}"),
    }[fault]
    host.switch.ip(breaking)
    host.ip("link set data0 up", f"link set data0 {'up' if up else 'down'}")  # It now has a qdisc.
    before, pod = settled_dump(host), begin(agent, class_checks=ALL)
    wait_for(lambda: taint(agent) == "Unreachable")
    agent.end_pod(pod)
    agent.restart()

    agent.driver.processes["netagent"].wait_output("the check still fails")
    assert taint(agent) == "Unreachable"
    host.switch.ip(mending)

    wait_for(lambda: taint(agent) is None, "the taint to lift")
    assert (settled_dump(host), agent.claims()) == (before, ())


def test_a_device_that_comes_back_is_checked_before_containers_may_start(host, agent):
    cable(host)
    agent.start_pod("data0", config())
    mac = host.nics["data0"].mac

    host.remove_nic("data0")
    port = host.add_nic("data0", mac=mac, bridge=None).port

    agent.wait_failure("NetworkUnreachable", "gateway 192.0.2.1 does not answer")
    assert agent.claims()[0].devices[0].missing
    host.switch.ip(f"address add 192.0.2.1/24 dev {port}")
    agent.wait_failure("NetworkDeviceReattached")
