"""A link that the node or another plugin uses is withheld, for what it does and with the reason."""

import contextlib
import socket

import pytest

from nicbus_netagent.discovery import foreign_children, usage
from tests.support.connections import connection

OWN, PEER, OWN6, PEER6 = "192.0.2.10", "192.0.2.1", "2001:db8::10", "2001:db8::1"
SHARE = 'attributes["dra.net/ifName"].StringValue != "uplink"'
VXLAN = "type vxlan dstport 4789"


@pytest.fixture
def host(host):
    host.add_nic("data0", f"{OWN}/24", f"{OWN6}/64")
    host.switch.add_address(f"{PEER}/24")
    host.switch.add_address(f"{PEER6}/64")
    return host


@pytest.fixture
def quick(monkeypatch):
    for name in ("AFTER_CHANGE_S", "LASTING_S", "RECONNECT_S"):
        monkeypatch.setattr(usage, name, 0.05)


@pytest.fixture
def connect():
    with contextlib.ExitStack() as opened:
        yield lambda *ends: opened.enter_context(connection(*ends))


LINKS = {
    "overlay0": ([f"link add overlay0 up {VXLAN} external"], "tunnel of the node's, of type vxlan"),
    "overlay1": (
        [f"link add overlay1 up {VXLAN} id 1", "address add 203.0.113.0/32 dev overlay1"],
        "tunnel of the node's, of type vxlan",
    ),
    "bwp0": (["link add bwp0 type ifb"], "shapes the traffic"),
    "flannel.1": ([f"link add flannel.1 {VXLAN} id 1"], "container network"),
    "kube-ipvs0": (["link add kube-ipvs0 type veth peer name other"], "cluster's services"),
}


@pytest.mark.parametrize("name", LINKS)
async def test_the_nodes_plumbing_is_neither_moved_nor_shared_unless_named(host, discover, name):
    commands, why = LINKS[name]
    host.ip(*commands)

    async def device(**settings):
        return next(d for d in (await discover(**settings)).devices() if d.if_name == name)

    for withheld in (await device(), await device(share=SHARE)):
        assert (withheld.use, why in withheld.why_not) == ("none", True)
        assert withheld.why_not.endswith(f"; --offer-links={name} offers it anyway")
    assert (await device(offer_links=(name,))).use == "move"
    assert (await device(offer_links=(f"{name[:3]}*",), share=SHARE)).use == "share"


async def test_a_tunnel_that_the_node_has_no_part_in_may_be_shared_but_not_moved(host, discover):
    host.ip(f"link add tenants up {VXLAN} id 7", "tuntap add tap0 mode tap")
    assert (await discover()).offered() == {"data0"}
    assert (await discover(share=SHARE))["tenants"].use == "share"


async def test_the_flag_does_not_offer_an_uplink_or_claim_that_it_would(host, discover, connect):
    connect(host, host.switch, PEER)
    host.ip(f"route replace default via {PEER}")
    for settings in ({}, {"offer_links": ("*",)}):
        why = (await discover(**settings))["data0"].why_not
        assert why == "it is an uplink: it has the node's default route"


@pytest.mark.parametrize("peer", [PEER, PEER6])
async def test_a_link_with_a_connection_is_withheld_from_the_start_but_may_be_shared(
    host, discover, connect, peer
):
    assert (await discover()).offered() == {"data0"}
    connect(host, host.switch, peer)

    found = await discover()

    assert found["data0"].why_not == (
        f"it carries the node's TCP connection to {peer} port 2049 (NFS); "
        "--offer-links=data0 offers it anyway"
    )
    assert all(devices["data0"].use == "none" for devices in found.inventories)
    assert (await discover(share=SHARE))["data0"].use == "share"
    assert (await (await discover(offer_links=("data0",))).lookup("data0")).use == "move"


async def test_a_connection_needs_the_link_of_its_route_and_that_of_its_address(
    host, discover, connect
):
    host.add_nic("source0", "203.0.113.7/32")
    host.ip(f"route add {PEER} dev data0 src 203.0.113.7")
    host.switch.ip(f"route add 203.0.113.7 via {OWN}")
    connect(host, host.switch, PEER, 3260)
    found = await discover()
    assert all("(iSCSI)" in found[name].why_not for name in ("data0", "source0"))


async def test_a_connected_udp_socket_counts(host, discover):
    with host.entered(), socket.socket(type=socket.SOCK_DGRAM) as client:
        client.connect((PEER, 514))
        found = await discover()
    assert f"UDP connection to {PEER} port 514" in found["data0"].why_not


async def test_a_short_connection_stops_a_claim_and_leaves_the_inventory_alone(
    host, discover, connect, monkeypatch
):
    monkeypatch.setattr(usage, "LASTING_S", 3600)
    found = await discover()
    client = connect(host, host.switch, PEER)
    assert "TCP connection" in (await found.lookup("data0")).why_not

    client.close()

    assert (await found.lookup("data0")).use == "move"
    assert all(devices["data0"].use == "move" for devices in found.inventories)


async def test_a_connection_that_lasts_withholds_the_link_until_it_has_ended(
    host, discover, connect, quick
):
    found = await discover(inventory_max_poll_interval=0.1, inventory_min_poll_interval=0.1)
    client = connect(host, host.switch, PEER)
    await found.until(lambda: found["data0"].use == "none")
    client.close()
    await found.until(lambda: found["data0"].use == "move")


async def test_nobody_gets_a_link_withheld_by_connecting_to_the_node(host, discover, connect):
    connect(host.switch, host, OWN, 22)
    connect(host.switch, host, OWN6, 10250)
    connect(host, host, OWN, 8080)
    assert (await (await discover()).lookup("data0")).use == "move"


async def test_a_probe_of_a_pod_from_the_links_address_does_not_count(host, discover, connect):
    pod = host.add_netns("cni-0b9d7f2e-1111-2222-3333-444455556666")
    host.ip(f"link add cali0 up type veth peer name eth0 netns {pod.name}")
    pod.ip("link set eth0 up", "address add 203.0.113.5/32 dev eth0", "route add default dev eth0")
    host.ip(f"route add 203.0.113.5 dev cali0 src {OWN}")

    assert connect(host, pod, "203.0.113.5").getsockname()[0] == OWN

    assert (await (await discover()).lookup("data0")).use == "move"


async def test_the_parent_of_a_link_in_another_namespace_is_withheld(host, discover):
    found, pod = await discover(), host.add_netns("other")
    host.ip("link add net1 link data0 type macvlan", "link set net1 netns other")

    why = "a link of type macvlan in another network namespace is built on it; --offer-links=data0"
    assert why in (await found.lookup("data0")).why_not
    await found.until(lambda: why in found["data0"].why_not)
    assert why in (await discover())["data0"].why_not
    assert (await discover(share=SHARE))["data0"].use == "share"

    pod.ip("link delete net1")
    assert (await found.lookup("data0")).use == "move"


def add_sandbox(host, number):
    sandbox = host.add_netns(f"cni-{number:08x}-1111-2222-3333-444455556666")
    host.ip(f"link add cali{number} up type veth peer name eth0 netns {sandbox.name}")
    return sandbox


async def test_a_lookup_reads_only_the_namespaces_that_are_new(host, discover, monkeypatch):
    for number in range(3):
        add_sandbox(host, number)
    found, reads = await discover(), []
    await found.lookup("data0")
    read = foreign_children._children
    monkeypatch.setattr(foreign_children, "_children", lambda *a: reads.append(a) or read(*a))

    await found.lookup("data0")
    assert len(reads) == 0

    add_sandbox(host, 3)
    await found.lookup("data0")
    await found.lookup("data0")
    assert len(reads) == 1


@pytest.mark.parametrize("events_before", [0, 600, 5000])
async def test_a_child_in_a_sandbox_that_had_none_counts_however_many_events_came_first(
    host, discover, events_before
):
    sandbox, found = add_sandbox(host, 0), await discover()
    assert (await found.lookup("data0")).use == "move"

    sandbox.ip("link set eth0 up", *(f"link set eth0 mtu {1300 + n}" for n in range(events_before)))
    host.ip(f"link add net1 link data0 netns {sandbox.name} type macvlan")

    assert (await found.lookup("data0")).use == "none"


async def test_a_child_counts_in_a_namespace_that_gets_its_number_later(host, discover):
    found, other = await discover(), host.add_netns("other")
    host.ip("link add net1 link data0 netns other type macvlan")
    with host.path(other.path).open():
        host.ip("netns set other 77")
        other.delete()

        assert (await found.lookup("data0")).use == "none"


async def test_a_child_counts_once_its_parent_comes_to_the_node(host, discover):
    sandbox, found = add_sandbox(host, 0), await discover()
    sandbox.ip("link add lower type veth peer name far", "link add net1 link lower type macvlan")
    await found.lookup("data0")

    sandbox.ip("link set lower netns 1")

    assert "macvlan in another network namespace" in (await found.lookup("lower")).why_not


async def test_a_child_of_another_namespaces_link_with_the_same_index_does_not_count(
    host, discover
):
    index = host.links()["data0"]["ifindex"]
    owner, _ = host.add_netns("owner"), host.add_netns("other")
    host.ip("link add near type veth peer name far netns other")
    owner.ip(f"link add lower index {index} type bridge")
    owner.ip("link add net1 link lower netns other type macvlan")
    assert (await (await discover()).lookup("data0")).use == "move"
