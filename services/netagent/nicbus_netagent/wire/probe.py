"""Asks a link whether another host has an address or a MAC."""

import asyncio
import random
from collections.abc import Collection, Sequence
from ipaddress import (
    IPv4Address,
    IPv4Interface,
    IPv6Address,
    IPv6Interface,
    ip_address,
    ip_interface,
)

from nicbus_netagent.wire import filters, frames
from nicbus_netagent.wire.port import Port, listen

# RFC 5227 waits for seconds. An owner on the same network answers within a millisecond, and
# every pod's start would pay for the difference.
PROBE_S = 0.12
ROUNDS = 3
_RANDOM_CONTROLS = 4
# Host bits of the blocks from which other addresses are asked for: a /29, a /28 and a /24.
_NEAREST_BITS, _LENT_BITS, _MOST_BITS = 3, 4, 8
_ETHERNET_BYTES = 14

Ip = IPv4Address | IPv6Address


async def find_owners(port: Port, addresses: Sequence[str]) -> dict[str, str]:
    """The owner's MAC for each address that is in use. Only Ethernet links are asked.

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
    """As `find_owners`, but two kinds of answer do not count.

    One is from a proxy that answers for the whole subnet. The other is from `own_macs`, the asker's
    other links, since Linux answers for all of its addresses on each link.
    """
    owners = await find_owners(port, cidrs)
    taken = [address for address in map(ip_interface, cidrs) if str(address.ip) in owners]
    controls = {address.ip: _controls(address) for address in taken}
    answers = await _ask(port, set(controls).union(*controls.values()), every_answer=True)
    conflicts = {}
    for ip, others in controls.items():
        macs = (answers.get(ip, set()) | {owners[str(ip)]}).difference(own_macs)
        replies = [answers.get(other, set()) for other in others]
        if real_owners := [mac for mac in macs if not _is_proxy(mac, replies)]:
            conflicts[str(ip)] = min(real_owners)
    return conflicts


def _is_proxy(mac: str, replies: list[set[str]]) -> bool:
    """Whether every control address was answered, and at least half by this MAC. Some proxies
    leave an address that is in use to its owner."""
    return all(replies) and 2 * sum(mac in macs for macs in replies) >= len(replies)


def _controls(address: IPv4Interface | IPv6Interface) -> set[Ip]:
    """Control addresses, which a proxy would answer for but no one host is likely to own.

    They are near the address whatever its prefix length, as a router with proxy ARP answers for all
    that is far. If the subnet is too small to have enough, they come from the block around it.
    """
    host_bits = min(address.max_prefixlen - address.network.prefixlen, _MOST_BITS)
    nearest = _hosts_around(address, _NEAREST_BITS)
    further = _hosts_around(address, host_bits if host_bits >= _NEAREST_BITS else _LENT_BITS)
    return {*nearest, *random.sample(further, min(len(further), _RANDOM_CONTROLS))}


def _hosts_around(address: IPv4Interface | IPv6Interface, bits: int) -> list[Ip]:
    first = address.ip - int(address.ip) % 2**bits
    return [ip for offset in range(1, 2**bits - 1) if (ip := first + offset) != address.ip]


async def find_mac(port: Port, mac: str, addresses: Sequence[str]) -> str:
    """The address for which a host answers with this MAC: one of these, or the IPv6 link-local
    address that is made from the MAC. Empty if there is none."""
    if not port.is_ethernet:
        return ""
    octets = bytes.fromhex(mac.replace(":", ""))
    identifier = bytes([octets[0] ^ 2]) + octets[1:3] + b"\xff\xfe" + octets[3:]
    asked = [*map(ip_address, addresses), IPv6Address(b"\xfe\x80" + bytes(6) + identifier)]
    answers = await _ask(port, set(asked), every_answer=True, even_own_mac=True)
    return next((str(ip) for ip in asked if mac in answers.get(ip, ())), "")


async def _ask(
    port: Port,
    wanted: set[Ip],
    *,
    every_answer: bool = False,
    even_own_mac: bool = False,
    frame_bytes: int = 0,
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
                if not (claim := _claim(frame)) or claim[0] not in wanted:
                    continue
                # A NIC's own switch, or a port in hairpin mode, sends the link's frames back.
                if claim[1] != mac or even_own_mac:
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
