"""The DHCP and frame readers, on written, generated and damaged input."""

import contextlib
import struct
from ipaddress import IPv4Address, IPv4Interface, IPv4Network, IPv6Address

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pyroute2.dhcp.dhcp4msg import dhcp4msg

from nicbus_netagent.wire import dhcp_codec, frames
from nicbus_netagent.wire.dhcp_codec import Kind, Malformed

MAC = bytes.fromhex("020000000019")
SEEDED = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=300,
    suppress_health_check=list(HealthCheck),
)


def ip(text):
    return IPv4Address(text).packed


def seconds(count):
    return struct.pack("!I", count)


def packed(options):
    pieces = (
        (code, value[at : at + 255])
        for code, value in options.items()
        if value is not None
        for at in range(0, len(value) or 1, 255)
    )
    return b"".join(bytes((code, len(value))) + value for code, value in pieces) + b"\xff"


def ack(options=None, address="192.0.2.77", file=b"", name=b""):
    usual = {53: b"\5", 54: ip("192.0.2.1"), 51: seconds(800), 1: ip("255.255.255.0")}
    head = b"\2\1\6\0" + bytes(12) + ip(address) + bytes(8) + MAC.ljust(16, b"\0")
    head += name.ljust(64, b"\0") + file.ljust(128, b"\0") + bytes((99, 130, 83, 99))
    return head + packed(usual | (options or {}))


def lease(message):
    return dhcp_codec.lease_from(dhcp_codec.decode(message), MAC, "client", 0)


def classless(*routes):
    networks = ((IPv4Network(destination), gateway) for destination, gateway in routes)
    return b"".join(
        bytes([net.prefixlen]) + net.network_address.packed[: (net.prefixlen + 7) // 8] + ip(via)
        for net, via in networks
    )


def test_a_request_is_read_by_another_implementation():
    sent = dhcp_codec.encode(Kind.REQUEST, 7, MAC, "claim", options={50: ip("192.0.2.77")})

    read = dhcp4msg(buf=sent).decode()

    assert (read["xid"], read["chaddr"], len(sent)) == (7, MAC.hex(":"), 300)
    assert read["options"]["message_type"] == Kind.REQUEST
    assert read["options"]["requested_ip"] == "192.0.2.77"
    assert read["options"]["parameter_list"][:3] == [1, 121, 3]


def test_client_ids_too_long_for_an_option_stay_distinct():
    one, other = (dhcp_codec.encode(Kind.DISCOVER, 7, MAC, "x" * 300 + end) for end in "ab")

    assert one != other


@pytest.mark.parametrize(
    ("options", "times"),
    [
        ({}, (400, 700, 800)),
        ({58: seconds(10), 59: seconds(20)}, (10, 20, 800)),
        ({58: seconds(900), 59: seconds(900)}, (400, 700, 800)),
        ({58: seconds(0), 59: seconds(100)}, (100, 100, 800)),
        ({58: b"\1"}, (400, 700, 800)),
        ({51: seconds(1)}, (1, 1, 1)),
    ],
)
def test_renewal_times_are_the_servers_where_they_make_sense(options, times):
    found = lease(ack(options))

    assert (found.renew_at, found.rebind_at, found.expires_at) == times


def test_the_default_among_classless_routes_is_the_router_and_link_routes_come_first():
    routes = classless(
        ("0.0.0.0/0", "192.0.2.9"), ("198.51.100.128/25", "192.0.2.9"), ("192.0.2.9/32", "0.0.0.0")
    )

    found = lease(ack({3: ip("192.0.2.1"), 121: routes}))

    assert found.router == "192.0.2.9"
    assert found.routes == (("192.0.2.9/32", ""), ("198.51.100.128/25", "192.0.2.9"))


@pytest.mark.parametrize("routes", [b"", b"\x21" + bytes(9), b"\x18\xc6\x33\x64\xc0"])
def test_damaged_classless_routes_leave_the_first_router(routes):
    found = lease(ack({3: ip("192.0.2.1") + ip("192.0.2.2"), 121: routes}))

    assert (found.router, found.routes) == ("192.0.2.1", ())


def test_options_are_joined_across_the_overloaded_fields_in_order():
    whole = classless(("198.51.100.0/24", "192.0.2.2"))
    file, name = packed({121: whole[3:5]}), packed({121: whole[5:]})

    found = lease(ack({52: b"\3", 121: whole[:3]}, file=file, name=name))

    assert found.routes == (("198.51.100.0/24", "192.0.2.2"),)


def test_with_no_mask_an_address_has_that_of_its_class():
    assert lease(ack({1: None})).address == "192.0.2.77/24"


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (ack()[:200], "is cut short"),
        (ack()[:-2], "ends inside option 1"),
        (b"\1" + ack()[1:], "is no DHCP reply"),
        (ack({53: None}), "has no message type"),
        (ack({54: b"\1"}), "names no server"),
        (ack({51: seconds(0)}), "has no lease time"),
        (ack({1: ip("255.0.255.0")}), "has the subnet mask 255.0.255.0"),
        (ack({1: ip("0.0.0.0")}), "has the subnet mask 0.0.0.0"),
        (ack(address="0.0.0.0"), "no host can have"),
        (ack(address="127.0.0.1"), "no host can have"),
        (ack(address="192.0.2.255"), "no host can have"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_answer_is_refused_with_its_fault(message, words):
    with pytest.raises(Malformed, match=words):
        lease(message)


@SEEDED
@given(st.dictionaries(st.integers(0, 2**32 - 1), st.integers(1, 32), min_size=1, max_size=60))
def test_any_list_of_classless_routes_is_read_whole(prefixes):
    networks = {str(IPv4Network(prefix, strict=False)) for prefix in prefixes.items()}

    found = lease(ack({121: classless(*((network, "192.0.2.2") for network in networks))}))

    assert dict(found.routes) == dict.fromkeys(networks, "192.0.2.2")


@st.composite
def damaged(draw, originals):
    data = bytearray(draw(originals))
    # The options, at the end, are where most can go wrong.
    places = st.integers(0, len(data) - 1) | st.integers(max(len(data) - 40, 0), len(data) - 1)
    for place, byte in draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=4)):
        data[place] = byte
    return bytes(data[: draw(st.none() | places)])


OPTIONS = st.dictionaries(
    st.sampled_from([1, 3, 51, 52, 54, 56, 58, 59, 121]),
    st.binary(max_size=24) | st.binary(min_size=4, max_size=4),
    max_size=4,
)


@SEEDED
@given(damaged(st.builds(ack, OPTIONS, st.ip_addresses(v=4), st.binary(max_size=16))))
def test_a_damaged_answer_is_refused_or_gives_a_lease_that_the_kernel_would_take(message):
    with contextlib.suppress(Malformed):
        assert dhcp_codec.decode(message).explanation.isprintable()
        found = lease(message)
        assert not IPv4Interface(found.address).ip.is_multicast
        assert 1 <= found.renew_at <= found.rebind_at <= found.expires_at
        assert all(IPv4Network(destination).prefixlen for destination, _ in found.routes)


HOST = IPv4Address("192.0.2.1")
FRAMES = [
    frames.udp((MAC, MAC), (HOST, HOST), (67, 68), b"payload"),
    frames.arp(frames.ARP_REQUEST, MAC, HOST, HOST),
    frames.advertisement(MAC, IPv6Address("2001:db8::1")),
]


@SEEDED
@given(damaged(st.sampled_from(FRAMES)))
def test_a_damaged_frame_is_read_as_one_kind_at_most(frame):
    readers = (frames.read_udp, frames.read_arp, frames.read_advertisement)

    assert sum(read(frame) is not None for read in readers) <= 1


@SEEDED
@given(st.binary(max_size=600), st.binary(max_size=20))
def test_a_datagram_is_read_without_the_frames_padding(payload, padding):
    frame = frames.udp((MAC, frames.BROADCAST_MAC), (HOST, HOST), (67, 68), payload)

    assert frames.read_udp(frame + padding) == (MAC, payload)
    assert sum(struct.unpack("!10H", frame[14:34])) % 0xFFFF == 0
