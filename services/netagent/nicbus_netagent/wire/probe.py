"""Asks a link whether another host has an address or a MAC."""

import asyncio
import random
from collections.abc import Callable, Collection, Sequence
from ipaddress import (
    IPv4Address,
    IPv4Interface,
    IPv6Address,
    IPv6Interface,
    ip_address,
    ip_interface,
)

from nicbus.base.tasks import do_nothing
from nicbus_netagent.wire import filters, frames
from nicbus_netagent.wire.port import Channel, Port, listen

# RFC 5227 waits for seconds. An owner on the same network answers within a millisecond, and
# every pod's start would pay for the difference.
PROBE_S = 0.12
ROUNDS = 3
# After this much silence an address looks free. The rest of the probe is for a lost frame.
FIRST_ANSWERS_S = 0.01
_RANDOM_CONTROLS = 4
# Host bits of the blocks from which other addresses are asked for: a /29, a /28 and a /24.
_NEAREST_BITS, _LENT_BITS, _MOST_BITS = 3, 4, 8
_ETHERNET_BYTES = 14

Ip = IPv4Address | IPv6Address


async def find_owners(
    port: Port, addresses: Sequence[str], on_silence: Callable[[], object] = do_nothing
) -> dict[str, str]:
    """The owner's MAC for each address that is in use. Only Ethernet links are asked.

    The link's own macvlan and ipvlan children do not hear what it sends. `on_silence` is called
    if nobody has answered within FIRST_ANSWERS_S.
    """
    wanted = {ip_interface(address).ip for address in addresses}
    answers = await _ask(port, wanted, on_silence=on_silence)
    return {str(ip): min(macs) for ip, macs in answers.items()}


async def answers_at_size(port: Port, address: str, size: int) -> bool:
    """Whether its owner hears a probe that is padded as if for an IP packet of this size."""
    return bool(await _ask(port, {ip_interface(address).ip}, frame_bytes=size + _ETHERNET_BYTES))


async def find_conflicts(
    port: Port,
    cidrs: Sequence[str],
    own_macs: Collection[str] = (),
    on_silence: Callable[[], object] = do_nothing,
) -> dict[str, str]:
    """As `find_owners`, but two kinds of answer do not count.

    One is from a proxy that answers for the whole subnet. The other is from `own_macs`, the asker's
    other links, since Linux answers for all of its addresses on each link.
    """
    owners = await find_owners(port, cidrs, on_silence)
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
    on_silence: Callable[[], object] = do_nothing,
) -> dict[Ip, set[str]]:
    if not wanted or not port.is_ethernet:
        return {}
    await port.has_carrier()
    loop, mac = asyncio.get_running_loop(), port.mac_bytes
    # A NIC's own switch, or a port in hairpin mode, sends the link's frames back.
    answers = _Answers(wanted, ignored_mac=b"" if even_own_mac else mac, every_answer=every_answer)
    async with listen(port, filters.ARP, filters.ADVERTISEMENT) as channel:
        for number in range(ROUNDS):
            for address in answers.wanted:
                channel.send(_question(mac, address).ljust(frame_bytes, b"\0"))
            sent_at = loop.time()
            if number == 0:
                await answers.hear(channel, sent_at + FIRST_ANSWERS_S)
                if not answers.macs:
                    on_silence()
            await answers.hear(channel, sent_at + PROBE_S / ROUNDS)
    return answers.macs


class _Answers:
    def __init__(self, wanted: set[Ip], *, ignored_mac: bytes, every_answer: bool) -> None:
        self.wanted = wanted  # An address leaves at its first answer, unless `every_answer`.
        self.macs: dict[Ip, set[str]] = {}
        self._ignored_mac, self._every_answer = ignored_mac, every_answer

    async def hear(self, channel: Channel, until: float) -> None:
        while self.wanted and (frame := await channel.receive(until)):
            self._take(frame)
        for frame in channel.unread():
            self._take(frame)

    def _take(self, frame: bytes) -> None:
        if (claim := _claim(frame)) and claim[0] in self.wanted and claim[1] != self._ignored_mac:
            self.macs.setdefault(claim[0], set()).add(claim[1].hex(":"))
            if not self._every_answer:
                self.wanted.remove(claim[0])


def _question(mac: bytes, address: Ip) -> bytes:
    if isinstance(address, IPv6Address):
        return frames.duplicate_check(mac, address)
    return frames.arp(frames.ARP_REQUEST, mac, frames.NO_ADDRESS, address)


def _claim(frame: bytes) -> tuple[Ip, bytes] | None:
    if arp := frames.read_arp(frame):
        return arp.sender, arp.sender_mac
    return frames.read_advertisement(frame)
