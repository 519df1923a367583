"""DHCPv4 messages (RFC 2131 and 2132) and the lease that one grants, free of I/O."""

import enum
import hashlib
import struct
from collections.abc import Iterator, Mapping
from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from typing import NamedTuple

import msgspec

from nicbus_netagent.wire.frames import NO_ADDRESS

SERVER_PORT, CLIENT_PORT = 67, 68
ANYWHERE = "0.0.0.0/0"
# A server that asks for less would keep netagent busy.
SHORTEST_RENEWAL_S = 1.0

_FIXED = struct.Struct("!BBBxIHH4s4s8x16s64s128s4s")
_COOKIE = bytes((99, 130, 83, 99))
_REQUEST, _REPLY, _ETHERNET, _BROADCAST_FLAG = 1, 2, 1, 0x8000
_SHORTEST_MESSAGE = 300  # Some relays drop anything shorter than BOOTP's.
_PAD, _END, _LONGEST_OPTION = 0, 255, 255


class Kind(enum.IntEnum):
    DISCOVER = 1
    OFFER = 2
    REQUEST = 3
    DECLINE = 4
    ACK = 5
    NAK = 6
    RELEASE = 7


class Option(enum.IntEnum):
    MASK = 1
    ROUTER = 3
    HOST_NAME = 12
    REQUESTED_ADDRESS = 50
    LEASE_TIME = 51
    OVERLOAD = 52
    KIND = 53
    SERVER = 54
    WANTED = 55
    MESSAGE = 56
    LARGEST_MESSAGE = 57
    RENEWAL_TIME = 58
    REBINDING_TIME = 59
    CLIENT_ID = 61
    CLASSLESS_ROUTES = 121


# RFC 3442 wants the classless routes before the router.
_WANTED = bytes((Option.MASK, Option.CLASSLESS_ROUTES, Option.ROUTER, 51, 58, 59))


class Malformed(ValueError):
    """Its text completes "the server's answer ..."."""


class Lease(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Times are Unix times."""

    address: str  # With its prefix length.
    server: str
    server_mac: str  # Or its relay's.
    router: str = ""  # The default gateway, which is not among `routes`.
    # Destination and gateway. Those on the link have no gateway, and come first.
    routes: tuple[tuple[str, str], ...] = ()
    acquired_at: float
    renew_at: float
    rebind_at: float
    expires_at: float
    client_id: str

    @property
    def ip(self) -> IPv4Address:
        return IPv4Interface(self.address).ip

    @property
    def default_gateway(self) -> str:
        """Empty for none. A lease that was taken over from DraNet has it among its routes."""
        return dict(self.routes).get(ANYWHERE) or self.router


class Use(NamedTuple):
    """What a claim does with a lease, which decides whether the lease's gateways are of use."""

    default_route: bool = False  # Else the router is ignored.
    on_link: tuple[str, ...] = ()  # Prefixes that the pod reaches directly, whatever the lease.
    host_name: str = ""  # Under which the server is to list it.


ADDRESS_AND_ROUTES = Use()


class Reply(NamedTuple):
    kind: int
    transaction: int
    client_mac: bytes
    address: IPv4Address
    options: dict[int, bytes]

    @property
    def server(self) -> IPv4Address | None:
        value = self.options.get(Option.SERVER, b"")
        return IPv4Address(value) if len(value) == 4 else None

    @property
    def explanation(self) -> str:
        """The server's own explanation, made fit for an Event."""
        raw = self.options.get(Option.MESSAGE, b"")[:120]
        return "".join(chr(byte) for byte in raw if 32 <= byte < 127)


def encode(
    kind: Kind,
    transaction: int,
    mac: bytes,
    client_id: str,
    *,
    options: Mapping[int, bytes] | None = None,
    address: IPv4Address = NO_ADDRESS,
    elapsed_s: float = 0,
    broadcast: bool = False,
) -> bytes:
    """`address` is one that the client holds already; `broadcast` asks for such an answer."""
    identity = client_id.encode()
    if len(identity) >= _LONGEST_OPTION:
        identity = hashlib.sha256(identity).hexdigest().encode()
    sent = {Option.KIND: bytes([kind]), Option.CLIENT_ID: b"\0" + identity, **(options or {})}
    if kind not in (Kind.DECLINE, Kind.RELEASE):
        sent |= {Option.LARGEST_MESSAGE: struct.pack("!H", 1472), Option.WANTED: _WANTED}
    head = (_REQUEST, _ETHERNET, len(mac), transaction, min(int(elapsed_s), 0xFFFF))
    message = _FIXED.pack(
        *head, _BROADCAST_FLAG * broadcast, address.packed, b"", mac, b"", b"", _COOKIE
    )
    message += b"".join(bytes((code, len(value))) + value for code, value in sent.items())
    return (message + bytes([_END])).ljust(_SHORTEST_MESSAGE, b"\0")


def decode(message: bytes) -> Reply:
    """Raises Malformed, and nothing else."""
    if len(message) < _FIXED.size:
        raise Malformed("is cut short")
    operation, _, mac_size, transaction, _, _, _, address, mac, name, file, cookie = (
        _FIXED.unpack_from(message)
    )
    if operation != _REPLY or cookie != _COOKIE:
        raise Malformed("is no DHCP reply")
    pieces = list(_options(message[_FIXED.size :]))
    overload = int.from_bytes(dict(pieces).get(Option.OVERLOAD, b""), "big")
    for bit, field in ((1, file), (2, name)):
        if overload & bit:
            pieces += _options(field)
    options: dict[int, bytes] = {}
    for code, value in pieces:  # A long option comes in pieces (RFC 3396).
        options[code] = options.get(code, b"") + value
    if len(options.get(Option.KIND, b"")) != 1:
        raise Malformed("has no message type")
    return Reply(
        options[Option.KIND][0], transaction, mac[:mac_size], IPv4Address(address), options
    )


def lease_from(
    reply: Reply, server_mac: bytes, client_id: str, asked_at: float, use: Use = ADDRESS_AND_ROUTES
) -> Lease:
    """The lease that a reply offers or grants. Raises Malformed, and nothing else."""
    if reply.server is None:
        raise Malformed("names no server")
    if not (length_s := _seconds(reply, Option.LEASE_TIME)):
        raise Malformed("has no lease time")
    rebind_s = _seconds(reply, Option.REBINDING_TIME)
    rebind_s = rebind_s if 0 < rebind_s < length_s else length_s * 7 / 8
    renew_s = _seconds(reply, Option.RENEWAL_TIME)
    renew_s = renew_s if 0 < renew_s <= rebind_s else min(length_s / 2, rebind_s)
    # With classless routes the router option does not count (RFC 3442).
    routes = _classless(reply.options.get(Option.CLASSLESS_ROUTES, b""))
    option = "121 (classless routes)" if routes else "3 (router)"
    router = routes.pop(ANYWHERE, "") if routes else _router(reply)
    lease = Lease(
        address=str(_interface(reply)),
        server=str(reply.server),
        server_mac=server_mac.hex(":"),
        router=router,
        routes=tuple(sorted(routes.items(), key=lambda route: bool(route[1]))),
        acquired_at=asked_at,
        renew_at=asked_at + max(renew_s, SHORTEST_RENEWAL_S),
        rebind_at=asked_at + max(rebind_s, SHORTEST_RENEWAL_S),
        expires_at=asked_at + length_s,
        client_id=client_id,
    )
    if fault := gateway_fault(lease, use):
        raise Malformed(f"has an unusable option {option}: {fault}")
    return lease


def gateway_fault(lease: Lease, use: Use) -> str:
    """Why the kernel would refuse one of the lease's routes; empty where it would take them all."""
    subnet = IPv4Interface(lease.address).network
    direct = (*use.on_link, *(destination for destination, via in lease.routes if not via))
    on_link = [subnet, *map(IPv4Network, direct)]
    default = [(ANYWHERE, lease.router)] if use.default_route else []
    for destination, via in (*lease.routes, *default):
        if not via:
            continue
        gateway = IPv4Address(via)
        if not _is_host(gateway, subnet):
            return f"the gateway of {destination} is {via}, which no host can have"
        if not any(gateway in prefix for prefix in on_link):
            return f"the gateway of {destination} is {via}, which is not on the link ({subnet})"
    return ""


def _options(data: bytes) -> Iterator[tuple[int, bytes]]:
    offset = 0
    while offset < len(data) and (code := data[offset]) != _END:
        offset += 1
        if code == _PAD:
            continue
        if offset == len(data) or (end := offset + 1 + data[offset]) > len(data):
            raise Malformed(f"ends inside option {code}")
        yield code, data[offset + 1 : end]
        offset = end


def _seconds(reply: Reply, option: Option) -> float:
    value = reply.options.get(option, b"")
    return int.from_bytes(value, "big") if len(value) == 4 else 0


def _is_host(address: IPv4Address, subnet: IPv4Network) -> bool:
    if subnet.prefixlen < 31 and address == subnet.broadcast_address:
        return False
    first = address.packed[0]
    return first not in (0, 127) and not address.is_multicast and address.packed != b"\xff" * 4


def _interface(reply: Reply) -> IPv4Interface:
    if (mask := reply.options.get(Option.MASK)) is None:
        first = reply.address.packed[0]
        length = 8 if first < 128 else 16 if first < 192 else 24
    else:
        length = int.from_bytes(mask, "big").bit_count()
        if not 0 < length <= 32 or mask != IPv4Network((0, length)).netmask.packed:
            raise Malformed(f"has the subnet mask {'.'.join(map(str, mask[:8]))}")
    interface = IPv4Interface((reply.address, length))
    if not _is_host(interface.ip, interface.network):
        raise Malformed(f"gives {interface}, which no host can have")
    return interface


def _router(reply: Reply) -> str:
    first = reply.options.get(Option.ROUTER, b"")[:4]
    return str(IPv4Address(first)) if len(first) == 4 and any(first) else ""


def _classless(data: bytes) -> dict[str, str]:
    """Gateways by destination. A damaged option counts as absent."""
    routes: dict[str, str] = {}
    while data:
        length, end = data[0], 1 + (data[0] + 7) // 8
        if length > 32 or len(data) < end + 4:
            return {}
        destination = IPv4Network((data[1:end].ljust(4, b"\0"), length), strict=False)
        gateway, data = IPv4Address(data[end : end + 4]), data[end + 4 :]
        routes.setdefault(str(destination), "" if gateway == NO_ADDRESS else str(gateway))
    return routes
