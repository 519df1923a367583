"""The routes through a link, in every table."""

import errno
import functools
import ipaddress
import logging
import os
import socket
import struct
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from pyroute2.netlink import NLM_F_CREATE
from pyroute2.netlink.rtnl import RTM_DELROUTE, RTM_GETROUTE, RTM_NEWROUTE
from pyroute2.netlink.rtnl.rtmsg import rtmsg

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
    """It keeps little but its message: Python's heap hardly shrinks after many small objects."""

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
        attrs = [
            ("RTA_DST", str(network.network_address)),
            ("RTA_GATEWAY", gateway),
            ("RTA_PREFSRC", source),
            ("RTA_TABLE", table),
            ("RTA_PRIORITY", metric),
        ]
        header = {"dst_len": network.prefixlen, "proto": protocol, "scope": scope, "type": _UNICAST}
        return cls(netlink.encode(rtmsg, attrs, family=entries.family_of(destination), **header))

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
            return self._edit({_OIF: u32(new_index(integer(self._attrs.get(_OIF))))})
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
        """Without what only the host has, its nexthop objects, and without an end."""
        changes = {_NEXTHOP_ID: None, _CACHE_INFO: None, _TABLE: u32(table), _METRIC: u32(metric)}
        return self._edit(changes if keep_source else {**changes, _SOURCE: None})

    def to(self, destination: str) -> "Route":
        """The same way to another prefix of its family."""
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

    def give(self, route: Netlink, index: int, *, first: bool = False) -> None:
        """Add it to a pod's link, behind any route that the pod has to the same place."""
        own = self.relinked(lambda _: index)
        if self.family == socket.AF_INET:
            flags = NLM_F_CREATE if first else netlink.APPEND
            entries.add_once(route, RTM_NEWROUTE, own.payload, flags)
            return
        # IPv6 would share the traffic between two routes of one metric.
        metric = self.metric or _IPV6_USUAL_METRIC
        while not entries.add_once(route, RTM_NEWROUTE, own.payload, netlink.ADD):
            metric += 1
            own = own._edit({_METRIC: u32(metric)})

    def put_back(self, route: Netlink, age_s: float) -> None:
        changes: dict[int, bytes | None] = {_CACHE_INFO: None}
        ticks = struct.unpack_from("=i", self._attrs.get(_CACHE_INFO, bytes(12)), 8)[0]
        if ticks:
            if (left_s := int(ticks / os.sysconf("SC_CLK_TCK") - age_s)) <= 0:
                return
            changes[_EXPIRES] = u32(left_s)
        if self.nexthop_id:
            changes.update(dict.fromkeys(_PATH))
        flags = netlink.REPLACE if self._has_part_in_place(route) else netlink.APPEND
        entries.add_once(route, RTM_NEWROUTE, self._edit(changes).payload, flags)

    def _has_part_in_place(self, route: Netlink) -> bool:
        """Another link that returned first may have put back its part of an IPv4 multipath route.
        A route through any other link is the node's own, and stays ahead."""
        if self.family != socket.AF_INET or not self.is_multipath or self.nexthop_id:
            return False
        request = bytes([self.family]) + bytes(_HEADER.size - 1)
        alike = (
            one for one in map(Route, route.dump(RTM_GETROUTE, request)) if one._slot == self._slot
        )
        first = next(alike, None)
        return first is not None and bool(first.links) and first.links <= self.links

    @property
    def _slot(self) -> tuple[object, ...]:
        return self.table, self.metric, self._length, self._attrs.get(_DST)

    def remove(self, route: Netlink) -> None:
        try:
            route.request(RTM_DELROUTE, self._edit({_CACHE_INFO: None}).payload)
        except KernelError as error:
            if error.errno != errno.ESRCH:
                raise

    @property
    def key(self) -> bytes:
        attrs = sorted((n, v) for n, v in self._attrs.items() if n != _CACHE_INFO)
        return self.payload[: _HEADER.size] + b"".join(attribute(*pair) for pair in attrs)


def read(route: Netlink, index: int) -> list[Route]:
    request = bytes(_HEADER.size - 1) + attribute(_OIF, u32(index))
    found = map(Route, entries.dump_each_family(route, RTM_GETROUTE, request))
    return [one for one in found if one.protocol != PROTO_STAND_IN]


def read_all(route: Netlink) -> Iterator[Route]:
    """The routes of every link."""
    return map(Route, entries.dump_each_family(route, RTM_GETROUTE, bytes(_HEADER.size - 1)))


def read_by_source(route: Netlink, sources: Collection[bytes]) -> list[Route]:
    """The IPv4 routes, through any link, that the kernel deletes along with these addresses."""
    marks = [attribute(_SOURCE, source) for source in sources]
    request = bytes([socket.AF_INET]) + bytes(_HEADER.size - 1)
    answers = route.dump(RTM_GETROUTE, request) if marks else []
    found = (Route(answer) for answer in answers if any(mark in answer for mark in marks))
    found = (one for one in found if one.protocol != PROTO_STAND_IN)
    return [one for one in found if one.source and one.source.packed in sources]


def add_in_any_order(
    wanted: Sequence[Route], add: Callable[[Route], None]
) -> dict[Route, KernelError]:
    """Returns those that failed. One may need another to reach its gateway, so it goes round."""
    waiting = sorted(wanted, key=lambda one: (not one.is_direct, -one.scope))
    while True:
        failed = {}
        for one in waiting:
            try:
                add(one)
            except KernelError as error:
                failed[one] = error
        if len(failed) in (0, len(waiting)):
            return failed
        waiting = list(failed)


def raise_failures(failed: dict[Route, KernelError]) -> None:
    if failed:
        raise KernelError(errno.EINVAL, "; ".join(f"{one}: {why}" for one, why in failed.items()))


def for_host(saved: Sequence[Route], index: int, now: Mapping[int, int]) -> list[Route]:
    """Those of a link's saved routes that have a link to go through. `now` maps old indexes."""

    def relinked(one: Route) -> Route:
        # A departing link takes only its own hops from an IPv6 route, but all of an IPv4 one.
        own_hops_only = one.family == socket.AF_INET6 and one.is_multipath

        def new_index(old: int) -> int:
            return 0 if own_hops_only and now.get(old) != index else now.get(old, 0)

        return one if one.nexthop_id else one.relinked(new_index)

    found = (relinked(one) for one in saved if not one.is_the_kernels)
    return [one for one in found if one.links or one.nexthop_id]


def restore(
    route: Netlink, index: int, wanted: Sequence[Route], prefixes: Collection[str], age_s: float
) -> dict[Route, KernelError]:
    """Returns the routes that the kernel will not take back, however often it is asked.

    `prefixes` are those of the addresses that were put back.
    """
    present = {one.key: one for one in read(route, index) if not one.is_the_kernels}
    missing = [one for one in wanted if one.key not in present]
    failed = add_in_any_order(missing, lambda one: one.put_back(route, age_s))
    # An address brings back its prefix's route even where that had been deleted or changed. It
    # goes only now, as the other routes may have reached their gateways by it.
    keys = {one.key for one in wanted}
    for key, one in present.items():
        if one.protocol == PROTO_KERNEL and one.destination in prefixes and key not in keys:
            one.remove(route)
            for changed in missing:  # IPv6 took this for a duplicate of that one.
                if changed.destination == one.destination and changed not in failed:
                    changed.put_back(route, age_s)
    for moot in _moot(route, failed):
        log.info("the route %s has ended with its source or nexthop: %s", moot, failed.pop(moot))
    left_out = {
        refused: error
        for refused, error in failed.items()
        if error.errno in entries.GATEWAY_OUT_OF_REACH
        # Of a BPF program only a name is told.
        or (refused.has_encap and error.errno == errno.EINVAL)
    }
    raise_failures({refused: failed[refused] for refused in failed if refused not in left_out})
    return left_out


def _moot(route: Netlink, failed: Collection[Route]) -> list[Route]:
    """Those whose source address or nexthop has gone, and which would have gone with it anyway."""
    if not failed:
        return []
    sources = {None, *(address.ip for address in addresses.read(route, 0))}
    ids = {0, *nexthops.read_all(route)}
    return [one for one in failed if one.source not in sources or one.nexthop_id not in ids]
