"""Traffic to other nodes' pods stays on eth0, or the pod is refused."""

import pytest

from nicbus.bus.messages import Refused
from tests.support.agent import allocation

GATEWAY, FAR_POD, OUTSIDE = "192.0.2.1", "10.244.9.9", "100.64.0.1"
LINK = {"interface": {"name": "net1", "addresses": ["192.0.2.5/24"]}}
DEFAULT = LINK | {"defaultRoute": [GATEWAY]}
GUESSED = {"guessed_families": (4,)}


@pytest.fixture
def agent(host, start_agent):
    host.add_nic("data0")
    return start_agent(host)


def sandbox(agent, *more, metric=0):
    pod = agent.sandbox()
    pod.net.ip(
        "link add eth0 up type veth peer name other",
        "link set other up",
        "address add 10.244.1.2/24 dev eth0",
        f"route add default via 10.244.1.1 metric {metric}",
        *more,
    )
    return pod


def ways(pod):
    return [pod.net.ip_json(f"route get {target}")[0]["dev"] for target in (FAR_POD, OUTSIDE)]


def via(destination, **more):
    return LINK | {"routes": [{"destination": destination, "gateway": GATEWAY, **more}]}


def test_each_way_to_take_the_default_route_leaves_the_pods_on_eth0(agent):
    by_rule = via("0.0.0.0/0", table=7) | {"rules": [{"priority": 9, "table": 7}]}
    for config in (DEFAULT, via("0.0.0.0/1"), by_rule):
        pod = sandbox(agent)
        wanted = allocation("data0", config, cluster_subnets=("10.244.0.0/16",), **GUESSED)
        pod.claim = agent.prepare(wanted)
        agent.attach(pod, pod.claim)
        assert ways(pod) == ["eth0", "net1"]
        agent.end_pod(pod)


def test_a_listed_default_route_stays_behind_eth0s_whatever_its_metric(agent):
    pod = sandbox(agent, metric=100)
    agent.attach(pod, agent.prepare(allocation("data0", via("0.0.0.0/0"))))
    assert ways(pod) == ["eth0", "eth0"]
    assert [way["dev"] for way in pod.net.ip_json("route show default")] == ["eth0", "net1"]


def test_the_cni_plugins_own_route_tells_the_pod_network(agent):
    pod = sandbox(agent, "route add 10.244.0.0/16 via 10.244.1.1")
    agent.attach(pod, agent.prepare(allocation("data0", DEFAULT, **GUESSED)))
    assert ways(pod) == ["eth0", "net1"]


def test_a_pod_whose_network_nothing_tells_is_refused_until_the_flag_does(host, agent, start_agent):
    unused_pod_cidrs = {"cluster_subnets": ("172.20.0.0/16",)}
    pod = sandbox(agent)
    claim = agent.prepare(allocation("data0", DEFAULT, **unused_pod_cidrs, **GUESSED))
    with pytest.raises(Refused, match=r"10\.244\.1\.2 is in\. Set --cluster-subnets"):
        agent.attach(pod, claim)
    assert "data0" in host.links()

    start_agent(host, "--cluster-subnets=10.244.0.0/16").attach(pod, claim)
    assert ways(pod) == ["eth0", "net1"]


def test_a_wide_route_from_the_host_or_from_a_lease_leaves_the_pods_on_eth0(host, agent):
    host.add_nic("data1", "192.0.2.7/24")
    host.ip(f"route add 10.0.0.0/8 via {GATEWAY} dev data1")
    host.switch.add_address(f"{GATEWAY}/24")
    option = f"--dhcp-option=121,10.0.0.0/8,{GATEWAY}"
    host.switch.dnsmasq("--dhcp-range=192.0.2.100,192.0.2.110", "--no-ping", option)

    for device, config in (("data1", {}), ("data0", {"interface": {"dhcp": True}})):
        pod = sandbox(agent)
        agent.attach(pod, agent.prepare(allocation(device, config)))
        assert ways(pod)[0] == "eth0"
        assert pod.net.ip_json("route get 10.7.0.1")[0]["dev"] == device
