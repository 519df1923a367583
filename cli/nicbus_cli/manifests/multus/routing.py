"""From what CNI plugins do to a pod's routes to the config that has the same effect."""

import contextlib
import ipaddress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from nicbus.config.addresses import ANYWHERE, UNSPECIFIED, is_multicast, version_of
from nicbus.config.sections.routes import SCOPE_LINK, TABLE_MAIN
from nicbus.config.sections.source_routing import PRIORITY

JsonObject = dict[str, Any]

PER_NODE = "per node"  # Stands for a gateway that differs by node.
TABLES_PER_NETWORK = 16
# Together these go before eth0's default route, as a CNI plugin's default route does.
HALVES = {4: ("0.0.0.0/1", "128.0.0.0/1"), 6: ("::/1", "8000::/1")}


def omit_empty(**values: object) -> JsonObject:
    return {key: value for key, value in values.items() if value not in (None, "", [], {})}


class Subnet(NamedTuple):
    """A fixed address or a pool's subnet, with the gateway that the IPAM plugin reports for it."""

    cidr: str
    gateway: str = ""
    is_pool: bool = False

    @property
    def version(self) -> int:
        return version_of(self.cidr)

    def has(self, address: str) -> bool:
        with contextlib.suppress(ValueError):
            return ipaddress.ip_address(address) in ipaddress.ip_network(self.cidr, strict=False)
        return False

    def with_first_host_as_gateway(self) -> "Subnet":
        with contextlib.suppress(ValueError, IndexError):  # The check of the config names it.
            first = ipaddress.ip_network(self.cidr, strict=False)[1]
            return self._replace(gateway=self.gateway or str(first))
        return self


class Route(NamedTuple):
    """One of an IPAM plugin's routes."""

    destination: str
    gateway: str = ""
    is_direct: bool = False
    table: int | None = None
    metric: int | None = None

    @property
    def is_plain_default(self) -> bool:
        return self.destination.endswith("/0") and not (self.table or self.metric)


class Sbr(NamedTuple):
    """The sbr plugin's settings."""

    table: int | None
    gateways: list[str]
    keeps_subnets: bool  # In the main table.


def first_gateway(subnets: list[Subnet], version: int) -> str:
    gateways = (subnet.gateway for subnet in subnets if subnet.version == version)
    return next(filter(None, gateways), "")


@dataclass
class Routing:
    """A network's routes. Their gateways depend on the addresses, which a pod may replace."""

    first_table: int  # Of the tables that are this network's own.
    routes: list[Route] = field(default_factory=list)
    bridge_is_gateway: bool = False
    bridge_is_default: bool = False
    in_vrf: bool = False
    sbr: Sbr | None = None

    def with_gateways(self, subnets: list[Subnet]) -> list[Subnet]:
        if not self.bridge_is_gateway:
            return subnets
        return [subnet.with_first_host_as_gateway() for subnet in subnets]

    def multicast_by_gateway(self, subnets: list[Subnet]) -> list[str]:
        """The multicast destinations that a CNI plugin would send to a gateway unasked."""
        return [
            route.destination
            for route in self.routes
            if is_multicast(route.destination)
            and not (route.gateway or route.is_direct)
            and first_gateway(self.with_gateways(subnets), version_of(route.destination))
        ]

    def config(self, subnets: list[Subnet]) -> JsonObject:
        """The config's fields that are about routes, for a pod with these addresses."""
        subnets = self.with_gateways(subnets)
        routes = [_with_next_hop(route, subnets) for route in self._listed(subnets)]
        if self.sbr and self.sbr.table is None:
            by_source = self._by_source(routes, subnets, self.sbr.gateways)
            return by_source if self.sbr.keeps_subnets else by_source | {"subnetRoutes": False}
        rules = [_rule(subnet, self.sbr.table) for subnet in subnets] if self.sbr else []
        if self.in_vrf:
            return omit_empty(routes=list(map(_entry, routes)))
        return _ahead_of_eth0(routes) | omit_empty(rules=rules)

    def _listed(self, subnets: list[Subnet]) -> list[Route]:
        routes = list(self.routes)
        versions = sorted({subnet.version for subnet in subnets}) if self.bridge_is_default else []
        for anywhere in (ANYWHERE[version] for version in versions):
            if all(route.destination != anywhere for route in routes):
                routes.append(Route(anywhere))
        return routes

    def _by_source(
        self, routes: list[Route], subnets: list[Subnet], named: list[str]
    ) -> JsonObject:
        """sbr takes the link's routes out of the main table, and gives each address a table."""
        instead = {version_of(gateway): gateway for gateway in named}
        subnets = [
            subnet._replace(gateway=instead.get(subnet.version, subnet.gateway))
            for subnet in subnets
        ]
        apart = [route for route in routes if route.table]
        moved = [route for route in routes if not route.table]
        ways_out = {(subnet.version, subnet.gateway) for subnet in subnets}
        if len(ways_out) > len(dict(ways_out)) and all(way[1] != PER_NODE for way in ways_out):
            rules = []
            for table, subnet in enumerate(subnets, start=self.first_table):
                rules.append(_rule(subnet, table))
                apart += (route._replace(table=table) for route in _table_of(subnet, moved))
            return {"routes": list(map(_entry, apart)), "rules": rules}
        # sourceRouting knows a pool's gateway, and copies routes from a table that no rule names.
        fixed = {subnet.version: subnet.gateway for subnet in subnets if not subnet.is_pool}
        for version, gateway in (fixed | instead).items():
            if gateway and all(route.destination != ANYWHERE[version] for route in moved):
                moved.append(Route(ANYWHERE[version], gateway))
        apart += (route._replace(table=self.first_table) for route in moved)
        # What a pod's own addresses or a lease will bring is not known here.
        may_lack_gateway = not (subnets and all(subnet.gateway for subnet in subnets))
        return {"sourceRouting": True} | omit_empty(
            sourceFallback=may_lack_gateway or None, routes=list(map(_entry, apart))
        )


def _with_next_hop(route: Route, subnets: list[Subnet]) -> Route:
    """A route with no `gw` takes its family's first gateway. With none, it is on the link."""
    route = route._replace(table=None if route.table == TABLE_MAIN else route.table)
    if route.gateway in UNSPECIFIED:
        return route._replace(gateway="")
    if route.gateway or route.is_direct or is_multicast(route.destination):
        return route
    return route._replace(gateway=first_gateway(subnets, version_of(route.destination)))


def _ahead_of_eth0(routes: list[Route]) -> JsonObject:
    """A CNI plugin puts each default route before those that the pod has, so the last one wins."""
    defaults = {version_of(route.destination): route for route in routes if route.is_plain_default}
    others = [route for route in routes if not route.is_plain_default]
    gateways = []
    for version, route in sorted(defaults.items()):
        if route.gateway and route.gateway != PER_NODE:
            gateways.append(route.gateway)
        elif route.gateway or version == 4:
            others += (route._replace(destination=half) for half in HALVES[version])
        else:
            others.append(route)  # In IPv6 one with no gateway stays behind eth0's.
    return omit_empty(defaultRoute=gateways, routes=list(map(_entry, others)))


def _table_of(subnet: Subnet, routes: list[Route]) -> list[Route]:
    """The routes that sbr gives one address."""
    own = [
        route
        for route in routes
        if version_of(route.destination) == subnet.version
        and (not route.gateway or subnet.has(route.gateway))
    ]
    anywhere = ANYWHERE[subnet.version]
    if subnet.gateway and all(route.destination != anywhere for route in own):
        own.append(Route(anywhere, subnet.gateway))
    with contextlib.suppress(ValueError):
        own.insert(0, Route(str(ipaddress.ip_network(subnet.cidr, strict=False))))
    return own


def _rule(subnet: Subnet, table: int | None) -> JsonObject:
    host = f"{subnet.cidr.partition('/')[0]}/{32 if subnet.version == 4 else 128}"
    return {"priority": PRIORITY, "source": subnet.cidr if subnet.is_pool else host, "table": table}


def _entry(route: Route) -> JsonObject:
    return {"destination": route.destination} | omit_empty(
        gateway=None if route.gateway == PER_NODE else route.gateway,
        scope=None if route.gateway else SCOPE_LINK,
        table=route.table,
        metric=route.metric,
    )
