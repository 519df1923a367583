"""The program in each test pod. It answers its peers' packets, and probes them when asked.

`nicbus test` passes this file's text to `python3 -c`, so that both ends are of one version. It may
therefore import only the standard library. It sends UDP, which needs no privilege. Each line of
standard input is a request in JSON, and gets a line in answer. It ends with its input.

No packet is judged lost by a timer, which a busy node would trip. Each batch is followed by a
marker, repeated until it is answered. What was sent before the marker and is still unanswered then
has been lost.
"""

import asyncio
import contextlib
import fcntl
import ipaddress
import itertools
import json
import os
import socket
import struct
import sys
import time
from typing import Any, NamedTuple

PORT = 9179

_REQUEST, _REPLY, _BROADCAST = range(3)
_HEADER = struct.Struct("!8sB?IIIQ16s16s")
_PKTINFO_IPV4, _PKTINFO_IPV6, _TIMESTAMP = 8, 50, 35
_MTU_DISCOVER_IPV4, _MTU_DISCOVER_IPV6, _NEVER_FRAGMENT = 10, 23, 3
_GET_ADDRESS, _GET_NETMASK, _GET_MTU = 0x8915, 0x891B, 0x8921
_GLOBAL, _LINK_LOCAL, _TENTATIVE = 0x00, 0x20, 0x40
_TIMESPEC = struct.Struct("ll")
_LARGEST = 2**16 - 1
_OVERHEAD = {4: 28, 6: 48}  # IP's and UDP's headers.
_LEAST_MTU = 128
_WINDOW = 25  # Packets between two markers, so that no socket's buffer overflows.
# These add up to 2.2 s, in which the kernel sends three requests for a neighbour's address.
_MARKER_WAITS_S = (0.02, 0.03, 0.05, *[0.1] * 5, *[0.2] * 8)
_REORDERING_S = 0.05
_ADDRESS_WAIT_S = 5.0

Json = dict[str, Any]


class Packet(NamedTuple):
    token: bytes  # Of this run. Any other packet is ignored.
    kind: int
    is_strict: bool = False  # It counts only on the very link that it is for.
    flow: int = 0
    number: int = 0
    reply_size: int = 0
    held_ns: int = 0  # From the request's arrival to the reply.
    to_link: bytes = b""
    from_link: bytes = b""


def _ioctl(name: str, request: int) -> bytes:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sock:
        return fcntl.ioctl(sock, request, struct.pack("16s24x", name.encode()))[16:]


def _read(path: str) -> str:
    with contextlib.suppress(OSError), open(path) as file:
        return file.read().strip()
    return ""


class Interface:
    def __init__(self, name: str) -> None:
        self.name, self.index = name, socket.if_nametoindex(name)
        self.mtu: int = struct.unpack_from("i", _ioctl(name, _GET_MTU))[0]
        self.addresses: dict[str, ipaddress.IPv4Interface | ipaddress.IPv6Interface] = {}
        self.sockets: dict[int, socket.socket] = {}

    def read_addresses(self) -> bool:
        """Take the first address of each kind. False while IPv6 still checks for a duplicate."""
        with contextlib.suppress(OSError):  # It has none.
            ip, mask = (_ioctl(self.name, request)[4:8] for request in (_GET_ADDRESS, _GET_NETMASK))
            cidr = f"{socket.inet_ntoa(ip)}/{socket.inet_ntoa(mask)}"
            self.addresses["ipv4"] = ipaddress.ip_interface(cidr)
        is_settled = True
        for line in _read("/proc/net/if_inet6").splitlines():
            number, index, length, scope, flags = (int(word, 16) for word in line.split()[:5])
            kind = {_GLOBAL: "ipv6", _LINK_LOCAL: "link_local"}.get(scope)
            if index == self.index and kind and flags & _TENTATIVE:
                is_settled = False
            elif index == self.index and kind:
                self.addresses.setdefault(kind, ipaddress.IPv6Interface((number, length)))
        return is_settled

    def listen(self, version: int) -> socket.socket:
        sock = socket.socket(socket.AF_INET if version == 4 else socket.AF_INET6, socket.SOCK_DGRAM)
        sock.setblocking(False)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, self.name.encode())
        sock.setsockopt(socket.SOL_SOCKET, _TIMESTAMP, 1)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**21)
        if version == 4:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
            sock.setsockopt(socket.IPPROTO_IP, _MTU_DISCOVER_IPV4, _NEVER_FRAGMENT)
        else:
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 1)
            sock.setsockopt(socket.IPPROTO_IPV6, _MTU_DISCOVER_IPV6, _NEVER_FRAGMENT)
        sock.bind(("", PORT))
        self.sockets[version] = sock
        return sock

    def send(self, packet: Packet, to: str, size: int = 0, text: bytes = b"") -> None:
        """From the link's own address. A packet that the kernel refuses counts as lost."""
        kind = _kind_of(to)
        if not (own := self.addresses.get(kind)):
            return
        data = (_HEADER.pack(*packet) + text).ljust(size - _OVERHEAD[own.version], b"\0")
        target: tuple[Any, ...]
        if own.version == 4:
            source = struct.pack("i4s4x", self.index, own.ip.packed)
            option, target = (socket.IPPROTO_IP, _PKTINFO_IPV4, source), (to, PORT)
        else:
            source = struct.pack("16si", own.ip.packed, self.index)
            option, target = (socket.IPPROTO_IPV6, _PKTINFO_IPV6, source), (to, PORT, 0, self.index)
        with contextlib.suppress(OSError):
            self.sockets[own.version].sendmsg([data], [option], 0, target)

    def shares_a_subnet_with(self, other: "Interface", kind: str) -> bool:
        own, theirs = self.addresses.get(kind), other.addresses.get(kind)
        return bool(own and theirs and kind != "link_local" and own.network == theirs.network)


def _kind_of(address: str) -> str:
    if ":" not in address:
        return "ipv4"
    return "link_local" if address.startswith(("fe80:", "ff02:")) else "ipv6"


class Flow:
    """The packets from one link to one address of a peer."""

    def __init__(self, link: Interface, packet: Packet, address: str) -> None:
        self._link, self._packet, self._address = link, packet, address
        self._sent_at: list[int] = []
        self._arrived = asyncio.Event()
        self.round_trips_ns: dict[int, int] = {}  # By the number of each packet that came back.

    def take_reply(self, packet: Packet, at_ns: int) -> None:
        if packet.number < len(self._sent_at):
            took_ns = at_ns - self._sent_at[packet.number] - packet.held_ns
            self.round_trips_ns[packet.number] = max(took_ns, 0)
            self._arrived.set()

    def _send(self, size: int = 0, reply_size: int = 0) -> int:
        number = len(self._sent_at)
        packet = self._packet._replace(number=number, reply_size=reply_size)
        self._sent_at.append(time.time_ns())
        self._link.send(packet, self._address, size)
        return number

    def _answered(self, numbers: list[int]) -> int:
        return sum(number in self.round_trips_ns for number in numbers)

    async def is_answered(self) -> bool:
        """Send a marker until one comes back."""
        markers = []
        for wait_s in _MARKER_WAITS_S:
            markers.append(self._send())
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(wait_s):
                    while not self._answered(markers):
                        self._arrived.clear()
                        await self._arrived.wait()
            if self._answered(markers):
                return True
        return False

    async def count_lost(self, packets: int) -> int:
        numbers: list[int] = []
        while len(numbers) < packets:
            numbers += [self._send() for _ in range(min(_WINDOW, packets - len(numbers)))]
            if not await self.is_answered():
                break
        if self._answered(numbers) < packets:
            await asyncio.sleep(_REORDERING_S)
        return packets - self._answered(numbers)

    async def _carries(self, size: int, *, is_back: bool) -> bool:
        numbers: list[int] = []
        for _ in range(3):  # So that a link that loses packets is not taken for a narrow one.
            numbers += [self._send(0, size) if is_back else self._send(size) for _ in range(3)]
            if not await self.is_answered() or self._answered(numbers):
                break
        return bool(self._answered(numbers))

    async def largest(self, mtu: int, *, is_back: bool) -> int:
        """The largest packet, up to `mtu`, that gets through whole in one direction."""
        if await self._carries(min(mtu, _LARGEST), is_back=is_back):
            return mtu
        passes, fails = _LEAST_MTU, mtu
        while fails - passes > 1:
            size = (passes + fails) // 2
            if await self._carries(size, is_back=is_back):
                passes = size
            else:
                fails = size
        return passes


class Prober:
    """Each public method serves the request of its name."""

    def __init__(self) -> None:
        self._token = b""
        self._links: dict[str, Interface] = {}
        self._flows: dict[int, Flow] = {}
        self._numbers = itertools.count()
        self._heard: set[tuple[str, str]] = set()
        self._longest_hold_ns = 0

    async def open(self, token: str, links: list[str]) -> Json:
        self._token = bytes.fromhex(token)
        self._links = {name: Interface(name) for name in links}
        until = time.monotonic() + _ADDRESS_WAIT_S
        for link in self._links.values():
            while not link.read_addresses() and time.monotonic() < until:  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            for version in {address.version for address in link.addresses.values()}:
                sock = link.listen(version)
                asyncio.get_running_loop().add_reader(sock, self._receive, link, sock)
        return {
            name: {"mtu": link.mtu, "addresses": {k: str(a.ip) for k, a in link.addresses.items()}}
            for name, link in self._links.items()
        }

    async def probe(self, targets: list[Json]) -> list[Json]:
        return await asyncio.gather(*(self._probe(**target) for target in targets))

    async def broadcast(self, labels: dict[str, str]) -> None:
        """Have each of these links tell its segment who it is."""
        for _ in range(3):
            for name, to in itertools.product(labels, ("255.255.255.255", "ff02::1")):
                self._links[name].send(
                    Packet(self._token, _BROADCAST), to, 0, labels[name].encode()
                )
            await asyncio.sleep(0.03)

    async def heard(self) -> list[tuple[str, str]]:
        """Each link with each label that it has heard."""
        await asyncio.sleep(0.01)
        return sorted(self._heard)

    async def longest_hold(self) -> float:
        """The most seconds for which a request has waited here, since this was last asked."""
        await asyncio.sleep(0.01)
        held_ns, self._longest_hold_ns = self._longest_hold_ns, 0
        return held_ns / 1e9

    async def gid(self, device: str, link: str) -> tuple[int, int | None]:
        """The link's port of the RDMA device, and on RoCE the v2 GID of the link's address."""
        folder = f"/sys/class/infiniband/{device}/ports"
        ports = sorted(os.listdir(folder))
        addresses = self._links[link].addresses.values() if link else ()
        for address in sorted(addresses, key=lambda own: (own.is_link_local, own.version)):
            wanted = address.ip.packed.rjust(6, b"\xff").rjust(16, b"\0").hex()
            for port in ports:
                for index in os.listdir(f"{folder}/{port}/gids"):
                    is_own = _read(f"{folder}/{port}/gids/{index}").replace(":", "") == wanted
                    if is_own and _read(f"{folder}/{port}/gid_attrs/types/{index}") == "RoCE v2":
                        return int(port), int(index)
        return int(ports[0]), None

    async def _probe(
        self, link: str, peer_link: str, address: str, peer_mtu: int, packets: int, is_strict: bool
    ) -> Json:
        """With no packets, it only finds out whether the peer answers."""
        own, number = self._links[link], next(self._numbers)
        packet = Packet(self._token, _REQUEST, is_strict, number)
        packet = packet._replace(to_link=peer_link.encode(), from_link=link.encode())
        flow = self._flows[number] = Flow(own, packet, address)
        try:
            if not (has_reached := await flow.is_answered()) or not packets:
                return {"has_reached": has_reached}
            sent, lost = packets, await flow.count_lost(packets)
            if lost:  # Tell a stray loss from a lossy link.
                sent, lost = 3 * packets, lost + await flow.count_lost(2 * packets)
            return {
                "has_reached": True,
                "sent": sent,
                "lost": lost,
                "round_trip_us": min(flow.round_trips_ns.values()) / 1000,
                "largest_out": await flow.largest(own.mtu, is_back=False),
                "largest_back": await flow.largest(peer_mtu, is_back=True),
            }
        finally:
            del self._flows[number]

    def _receive(self, link: Interface, sock: socket.socket) -> None:
        for _ in range(4 * _WINDOW):
            try:
                data, options, _, sender = sock.recvmsg(512, 64)
            except OSError:
                return
            if len(data) >= _HEADER.size and data.startswith(self._token):
                seconds, nanoseconds = _TIMESPEC.unpack(options[0][2])
                self._take(link, data, sender[0].partition("%")[0], seconds * 10**9 + nanoseconds)

    def _take(self, arrived_on: Interface, data: bytes, sender: str, at_ns: int) -> None:
        packet = Packet(*_HEADER.unpack_from(data))
        if packet.kind == _BROADCAST:
            self._heard.add((arrived_on.name, data[_HEADER.size :].decode(errors="replace")))
            return
        link = self._links.get(packet.to_link.rstrip(b"\0").decode(errors="replace"))
        # Linux answers ARP for any of its addresses on any link. That is in order between links
        # of one subnet, and anywhere else it would let swapped cables pass.
        if not link or not (
            link is arrived_on
            or (not packet.is_strict and link.shares_a_subnet_with(arrived_on, _kind_of(sender)))
        ):
            return
        if packet.kind == _REQUEST:
            reply = packet._replace(
                kind=_REPLY,
                to_link=packet.from_link,
                from_link=packet.to_link,
                held_ns=max(time.time_ns() - at_ns, 0),
            )
            self._longest_hold_ns = max(self._longest_hold_ns, reply.held_ns)
            link.send(reply, sender, min(packet.reply_size, _LARGEST))
        elif flow := self._flows.get(packet.flow):
            flow.take_reply(packet, at_ns)


async def serve() -> None:
    prober, requests = Prober(), asyncio.StreamReader(limit=2**24)
    protocol = asyncio.StreamReaderProtocol(requests)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
    while line := await requests.readline():
        arguments = json.loads(line)
        try:
            answer = {"result": await getattr(prober, arguments.pop("request"))(**arguments)}
        except OSError as error:
            answer = {"error": str(error)}
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    import signal

    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # Process 1 has no default action.
    asyncio.run(serve())
