"""Many pods on one NIC."""

import pytest
from msgspec.structs import replace

from nicbus.bus.messages import Code, Refused
from tests.support import wait_for
from tests.support.agent import allocation
from tests.support.nics import add_rich_nic, settled_dump

SHARE = '--share=attributes["dra.net/ifName"].StringValue == "data0"'


@pytest.fixture
def agent(host, start_agent):
    return start_agent(host, SHARE)


def addressed(cidr, **more):
    return {"interface": {"addresses": [cidr], **more}}


def test_children_reach_each_other_inherit_nothing_and_leave_the_parent_alone(host, agent):
    before = add_rich_nic(host)
    a, b, c = (
        agent.start_pod("data0", addressed(f"192.0.2.{n}/24"), share_id=f"share{n}")
        for n in (21, 22, 23)
    )
    assert (a.status.share_id, a.status.ips) == ("share21", ("192.0.2.21/24",))
    assert a.net.ip_json("-d link show data0")[0]["linkinfo"]["info_data"]["mode"] == "bridge"
    assert [route["dst"] for route in a.net.ip_json("route")] == ["192.0.2.0/24"]
    assert a.net.can_ping("192.0.2.22")
    # A kernel before 6.15 would have refused an index that the host has.
    assert a.net.links()["data0"]["ifindex"] not in [n["ifindex"] for n in host.links().values()]

    agent.detach(b)
    assert list(b.net.links()) == ["lo"]
    assert a.net.can_ping("192.0.2.23")
    for pod in (a, b, c):
        agent.end_pod(pod)
    assert settled_dump(host) == before
    assert (agent.claims(), agent.pins()) == ((), [])


def test_two_children_of_one_parent_in_a_pod_get_names_and_modes_of_their_own(host, agent):
    host.add_nic("data0")
    private = {"interface": {"type": "macvlan", "macvlan": {"mode": "private"}, "mtu": 1400}}
    claim = agent.prepare(
        allocation("data0", share_id="a"), allocation("data0", private, share_id="b")
    )
    sandbox = agent.sandbox()
    agent.attach(sandbox, claim)
    assert set(sandbox.net.links()) == {"lo", "data0", "net1"}
    link = sandbox.net.ip_json("-d link show net1")[0]
    assert (link["linkinfo"]["info_data"]["mode"], link["mtu"]) == ("private", 1400)


def test_a_child_keeps_its_mac_in_a_new_sandbox_and_the_old_one_is_off_the_wire(host, agent):
    host.add_nic("data0")
    old = agent.start_pod("data0", share_id="a")
    new = agent.sandbox(old.pod)
    assert (
        agent.attach(new, old.claim)[0].devices[0].hardware_address == old.status.hardware_address
    )
    assert list(old.net.links()) == ["lo"]


def test_a_link_that_is_not_shared_gives_a_child_on_request_and_stays_on_the_host(host, agent):
    host.add_nic("data1")
    pod = agent.start_pod("data1", {"interface": {"type": "Macvlan", "name": "net1"}})
    assert pod.net.ip_json("-d link show net1")[0]["linkinfo"]["info_kind"] == "macvlan"
    assert "data1" in host.links()


def test_a_requested_bandwidth_limits_the_childs_egress(host, agent):
    host.add_nic("data0")
    pod = agent.start_pod("data0", share_id="a", bandwidth_bps=8_000_000)
    assert "rate 8Mbit" in pod.net.run("tc", "qdisc", "show", "dev", "data0")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"interface": {"type": "Passthrough"}}, "is shared and stays on the node"),
        ({"interface": {"mtu": 9000}}, "use 1500 or less"),
        ({"interface": {"addresses": ["192.0.2.10/24"]}}, "the node's own"),
        ({"vf": {"vlan": 7}}, "child interface"),
    ],
)
def test_what_a_child_cannot_have_is_refused(host, agent, config, words):
    host.add_nic("data0", "192.0.2.10/24")
    with pytest.raises(Refused, match=words) as refusal:
        agent.prepare(allocation("data0", config, share_id="a"))
    assert refusal.value.code == Code.INVALID


def test_an_address_that_a_sibling_has_is_refused_with_its_mac(host, agent):
    host.add_nic("data0")
    config = addressed("2001:db8:1::5/64")
    first = agent.start_pod("data0", config, share_id="a")
    with pytest.raises(Refused, match=first.status.hardware_address) as refusal:
        agent.prepare(allocation("data0", config, share_id="b"))
    assert refusal.value.code == Code.ADDRESS_IN_USE
    assert refusal.value.obstacle.addresses == ("2001:db8:1::5",)


@pytest.mark.parametrize("harm", ["no carrier", "has gone"])
def test_a_parents_fault_is_told_to_its_childrens_pods(host, agent, harm):
    nic = host.add_nic("data0")
    pod = agent.start_pod("data0", share_id="a")
    nic.set_carrier(False) if harm == "no carrier" else host.remove_nic("data0")
    assert agent.wait_failure("NetworkDeviceUnhealthy", harm).object == pod.pod
    wait_for(lambda: agent.attachments, "a change of condition")
    assert not agent.attachments[-1].devices[0].conditions[0].ok


def test_a_cni_plugins_child_keeps_its_address_and_is_never_taken_for_ours(host, agent):
    host.add_nic("data0")
    pod, mac = agent.sandbox(), "02:00:00:00:00:77"
    host.ip(f"link add cni0 link data0 address {mac} netns {pod.net.name} type macvlan")
    pod.net.ip("link set cni0 up", "address add 2001:db8:1::5/64 dev cni0 nodad")
    with pytest.raises(Refused, match=f"2001:db8:1::5 is in use by {mac}"):
        agent.prepare(allocation("data0", addressed("2001:db8:1::5/64"), share_id="a"))

    wanted = [allocation("data0", share_id=share) for share in "bc"]
    claim = agent.prepare(*wanted, running_in=pod.message)
    (attached,) = agent.attach(pod, claim)
    assert set(pod.net.links()) == {"lo", "cni0", "data0", "net1"}

    agent.driver.kill("netagent")
    host.sh("rm /var/lib/nicbus/journal.db*")
    agent.restart()
    agent.prepare(*wanted, claim=claim, running_in=pod.message)
    assert agent.attach(pod, claim) == (replace(attached, adopted=True),)
    agent.detach(pod)
    assert set(pod.net.links()) == {"lo", "cni0"}
