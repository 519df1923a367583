"""Linux 5.10, which chooses a moved link's index by itself, and has no egress hook."""

import pytest

from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import Attach, Detach
from nicbus_lab.guest import Guest
from nicbus_lab.guest_image import OLDEST_KERNEL_SUITE
from tests.kernel.netagent.test_forgery import (  # noqa: F401
    test_by_default_a_pod_cannot_pose_as_its_gateway_or_its_pools_but_can_route,
    test_spoof_check_binds_a_pod_to_its_mac_and_addresses,
    test_the_guard_is_put_back_and_none_of_it_comes_home,
)
from tests.kernel.netagent.test_policy_rules import (  # noqa: F401
    test_a_packet_socket_does_not_get_round_an_egress_policy,
    test_rules_name_peers_blocks_and_ports_and_replies_pass,
    test_the_rules_are_put_back_with_their_peers_and_the_workloads_tables_stay,
)
from tests.kernel.netagent.test_restore import (  # noqa: F401
    test_a_link_whose_index_was_taken_comes_home_under_another,
    test_a_nic_with_every_kind_of_setting_comes_back_as_it_was,
)
from tests.kernel.netagent.test_xdp_sockets import (  # noqa: F401
    test_a_child_that_is_filtered_has_no_queue_for_a_socket,
)
from tests.support import wait_for
from tests.support.agent import allocation
from tests.support.firewall import GATEWAY, Pod, arp, cable, config
from tests.support.guest_host import agent, host, running_agent  # noqa: F401
from tests.support.hurt import ORDERS
from tests.support.nics import settled_dump

# ruff: noqa: F811 (the fixtures)
NET1 = {"interface": {"name": "net1", "hardwareAddr": "02:00:00:00:00:42"}}


@pytest.fixture(scope="module")
def kernel_guest():
    with Guest(kernel=OLDEST_KERNEL_SUITE) as guest:
        assert guest.run("uname", "-r").startswith("5.10.")
        yield guest


def sandbox_with_the_index_of(agent, host, name):
    pod = agent.sandbox()
    index = host.links()[name]["ifindex"]
    pod.net.ip(f"link add own index {index} type dummy")
    return pod


@pytest.mark.parametrize("link", ["data0", "eth0"])
def test_a_link_whose_index_is_taken_in_the_pod_works_there_and_comes_back(host, agent, link):
    if link == "data0":
        host.add_nic(link)
    host.ip(f"address add 192.0.2.10/24 dev {link}", f"link set {link} mtu 1400")
    before, pod = settled_dump(host, link), sandbox_with_the_index_of(agent, host, link)
    claim = agent.prepare(allocation({"eth0": "pci-0000-41-00-0"}.get(link, link), NET1))

    agent.attach(pod, claim)

    assert pod.net.addresses("net1") == ["192.0.2.10/24"]
    agent.detach(pod)
    after = settled_dump(host, link)
    for picture in (before, after):  # A link gets its qdisc when it first comes up.
        del picture["qdiscs"], picture["link"]["qdisc"]
    assert (after, agent.failures) == (before, [])


@pytest.mark.parametrize("way", ["into the pod", "back"])
def test_a_kill_just_after_a_move_loses_nothing(host, agent, way):
    host.add_nic("data0", "192.0.2.10/24")
    before, pod = settled_dump(host), sandbox_with_the_index_of(agent, host, "data0")
    claim = agent.prepare(allocation("data0", NET1))
    if way == "back":
        agent.attach(pod, claim)
    host.write(ORDERS, "moved")

    if way == "back":
        agent.begin(claim_subjects.DETACH, Detach(pod.message), 60)
    else:
        agent.begin(claim_subjects.ATTACH, Attach(pod.message, (claim,)), 60)
    wait_for(lambda: not agent.driver.is_running("netagent"), "netagent to die")
    agent.restart()

    wait_for(lambda: not agent.claims()[0].sandbox, "the restore")
    assert (settled_dump(host), agent.failures) == (before, [])


def test_qdisc_bypass_passes_by_the_guard_as_the_security_page_says(host, agent):
    port, forged = cable(host), {"forged": arp(GATEWAY)}
    pod = Pod(agent, host, "data0", said=config({"type": "Macvlan"}))
    pod.expect_frames(port, dropped={}, passing=forged, bypass=True)
