"""Asks a link whether another host has an address."""

import asyncio
import random
from collections.abc import Collection, Sequence
from ipaddress import IPv4Address, IPv4Interface, IPv6Address, IPv6Interface, ip_interface

from nicbus_netagent.wire import filters, frames
from nicbus_netagent.wire.port import Port, listen

# RFC 5227 waits for seconds. An owner on the same network answers within a millisecond, and
# every pod's start would pay for the difference.
PROBE_S = 0.12
ROUNDS = 3
_CONTROLS, _LEAST_BITS = 8, 4
_ETHERNET_BYTES = 14

Ip = IPv4Address | IPv6Address


async def find_owners(port: Port, addresses: Sequence[str]) -> dict[str, str]:
    """The MAC of each address that is in use, by bare address. Only Ethernet links are asked.

    The link's own macvlan and ipvlan children do not hear what it sends.
    """
    answers = await _ask(port, {ip_interface(address).ip for address in addresses})
    return {str(ip): min(macs) for ip, macs in answers.items()}


async def answers_at_size(port: Port, address: str, size: int) -> bool:
    """Whether its owner hears a probe that is padded as if for an IP packet of this size."""
    return bool(await _ask(port, {ip_interface(address).ip}, frame_bytes=size + _ETHERNET_BYTES))


async def find_conflicts(
    port: Port, cidrs: Sequence[str], own_macs: Collection[str] = ()
) -> dict[str, str]:
    """As `find_owners`, but a proxy that answers for the whole subnet owns nothing. Nor do the
    asker's other links, each of which answers for all of its addresses."""
    owners = await find_owners(port, cidrs)
    taken = [one for one in map(ip_interface, cidrs) if str(one.ip) in owners]
    controls = {one.ip: _controls(one) for one in taken}
    answers = await _ask(port, set(controls).union(*controls.values()), every_answer=True)
    conflicts = {}
    for ip, others in controls.items():
        proxies = set.intersection(*(answers.get(other, set()) for other in others))
        if macs := (answers.get(ip, set()) | {owners[str(ip)]}).difference(proxies, own_macs):
            conflicts[str(ip)] = min(macs)
    return conflicts


def _controls(address: IPv4Interface | IPv6Interface) -> set[Ip]:
    """Other addresses of its subnet, by chance. No one host is likely to own them all."""
    subnet = address.network
    subnet = subnet.supernet(new_prefix=min(subnet.prefixlen, subnet.max_prefixlen - _LEAST_BITS))
    found: set[Ip] = set()
    while len(found) < _CONTROLS:
        found |= {subnet[random.randrange(1, subnet.num_addresses - 1)]} - {address.ip}
    return found


async def _ask(
    port: Port, wanted: set[Ip], *, every_answer: bool = False, frame_bytes: int = 0
) -> dict[Ip, set[str]]:
    if not wanted or not port.is_ethernet:
        return {}
    await port.wait_for_carrier()
    loop, mac = asyncio.get_running_loop(), port.mac_bytes
    answers: dict[Ip, set[str]] = {}
    async with listen(port, filters.ARP, filters.ADVERTISEMENT) as channel:
        for _ in range(ROUNDS):
            for address in wanted:
                channel.send(_question(mac, address).ljust(frame_bytes, b"\0"))
            until = loop.time() + PROBE_S / ROUNDS
            while wanted and (frame := await channel.receive(until)):
                # A NIC's own switch, or a port in hairpin mode, sends the link's frames back.
                if (claim := _claim(frame)) and claim[0] in wanted and claim[1] != mac:
                    answers.setdefault(claim[0], set()).add(claim[1].hex(":"))
                    if not every_answer:
                        wanted.remove(claim[0])
    return answers


def _question(mac: bytes, address: Ip) -> bytes:
    if isinstance(address, IPv6Address):
        return frames.duplicate_check(mac, address)
    return frames.arp(frames.ARP_REQUEST, mac, frames.NO_ADDRESS, address)


def _claim(frame: bytes) -> tuple[Ip, bytes] | None:
    if arp := frames.read_arp(frame):
        return arp.sender, arp.sender_mac
    return frames.read_advertisement(frame)
