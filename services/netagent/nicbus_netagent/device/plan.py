"""The addresses, routes, rules and neighbours that a link gets in its pod.

The plan is a pure function of the journalled config, snapshot and lease.
"""

import ipaddress
import socket
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from nicbus.config.model import Config
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import routes
from nicbus_netagent.kernel.addresses import Address
from nicbus_netagent.kernel.neighbours import Neighbour
from nicbus_netagent.kernel.routes import Route
from nicbus_netagent.kernel.rules import Rule
from nicbus_netagent.wire.dhcp_codec import ANYWHERE, Lease, Use, gateway_fault

# Before and behind the pod's own IPv6 default route, which CNI plugins add with the usual 1024.
FIRST_DEFAULT_METRIC, SECOND_DEFAULT_METRIC = 64, 2048


class Plan(NamedTuple):
    addresses: list[Address]
    routes: list[Route]
    inherited_routes: list[Route]  # One that the pod's addresses can't support is left out.
    default_route: Route | None  # Goes before the pod's own.
    rules: list[Rule]
    neighbours: list[Neighbour]
    dhcp_server: str = ""  # Whose lease the routes with the DHCP protocol are from.
    chosen_defaults: tuple[Route, ...] = ()  # Those of `routes` that go before the pod's own.


def make(record: DeviceRecord) -> Plan:
    config, snapshot = record.allocation.config, record.snapshot
    vrf_table = config.interface.vrf.table if config.interface.vrf else None
    own_table = vrf_table or routes.MAIN
    own = _addresses(record)
    asked = list(_configured_routes(config, vrf_table))
    chosen = tuple(map(_default_by, config.default_route or ()))
    asked += chosen
    default = None
    if record.lease:
        asked += _leased_routes(record.lease, own_table)
        default = _leased_default(record.lease, own_table, config)

    # The kernel adds each prefix's route by itself, and a second copy is never wanted.
    connected = {(address.prefix, own_table) for address in own}
    asked = [
        one
        for one in asked
        if not (one.is_direct and not one.metric and (one.destination, one.table) in connected)
    ]
    taken = connected | {(one.destination, one.table) for one in asked}
    inherited = [
        one
        for one in _inherited_routes(record, own, vrf_table)
        if (one.destination, one.table) not in taken
    ]
    rules = [
        Rule.make(rule.priority or 0, rule.source, rule.destination, rule.table or routes.MAIN)
        for rule in config.rules
    ]
    known = [one for one in map(Neighbour, snapshot.neighbours) if one.is_permanent]
    return Plan(
        addresses=own,
        routes=asked,
        inherited_routes=inherited,
        default_route=default,
        rules=[] if vrf_table else [*rules, *_inherited_rules(record, own)],
        neighbours=[
            *known,
            *(Neighbour.make(n.destination, n.hardware_addr) for n in config.neighbors),
        ],
        dhcp_server=record.lease.server if record.lease else "",
        chosen_defaults=chosen,
    )


def _default_by(gateway: str) -> Route:
    if ":" in gateway:
        return Route.make("::/0", gateway=gateway, metric=FIRST_DEFAULT_METRIC)
    return Route.make(ANYWHERE, gateway=gateway)


def gateways(record: DeviceRecord) -> list[str]:
    """The link's routers in the pod: its ranges', its lease's, and those of its routes."""
    config, made = record.allocation.config, make(record)
    found = [source.gateway for source in config.ipam.ranges] if config.ipam else []
    found += config.default_route or ()
    if lease := record.lease:
        found.append(dict(lease.routes).get(ANYWHERE) or lease.router)
    ordered = sorted((*made.routes, *made.inherited_routes), key=lambda one: not one.is_default)
    found += (str(ipaddress.ip_address(one.gateway)) for one in ordered if one.gateway)
    direct = [one.destination for one in (*made.routes, *made.inherited_routes) if one.is_direct]
    on_link = [
        ipaddress.ip_network(one) for one in (*direct, *(a.prefix for a in made.addresses)) if one
    ]
    versions = {address.ip.version for address in made.addresses}
    return [
        str(ip)
        for ip in map(ipaddress.ip_address, dict.fromkeys(filter(None, found)))
        if ip.version in versions
        and not ip.is_unspecified
        and ((ip.version == 6 and ip.is_link_local) or any(ip in network for network in on_link))
    ]


def _inherited_rules(record: DeviceRecord, own: list[Address]) -> Iterator[Rule]:
    """A rule for the host's address on the link is for the pod's."""
    old = [address.ip for address in map(Address, record.snapshot.addresses) if address.is_global]
    new = [address.ip for address in own]
    for rule in map(Rule, record.snapshot.rules):
        yield from rule.following(old, new) if new != old else [rule]


def lease_use(record: DeviceRecord) -> Use:
    """What a lease must be good for, to serve this device."""
    rest = make(replace(record, lease=None))
    on_link = tuple(
        one.destination
        for one in (*rest.routes, *rest.inherited_routes)
        if one.family == socket.AF_INET and one.is_direct and one.scope == routes.SCOPE_LINK
    )
    return Use(bool(record.allocation.config.interface.dhcp_default_route), on_link)


def can_use(record: DeviceRecord, lease: Lease) -> bool:
    """Whether a lease from the journal suits the device. An older release did not check."""
    return not gateway_fault(lease, lease_use(record))


def _addresses(record: DeviceRecord) -> list[Address]:
    interface = record.allocation.config.interface
    if interface.dhcp:
        return [Address.from_cidr(record.lease.address)] if record.lease else []
    if interface.addresses or interface.addressing == "Unnumbered":
        return [Address.from_cidr(cidr) for cidr in interface.addresses]
    on_host = map(Address, record.snapshot.addresses)
    return [address for address in on_host if address.is_global and not address.is_the_kernels]


def _configured_routes(config: Config, vrf_table: int | None) -> Iterator[Route]:
    for route in config.routes:
        yield Route.make(
            route.destination,
            gateway=route.gateway,
            source=route.source,
            scope=route.scope or 0,
            table=vrf_table or route.table or routes.MAIN,
            metric=route.metric,
        )


def _leased_route(destination: str, gateway: str | None, table: int) -> Route:
    direct = not gateway or ipaddress.ip_address(gateway).is_unspecified
    return Route.make(
        destination,
        gateway=None if direct else gateway,
        scope=routes.SCOPE_LINK * direct,
        table=table,
        protocol=routes.PROTO_DHCP,
    )


def _leased_routes(lease: Lease, table: int) -> list[Route]:
    return [_leased_route(to, via, table) for to, via in lease.routes if to != ANYWHERE]


def _leased_default(lease: Lease, table: int, config: Config) -> Route | None:
    router = dict(lease.routes).get(ANYWHERE) or lease.router
    if config.interface.dhcp_default_route and router:
        return _leased_route(ANYWHERE, router, table)
    return None


def _inherited_routes(
    record: DeviceRecord, own: list[Address], vrf_table: int | None
) -> Iterator[Route]:
    if record.allocation.config.interface.addressing == "Unnumbered":
        return
    ips = {address.ip for address in own}
    on_host = [Route(payload) for payload in record.snapshot.routes]
    # On the host a VRF's port has its routes in the VRF's table; the pod has no such VRF.
    in_host_vrf = bool(on_host) and record.link.slave_kind == "vrf"
    for route in on_host:
        if record.link.index not in route.links:
            continue
        if route.is_the_kernels or not route.is_unicast or route.is_link_local:
            continue
        table = vrf_table or (routes.MAIN if in_host_vrf else route.table)
        metric = route.metric
        if route.is_default and table == routes.MAIN and route.family == socket.AF_INET6:
            # Not the advertised route's metric: the kernel would then drop the advertisement.
            metric = max(metric, SECOND_DEFAULT_METRIC + 1)
        mine = route.relinked(lambda index: index if index == record.link.index else 0)
        yield mine.for_pod(keep_source=route.source in ips, table=table, metric=metric)
