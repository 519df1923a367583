"""A DHCPv4 client on raw frames: it works on a link with no address, and under any MAC."""

import asyncio
import contextlib
import logging
import math
import random
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractContextManager
from ipaddress import IPv4Address, IPv4Interface
from typing import NoReturn

from nicbus.base.backoff import Backoff
from nicbus.bus.messages import Code, Refused
from nicbus_netagent.kernel.links import mac_bytes
from nicbus_netagent.wire import dhcp_codec, filters, frames
from nicbus_netagent.wire.dhcp_codec import (
    ADDRESS_AND_ROUTES,
    CLIENT_PORT,
    SERVER_PORT,
    Kind,
    Lease,
    Malformed,
    Option,
    Use,
)
from nicbus_netagent.wire.port import Channel, Port, listen, speak
from nicbus_netagent.wire.probe import find_owners

log = logging.getLogger(__name__)

# RFC 2131 starts at 4 s, but a pod is waiting, and a link that has just come up loses frames.
_RESEND = Backoff(0.5, 4.0)
# After an unusable answer, how long another server gets. One that pings the address takes 3 s.
_OTHER_SERVER_S = 4.0
_REQUEST_S = 8.0  # After this an offer is given up for another.
_ATTEMPT_S = 10.0
_PATH_WAIT_S = 2.0
_AFTER_DECLINE_S = 10.0  # RFC 2131, 3.1.
_RETRY = Backoff(1.0, 60.0)
_LONGEST_SLEEP_S = 600.0  # The wall clock may be set meanwhile.

OpenPort = Callable[[], AbstractContextManager[Port]]


class LeaseRefused(Exception):
    """The server said no: the address must not be used any longer."""


class LeaseDeclined(Exception):
    """The address is another's, so the server is to be told and asked for another."""


class LeaseUnusable(Refused):
    """The only answer was a lease that the pod could not use. It was not taken."""

    def __init__(self, message: str) -> None:
        super().__init__(Code.UNAVAILABLE, message)


async def acquire(
    port: Port, client_id: str, timeout_s: float, *, prefer: str = "", use: Use = ADDRESS_AND_ROUTES
) -> Lease:
    """Take a new lease. `prefer` is a bare address to ask for. Raises Refused."""
    if not port.is_ethernet:
        message = "DHCP needs an Ethernet link, and this is none (IPoIB, perhaps)"
        raise Refused(Code.INVALID, f"{message}: use interface.addresses or ipam")
    try:
        async with _converse(port, client_id, use) as conversation:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    return await _negotiate(conversation, IPv4Address(prefer) if prefer else None)
        link = await port.link()
    except OSError as error:
        raise Refused(Code.UNAVAILABLE, f"can't send DHCP requests: {error}") from error
    silence = "no server answered; check that this network has one, with a free address"
    cause = conversation.last_error or (silence if link.carrier else "the link has no carrier")
    message = f"no DHCP lease for {port.mac} on {link.name} within {timeout_s:.0f} s: {cause}"
    raise Refused(Code.UNAVAILABLE, message)


async def renew(
    port: Port, lease: Lease, *, rebind: bool, timeout_s: float, use: Use = ADDRESS_AND_ROUTES
) -> Lease:
    """Ask the lease's server, or with `rebind` any. Raises LeaseRefused, LeaseUnusable or
    TimeoutError."""
    async with (
        asyncio.timeout(timeout_s),
        _converse(port, lease.client_id, use, lease) as conversation,
    ):
        return await conversation.ask(Kind.REQUEST, {}, unicast=not rebind)


async def release(port: Port, lease: Lease) -> None:
    """Give the lease back. No server answers, and one that misses it waits for the lease's end."""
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


def decline(port: Port, lease: Lease) -> None:
    """Tell the server that the address is in use, so that it offers another."""
    options: dict[int, bytes] = {
        Option.REQUESTED_ADDRESS: lease.ip.packed,
        Option.SERVER: IPv4Address(lease.server).packed,
    }
    message = dhcp_codec.encode(
        Kind.DECLINE, secrets.randbits(32), port.mac_bytes, lease.client_id, options=options
    )
    with speak(port) as channel:
        channel.send(_frame(port, message, None, unicast=False))


async def keep(
    open_port: OpenPort,
    lease: Lease,
    on_lease: Callable[[Lease], Awaitable[None]],
    on_lost: Callable[[str], Awaitable[None]],
    *,
    use: Use = ADDRESS_AND_ROUTES,
    on_unusable: Callable[[str], None] = log.warning,
) -> NoReturn:
    """Renew a lease, however old, until cancelled. The port is open only during an exchange.

    `open_port` raises OSError or Refused while the link can't be used, and is tried again later.
    `on_unusable` hears once of each fault in the answers since the last good one. `on_lease`
    may raise LeaseDeclined.
    """
    reported: set[str] = set()

    def report(error: Exception) -> None:
        if isinstance(error, LeaseUnusable) and str(error) not in reported:
            reported.add(str(error))
            on_unusable(str(error))

    while True:
        await _sleep_until(min(lease.renew_at, lease.expires_at))
        try:
            lease = await _extend(open_port, lease, use, report)
        except LeaseRefused as loss:
            await on_lost(str(loss))
            lease = await _start_over(open_port, lease, use, report)
        while True:
            try:
                await on_lease(lease)
                break
            except LeaseDeclined as reason:
                report(LeaseUnusable(str(reason)))
                with contextlib.suppress(OSError, Refused), open_port() as port:
                    decline(port, lease)
                await asyncio.sleep(_AFTER_DECLINE_S)
                lease = await _start_over(open_port, lease, use, report, wants_same=False)
        reported.clear()


async def _wait_for_path(port: Port, lease: Lease) -> None:
    """Wait for the next hop: the link has just returned, and its port may not forward yet."""
    link = await port.wait_for_carrier()
    on_link = IPv4Address(lease.server) in IPv4Interface(lease.address).network
    if link.carrier and (next_hop := lease.server if on_link else lease.router):
        deadline = time.monotonic() + _PATH_WAIT_S
        while not await find_owners(port, [next_hop]) and time.monotonic() < deadline:
            log.debug("%s does not answer yet", next_hop)


async def _sleep_until(moment: float) -> None:
    while (left_s := moment - time.time()) > 0:  # noqa: ASYNC110
        await asyncio.sleep(min(left_s, _LONGEST_SLEEP_S))


async def _extend(
    open_port: OpenPort, lease: Lease, use: Use, report: Callable[[Exception], None]
) -> Lease:
    cause = "it ran out while nicbus was not running"
    while (now := time.time()) < lease.expires_at:
        rebind = now >= lease.rebind_at
        end = lease.expires_at if rebind else lease.rebind_at
        try:
            with open_port() as port:
                timeout_s = min(_ATTEMPT_S, end - now)
                return await renew(port, lease, rebind=rebind, timeout_s=timeout_s, use=use)
        except TimeoutError:
            cause = f"neither {lease.server} nor another server answered"
        except LeaseUnusable as error:
            report(error)
            cause = str(error)
        except (OSError, Refused) as error:
            cause = f"the link could not be used: {error}"
        log.debug("the lease of %s is not renewed yet: %s", lease.address, cause)
        pause_s = min(max((end - time.time()) / 2, _RETRY.first_s), _RETRY.limit_s)
        await _sleep_until(min(time.time() + pause_s, end))
    raise LeaseRefused(f"the DHCP lease of {lease.address} has expired: {cause}")


async def _start_over(
    open_port: OpenPort,
    lost: Lease,
    use: Use,
    report: Callable[[Exception], None],
    *,
    wants_same: bool = True,
) -> Lease:
    failures, prefer = 0, str(lost.ip) if wants_same else ""
    while True:
        try:
            with open_port() as port:
                return await acquire(port, lost.client_id, _ATTEMPT_S, prefer=prefer, use=use)
        except (OSError, Refused) as error:
            report(error)
            log.debug("no lease in place of %s yet: %s", lost.address, error)
        failures += 1
        await asyncio.sleep(_RETRY.pause_s(failures))


async def _negotiate(conversation: "_Conversation", prefer: IPv4Address | None) -> Lease:
    wish: dict[int, bytes] = {Option.REQUESTED_ADDRESS: prefer.packed} if prefer else {}
    while True:
        offer = await conversation.ask(Kind.DISCOVER, wish)
        choice: dict[int, bytes] = {
            Option.REQUESTED_ADDRESS: offer.ip.packed,
            Option.SERVER: IPv4Address(offer.server).packed,
        }
        conversation.last_error = f"{offer.server} offered {offer.address} but did not confirm it"
        try:
            async with asyncio.timeout(_REQUEST_S):
                return await conversation.ask(Kind.REQUEST, choice)
        except TimeoutError:
            continue
        except LeaseRefused as refusal:
            conversation.last_error, wish = str(refusal), {}
            await asyncio.sleep(_RESEND.first_s)


def _frame(port: Port, message: bytes, held: Lease | None, *, unicast: bool) -> bytes:
    to_mac, to = frames.BROADCAST_MAC, frames.BROADCAST
    if held and unicast:
        to_mac, to = mac_bytes(held.server_mac), IPv4Address(held.server)
    source = held.ip if held else frames.NO_ADDRESS
    return frames.udp((port.mac_bytes, to_mac), (source, to), (CLIENT_PORT, SERVER_PORT), message)


@contextlib.asynccontextmanager
async def _converse(
    port: Port, client_id: str, use: Use, held: Lease | None = None
) -> AsyncIterator["_Conversation"]:
    transaction = secrets.randbits(32)
    patterns = [filters.dhcp_reply(CLIENT_PORT, transaction)]
    if held:
        patterns.append(filters.arp_for(int(held.ip)))
    async with listen(port, *patterns) as channel:
        yield _Conversation(port, channel, client_id, use, transaction, held)


class _Conversation:
    def __init__(
        self,
        port: Port,
        channel: Channel,
        client_id: str,
        use: Use,
        transaction: int,
        held: Lease | None,
    ) -> None:
        self._port, self._channel, self._client_id = port, channel, client_id
        self._use, self._transaction, self._held = use, transaction, held
        self._began, self._elapsed_s = time.monotonic(), 0.0
        self.last_error = ""  # The latest thing that went wrong, other than silence.

    async def ask(
        self, kind: Kind, options: Mapping[int, bytes], *, unicast: bool = False
    ) -> Lease:
        """Send until a server offers or grants a lease. Raises LeaseRefused or LeaseUnusable."""
        loop, asked_at = asyncio.get_running_loop(), time.time()
        # Only a question to every server can still get a better answer.
        grace_s = 0 if unicast or Option.SERVER in options else _OTHER_SERVER_S
        sent, broadcast, give_up_at = 0, False, math.inf
        unusable: LeaseUnusable | None = None
        if self._use.host_name:
            options = {**options, Option.HOST_NAME: self._use.host_name.encode()}
        while True:
            if Option.SERVER not in options:  # A REQUEST repeats its DISCOVER's (RFC 2131, 3.1).
                self._elapsed_s = time.monotonic() - self._began
            message = dhcp_codec.encode(
                kind,
                self._transaction,
                self._port.mac_bytes,
                self._client_id,
                options=options,
                address=self._held.ip if self._held else frames.NO_ADDRESS,
                elapsed_s=self._elapsed_s,
                broadcast=broadcast,
            )
            self._channel.send(_frame(self._port, message, self._held, unicast=unicast))
            sent += 1
            until = loop.time() + _RESEND.pause_s(sent) * random.uniform(0.8, 1.2)
            while frame := await self._channel.receive(min(until, give_up_at)):
                try:
                    if lease := self._hear(frame, kind, options.get(Option.SERVER), asked_at):
                        return lease
                except LeaseUnusable as error:
                    unusable, self.last_error = error, str(error)
                    give_up_at = min(give_up_at, loop.time() + grace_s)
            if unusable and loop.time() >= give_up_at:
                raise unusable
            # Some networks pass only one kind of answer to a client that has no address.
            broadcast = not broadcast and not self._held

    def _hear(
        self, frame: bytes, asked: Kind, chosen: bytes | None, asked_at: float
    ) -> Lease | None:
        if (datagram := frames.read_udp(frame)) is None:
            self._answer_arp(frame)
            return None
        source = datagram.source_mac
        try:
            reply = dhcp_codec.decode(datagram.payload)
        except Malformed as fault:
            self.last_error = f"the answer from {source.hex(':')} {fault}"
            return None
        if reply.client_mac != self._port.mac_bytes:
            return None
        if chosen and reply.options.get(Option.SERVER, chosen) != chosen:
            return None
        if reply.kind == (Kind.OFFER if asked == Kind.DISCOVER else Kind.ACK):
            try:
                return dhcp_codec.lease_from(reply, source, self._client_id, asked_at, self._use)
            except Malformed as fault:
                server = f"DHCP server {reply.server or 'here'} ({source.hex(':')})"
                raise LeaseUnusable(f"the answer from {server} {fault}. Mend that server") from None
        if reply.kind == Kind.NAK and asked == Kind.REQUEST:
            what = self._held.address if self._held else "the address that it had offered"
            why = f": {reply.explanation}" if reply.explanation else ""
            raise LeaseRefused(f"the DHCP server {reply.server or 'here'} refused {what}{why}")
        return None

    def _answer_arp(self, frame: bytes) -> None:
        """Answer for the leased address: the server replies to it, and no link may have it yet."""
        arp = frames.read_arp(frame)
        if arp and arp.operation == frames.ARP_REQUEST and arp.sender != arp.target:
            mac = self._port.mac_bytes
            answer = frames.arp(frames.ARP_REPLY, mac, arp.target, arp.sender, to=arp.sender_mac)
            self._channel.send(answer)
