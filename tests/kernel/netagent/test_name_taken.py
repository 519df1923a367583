"""A NIC whose name another link took while a pod had it."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import Detach
from nicbus_netagent.device.host import link_names
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.netlink import Netlink
from tests.kernel.netagent.test_crashes import dies_at
from tests.support import wait_for
from tests.support.agent import allocation
from tests.support.hurt import HURT
from tests.support.nics import add_rich_nic, settled_dump

NET1 = {"interface": {"name": "net1", "mtu": 1400, "hardwareAddr": "02:00:00:00:00:42"}}
LONG_NAME = "rail-zero-of-the-second-tray"


def renamed(picture, name):
    return json.loads(json.dumps(picture).replace("data0", name))


def is_offered(agent, name):
    device = agent.devices().get(name)
    return device and (device.use, device.unhealthy) == ("move", None)


@pytest.mark.parametrize(
    ("others", "name"),
    [
        (["link add data0 type bridge"], "data0-r1"),
        (["link add br9 type bridge", "link property add dev br9 altname data0"], "data0-r1"),
        (["link add data0 type veth peer name data0-r1"], "data0-r2"),
    ],
    ids=["as a name", "as an alternative name", "with the first spare name"],
)
def test_it_returns_under_a_free_name_with_its_settings_and_is_offered_again(
    host, agent, others, name
):
    add_rich_nic(host)
    host.ip("rule add iif data0 priority 1300 prohibit")
    host.run("ip", "-6", "rule", "add", "oif", "data0", "priority", "1301")
    before = settled_dump(host)
    pod = agent.start_pod("data0", NET1)
    host.ip(*others)

    agent.end_pod(pod)

    assert settled_dump(host, name) == renamed(before, name)
    agent.wait_failure("NetworkDeviceRenamed", f"as {name}")
    assert (agent.claims(), agent.pins()) == ((), [])
    wait_for(lambda: is_offered(agent, name))
    agent.end_pod(agent.start_pod(name, NET1))
    assert settled_dump(host, name) == renamed(before, name)


def test_the_other_links_settings_and_rules_are_left_alone(host, agent):
    host.add_nic("data0", "192.0.2.10/24")
    pod = agent.start_pod("data0", NET1)
    host.ip("link add data0 mtu 1280 type bridge", "rule add oif data0 priority 1400 table 9")
    other = host.dump("data0")

    agent.end_pod(pod)

    assert host.addresses("data0-r1") == ["192.0.2.10/24"]
    assert host.dump("data0") == other


def test_a_name_of_the_greatest_length_is_cut_to_make_room(host, agent):
    host.add_nic("data0", up=False)
    host.ip("link set data0 name data0123456789x", "link set data0123456789x up")
    host.ip("address add 192.0.2.10/24 dev data0123456789x")
    pod = agent.start_pod("data0123456789x", NET1)
    host.ip("link add data0123456789x type bridge")

    agent.end_pod(pod)

    assert host.addresses("data01234567-r1") == ["192.0.2.10/24"]


def test_it_returns_without_an_alternative_name_that_was_taken(host, agent):
    host.add_nic("data0", "192.0.2.10/24")
    host.ip(f"link property add dev data0 altname {LONG_NAME} altname mine")
    pod = agent.start_pod("data0", NET1)
    host.ip("link add br9 type bridge", f"link property add dev br9 altname {LONG_NAME}")

    agent.end_pod(pod)

    assert host.links()["data0"]["altnames"] == ["mine"]
    assert host.addresses("data0") == ["192.0.2.10/24"]
    agent.wait_failure("NetworkDeviceRenamed", LONG_NAME)


def test_a_multipath_route_follows_the_link_and_not_its_old_name(host, agent):
    host.add_nic("data0", "192.0.2.10/24")
    host.add_nic("data1", "198.51.100.10/24")
    host.ip("route add 203.0.113.0/24 nexthop via 192.0.2.1 nexthop via 198.51.100.1")
    pods = [agent.start_pod("data0"), agent.start_pod("data1")]
    host.ip("link add data0 up type bridge")

    for pod in pods:
        agent.end_pod(pod)

    (route,) = host.ip_json("route show 203.0.113.0/24")
    assert [hop["dev"] for hop in route["nexthops"]] == ["data0-r1", "data1"]


def test_a_claim_that_is_still_prepared_keeps_its_own_link(host, agent):
    mac = host.add_nic("data0", "192.0.2.10/24").mac
    pod = agent.start_pod("data0")
    host.ip("link add data0 up type veth peer name other0")
    agent.detach(pod)
    agent.restart()
    assert "data0-r1" not in agent.devices()

    again = agent.sandbox(pod.pod)
    (status,) = agent.attach(again, pod.claim)[0].devices

    assert (status.hardware_address, status.ips) == (mac, ("192.0.2.10/24",))
    agent.detach(again)
    agent.unprepare(pod.claim)
    assert host.addresses("data0-r1") == ["192.0.2.10/24"]
    wait_for(lambda: is_offered(agent, "data0-r1"))


def test_a_kill_at_any_step_of_its_return_costs_it_nothing(host, start_agent):
    host.add_nic("data0", "192.0.2.10/24")
    host.ip("rule add iif data0 priority 1300 table 120")
    before = renamed(settled_dump(host), "data0-r1")
    agent = start_agent(host, command=HURT)

    for write in itertools.count(1):
        claim, sandbox = agent.prepare(allocation("data0")), agent.sandbox()
        agent.attach(sandbox, claim)
        sandbox.net.ip("link set data0 address 02:00:00:00:00:26")
        host.ip("link add data0 type bridge")
        died = dies_at(agent, write, claim_subjects.DETACH, Detach(sandbox.message))
        agent.detach(sandbox)
        agent.unprepare(claim)
        assert settled_dump(host, "data0-r1") == before, f"killed before write {write}"
        if not died:
            break
        host.ip("link delete data0", "link set data0-r1 down", "link set data0-r1 name data0 up")
        host.ip("rule delete priority 1300", "rule add iif data0 priority 1300 table 120")
    assert write > 7


def test_a_name_that_a_function_borrows_on_its_way_back_from_vfio_is_waited_for(host):
    def choose():
        with host.entered(), Netlink() as own:
            return link_names.free_name(own, "eth2")

    with ThreadPoolExecutor(1) as other_restore, host.entered(), Netlink() as rtnl:
        with link_names.borrowed():
            host.ip("link add eth2 type bridge")
            chosen = other_restore.submit(choose)
            assert not wait([chosen], timeout=0.2).done
            assert link_names.give_back(rtnl, links.get(rtnl, "eth2"), "eth4").name == "eth4"
        assert chosen.result() == "eth2"
