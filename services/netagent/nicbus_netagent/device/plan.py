"""The plan: the addresses, routes, rules and neighbours that a link gets in its pod."""

import ipaddress
import itertools
from typing import NamedTuple

from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel.addresses import Address
from nicbus_netagent.kernel.neighbours import Neighbour
from nicbus_netagent.kernel.routes import MAIN, Route
from nicbus_netagent.kernel.rules import Rule

# For IPv6 default routes. CNI plugins add eth0's with the kernel's usual metric, 1024.
METRIC_BEFORE_ETH0, METRIC_BEHIND_ETH0 = 64, 2048


class Plan(NamedTuple):
    addresses: list[Address]
    routes: list[Route]  # From the config and the lease. The attach fails if one is refused.
    inherited_routes: list[Route]  # From the host. One that the kernel refuses is left out.
    rules: list[Rule]
    neighbours: list[Neighbour]
    leased_default: Route | None = None  # Goes before the pod's own default route.
    chosen_defaults: tuple[Route, ...] = ()  # Those of `routes` that do so too.
    table: int = MAIN  # Where the kernel puts the route to each address's prefix.
    egress_bps: int = 0  # 0 is no limit.

    @property
    def required_routes(self) -> list[Route]:
        return [*self.routes, *filter(None, [self.leased_default])]

    @property
    def first_routes(self) -> list[Route]:
        """The routes that go before any that the pod has to the same destination."""
        return [*self.chosen_defaults, *filter(None, [self.leased_default])]


def gateways(record: DeviceRecord, plan: Plan) -> list[str]:
    """The routers that the link reaches directly: its ranges', its lease's and its routes'."""
    ipam = record.allocation.config.ipam
    planned = (*plan.routes, *plan.inherited_routes)
    named: list[str | bytes | None] = [pool.gateway for pool in ipam.ranges] if ipam else []
    named += (route.gateway for route in plan.chosen_defaults)
    named.append(record.lease.default_gateway if record.lease else None)
    named += (route.gateway for route in planned if route.is_default)
    named += dict.fromkeys(route.gateway for route in planned)
    versions = {address.ip.version for address in plan.addresses}
    ips = [
        ip
        for ip in map(ipaddress.ip_address, filter(None, named))
        if ip.version in versions and not ip.is_unspecified
    ]
    # A link may have any number of routes, so they are read only while a router is not yet reached.
    unreached = {ip for ip in ips if not (ip.version == 6 and ip.is_link_local)}
    prefixes = itertools.chain(
        (address.prefix for address in plan.addresses if address.prefix),
        (route.destination for route in planned if route.is_direct),
    )
    while unreached and (prefix := next(prefixes, None)):
        network = ipaddress.ip_network(prefix)
        unreached = {ip for ip in unreached if ip not in network}
    return [str(ip) for ip in dict.fromkeys(ips) if ip not in unreached]
