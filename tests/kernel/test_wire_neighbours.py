"""Probes for an address's owner, and announcements, answered by real kernels."""

import asyncio
import socket
from ipaddress import IPv4Address, ip_network

import pytest
import uvloop

from nicbus_netagent.wire import filters, frames
from nicbus_netagent.wire.announce import announce
from nicbus_netagent.wire.port import Port, listen
from nicbus_netagent.wire.probe import find_conflicts, find_owners
from tests.support import wait_for
from tests.support.ports import port_on

POD_MAC = "02:00:00:00:00:18"


@pytest.fixture
def neighbour(host):
    """The MAC of the switch, which has an address of each family."""
    host.add_nic("data0")
    host.switch.add_address("192.0.2.1/24")
    host.switch.add_address("2001:db8:1::1/64")
    return host.switch.links()["br0"]["address"]


@pytest.mark.parametrize("mac", ["", POD_MAC], ids=["the link's MAC", "another MAC"])
def test_owners_of_both_families_are_named_and_free_addresses_are_not(host, neighbour, mac):
    host.write("/proc/sys/net/ipv6/conf/data0/disable_ipv6", "1")
    asked = ["192.0.2.1/24", "192.0.2.5/24", "2001:db8:1:0::1/64", "2001:db8:1::5"]

    with port_on(host, "data0", mac) as port:
        owners = uvloop.run(find_owners(port, asked))

    assert owners == {"192.0.2.1": neighbour, "2001:db8:1::1": neighbour}
    assert host.addresses("data0") == []
    assert host.switch.ip_json("neighbour show dev br0") == []
    wait_for(lambda: host.links()["data0"]["promiscuity"] == 0)


def test_a_probe_on_a_parent_hears_answers_to_a_mac_that_a_child_has(host, neighbour):
    host.ip(f"link add link data0 name child address {POD_MAC} up type macvlan mode bridge")

    with port_on(host, "data0", POD_MAC) as port:
        assert uvloop.run(find_owners(port, ["192.0.2.1"])) == {"192.0.2.1": neighbour}


def test_one_owner_is_found_among_a_thousand_addresses(host, neighbour):
    asked = [f"2001:db8:1::{number:x}" for number in range(1, 1025)]

    with port_on(host, "data0") as port:
        assert uvloop.run(find_owners(port, asked)) == {"2001:db8:1::1": neighbour}


def test_a_proxy_that_answers_for_every_address_hides_no_owner_and_is_none(lab, host, neighbour):
    host.switch.ip("route add local 192.0.2.0/24 dev br0")
    owner = lab.add_host().add_nic("data0", "192.0.2.7/24").mac
    asked = ["192.0.2.5/24", "192.0.2.6/32", "192.0.2.7/24", "2001:db8:1::1/64"]

    with port_on(host, "data0") as port:
        assert "192.0.2.5" in uvloop.run(find_owners(port, asked))
        conflicts = uvloop.run(find_conflicts(port, asked))

    assert conflicts == {"192.0.2.7": owner, "2001:db8:1::1": neighbour}


@pytest.mark.parametrize(
    ("answered", "cidr"),
    [
        ("192.0.2.0/24", "192.0.2.4/31"),
        ("192.0.2.0/24", "192.0.2.5/30"),
        ("192.0.2.0/24", "192.0.2.5/8"),
        ("192.0.2.8/29", "192.0.2.10/29"),
    ],
)
def test_a_proxy_is_known_in_a_subnet_of_any_size(host, neighbour, answered, cidr):
    host.switch.ip(f"route add local {answered} dev br0")

    with port_on(host, "data0") as port:
        assert uvloop.run(find_owners(port, [cidr]))
        assert uvloop.run(find_conflicts(port, [cidr])) == {}


def test_no_prefix_length_makes_a_router_pass_for_a_proxy(host, neighbour):
    """It has a second address beside its first, and answers for all that is off its subnet."""
    host.switch.add_address("192.0.2.2/24")
    for elsewhere in ip_network("192.0.0.0/8").address_exclude(ip_network("192.0.2.0/24")):
        host.switch.ip(f"route add local {elsewhere} dev br0")

    with port_on(host, "data0") as port:
        for length in (8, 24, 29, 30, 31, 32):
            conflicts = uvloop.run(find_conflicts(port, [f"192.0.2.1/{length}"]))
            assert conflicts == {"192.0.2.1": neighbour}, length


def test_neither_a_links_own_frames_nor_its_siblings_make_a_duplicate(host, neighbour):
    nic = host.add_nic("data1", "198.51.100.5/24")
    host.switch.ip(f"link set {nic.port} type bridge_slave hairpin on")
    asked = ["198.51.100.5/24", "192.0.2.1/24"]

    with port_on(host, "data1") as port:
        conflicts = uvloop.run(find_conflicts(port, asked, {host.nics["data0"].mac}))

    assert conflicts == {"192.0.2.1": neighbour}


def test_a_link_that_is_not_ethernet_is_left_alone(host, neighbour):
    with port_on(host, "data0", ":".join(["0a"] * 20)) as port:
        announce(port, ["192.0.2.1/24"])
        assert uvloop.run(find_owners(port, ["192.0.2.1/24"])) == {}


def test_an_announcement_replaces_what_a_neighbour_has_cached(host, neighbour):
    addresses = ["192.0.2.20", "2001:db8:1::20"]
    host.switch.ip(
        *(f"neighbour add {ip} lladdr 02:00:00:00:00:01 dev br0 nud reachable" for ip in addresses)
    )

    with port_on(host, "data0", POD_MAC) as port:
        announce(port, ["192.0.2.20/24", "2001:db8:1::20/64"])

    def cached():
        return {row["dst"]: row["lladdr"] for row in host.switch.ip_json("neighbour show dev br0")}

    wait_for(lambda: cached() == dict.fromkeys(addresses, POD_MAC), timeout_s=5)


def test_only_matching_frames_of_the_links_own_vlan_leave_the_kernel(host, neighbour):
    def arp(last, tag=b""):
        target = IPv4Address(f"192.0.2.{last}")
        frame = frames.arp(frames.ARP_REQUEST, bytes.fromhex("020000000001"), target, target)
        return frame[:12] + tag + frame[12:]

    with host.switch.entered():
        sender = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)

    async def hear(port: Port):
        async with listen(port, filters.ARP) as channel:
            other = arp(1)[:12] + b"\x88\xb5" + bytes(50)
            for frame in (other, arp(2, b"\x81\0\0\x0a"), arp(3, b"\x81\0\xa0\0"), arp(4)):
                sender.sendto(frame, (host.nics["data0"].port, 0))
            until = asyncio.get_running_loop().time() + 10
            return [frames.read_arp(await channel.receive(until)).target for _ in range(2)]

    with sender, port_on(host, "data0") as port:
        assert uvloop.run(hear(port)) == [IPv4Address("192.0.2.3"), IPv4Address("192.0.2.4")]
