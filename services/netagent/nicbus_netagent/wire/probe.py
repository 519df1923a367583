"""Asks a link whether another host has an address."""

import asyncio
from collections.abc import Sequence
from ipaddress import IPv4Address, IPv6Address, ip_interface

from nicbus_netagent.wire import filters, frames
from nicbus_netagent.wire.port import Port, listen

# RFC 5227 waits for seconds. An owner on the same network answers within a millisecond, and
# every pod's start would pay for the difference.
PROBE_S = 0.12
ROUNDS = 3


async def find_owners(port: Port, addresses: Sequence[str]) -> dict[str, str]:
    """The MAC of each address that is in use, by bare address. Only Ethernet links are asked.

    The link's own macvlan and ipvlan children do not hear what it sends.
    """
    wanted = {ip_interface(address).ip for address in addresses}
    if not wanted or not port.is_ethernet:
        return {}
    await port.wait_for_carrier()
    loop, mac = asyncio.get_running_loop(), port.mac_bytes
    owners: dict[str, str] = {}
    async with listen(port, filters.ARP, filters.ADVERTISEMENT) as channel:
        for _ in range(ROUNDS):
            for address in wanted:
                channel.send(_question(mac, address))
            until = loop.time() + PROBE_S / ROUNDS
            while wanted and (frame := await channel.receive(until)):
                if (claim := _claim(frame)) and claim[0] in wanted:
                    wanted.remove(claim[0])
                    owners[str(claim[0])] = claim[1].hex(":")
    return owners


def _question(mac: bytes, address: IPv4Address | IPv6Address) -> bytes:
    if isinstance(address, IPv6Address):
        return frames.duplicate_check(mac, address)
    return frames.arp(frames.ARP_REQUEST, mac, frames.NO_ADDRESS, address)


def _claim(frame: bytes) -> tuple[IPv4Address | IPv6Address, bytes] | None:
    if arp := frames.read_arp(frame):
        return arp.sender, arp.sender_mac
    return frames.read_advertisement(frame)
