"""Ethernet frames for UDP, ARP and neighbour discovery, free of I/O.

Readers return None for a frame that is not theirs or is damaged.
"""

import struct
from ipaddress import IPv4Address, IPv6Address
from typing import NamedTuple

IPV4, ARP, IPV6 = 0x0800, 0x0806, 0x86DD
UDP, ICMPV6 = 17, 58
ARP_REQUEST, ARP_REPLY = 1, 2
SOLICITATION, ADVERTISEMENT = 135, 136

BROADCAST_MAC, ALL_NODES_MAC = b"\xff" * 6, b"\x33\x33\0\0\0\x01"
NO_ADDRESS, BROADCAST = IPv4Address(0), IPv4Address("255.255.255.255")

_ETHERNET = struct.Struct("!6s6sH")
_IPV4 = struct.Struct("!BBHHHBBH4s4s")
_UDP = struct.Struct("!HHHH")
_ARP = struct.Struct("!6sH6s4s6s4s")
_ARP_FOR_IPV4 = struct.pack("!HHBB", 1, IPV4, 6, 4)
_IPV6 = struct.Struct("!IHBB16s16s")
_NEIGHBOUR = struct.Struct("!BBHI16s")
_ALL_NODES = IPv6Address("ff02::1").packed
_SOLICITED_NODES = IPv6Address("ff02::1:ff00:0").packed[:13]
_OVERRIDE, _TARGET_MAC_OPTION = 1 << 29, b"\x02\x01"
_ON_LINK_HOPS = 255


class Datagram(NamedTuple):
    source_mac: bytes
    payload: bytes


class Arp(NamedTuple):
    operation: int
    sender_mac: bytes
    sender: IPv4Address
    target: IPv4Address


def checksum(data: bytes) -> int:
    """RFC 1071's, but never zero, which to UDP means "none"."""
    return 0xFFFF - int.from_bytes(data + b"\0" * (len(data) % 2), "big") % 0xFFFF


def udp(
    macs: tuple[bytes, bytes],
    addresses: tuple[IPv4Address, IPv4Address],
    ports: tuple[int, int],
    payload: bytes,
) -> bytes:
    """Each pair is a source and a destination."""
    source, destination = (address.packed for address in addresses)
    size = _UDP.size + len(payload)
    covered = source + destination + struct.pack("!HH", UDP, size) + _UDP.pack(*ports, size, 0)
    datagram = _UDP.pack(*ports, size, checksum(covered + payload)) + payload
    start = (0x45, 0, _IPV4.size + size, 0, 0, 64, UDP)
    header_sum = checksum(_IPV4.pack(*start, 0, source, destination)) % 0xFFFF
    header = _IPV4.pack(*start, header_sum, source, destination)
    return _ETHERNET.pack(macs[1], macs[0], IPV4) + header + datagram


def read_udp(frame: bytes) -> Datagram | None:
    """The UDP checksum is not checked: between virtual links it is never filled in."""
    if (packet := _payload(frame, IPV4, _IPV4.size)) is None:
        return None
    first, _, size, _, fragment, _, protocol, *_ = _IPV4.unpack_from(packet)
    start = (first & 0xF) * 4
    if first >> 4 != 4 or protocol != UDP or fragment & 0x3FFF:
        return None
    if not _IPV4.size <= start <= size - _UDP.size <= len(packet) - _UDP.size:
        return None
    return Datagram(frame[6:12], packet[start + _UDP.size : size])


def arp(
    operation: int, mac: bytes, sender: IPv4Address, target: IPv4Address, to: bytes = BROADCAST_MAC
) -> bytes:
    target_mac = to if operation == ARP_REPLY else bytes(6)
    body = _ARP.pack(_ARP_FOR_IPV4, operation, mac, sender.packed, target_mac, target.packed)
    return _ETHERNET.pack(to, mac, ARP) + body


def read_arp(frame: bytes) -> Arp | None:
    packet = _payload(frame, ARP, _ARP.size)
    if packet is None or not packet.startswith(_ARP_FOR_IPV4):
        return None
    _, operation, mac, sender, _, target = _ARP.unpack_from(packet)
    return Arp(operation, mac, IPv4Address(sender), IPv4Address(target))


def duplicate_check(mac: bytes, address: IPv6Address) -> bytes:
    """A solicitation from no address, which an owner answers to all nodes (RFC 4862)."""
    group = _SOLICITED_NODES + address.packed[13:]
    return _neighbour_frame(mac, bytes(16), group, SOLICITATION, 0, address, b"")


def advertisement(mac: bytes, address: IPv6Address) -> bytes:
    option = _TARGET_MAC_OPTION + mac
    return _neighbour_frame(
        mac, address.packed, _ALL_NODES, ADVERTISEMENT, _OVERRIDE, address, option
    )


def read_advertisement(frame: bytes) -> tuple[IPv6Address, bytes] | None:
    """The address, and the MAC that speaks for it."""
    if (packet := _payload(frame, IPV6, _IPV6.size + _NEIGHBOUR.size)) is None:
        return None
    _, _, protocol, hops, _, _ = _IPV6.unpack_from(packet)
    kind, _, _, _, target = _NEIGHBOUR.unpack_from(packet, _IPV6.size)
    if (protocol, hops, kind) != (ICMPV6, _ON_LINK_HOPS, ADVERTISEMENT):
        return None
    return IPv6Address(target), frame[6:12]


def _payload(frame: bytes, protocol: int, least: int) -> bytes | None:
    if len(frame) < _ETHERNET.size + least or _ETHERNET.unpack_from(frame)[2] != protocol:
        return None
    return frame[_ETHERNET.size :]


def _neighbour_frame(
    mac: bytes, source: bytes, group: bytes, kind: int, flags: int, target: IPv6Address, tail: bytes
) -> bytes:
    size = _NEIGHBOUR.size + len(tail)
    covered = source + group + struct.pack("!II", size, ICMPV6)
    total = checksum(covered + _NEIGHBOUR.pack(kind, 0, 0, flags, target.packed) + tail)
    header = _IPV6.pack(6 << 28, size, ICMPV6, _ON_LINK_HOPS, source, group)
    body = _NEIGHBOUR.pack(kind, 0, total, flags, target.packed) + tail
    return _ETHERNET.pack(b"\x33\x33" + group[12:], mac, IPV6) + header + body
