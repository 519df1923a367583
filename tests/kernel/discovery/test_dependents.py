"""A link is withheld if the node would lose more than that link's own addresses and routes."""

import pytest

NICS = {"a0", "b0", "src0"}
API = "203.0.113.200"
CHILD = "link add upper link a0 up type macvlan"
TUNNEL = "link add upper up type vxlan id 1 dstport 4789"
ADDRESS = "address add 203.0.113.9/25 dev upper"
BUILT_ON = "the node's link upper is built on it"

# Each has the commands, and the links that are then withheld with a part of the reason.
CASES = {
    "the source of the default route": (
        ["route replace default via 192.0.2.1 src 198.18.1.77"],
        {"a0": "uplink", "src0": "198.18.1.77 is the source of the node's default route"},
    ),
    "the source of a spare default route": (
        ["route add default via 192.0.2.1 src 198.18.1.77 metric 9"],
        {"src0": "source of the node's default route"},
    ),
    "the source of another table's": (
        ["route add default via 192.0.2.1 src 198.18.1.77 table 1000"],
        {"src0": "default route in table 1000"},
    ),
    "the source of an IPv6 one": (
        ["route add default via 2001:db8:a::1 src 2001:db8:5::77 table 9"],
        {"src0": "2001:db8:5::77 is the source"},
    ),
    "the source of one with a nexthop object": (
        [
            "nexthop add id 1 via 192.0.2.1 dev a0",
            "route add default nhid 1 src 198.18.1.77 table 9",
        ],
        {"src0": "source"},
    ),
    "a link's own source": (["route add default via 192.0.2.1 src 192.0.2.10 table 9"], {}),
    "the source towards the API server": (
        [f"route add {API} via 192.0.2.1 src 198.18.1.77"],
        {"a0": "carries", "src0": f"the API server at {API} from its address 198.18.1.77"},
    ),
    "a table that a rule puts first": (
        ["route add default via 192.0.2.1 table 9", "rule add to 0.0.0.0/1 table 9"],
        {"a0": "the node's own traffic leaves by it"},
    ),
    "half of a default route": (["route add 0.0.0.0/1 via 192.0.2.1"], {"a0": "uplink"}),
    "an unused child": ([CHILD], {}),
    "a child that is down": ([CHILD, ADDRESS, "link set upper down"], {}),
    "a child with an address": ([CHILD, ADDRESS], {"a0": BUILT_ON}),
    "a child with only a route": ([CHILD, "route add 2001:db8:9::/64 dev upper"], {"a0": BUILT_ON}),
    "a child in a bridge": (
        [CHILD, "link add br9 type bridge", "link set upper master br9"],
        {"a0": BUILT_ON},
    ),
    "a tunnel that the kernel would delete": ([f"{TUNNEL} dev a0"], {"a0": BUILT_ON}),
    "a tunnel on an unused child": (
        ["link add lower link b0 up type macvlan", f"{TUNNEL} dev lower"],
        {"b0": BUILT_ON},
    ),
    "a tunnel's two ends": (
        [f"{TUNNEL} local 198.18.1.77 remote 198.51.100.1", ADDRESS],
        {"src0": BUILT_ON, "b0": BUILT_ON},
    ),
    "an unused tunnel": ([f"{TUNNEL} local 198.18.1.77"], {}),
}


@pytest.fixture
def host(host):
    host.add_nic("a0", "192.0.2.10/24", "2001:db8:a::10/64")
    host.add_nic("b0", "198.51.100.10/24")
    host.add_nic("src0", "198.18.1.77/32")
    host.ip("address add 2001:db8:5::77/128 dev src0 nodad")
    return host


def withheld(found):
    return {name: found[name].why_not for name in NICS if found[name].use == "none"}


@pytest.mark.parametrize(("commands", "reasons"), CASES.values(), ids=CASES)
async def test_a_link_that_the_nodes_other_links_or_routes_need_is_withheld(
    host, discover, commands, reasons
):
    running = await discover(api_server_addresses=(API,), inventory_max_poll_interval=3600)
    for command in commands:
        host.ip(command)
        looked_up = await running.lookup_all(sorted(NICS))
    assert {device.name for device in looked_up if device.use == "none"} == reasons.keys()
    await running.until(lambda: withheld(running).keys() == reasons.keys())

    found = withheld(await discover(api_server_addresses=(API,)))
    assert found.keys() == reasons.keys()
    for name, reason in reasons.items():
        assert reason in found[name]


@pytest.mark.parametrize(
    ("commands", "undo"),
    [
        ([CHILD, ADDRESS], "link delete upper"),
        ([CHILD, ADDRESS], "address flush dev upper"),
        (["route add default via 192.0.2.1 src 198.18.1.77 table 9"], "route flush table 9"),
        (["route add default via 192.0.2.1 src 198.18.1.77 table 9"], "link set a0 down"),
    ],
)
async def test_it_is_offered_again_once_nothing_needs_it(host, discover, commands, undo):
    host.ip(*commands)
    found = await discover(inventory_max_poll_interval=3600)
    assert withheld(found)
    host.ip(undo)
    await found.until(lambda: not withheld(found))


async def test_a_source_address_that_moves_takes_the_need_with_it(host, discover):
    host.ip("route add default via 192.0.2.1 src 198.18.1.77 metric 9")
    found = await discover(inventory_max_poll_interval=3600)
    host.ip("address add 198.18.1.77/32 dev b0", "address delete 198.18.1.77/32 dev src0")
    await found.until(lambda: withheld(found).keys() == {"b0"})


async def test_a_veth_whose_peer_has_an_address_on_the_node_is_offered(host, discover):
    host.ip("link add near up type veth peer name far", "address add 203.0.113.9/25 dev near")
    assert "far" in (await discover()).offered()
