"""The routes through a link, in every table."""

import errno
import functools
import ipaddress
import logging
import os
import socket
import struct
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from pyroute2.netlink import NLM_F_CREATE
from pyroute2.netlink.rtnl import RTM_DELROUTE, RTM_GETROUTE, RTM_NEWROUTE

from nicbus_netagent.kernel import addresses, entries, netlink, nexthops
from nicbus_netagent.kernel.netlink import KernelError, Netlink, attribute, integer, u32

log = logging.getLogger(__name__)

MAIN, LOCAL = 254, 255
BUILT_IN = (253, MAIN, LOCAL)  # Every namespace has rules for these.
SCOPE_LINK = 253
PROTO_KERNEL, PROTO_BOOT, PROTO_RA, PROTO_DHCP = 2, 3, 9, 16
PROTO_STAND_IN = 213  # nicbus's own: see device/host/stand_in_routes.py.

_HEADER, _TABLE_IN_HEADER = struct.Struct("=BBBBBBBBI"), 4
_HOP = struct.Struct("=HBBi")
_DST, _OIF, _GATEWAY, _METRIC, _SOURCE, _MULTIPATH, _CACHE_INFO, _TABLE = 1, 4, 5, 6, 7, 9, 12, 15
_VIA, _ENCAP_TYPE, _ENCAP, _EXPIRES, _NEXTHOP_ID = 18, 21, 22, 23, 30
_PATH = (_OIF, _GATEWAY, _MULTIPATH, _VIA, _ENCAP_TYPE, _ENCAP)
_ONLINK = 0x4  # The one flag that is a setting; the rest report state, and are refused.
_UNICAST = 1
_IPV6_KERNEL_METRIC, _IPV6_USUAL_METRIC = 256, 1024
_ON_EVERY_LINK = [
    (socket.inet_pton(socket.AF_INET6, ip), n) for ip, n in (("fe80::", 64), ("ff00::", 8))
]


@functools.lru_cache(4)
def _attributes(payload: bytes) -> dict[int, bytes]:
    return netlink.attributes(payload, _HEADER.size)


class Route:
    """A route, as the kernel's message. Its fields are parsed on demand: a link may have very many
    routes, and Python's heap hardly shrinks after many small objects."""

    __slots__ = ("_length", "family", "is_unicast", "payload", "protocol", "scope")

    def __init__(self, payload: bytes) -> None:
        *fields, flags = _HEADER.unpack_from(payload)
        if flags & ~_ONLINK:
            payload = _HEADER.pack(*fields, flags & _ONLINK) + payload[_HEADER.size :]
        self.payload = payload
        self.family, self._length, _, _, _, self.protocol, self.scope, kind = fields
        self.is_unicast = bool(kind == _UNICAST)

    @property
    def _attrs(self) -> dict[int, bytes]:
        return _attributes(self.payload)

    @property
    def table(self) -> int:
        return integer(self._attrs.get(_TABLE)) or self.payload[_TABLE_IN_HEADER]

    @property
    def metric(self) -> int:
        return integer(self._attrs.get(_METRIC))

    @property
    def nexthop_id(self) -> int:
        return integer(self._attrs.get(_NEXTHOP_ID))

    @property
    def is_multipath(self) -> bool:
        return _MULTIPATH in self._attrs

    def __str__(self) -> str:
        via = f" via {ipaddress.ip_address(gateway)}" if (gateway := self.gateway) else ""
        return self.destination + via + (f" in table {self.table}" if self.table != MAIN else "")

    @classmethod
    def make(
        cls,
        destination: str,
        *,
        gateway: str | None = None,
        source: str | None = None,
        scope: int = 0,
        table: int = MAIN,
        metric: int | None = None,
        protocol: int = PROTO_BOOT,
    ) -> "Route":
        network = ipaddress.ip_network(destination, strict=False)
        family = entries.family_of(destination)
        header = _HEADER.pack(family, network.prefixlen, 0, 0, 0, protocol, scope, _UNICAST, 0)
        values = {
            _DST: network.network_address.packed,
            _GATEWAY: socket.inet_pton(family, gateway) if gateway else None,
            _SOURCE: socket.inet_pton(family, source) if source else None,
            _TABLE: u32(table),
            _METRIC: None if metric is None else u32(metric),
        }
        return cls(entries.edit(header, _HEADER.size, values))

    @property
    def destination(self) -> str:
        zero = bytes(4 if self.family == socket.AF_INET else 16)
        return f"{ipaddress.ip_address(self._attrs.get(_DST, zero))}/{self._length}"

    @property
    def is_default(self) -> bool:
        return not self._length

    @property
    def gateway(self) -> bytes | None:
        return self._attrs.get(_GATEWAY)

    @property
    def is_direct(self) -> bool:
        return not self._attrs.keys() & {_GATEWAY, _VIA, _MULTIPATH, _NEXTHOP_ID}

    @property
    def source(self) -> entries.IP | None:
        return ipaddress.ip_address(self._attrs[_SOURCE]) if _SOURCE in self._attrs else None

    @property
    def is_the_kernels(self) -> bool:
        """The kernel makes it, by itself, whenever the link is up or has the address."""
        if (self._attrs.get(_DST), self._length) in _ON_EVERY_LINK:
            # NetworkManager adds its own, under the kernel's protocol but with another metric.
            usual = self.protocol == PROTO_KERNEL and self.metric == _IPV6_KERNEL_METRIC
            return usual or self.table == LOCAL
        return self.protocol == PROTO_KERNEL and (self.table == LOCAL or not self.is_unicast)

    @property
    def is_link_local(self) -> bool:
        return self.family == socket.AF_INET6 and self._attrs.get(_DST, b"")[:2] == b"\xfe\x80"

    @property
    def has_encap(self) -> bool:
        hops = (netlink.attributes(hop, _HOP.size) for _, hop in self._hops())
        return any(_ENCAP in attrs for attrs in (self._attrs, *hops))

    def _edit(self, changes: dict[int, bytes | None]) -> "Route":
        return Route(entries.edit(self.payload, _HEADER.size, changes))

    def _hops(self) -> Iterator[tuple[int, bytes]]:
        data, offset = self._attrs.get(_MULTIPATH, b""), 0
        while offset < len(data):
            size, _, _, index = _HOP.unpack_from(data, offset)
            yield index, data[offset : offset + size]
            offset += (size + 3) & ~3

    @property
    def links(self) -> set[int]:
        return {integer(self._attrs.get(_OIF)), *(index for index, _ in self._hops())} - {0}

    def relinked(self, new_index: Callable[[int], int]) -> "Route":
        """With each link's index mapped anew. A hop whose link maps to 0 is left out."""
        if not self.is_multipath:
            old = self._attrs.get(_OIF)
            return self if (new := u32(new_index(integer(old)))) == old else self._edit({_OIF: new})
        hops = b""
        for index, hop in self._hops():
            if mapped := new_index(index):
                size, flags, weight, _ = _HOP.unpack_from(hop)
                hops += _HOP.pack(size, flags & _ONLINK, weight, mapped) + hop[_HOP.size :]
        return self._edit({_MULTIPATH: hops})

    def only_through(self, index: int) -> "Route":
        """Without its hops through other links."""
        return self.relinked(lambda hop_index: index if hop_index == index else 0)

    def in_table(self, table: int) -> "Route":
        return self._edit({_TABLE: u32(table)})

    def for_pod(self, *, keep_source: bool, table: int, metric: int) -> "Route":
        """A copy for a pod: it names none of the host's nexthop objects, and never expires."""
        changes = {_NEXTHOP_ID: None, _CACHE_INFO: None, _TABLE: u32(table), _METRIC: u32(metric)}
        return self._edit(changes if keep_source else {**changes, _SOURCE: None})

    def to(self, destination: str) -> "Route":
        """A route by the same gateway and link to another prefix of its family."""
        network = ipaddress.ip_network(destination)
        changes = {_DST: network.network_address.packed, _CACHE_INFO: None, _METRIC: None}
        payload = self._edit(changes).payload
        return Route(payload[:1] + bytes([network.prefixlen]) + payload[2:])

    def as_stand_in(self, *, keep_source: bool) -> "Route":
        changes = dict.fromkeys(_PATH if self.nexthop_id else ()) | {_CACHE_INFO: None}
        payload = self._edit(changes if keep_source else changes | {_SOURCE: None}).payload
        return Route(payload[:5] + bytes([PROTO_STAND_IN]) + payload[6:])

    def any_stand_in(self) -> "Route":
        """For `remove`: it matches a stand-in for this route, whatever its hops."""
        return self.as_stand_in(keep_source=False)._edit(dict.fromkeys((*_PATH, _NEXTHOP_ID)))

    def give(self, rtnl: Netlink, index: int, *, first: bool = False) -> None:
        """Add it to a pod's link, behind any route that the pod has to the same place."""
        own = self.relinked(lambda _: index)
        if self.family == socket.AF_INET:
            flags = NLM_F_CREATE if first else netlink.APPEND
            entries.add_once(rtnl, RTM_NEWROUTE, own.payload, flags)
            return
        # IPv6 would share the traffic between two routes of one metric.
        metric = self.metric or _IPV6_USUAL_METRIC
        while not entries.add_once(rtnl, RTM_NEWROUTE, own.payload, netlink.ADD):
            metric += 1
            own = own._edit({_METRIC: u32(metric)})

    def put_back(self, rtnl: Netlink, age_s: float) -> None:
        changes: dict[int, bytes | None] = {_CACHE_INFO: None}
        ticks = struct.unpack_from("=i", self._attrs.get(_CACHE_INFO, bytes(12)), 8)[0]
        if ticks:
            if (left_s := int(ticks / os.sysconf("SC_CLK_TCK") - age_s)) <= 0:
                return
            changes[_EXPIRES] = u32(left_s)
        if self.nexthop_id:
            changes.update(dict.fromkeys(_PATH))
        flags = netlink.REPLACE if self._has_part_in_place(rtnl) else netlink.APPEND
        entries.add_once(rtnl, RTM_NEWROUTE, self._edit(changes).payload, flags)

    def _has_part_in_place(self, rtnl: Netlink) -> bool:
        """Another link that returned first may have put back its part of an IPv4 multipath route.
        A route through any other link is the node's own, and stays ahead."""
        if self.family != socket.AF_INET or not self.is_multipath or self.nexthop_id:
            return False
        request = bytes([self.family]) + bytes(_HEADER.size - 1)
        alike = (
            other
            for other in map(Route, rtnl.dump(RTM_GETROUTE, request))
            if other._slot == self._slot
        )
        first = next(alike, None)
        return first is not None and bool(first.links) and first.links <= self.links

    @property
    def _slot(self) -> tuple[object, ...]:
        return self.table, self.metric, self._length, self._attrs.get(_DST)

    def remove(self, rtnl: Netlink) -> None:
        try:
            rtnl.request(RTM_DELROUTE, self._edit({_CACHE_INFO: None}).payload)
        except KernelError as error:
            if error.errno != errno.ESRCH:
                raise

    @property
    def key(self) -> bytes:
        attrs = sorted((n, v) for n, v in self._attrs.items() if n != _CACHE_INFO)
        return self.payload[: _HEADER.size] + b"".join(attribute(*pair) for pair in attrs)


def read(rtnl: Netlink, index: int) -> list[Route]:
    request = bytes(_HEADER.size - 1) + attribute(_OIF, u32(index))
    through_link = map(Route, entries.dump_each_family(rtnl, RTM_GETROUTE, request))
    return [route for route in through_link if route.protocol != PROTO_STAND_IN]


def read_all(rtnl: Netlink) -> Iterator[Route]:
    """The routes of every link."""
    return map(Route, entries.dump_each_family(rtnl, RTM_GETROUTE, bytes(_HEADER.size - 1)))


def mentioning(
    payloads: Iterable[bytes], indexes: Collection[int], sources: Collection[bytes]
) -> Iterator[Route]:
    """At least the routes by one of these links or from one of these sources. It parses none."""
    marks = [*map(u32, indexes), *(attribute(_SOURCE, source) for source in sources)]
    return (Route(payload) for payload in payloads if any(map(payload.__contains__, marks)))


def read_by_source(rtnl: Netlink, sources: Collection[bytes]) -> list[Route]:
    """The IPv4 routes, through any link, that the kernel deletes along with these addresses."""
    request = bytes([socket.AF_INET]) + bytes(_HEADER.size - 1)
    answers = rtnl.dump(RTM_GETROUTE, request) if sources else []
    marked = (
        route for route in mentioning(answers, (), sources) if route.protocol != PROTO_STAND_IN
    )
    return [route for route in marked if route.source and route.source.packed in sources]


def add_in_any_order(
    wanted: Sequence[Route], add: Callable[[Route], None]
) -> dict[Route, KernelError]:
    """Add the routes, and return those that failed. A route may need another to reach its gateway,
    so the failed ones are tried again for as long as any succeeds."""
    waiting = sorted(wanted, key=lambda route: (not route.is_direct, -route.scope))
    while True:
        failed = {}
        for route in waiting:
            try:
                add(route)
            except KernelError as error:
                failed[route] = error
        if len(failed) in (0, len(waiting)):
            return failed
        waiting = list(failed)


def raise_failures(failed: dict[Route, KernelError]) -> None:
    if failed:
        raise KernelError(
            errno.EINVAL, "; ".join(f"{route}: {why}" for route, why in failed.items())
        )


def for_host(saved: Iterable[Route], index: int, indexes: Mapping[int, int]) -> list[Route]:
    """Those of a link's saved routes that still have a link to go through, under today's indexes.
    `indexes` has each link's present index, by the index that it had."""

    def relinked(route: Route) -> Route:
        # A departing link takes only its own hops from an IPv6 route, but all of an IPv4 one.
        own_hops_only = route.family == socket.AF_INET6 and route.is_multipath

        def new_index(old: int) -> int:
            return 0 if own_hops_only and indexes.get(old) != index else indexes.get(old, 0)

        return route if route.nexthop_id else route.relinked(new_index)

    usable = (relinked(route) for route in saved if not route.is_the_kernels)
    return [route for route in usable if route.links or route.nexthop_id]


def restore(
    rtnl: Netlink, index: int, wanted: Sequence[Route], prefixes: Collection[str], age_s: float
) -> dict[Route, KernelError]:
    """Returns the routes that the kernel will not take back, however often it is asked.

    `prefixes` are those of the addresses that were put back.
    """
    present = {route.key: route for route in read(rtnl, index) if not route.is_the_kernels}
    missing = [route for route in wanted if route.key not in present]
    failed = add_in_any_order(missing, lambda route: route.put_back(rtnl, age_s))
    # An address brings back its prefix's route even where that had been deleted or changed. It
    # goes only now, as the other routes may have reached their gateways by it.
    keys = {route.key for route in wanted if route.protocol == PROTO_KERNEL}
    for key, route in present.items():
        if route.protocol == PROTO_KERNEL and route.destination in prefixes and key not in keys:
            route.remove(rtnl)
            for changed in missing:  # IPv6 refused it as a duplicate of the removed route.
                if changed.destination == route.destination and changed not in failed:
                    changed.put_back(rtnl, age_s)
    for moot in _moot(rtnl, failed):
        log.info("the route %s has ended with its source or nexthop: %s", moot, failed.pop(moot))
    left_out = {
        refused: error
        for refused, error in failed.items()
        if error.errno in entries.GATEWAY_OUT_OF_REACH
        # A dump has only the name of a route's BPF program, which can't be sent back.
        or (refused.has_encap and error.errno == errno.EINVAL)
    }
    raise_failures({refused: failed[refused] for refused in failed if refused not in left_out})
    return left_out


def _moot(rtnl: Netlink, failed: Collection[Route]) -> list[Route]:
    """The routes whose source address or nexthop has gone. They would have gone with it anyway."""
    if not failed:
        return []
    sources = {None, *(address.ip for address in addresses.read(rtnl, 0))}
    ids = {0, *nexthops.read_all(rtnl)}
    return [route for route in failed if route.source not in sources or route.nexthop_id not in ids]
