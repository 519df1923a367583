"""Making a link's plan, as a pure function of its journalled config, snapshot and lease."""

import ipaddress
import socket
from collections.abc import Iterator

from msgspec.structs import replace

from nicbus.config.model import Config
from nicbus_netagent.device import kinds, settings
from nicbus_netagent.device.plan import Plan
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import routes
from nicbus_netagent.kernel.addresses import Address
from nicbus_netagent.kernel.neighbours import Neighbour
from nicbus_netagent.kernel.routes import Route
from nicbus_netagent.kernel.rules import Rule
from nicbus_netagent.wire.dhcp_codec import ANYWHERE, Lease, Use, gateway_fault


def make(record: DeviceRecord) -> Plan:
    """Start from the link's addresses and routes, which its kind and its settings then amend."""
    config, addresses = record.allocation.config, addresses_of(record)
    plan = Plan(
        addresses=addresses,
        routes=[*_configured_routes(config), *_leased_routes(record.lease)],
        inherited_routes=list(_inherited_routes(record, addresses)),
        rules=[*_configured_rules(config), *_inherited_rules(record, addresses)],
        neighbours=list(_neighbours(record)),
        leased_default=_leased_default(record),
    )
    plan = kinds.of(record).plan(record, plan)
    for setting in settings.of(record):
        plan = setting.plan(record, plan)
    return _without_duplicate_routes(plan)


def lease_use(record: DeviceRecord) -> Use:
    """What a lease must be good for, to serve this device."""
    plan = make(replace(record, lease=None))
    on_link = tuple(
        route.destination
        for route in (*plan.routes, *plan.inherited_routes)
        if route.family == socket.AF_INET and route.is_direct and route.scope == routes.SCOPE_LINK
    )
    interface = record.allocation.config.interface
    return Use(bool(interface.dhcp_default_route), on_link, interface.dhcp_hostname or "")


def can_use(record: DeviceRecord, lease: Lease) -> bool:
    """Whether a lease from the journal suits the device. An older release did not check."""
    return not gateway_fault(lease, lease_use(record))


def _without_duplicate_routes(plan: Plan) -> Plan:
    """The kernel adds the route to each address's prefix, and a route that was asked for takes the
    place of an inherited route to the same destination."""
    connected = {(address.prefix, plan.table) for address in plan.addresses}

    def is_connected(route: Route) -> bool:
        is_plain = route.is_direct and not route.metric
        return is_plain and (route.destination, route.table) in connected

    asked = [route for route in plan.routes if not is_connected(route)]
    taken = connected | {(route.destination, route.table) for route in asked}
    inherited = [
        route for route in plan.inherited_routes if (route.destination, route.table) not in taken
    ]
    return plan._replace(routes=asked, inherited_routes=inherited)


def addresses_of(record: DeviceRecord) -> list[Address]:
    interface = record.allocation.config.interface
    if interface.dhcp:
        return [Address.from_cidr(record.lease.address)] if record.lease else []
    if interface.addresses or interface.addressing == "Unnumbered":
        return [Address.from_cidr(cidr) for cidr in interface.addresses]
    on_host = map(Address, record.snapshot.addresses)
    return [address for address in on_host if address.is_global and not address.is_the_kernels]


def _configured_routes(config: Config) -> Iterator[Route]:
    for route in config.routes:
        yield Route.make(
            route.destination,
            gateway=route.gateway,
            source=route.source,
            scope=route.scope or 0,
            table=route.table or routes.MAIN,
            metric=route.metric,
        )


def _leased_route(destination: str, gateway: str) -> Route:
    is_direct = not gateway or ipaddress.ip_address(gateway).is_unspecified
    return Route.make(
        destination,
        gateway=None if is_direct else gateway,
        scope=routes.SCOPE_LINK if is_direct else 0,
        protocol=routes.PROTO_DHCP,
    )


def _leased_routes(lease: Lease | None) -> Iterator[Route]:
    for destination, gateway in lease.routes if lease else ():
        if destination != ANYWHERE:
            yield _leased_route(destination, gateway)


def _leased_default(record: DeviceRecord) -> Route | None:
    gateway = record.lease.default_gateway if record.lease else ""
    if gateway and record.allocation.config.interface.dhcp_default_route:
        return _leased_route(ANYWHERE, gateway)
    return None


def _inherited_routes(record: DeviceRecord, addresses: list[Address]) -> Iterator[Route]:
    if record.allocation.config.interface.addressing == "Unnumbered":
        return
    ips = {address.ip for address in addresses}
    for route in map(Route, record.snapshot.routes):
        if record.link.index not in route.links:
            continue
        if route.is_the_kernels or not route.is_unicast or route.is_link_local:
            continue
        # A port of one of the host's VRFs has its routes in a table that the pod does not use.
        table = routes.MAIN if record.link.slave_kind == "vrf" else route.table
        own_hops = route.only_through(record.link.index)
        yield own_hops.for_pod(keep_source=route.source in ips, table=table, metric=route.metric)


def _configured_rules(config: Config) -> Iterator[Rule]:
    for rule in config.rules:
        table = rule.table or routes.MAIN
        yield Rule.make(rule.priority or 0, rule.source, rule.destination, table)


def _inherited_rules(record: DeviceRecord, addresses: list[Address]) -> Iterator[Rule]:
    """A rule that names the host's address is rewritten to name the pod's address."""
    on_host = map(Address, record.snapshot.addresses)
    host_ips = [address.ip for address in on_host if address.is_global]
    pod_ips = [address.ip for address in addresses]
    for rule in map(Rule, record.snapshot.rules):
        yield from rule.following(host_ips, pod_ips) if pod_ips != host_ips else [rule]


def _neighbours(record: DeviceRecord) -> Iterator[Neighbour]:
    for neighbour in map(Neighbour, record.snapshot.neighbours):
        if neighbour.is_permanent:
            yield neighbour
    for configured in record.allocation.config.neighbors:
        yield Neighbour.make(configured.destination, configured.hardware_addr)
