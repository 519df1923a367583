"""`sourceRouting`: a table with the link's routes, and rules that send its own traffic there.

With `subnetRoutes: false`, no other traffic finds the link's subnets.
"""

import socket
from collections.abc import Sequence

from nicbus.bus.claim_messages import Allocation
from nicbus.config.sections.source_routing import FIRST_TABLE, PRIORITY
from nicbus_netagent.device.plan import Plan, gateways
from nicbus_netagent.device.settings.protocol import PodLink, Setting
from nicbus_netagent.device.steps import step
from nicbus_netagent.journal.records import PodInterface
from nicbus_netagent.kernel import entries, routes, rules
from nicbus_netagent.kernel.addresses import Address
from nicbus_netagent.kernel.netlink import Netlink
from nicbus_netagent.kernel.routes import Route
from nicbus_netagent.kernel.rules import Rule

_ANYWHERE = {socket.AF_INET: "0.0.0.0/0", socket.AF_INET6: "::/0"}


class SourceRouting(Setting):
    def is_used(self, allocation: Allocation) -> bool:
        return bool(allocation.config.source_routing)

    def after_routes(self, link: PodLink) -> None:
        routers = gateways(link.record, link.plan)
        if falls_back := bool(link.record.allocation.config.source_fallback):
            routers = [router for router in routers if router in _default_gateways(link)]
        # When a lease changes, these have already left the main table.
        is_hidden = link.record.allocation.config.subnet_routes is False
        hidden = _subnet_routes(link.plan) if is_hidden else []
        with step("make the table and rules of sourceRouting"):
            interface = link.interface.addressed
            addresses, rtnl = link.plan.addresses, link.pod.route
            route_by_source(rtnl, interface, addresses, routers, hidden, falls_back=falls_back)


def _default_gateways(link: PodLink) -> set[str | None]:
    """Those of its ranges and its lease, unlike a router that only some route goes by."""
    ipam, lease = link.record.allocation.config.ipam, link.record.lease
    named = {pool.gateway for pool in ipam.ranges} if ipam else set()
    return named | {lease.default_gateway if lease else None}


class NoSubnetRoutes(Setting):
    def is_used(self, allocation: Allocation) -> bool:
        return allocation.config.subnet_routes is False

    def after_routes(self, link: PodLink) -> None:
        destinations = {route.destination for route in _subnet_routes(link.plan)}
        with step("take its subnets out of the main table"):
            for route in routes.read(link.pod.route, link.interface.addressed.index):
                is_implied = route.protocol in (routes.PROTO_KERNEL, routes.PROTO_DHCP)
                if is_implied and route.table == routes.MAIN and route.destination in destinations:
                    route.remove(link.pod.route)


def _subnet_routes(plan: Plan) -> list[Route]:
    """The routes that come with the link's addresses and its lease, but for a default route."""
    prefixes = (own.prefix for own in plan.addresses if own.prefix and own.is_global)
    leased = (route for route in plan.routes if route.protocol == routes.PROTO_DHCP)
    return [
        *(Route.make(prefix, scope=routes.SCOPE_LINK) for prefix in prefixes),
        *(route for route in leased if not route.is_default),
    ]


def route_by_source(
    rtnl: Netlink,
    interface: PodInterface,
    addresses: Sequence[Address],
    routers: Sequence[str],
    hidden: Sequence[Route] = (),
    *,
    falls_back: bool = False,
) -> None:
    """Make the table and the rules afresh, from `hidden` and the routes that the link has now."""
    table, index = FIRST_TABLE + interface.index, interface.index
    present = routes.read(rtnl, index)
    for rule in rules.read(rtnl):
        if (rule.table, rule.priority) == (table, PRIORITY):
            rule.remove(rtnl)
    for route in present:
        if route.table == table:
            route.remove(rtnl)
    copies = _copies_by_destination([*present, *hidden], index, table)
    for family, anywhere in _ANYWHERE.items():
        if not (ips := [str(address.ip) for address in addresses if address.family == family]):
            continue
        gateway = next((ip for ip in routers if entries.family_of(ip) == family), None)
        if gateway:
            copies.setdefault(anywhere, Route.make(anywhere, gateway=gateway, table=table))
        elif not falls_back:  # Everything counts as on the link, so that nothing leaves by another.
            copies.setdefault(anywhere, Route.make(anywhere, scope=routes.SCOPE_LINK, table=table))
        bound = Rule.for_bound_sockets(PRIORITY, family, interface.name, table)
        for rule in (*(Rule.make(PRIORITY, ip, None, table) for ip in ips), bound):
            rule.give(rtnl, interface.name, interface.name)
    failed = routes.add_in_any_order(list(copies.values()), lambda copy: copy.give(rtnl, index))
    routes.raise_failures(failed)


def _copies_by_destination(present: Sequence[Route], index: int, table: int) -> dict[str, Route]:
    """Of two routes to one destination, the main table's is copied, and then the lower metric."""
    left_out = (table, routes.LOCAL)
    usable = (route for route in present if route.is_unicast and route.table not in left_out)
    copies: dict[str, Route] = {}
    for route in sorted(usable, key=lambda route: (route.table != routes.MAIN, route.metric)):
        copy = route.only_through(index).for_pod(keep_source=True, table=table, metric=0)
        copies.setdefault(route.destination, copy)
    return copies
