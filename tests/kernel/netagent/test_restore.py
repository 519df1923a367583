"""Every NIC comes back as it was, judged by `ip`, `tc`, `ethtool` and the sysctls."""

import pytest
from hypothesis import HealthCheck, Phase, given, settings

from nicbus.bus.messages import Refused
from tests.support import wait_for
from tests.support.agent import allocation
from tests.support.configs import link_configs
from tests.support.nics import add_rich_nic, settled_dump

NET1 = {"interface": {"name": "net1", "mtu": 1400, "hardwareAddr": "02:00:00:00:00:42"}}


def test_a_nic_with_every_kind_of_setting_comes_back_as_it_was(host, agent):
    before = add_rich_nic(host)
    agent.end_pod(agent.start_pod("data0", NET1))
    assert settled_dump(host) == before
    assert (agent.claims(), agent.pins(), agent.failures) == ((), [], [])


def test_what_a_workload_changed_is_undone(host, agent):
    before = add_rich_nic(host)
    pod = agent.start_pod("data0", NET1)
    pod.net.ip(
        "link set net1 down",
        "link set net1 name mine address 02:00:00:00:00:26 mtu 1300 alias theirs txqueuelen 5",
        "link set mine promisc off allmulticast on arp off gso_max_size 9000 group 9",
        "link set mine mode dormant",
        "link property add dev mine altname uplink",
        "link add br9 type bridge",
        "link set mine master br9 up",
        "address add 203.0.113.9/24 dev mine",
    )
    # Before Linux 6.6 a moved link's alternative names can't be deleted.
    pod.net.attempt("ip", "link", "property", "del", "dev", "mine", "altname", "rail-zero")
    pod.net.run("ethtool", "-K", "mine", "tso", "on", "rx", "off")
    pod.net.run("sh", "-c", r"ip link property add dev mine altname $(printf 'caf\351')")
    agent.end_pod(pod)
    assert settled_dump(host) == before


def test_a_link_that_was_down_comes_back_down(host, agent):
    host.add_nic("data0", "192.0.2.10/24", up=False)
    before = host.dump("data0")
    pod = agent.start_pod("data0", {"interface": {"addresses": ["2001:db8:1::5/64"]}})
    assert "UP" in pod.net.links()["data0"]["flags"]
    agent.end_pod(pod)
    assert host.dump("data0") == before


def test_the_nic_comes_back_though_its_namespace_was_deleted_first(host, agent):
    before = add_rich_nic(host)
    pod = agent.start_pod("data0", NET1)
    pod.net.delete()
    for _ in range(2):
        agent.unprepare(pod.claim)
        assert settled_dump(host) == before


def test_teardown_succeeds_and_the_device_is_withdrawn_when_the_link_was_destroyed(host, agent):
    host.add_nic("data0")
    pod = agent.start_pod("data0", NET1)
    pod.net.ip("link delete net1")
    agent.wait_failure("NetworkDeviceUnhealthy", "has gone")
    agent.end_pod(pod)
    wait_for(lambda: "data0" not in agent.devices(), "the device to be withdrawn")
    assert (agent.claims(), agent.pins()) == ((), [])


@pytest.mark.parametrize("first_home", [0, 1])
def test_a_multipath_route_is_whole_again_once_both_of_its_links_are_home(host, agent, first_home):
    host.add_nic("data0", "192.0.2.10/24", "2001:db8:1::10/64")
    host.add_nic("data1", "198.51.100.10/24", "2001:db8:2::10/64")
    host.ip(
        "route add 203.0.113.0/24 nexthop via 192.0.2.1 weight 3 nexthop via 198.51.100.1",
        "route add 2001:db8:9::/64 nexthop via 2001:db8:1::1 weight 3 nexthop via 2001:db8:2::1",
    )

    def hops():
        routes = (*host.ip_json("route"), *host.ip_json("-6 route"))
        return [sorted(map(str, route["nexthops"])) for route in routes if "nexthops" in route]

    before = hops()
    pods = [agent.start_pod("data0"), agent.start_pod("data1")]
    assert "via 192.0.2.1" in pods[0].net.run("ip", "route", "get", "203.0.113.5")
    agent.end_pod(pods[first_home])
    agent.end_pod(pods[1 - first_home])
    assert len(before) == 2
    assert hops() == before


def test_another_links_route_that_has_the_nics_address_as_its_source_comes_back(host, agent):
    host.add_nic("data0", "192.0.2.10/24")
    host.add_nic("data1", "198.51.100.10/24")
    host.ip("route add 203.0.113.0/24 via 198.51.100.1 src 192.0.2.10")
    before = host.ip_json("route")
    pod = agent.start_pod("data0")
    assert "203.0.113" not in pod.net.run("ip", "route")
    agent.end_pod(pod)
    assert host.ip_json("route") == before


def test_a_change_made_on_the_host_between_two_pods_is_kept(host, agent):
    host.add_nic("data0", "192.0.2.10/24")
    agent.end_pod(agent.start_pod("data0"))
    host.ip("address add 198.51.100.7/24 dev data0")
    before = settled_dump(host)
    agent.end_pod(agent.start_pod("data0"))
    assert settled_dump(host) == before


def test_a_link_whose_index_was_taken_comes_home_under_another(host, agent):
    host.add_nic("data0", "192.0.2.10/24")
    index = host.links()["data0"]["ifindex"]
    pod = agent.start_pod("data0", NET1)
    host.ip(f"link add other index {index} type bridge")
    agent.end_pod(pod)
    assert host.addresses("data0") == ["192.0.2.10/24"]
    assert host.links()["other"]["ifindex"] == index


def test_a_failed_restore_is_reported_withheld_and_retried_and_does_not_hang_a_drain(host, agent):
    before = add_rich_nic(host)
    pod = agent.start_pod("data0", NET1)
    index = pod.net.links()["net1"]["ifindex"]  # Both indexes that it could return under.
    host.ip(*(f"link add br{n} index {index + n * 2**28} type bridge" for n in (0, 1)))
    agent.end_pod(pod)

    failure = agent.wait_failure("NetworkDeviceDetachFailed", "can't bring it back to the node")
    assert failure.object == pod.pod
    assert agent.devices()["data0"].unhealthy.reason == "RestoreFailed"
    assert [claim.phase for claim in agent.claims()] == ["releasing"]
    with pytest.raises(Refused, match="is being restored after claim"):
        agent.prepare(allocation("data0"))

    agent.restart()
    host.ip("link delete br0", "link delete br1")
    wait_for(lambda: not agent.claims(), "the restore to be retried")
    assert settled_dump(host) == before
    wait_for(lambda: agent.devices()["data0"].unhealthy is None, "the device to be offered again")


def test_the_host_is_the_same_after_any_config(host, agent):
    before = add_rich_nic(host)

    @settings(
        max_examples=30,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(link_configs())
    def check(config):
        pod = agent.start_pod("data0", config)
        name = pod.status.interface_name
        assert set(pod.status.ips) <= set(pod.net.addresses(name))
        agent.end_pod(pod)
        assert settled_dump(host) == before

    check()
