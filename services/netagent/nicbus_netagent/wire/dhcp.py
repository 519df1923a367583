"""A DHCPv4 client on raw frames: it works on a link with no address, and under any MAC."""

import asyncio
import contextlib
import logging
import random
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractContextManager
from ipaddress import IPv4Address, IPv4Interface
from typing import NoReturn

from nicbus.messages import Code, Refused
from nicbus_netagent.kernel.links import mac_bytes
from nicbus_netagent.wire import dhcp_codec, filters, frames
from nicbus_netagent.wire.dhcp_codec import CLIENT_PORT, SERVER_PORT, Kind, Lease, Malformed, Option
from nicbus_netagent.wire.port import Channel, Port, listen, speak
from nicbus_netagent.wire.probe import find_owners

__all__ = ["Lease", "LeaseRefused", "acquire", "keep", "release", "renew"]

log = logging.getLogger(__name__)

# RFC 2131 starts at 4 s, but a pod is waiting, and a link that has just come up loses frames.
_FIRST_RESEND_S, _LAST_RESEND_S = 0.5, 4.0
_REQUEST_S = 8.0  # After this an offer is given up for another.
_ATTEMPT_S = 10.0
_PATH_WAIT_S = 2.0
_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 1.0, 60.0
_LONGEST_SLEEP_S = 600.0  # The wall clock may be set meanwhile.

OpenPort = Callable[[], AbstractContextManager[Port]]


class LeaseRefused(Exception):
    """The server said no: the address must not be used any longer."""


async def acquire(port: Port, client_id: str, timeout_s: float, *, prefer: str = "") -> Lease:
    """`prefer` is a bare address to ask for. Raises Refused."""
    if not port.is_ethernet:
        words = "DHCP needs an Ethernet link, and this is none (IPoIB, perhaps)"
        raise Refused(Code.INVALID, f"{words}: use interface.addresses or ipam")
    try:
        async with _converse(port, client_id) as talk:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    return await _negotiate(talk, IPv4Address(prefer) if prefer else None)
        link = await port.link()
    except OSError as error:
        raise Refused(Code.UNAVAILABLE, f"can't send DHCP requests: {error}") from error
    silence = "no server answered; check that this network has one, with a free address"
    cause = talk.trouble or (silence if link.carrier else "the link has no carrier")
    words = f"no DHCP lease for {port.mac} on {link.name} within {timeout_s:.0f} s: {cause}"
    raise Refused(Code.UNAVAILABLE, words)


async def renew(port: Port, lease: Lease, *, rebind: bool, timeout_s: float) -> Lease:
    """Ask the lease's server, or with `rebind` any. Raises LeaseRefused or TimeoutError."""
    async with asyncio.timeout(timeout_s), _converse(port, lease.client_id, lease) as talk:
        return await talk.ask(Kind.REQUEST, {}, unicast=not rebind)


async def release(port: Port, lease: Lease) -> None:
    """Servers do not answer this. One that misses it frees the address when the lease ends."""
    await _wait_for_path(port, lease)
    server = IPv4Address(lease.server)
    message = dhcp_codec.encode(
        Kind.RELEASE,
        secrets.randbits(32),
        port.mac_bytes,
        lease.client_id,
        options={Option.SERVER: server.packed},
        address=lease.ip,
    )
    with speak(port) as channel:
        channel.send(_frame(port, message, lease, unicast=True))


async def keep(
    open_port: OpenPort,
    lease: Lease,
    on_lease: Callable[[Lease], Awaitable[None]],
    on_lost: Callable[[str], Awaitable[None]],
) -> NoReturn:
    """Hold a lease, however old, until cancelled. The port is open only during an exchange.

    `open_port` raises OSError or Refused while the link can't be used, and is tried again later.
    """
    while True:
        await _sleep_until(min(lease.renew_at, lease.expires_at))
        try:
            lease = await _extend(open_port, lease)
        except LeaseRefused as loss:
            await on_lost(str(loss))
            lease = await _start_over(open_port, lease)
        await on_lease(lease)


async def _wait_for_path(port: Port, lease: Lease) -> None:
    """The link has just come home, and its switch port may not forward yet."""
    link = await port.wait_for_carrier()
    on_link = IPv4Address(lease.server) in IPv4Interface(lease.address).network
    if link.carrier and (next_hop := lease.server if on_link else lease.router):
        deadline = time.monotonic() + _PATH_WAIT_S
        while not await find_owners(port, [next_hop]) and time.monotonic() < deadline:
            log.debug("%s does not answer yet", next_hop)


async def _sleep_until(moment: float) -> None:
    while (left_s := moment - time.time()) > 0:  # noqa: ASYNC110
        await asyncio.sleep(min(left_s, _LONGEST_SLEEP_S))


async def _extend(open_port: OpenPort, lease: Lease) -> Lease:
    cause = "it ran out while nicbus was not running"
    while (now := time.time()) < lease.expires_at:
        rebind = now >= lease.rebind_at
        end = lease.expires_at if rebind else lease.rebind_at
        try:
            with open_port() as port:
                return await renew(port, lease, rebind=rebind, timeout_s=min(_ATTEMPT_S, end - now))
        except TimeoutError:
            cause = f"neither {lease.server} nor another server answered"
        except (OSError, Refused) as error:
            cause = f"the link could not be used: {error}"
        log.debug("the lease of %s is not renewed yet: %s", lease.address, cause)
        pause_s = min(max((end - time.time()) / 2, _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S)
        await _sleep_until(min(time.time() + pause_s, end))
    raise LeaseRefused(f"the DHCP lease of {lease.address} has expired: {cause}")


async def _start_over(open_port: OpenPort, lost: Lease) -> Lease:
    pause_s = _SHORTEST_PAUSE_S
    while True:
        try:
            with open_port() as port:
                return await acquire(port, lost.client_id, _ATTEMPT_S, prefer=str(lost.ip))
        except (OSError, Refused) as error:
            log.debug("no lease in place of %s yet: %s", lost.address, error)
        await asyncio.sleep(pause_s)
        pause_s = min(pause_s * 2, _LONGEST_PAUSE_S)


async def _negotiate(talk: "_Conversation", prefer: IPv4Address | None) -> Lease:
    wish: dict[int, bytes] = {Option.REQUESTED_ADDRESS: prefer.packed} if prefer else {}
    while True:
        offer = await talk.ask(Kind.DISCOVER, wish)
        choice: dict[int, bytes] = {
            Option.REQUESTED_ADDRESS: offer.ip.packed,
            Option.SERVER: IPv4Address(offer.server).packed,
        }
        talk.trouble = f"{offer.server} offered {offer.address} but did not confirm it"
        try:
            async with asyncio.timeout(_REQUEST_S):
                return await talk.ask(Kind.REQUEST, choice)
        except TimeoutError:
            continue
        except LeaseRefused as refusal:
            talk.trouble, wish = str(refusal), {}
            await asyncio.sleep(_FIRST_RESEND_S)


def _frame(port: Port, message: bytes, held: Lease | None, *, unicast: bool) -> bytes:
    to_mac, to = frames.BROADCAST_MAC, frames.BROADCAST
    if held and unicast:
        to_mac, to = mac_bytes(held.server_mac), IPv4Address(held.server)
    source = held.ip if held else frames.NO_ADDRESS
    return frames.udp((port.mac_bytes, to_mac), (source, to), (CLIENT_PORT, SERVER_PORT), message)


@contextlib.asynccontextmanager
async def _converse(
    port: Port, client_id: str, held: Lease | None = None
) -> AsyncIterator["_Conversation"]:
    transaction = secrets.randbits(32)
    patterns = [filters.dhcp_reply(CLIENT_PORT, transaction)]
    if held:
        patterns.append(filters.arp_for(int(held.ip)))
    async with listen(port, *patterns) as channel:
        yield _Conversation(port, channel, client_id, transaction, held)


class _Conversation:
    def __init__(
        self, port: Port, channel: Channel, client_id: str, transaction: int, held: Lease | None
    ) -> None:
        self._port, self._channel, self._client_id = port, channel, client_id
        self._transaction, self._held = transaction, held
        self._began = time.monotonic()
        self.trouble = ""  # The latest thing that went wrong, other than silence.

    async def ask(
        self, kind: Kind, options: Mapping[int, bytes], *, unicast: bool = False
    ) -> Lease:
        """Send until a server offers or grants a lease. Raises LeaseRefused."""
        loop, asked_at = asyncio.get_running_loop(), time.time()
        wait_s, broadcast = _FIRST_RESEND_S, False
        while True:
            message = dhcp_codec.encode(
                kind,
                self._transaction,
                self._port.mac_bytes,
                self._client_id,
                options=options,
                address=self._held.ip if self._held else frames.NO_ADDRESS,
                elapsed_s=time.monotonic() - self._began,
                broadcast=broadcast,
            )
            self._channel.send(_frame(self._port, message, self._held, unicast=unicast))
            until = loop.time() + wait_s * random.uniform(0.8, 1.2)
            while frame := await self._channel.receive(until):
                if lease := self._hear(frame, kind, options.get(Option.SERVER), asked_at):
                    return lease
            wait_s = min(wait_s * 2, _LAST_RESEND_S)
            # Some networks pass only one kind of answer to a client that has no address.
            broadcast = not broadcast and not self._held

    def _hear(self, frame: bytes, asked: Kind, chosen: bytes | None, at: float) -> Lease | None:
        if (datagram := frames.read_udp(frame)) is None:
            self._answer_arp(frame)
            return None
        try:
            reply = dhcp_codec.decode(datagram.payload)
            if reply.client_mac != self._port.mac_bytes:
                return None
            if chosen and reply.options.get(Option.SERVER, chosen) != chosen:
                return None
            if reply.kind == (Kind.OFFER if asked == Kind.DISCOVER else Kind.ACK):
                return dhcp_codec.lease_from(reply, datagram.source_mac, self._client_id, at)
        except Malformed as fault:
            self.trouble = f"the answer from {datagram.source_mac.hex(':')} {fault}"
            return None
        if reply.kind == Kind.NAK and asked == Kind.REQUEST:
            what = self._held.address if self._held else "the address that it had offered"
            why = f": {reply.words}" if reply.words else ""
            raise LeaseRefused(f"the DHCP server {reply.server or 'here'} refused {what}{why}")
        return None

    def _answer_arp(self, frame: bytes) -> None:
        """The server answers to the leased address, which no link has until a pod starts."""
        arp = frames.read_arp(frame)
        if arp and arp.operation == frames.ARP_REQUEST and arp.sender != arp.target:
            mac = self._port.mac_bytes
            answer = frames.arp(frames.ARP_REPLY, mac, arp.target, arp.sender, to=arp.sender_mac)
            self._channel.send(answer)
