"""A program that judges the frames which a link sends. nftables or tc runs it.

It reads only the frame's own bytes, as a packet socket chooses whatever else the kernel knows of
a frame. No test holds for bytes that are not there, so a program passes what it can show to be
harmless, and drops the rest.
"""

import enum
from typing import NamedTuple

from nicbus_netagent.firewall.spans import Spans, of_numbers

ETHERTYPE, PAYLOAD = 12, 14  # Offsets in a frame with no VLAN tag.
IPV4, ARP, IPV6 = 0x0800, 0x0806, 0x86DD
UDP, ICMPV6 = 17, 58
ON_LINK_HOPS = 255  # Hosts take neighbour discovery only with this hop limit.
DHCP_SERVER, DHCP_CLIENT = 67, 68

# What the policy's hook leaves on a packet that it has allowed. No socket can set a security mark.
# tc can't read one, but on the kernels that need tc, only NET_ADMIN can set the ordinary mark.
SECURITY_STAMP, MARK_STAMP = 0x6E696362, 0x10000000


class Cause(enum.StrEnum):
    """Why a packet was dropped: a counter's name, and the metric's label."""

    INGRESS = "ingress"
    EGRESS = "egress"
    PACKET_SOCKET = "packet_socket"
    FORGERY = "forgery"
    RATE = "rate"


class Field(NamedTuple):
    """Holds if the number at this place, after the mask, is among the spans."""

    offset: int
    size: int
    spans: Spans
    negate: bool = False
    mask: int = 0  # 0 for none. Only for a size of 1 or 2.


class Stamped(NamedTuple):
    """Holds for a packet that the egress policy has allowed."""


class FasterThan(NamedTuple):
    """Holds for what exceeds the rate. tc runs no such test."""

    bytes_per_s: int


Test = Field | Stamped | FasterThan
PASS = ""


class Rule(NamedTuple):
    tests: tuple[Test, ...]
    then: str  # PASS, a Cause to drop for, or a later chain to go on with.


# By name. The first chain is the entry, and each ends with a rule that has no tests.
Program = dict[str, list[Rule]]


def rule(*tests: Test, then: str = PASS) -> Rule:
    return Rule(tests, then)


def has(offset: int, size: int, *numbers: int, mask: int = 0) -> Field:
    return Field(offset, size, of_numbers(*numbers), mask=mask)


def lacks(offset: int, size: int, *numbers: int, mask: int = 0) -> Field:
    return Field(offset, size, of_numbers(*numbers), negate=True, mask=mask)


def plain_udp() -> tuple[Field, ...]:
    """An IPv4 packet has no options, and begins a UDP datagram, whose header is then at 34."""
    return has(PAYLOAD, 1, 0x45), has(PAYLOAD + 9, 1, UDP), has(PAYLOAD + 6, 2, 0, mask=0x1FFF)


def dhcp_request() -> tuple[Field, ...]:
    return *plain_udp(), has(34, 4, DHCP_CLIENT << 16 | DHCP_SERVER), has(42, 1, 1)
