"""The node keeps its own network."""

import errno

import pytest
from pyroute2.netlink.rtnl import RTM_GETROUTE

from nicbus_netagent.discovery import routing
from nicbus_netagent.kernel.netlink import KernelError, Netlink

NICS = {"a0", "b0", "c0"}
NO_DEFAULT = "route delete default"
API = "203.0.113.200"


@pytest.fixture
def host(host):
    host.add_nic("a0", "192.0.2.10/24", "2001:db8:a::10/64")
    host.add_nic("b0", "198.51.100.10/24", "2001:db8:b::10/64")
    host.add_nic("c0", "2001:db8:c::10/64")
    return host


def advertised(*letters):
    return [f"route append default via fe80::1 dev {letter}0 proto ra" for letter in letters]


CASES = {
    "a higher metric": (["route add default via 192.0.2.1 metric 9"], {"uplink"}),
    "another table": (["route add default via 192.0.2.1 table 9"], {"uplink"}),
    "a tie": (["route append default via 192.0.2.1"], {"uplink", "a0"}),
    "each family": (["route add default via 2001:db8:c::1"], {"uplink", "c0"}),
    "multipath": (
        ["route replace default nexthop via 192.0.2.1 nexthop via 198.51.100.1"],
        {"a0", "b0"},
    ),
    "a nexthop group": (
        [
            "nexthop add id 1 via 192.0.2.1 dev a0",
            "nexthop add id 2 via 198.51.100.1 dev b0",
            "nexthop add id 3 group 1/2",
            "route replace default nhid 3",
        ],
        {"a0", "b0"},
    ),
    "a blackhole first": (
        [NO_DEFAULT, "route add blackhole default", "route add default via 192.0.2.1 metric 9"],
        {"a0"},
    ),
    "advertised rails": (advertised("a", "b", "c"), {"uplink"}),
    "only advertised routes": ([NO_DEFAULT, *advertised("a", "b")], {"a0", "b0"}),
    "a bridge's ports": (
        [
            "link add wan0 up type bridge",
            "link set a0 master wan0",
            "link add inner link b0 master wan0 type macvlan",
            "route replace default dev wan0",
        ],
        {"a0", "b0"},
    ),
    "a macvlan's parent": (
        ["link add wan0 link c0 up type macvlan", "route replace default dev wan0"],
        {"c0"},
    ),
    "a tunnel's link": (
        ["link add wan0 up type vxlan id 1 dev c0 dstport 4789", "route replace default dev wan0"],
        {"c0"},
    ),
    "a tunnel's two ends": (
        [
            "link add wan0 up type vxlan id 1 local 192.0.2.10 remote 198.51.100.1 dstport 4789",
            "route replace default dev wan0",
        ],
        {"a0", "b0"},
    ),
    "a VPN's way out": (
        [
            "tuntap add wan0 mode tun",
            "link set wan0 up",
            "route add default via 192.0.2.1 metric 9",
            "route replace default dev wan0",
        ],
        {"a0"},
    ),
}


@pytest.mark.parametrize(("commands", "needed"), CASES.values(), ids=CASES)
async def test_uplinks_and_what_they_are_built_on_are_never_offered(
    host, discover, commands, needed
):
    host.write("/proc/sys/net/ipv4/nexthop_compat_mode", "0")
    running = await discover(inventory_max_poll_interval=3600)
    host.ip(*commands)
    free = (NICS | {"uplink"}) - needed
    for name in needed:
        assert (await running.lookup(name)).use == "none"
    await running.until(lambda: running.offered() == free)
    assert (await discover()).offered() == free


async def test_the_next_default_route_counts_when_the_first_goes_with_its_link(host, discover):
    host.ip("route add default via 192.0.2.1 metric 9")
    found = await discover(inventory_max_poll_interval=3600)
    host.ip("link set uplink down")
    await found.until(lambda: found["a0"].use == "none")
    assert found["a0"].why_not == "it is an uplink: it has the node's default route"


async def test_on_an_advertised_fabric_the_nodes_address_tells_the_uplink(
    host, discover, monkeypatch
):
    host.ip(NO_DEFAULT, *advertised("a", "b", "c"))
    monkeypatch.setenv("NODE_IPS", "2001:DB8:B:0::10")
    assert (await discover()).offered() == {"a0", "c0", "uplink"}


async def test_a_flag_names_the_uplinks_but_a_typo_frees_none(host, discover):
    assert (await discover(uplinks=("a0",))).offered() == {"b0", "c0", "uplink"}
    assert (await discover(uplinks=("absent",))).offered() == NICS


async def test_the_route_to_the_api_server_is_followed(host, discover):
    found = await discover(api_server_addresses=(API,), inventory_max_poll_interval=3600)
    assert found.offered() == NICS
    host.ip("route add 203.0.113.0/24 via 192.0.2.1")
    await found.until(lambda: found.offered() == NICS - {"a0"})
    assert API in found["a0"].why_not
    host.ip("route add default via 198.51.100.1 table 9", f"rule add to {API} table 9")
    await found.until(lambda: found.offered() == NICS - {"b0"})


async def test_the_api_server_is_found_in_the_kubeconfig(host, discover, tmp_path):
    (tmp_path / "config").write_text("""
        current-context: here
        contexts: [{name: here, context: {cluster: ours}}]
        clusters:
        - {name: other, cluster: {server: "https://192.0.2.1"}}
        - {name: ours, cluster: {server: "https://[2001:db8:c::1]:6443"}}
    """)
    assert (await discover(kubeconfig=str(tmp_path / "config"))).offered() == NICS - {"c0"}
    assert (await discover(kubeconfig=str(tmp_path / "absent"))).offered() == NICS


async def test_addresses_that_are_learnt_later_protect_their_links(host, discover):
    host.ip("route add default via 198.51.100.1 table 9", "rule add from 192.0.2.10 table 9")
    found = await discover()
    found.protect(["192.0.2.10", "node1.example"], [API])
    assert (await found.lookup("a0")).why_not == "it has the node's address 192.0.2.10"
    await found.until(lambda: found.offered() == {"c0"})
    found.protect([], [])
    await found.settle()
    assert found.offered() == NICS


async def test_nothing_is_offered_while_the_routes_can_not_be_read(host, discover, monkeypatch):
    def refuse(*_):
        raise KernelError(errno.EAGAIN, "the tables kept changing")

    with monkeypatch.context() as patch:
        patch.setattr(routing, "read_defaults", refuse)
        found = await discover(share='"dra.net/ipv4" in attributes')
        assert found.offered("none") == NICS | {"lo", "uplink"}
        assert "routes can't be read" in (await found.lookup("c0")).why_not
    await found.until(lambda: found.offered() == {"c0"})


async def test_an_address_or_a_mac_leads_to_the_link_that_has_it(host, discover):
    found, links = await discover(), host.links()
    assert (found.owner_of(host.address), found.owner_of("127.0.0.1")) == ("uplink", "lo")
    assert found.owner_of("2001:DB8:A:0::10/64") == "a0"
    assert found.owner_of(links["b0"]["address"].upper()) == "b0"
    assert found.owner_of("192.0.2.99") is None

    host.ip("address add 192.0.2.99/24 dev b0")
    await found.until(lambda: found.owner_of("192.0.2.99") == "b0")


@pytest.mark.parametrize("compat_mode", ["0", "1"])
async def test_a_change_of_a_nexthop_moves_the_uplink_and_reads_no_table(
    host, discover, monkeypatch, compat_mode
):
    host.add_nic("data0", "192.0.2.10/24")
    host.add_nic("data1", "198.51.100.10/24")
    host.write("/proc/sys/net/ipv4/nexthop_compat_mode", compat_mode)
    host.ip("nexthop add id 1 via 192.0.2.1 dev data0", "route replace default nhid 1")
    found = await discover()
    await found.until(lambda: "data1" in found.offered() and "data0" not in found.offered())
    dumps, dump = [], Netlink.dump

    def note_dump(self, kind, *more):
        dumps.append(kind)
        return dump(self, kind, *more)

    monkeypatch.setattr(Netlink, "dump", note_dump)
    host.ip("nexthop replace id 1 via 198.51.100.1 dev data1")

    await found.until(lambda: "data0" in found.offered() and "data1" not in found.offered())
    assert RTM_GETROUTE not in dumps

    host.ip("nexthop delete id 1", "nexthop add id 1 via 198.51.100.1 dev data1")
    await found.until(lambda: {"data0", "data1"} <= found.offered())
