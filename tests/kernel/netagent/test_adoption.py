"""Links that DraNet left in running pods."""

import pytest

from nicbus.bus.messages import Refused
from tests.support import wait_for
from tests.support.agent import allocation
from tests.support.dranet import record, state_file

SUBNET = {"destination": "192.0.2.0/24", "source": "192.0.2.10", "scope": 253, "table": 254}
BEYOND = {"destination": "198.51.100.0/24", "gateway": "192.0.2.1", "table": 120}
NEIGHBOUR = {"destination": "192.0.2.9", "hardwareAddr": "02:00:00:00:00:09"}


@pytest.fixture
def leave(host, agent):
    """Do to `link` what DraNet does: record it, and move it to a new pod under `stored`'s name."""

    def leave(link, stored, *, move=True):
        pod, found = agent.sandbox(), host.links()[link]
        attributes = {"dra.net/mac": found["address"], "dra.net/mtu": found["mtu"]}
        for key, version in (("dra.net/ipv4", "."), ("dra.net/ipv6", ":")):
            if cidrs := [cidr for cidr in host.addresses(link) if version in cidr]:
                attributes[key] = ",".join(sorted(cidrs)[:3])  # As many as fit in 64 bytes.
        path = host.path("/run/dranet/dranet.db")
        path.parent.mkdir(exist_ok=True)
        devices = {link: record("claim", link, stored, attributes=attributes)}
        path.write_bytes(state_file({pod.pod.uid: devices}))
        if move:
            wanted = stored.get("interface", {})
            name = wanted.get("name", link)
            host.ip(f"link set {link} netns {pod.net.name} name {name}")
            additions = (f"address add {cidr} dev {name}" for cidr in wanted.get("addresses", ()))
            pod.net.ip(f"link set {name} up", *additions)
        return pod

    return leave


def adopt(agent, pod, link, config=None):
    pod.claim = agent.prepare(allocation(link, config), running_in=pod.message)
    return agent.attach(pod, pod.claim)[0].devices[0]


def network(machine, link):
    routes = machine.ip_json(f"route show table all dev {link}")
    neighbours = machine.ip_json(f"neighbour show dev {link} nud permanent")
    return (
        sorted(machine.addresses(link)),
        sorted(
            (r["dst"], r.get("gateway", ""), r["table"]) for r in routes if r["table"] != "local"
        ),
        [neighbour["dst"] for neighbour in neighbours],
    )


def test_what_the_link_had_comes_home_and_what_the_workload_added_does_not(host, agent, leave):
    addresses = [f"192.0.2.{n}/24" for n in range(10, 16)]
    host.add_nic("data0", *addresses, "2001:db8::10/64")
    host.ip(
        "route add 198.51.100.0/24 via 192.0.2.1 table 120",
        "neighbour add 192.0.2.9 lladdr 02:00:00:00:00:09 dev data0",
    )
    before = network(host, "data0")
    interface = {"addresses": [*addresses, "2001:db8::10/64"]}
    pod = leave(
        "data0", {"interface": interface, "routes": [SUBNET, BEYOND], "neighbors": [NEIGHBOUR]}
    )
    pod.net.ip(
        "address del 192.0.2.15/24 dev data0",
        "address add 203.0.113.5/25 dev data0",
        "route add 203.0.113.128/25 via 192.0.2.1",
    )

    adopt(agent, pod, "data0")
    agent.end_pod(pod)

    assert network(host, "data0") == before


@pytest.mark.parametrize("is_still_configured", [True, False])
def test_a_pods_own_address_stays_behind_and_the_hosts_comes_back(
    host, agent, leave, is_still_configured
):
    host.add_nic("data0", "192.0.2.10/24")
    host.ip("route add 198.51.100.0/24 via 192.0.2.1 table 120")
    before = network(host, "data0")
    config = {"interface": {"addresses": ["192.0.2.20/25"]}}
    pod = leave("data0", config | {"routes": [BEYOND]})

    adopt(agent, pod, "data0", config if is_still_configured else None)
    agent.end_pod(pod)

    assert network(host, "data0") == before


def test_a_route_that_the_host_refuses_does_not_keep_the_device_away(host, agent, leave):
    host.add_nic("data0")
    pod = leave("data0", {"routes": [BEYOND]})

    adopt(agent, pod, "data0")
    agent.end_pod(pod)

    agent.wait_failure("NetworkDeviceNotRestored", "route 198.51.100.0/24 via 192.0.2.1 in table")
    assert (agent.claims(), len(agent.failures)) == ((), 1)
    assert agent.start_pod("data0").status.interface_name == "data0"


def test_a_second_default_route_comes_home_behind_the_uplinks(host, agent, leave):
    [default] = host.ip_json("route show default")
    host.ip("route del default", f"route add default via {default['gateway']} metric 100")
    host.add_nic("data0", "192.0.2.10/24")
    second = {"destination": "0.0.0.0/0", "gateway": "192.0.2.1", "table": 254}
    pod = leave("data0", {"interface": {"addresses": ["192.0.2.10/24"]}, "routes": [second]})

    adopt(agent, pod, "data0")
    agent.end_pod(pod)

    assert [route["dev"] for route in host.ip_json("route show default")] == ["uplink", "data0"]


def test_a_link_that_the_workload_renamed_is_found_by_its_mac(host, agent, leave):
    mac = host.add_nic("data0").mac
    pod = leave("data0", {"interface": {"name": "net1"}})
    pod.net.ip("link set net1 down", "link set net1 name fast0 up", "link add net1 type bridge")

    assert adopt(agent, pod, "data0").interface_name == "fast0"
    agent.end_pod(pod)

    assert host.links()["data0"]["address"] == mac


def test_the_pods_own_eth0_is_never_taken_for_a_nic_of_that_name(host, agent, leave):
    host.add_nic("eth0")
    pod = leave("eth0", {}, move=False)
    host.remove_nic("eth0")
    pod.net.ip("link add eth0 type veth peer name other")

    with pytest.raises(Refused, match="eth0"):
        adopt(agent, pod, "eth0")
    assert "eth0" in pod.net.links()


def test_the_lease_that_dranet_never_renews_is_renewed_and_released(host, agent, leave):
    host.switch.add_address("192.0.2.1/24")
    host.switch.dnsmasq("--dhcp-range=192.0.2.100,192.0.2.110,2m", "--dhcp-authoritative")
    mac = host.add_nic("data0").mac
    pod = leave("data0", {"interface": {"dhcp": True, "addresses": ["192.0.2.105/24"]}})

    adopt(agent, pod, "data0", {"interface": {"dhcp": True}})

    wait_for(lambda: host.switch.leases() == {"192.0.2.105": mac}, "the lease to be renewed")
    assert (pod.net.addresses("data0"), agent.failures) == (["192.0.2.105/24"], [])
    agent.end_pod(pod)
    wait_for(lambda: not host.switch.leases(), "the lease to be released")
    assert host.addresses("data0") == []


def test_a_nic_that_has_gone_does_not_cost_its_pod_the_claims_others(host, agent, leave):
    host.add_nic("data0", "192.0.2.10/24")
    pod = leave("data0", {"interface": {"addresses": ["192.0.2.10/24"]}})
    before = pod.net.links()["data0"]

    both = allocation("data0"), allocation("data1")
    claim = agent.prepare(*both, running_in=pod.message)

    assert agent.attach(pod, claim)[0].adopted
    agent.wait_failure("NetworkDeviceUnhealthy", "data1 is unhealthy")
    assert pod.net.links()["data0"]["ifindex"] == before["ifindex"]
    pod.net.delete()
    agent.detach(pod)
    assert host.addresses("data0") == ["192.0.2.10/24"]

    host.add_nic("data1")
    again = agent.sandbox(pod.pod)
    assert not agent.attach(again, claim)[0].adopted
    assert {"data0", "data1"} <= again.net.links().keys()
