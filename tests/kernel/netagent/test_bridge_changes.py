"""What an operator does to a bridge, and to a pod's port on it, while the pod runs."""

import pytest

from tests.support import wait_for

SHARE = '--share=attributes["dra.net/ifName"].StringValue == "br0"'
GATEWAY = "192.0.2.1"


def make_bridge(host, name="br0"):
    host.ip(f"link add {name} mtu 9000 up type bridge", f"address add {GATEWAY}/24 dev {name}")


@pytest.fixture
def agent(host, start_agent):
    make_bridge(host)
    return start_agent(host, SHARE)


def start(agent, **more):
    interface = {"name": "net1", "type": "Bridge", "addresses": ["192.0.2.5/24"], **more}
    return agent.start_pod("br0", {"interface": interface}, share_id="a")


def start_and_settle(host, agent, **more):
    """A first repair shows that the looks which follow any start are over."""
    pod = start(agent, **more)
    [port] = host.ip_json("link show master br0")
    host.ip(f"link set {port['ifname']} down")
    agent.wait_failure("NetworkDeviceRepaired")
    wait_for(lambda: pod.net.can_ping(GATEWAY), "the port to be up")
    agent.failures.clear()
    return pod, port["ifname"]


def test_a_pod_is_told_that_its_bridge_has_gone_and_joins_the_new_one(host, agent):
    pod, _ = start_and_settle(host, agent)

    host.ip("link delete br0")
    assert agent.wait_failure("NetworkDeviceUnhealthy", "has gone").object == pod.pod
    wait_for(lambda: agent.condition(pod) == "DeviceMissing")
    make_bridge(host)

    agent.wait_failure("NetworkDeviceReattached")
    wait_for(lambda: agent.condition(pod) is True)
    assert pod.net.can_ping(GATEWAY)
    assert len(host.ip_json("link show type veth master br0")) == 1
    assert [failure for failure in agent.failures if failure.kind == "Node"] == []


def test_a_bridge_that_was_made_anew_while_netagent_was_away_is_joined(host, agent):
    pod = start(agent)
    agent.driver.kill("netagent")
    host.ip("link delete br0")
    make_bridge(host)

    agent.restart()

    agent.wait_failure("NetworkDeviceReattached")
    assert pod.net.can_ping(GATEWAY)


def test_a_bridge_that_is_renamed_and_then_made_anew_under_that_name_is_joined(host, agent):
    pod = start(agent)
    host.ip("link set br0 name lan")
    wait_for(lambda: agent.devices()["br0"].if_name == "lan")

    host.ip("link delete lan")
    make_bridge(host, "lan")

    agent.wait_failure("NetworkDeviceReattached")
    assert pod.net.can_ping(GATEWAY)
    assert (agent.devices()["br0"].use, "lan" in agent.devices()) == ("share", False)


def test_a_bridge_that_takes_the_name_of_an_old_one_is_joined_once_that_has_gone(host, agent):
    pod = start(agent)
    host.ip("link set br0 name old", "address flush dev old")
    make_bridge(host)
    wait_for(lambda: [d for d in agent.devices().values() if d.if_name == "br0" != d.name])

    host.ip("link delete old")

    agent.wait_failure("NetworkDeviceReattached")
    assert pod.net.can_ping(GATEWAY)
    assert [name for name, device in agent.devices().items() if device.use == "share"] == ["br0"]


def test_whatever_is_done_to_a_pods_port_is_put_right_in_place(host, agent):
    options = {"hairpin": True, "ingressRate": 8_000_000}
    pod, port = start_and_settle(host, agent, bridge=options)
    host.ip("link add other up type bridge")
    pod.net.ip(f"route add 198.51.100.0/24 via {GATEWAY}")  # The workload's own.

    def picture():
        [link] = host.ip_json("-d link show master br0")
        hairpin = link["linkinfo"]["info_slave_data"]["hairpin"]
        has_limit = "rate 8Mbit" in host.run("tc", "qdisc", "show", "dev", link["ifname"])
        return link["ifname"], link["ifindex"], link["mtu"], hairpin, has_limit

    before = picture()
    for command, words in [
        (f"ip link set {port} nomaster", "back on br0"),
        (f"ip link set {port} master other", "back on br0"),
        (f"ip link set {port} down", "up"),
        (f"ip link set {port} name mine", f"the name {port} again"),
        (f"ip link set {port} mtu 1400", "from 1400 to 9000"),
        (f"ip link set {port} type bridge_slave hairpin off", "hairpin"),
        (f"tc qdisc delete dev {port} root", "8000000 bit/s"),
        (f"tc qdisc replace dev {port} root pfifo", "8000000 bit/s"),
    ]:
        agent.failures.clear()
        host.sh(command)
        assert agent.wait_failure("NetworkDeviceRepaired", words).object == pod.pod
        assert picture() == before, command
        wait_for(lambda: pod.net.can_ping(GATEWAY), f"traffic after {command}")
    assert agent.condition(pod) is True
    assert pod.net.ip_json("route show 198.51.100.0/24")
    assert pod.net.links()["net1"]["mtu"] == 9000


def test_a_change_that_has_no_event_is_put_right_at_the_next_reconcile(host, start_agent):
    make_bridge(host)
    agent = start_agent(host, SHARE, "--reconcile-interval=1s")
    _, port = start_and_settle(host, agent, bridge={"ingressRate": 8_000_000})

    host.sh(f"tc qdisc change dev {port} root handle 1: tbf rate 1gbit burst 1m limit 1m")

    agent.wait_failure("NetworkDeviceRepaired", "8000000 bit/s")
    assert "rate 8Mbit" in host.run("tc", "qdisc", "show", "dev", port)


def test_a_port_that_is_taken_out_of_the_nodes_namespace_is_made_anew(host, agent):
    pod, port = start_and_settle(host, agent)
    elsewhere = host.add_netns("elsewhere")

    host.ip(f"link set {port} netns elsewhere")

    agent.wait_failure("NetworkDeviceReattached")
    assert pod.net.can_ping(GATEWAY)
    assert list(elsewhere.links()) == ["lo"]


def test_a_bridge_that_is_set_down_is_tainted_though_its_pods_keep_their_carrier(host, agent):
    pod = start(agent)

    host.ip("link set br0 down")

    assert agent.wait_failure("NetworkDeviceUnhealthy", "br0 is down").object == pod.pod
    wait_for(lambda: (agent.taint("br0"), agent.condition(pod)) == ("LinkDown", "LinkDown"))
    host.ip("link set br0 up")
    wait_for(lambda: (agent.taint("br0"), agent.condition(pod)) == (None, True))
    assert pod.net.can_ping(GATEWAY)


def test_a_pods_mtu_follows_its_bridge_down_and_up_again(host, agent):
    pod = start(agent)

    host.ip("link set br0 mtu 1400")
    agent.wait_failure("NetworkDeviceRepaired", "net1 from 9000 to 1400")
    host.ip("link set br0 mtu 9000")
    agent.wait_failure("NetworkDeviceRepaired", "net1 from 1400 to 9000")

    assert pod.net.links()["net1"]["mtu"] == 9000


@pytest.mark.parametrize(("before", "after"), [(1500, 9000), (9000, 1500), (9000, 4000)])
def test_an_mtu_that_the_operator_gave_a_bridge_outlives_its_last_pod(
    host, start_agent, before, after
):
    host.ip(f"link add br0 mtu {before} up type bridge")
    agent = start_agent(host, SHARE)
    pod = start(agent)

    host.ip(f"link set br0 mtu {after}")
    agent.end_pod(pod)

    assert host.links()["br0"]["mtu"] == after


def test_a_successor_that_another_claim_had_is_joined_as_soon_as_that_one_ends(host, start_agent):
    make_bridge(host)
    agent = start_agent(host, SHARE, "--reconcile-interval=1h", "--inventory-max-poll-interval=1h")
    pod = start(agent)
    host.ip("link set br0 down", "link set br0 name old", "address flush dev old")
    wait_for(lambda: agent.devices()["br0"].if_name == "old")
    make_bridge(host)
    [stopgap] = wait_for(lambda: [name for name in agent.devices() if "net-index" in name])
    other = agent.start_pod(stopgap, {"interface": {"type": "Bridge"}}, share_id="b")
    host.ip("link delete old")
    wait_for(lambda: agent.condition(pod) == "DeviceMissing")

    agent.end_pod(other)

    agent.wait_failure("NetworkDeviceReattached")
    assert pod.net.can_ping(GATEWAY)
