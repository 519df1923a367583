"""`routes`: the routes through the interface."""

from collections.abc import Iterator, Sequence
from ipaddress import ip_network
from typing import Annotated

from msgspec.structs import replace

from nicbus.config import lists, value_types
from nicbus.config.addresses import UNSPECIFIED, contains, is_multicast, version_of
from nicbus.config.faults import ABSENT, Fault
from nicbus.config.fields import Synonyms
from nicbus.config.forms import MAX_ITEMS, MAX_U32, Choice, ListOf, Object, Whole
from nicbus.config.sections.ipam import ranges_of
from nicbus.config.sections.ranges import GATEWAY_SYNONYMS
from nicbus.config.sections.vrf import VRF
from nicbus.config.setting import Layers, Override, S, Section, Setting

SCOPE_LINK = 253
TABLE_MAIN = 254

DESTINATION_SYNONYMS = Synonyms("dst", "dest", "to", "ip", "ipaddress", "address", "cidr")
SOURCE_SYNONYMS = Synonyms("src", "from", "prefsrc")

_SCOPE = Choice(
    0,
    SCOPE_LINK,
    aliases={"universe": 0, "global": 0, "link": SCOPE_LINK},
    remedy="use 0 (universe) or 253 (link)",
)


class Route(Section, frozen=True):
    destination: Annotated[
        str, value_types.PREFIX, "The prefix; host bits are masked", DESTINATION_SYNONYMS
    ]
    #: @field routes[].gateway: It is required unless a range of that family has a gateway, `scope`
    #: is 253, or the destination is multicast or broadcast.
    gateway: Annotated[
        str | None, value_types.IP, "The next hop; by default an IPAM range's", GATEWAY_SYNONYMS
    ] = None
    source: Annotated[
        str | None, value_types.IP, "The preferred source address", SOURCE_SYNONYMS
    ] = None
    scope: Annotated[int | None, _SCOPE, "0 is universe, 253 is link"] = None
    #: @field routes[].table: A VRF overrides it.
    table: Annotated[
        int | None, Whole(0, MAX_U32), "The table; 0 is the main one", Synonyms("lookup")
    ] = None
    metric: Annotated[
        int | None,
        Whole(0, MAX_U32),
        "Of equal routes, the lowest metric wins",
        Synonyms("priority"),
    ] = None

    @property
    def table_id(self) -> int:
        return self.table or TABLE_MAIN

    @property
    def may_be_direct(self) -> bool:
        """With no gateway of its own it is on the link. By one, only that router hears a group."""
        return self.scope == SCOPE_LINK or is_multicast(self.destination)


def _identity(route: Route) -> tuple[str, int, int]:
    return route.destination, route.table_id, route.metric or 0


def next_hop(route: Route, config: Section) -> str | None:
    """The route's gateway. With none, that of the config's first range of the route's family."""
    if route.gateway or route.may_be_direct:
        return route.gateway
    for source in ranges_of(config):
        if source.gateway and version_of(source.gateway) == version_of(route.destination):
            return source.gateway
    return None


def family_faults(field: str, address: str | None, destination: str | None) -> Iterator[Fault]:
    if address and destination and version_of(address) != version_of(destination):
        yield Fault(field, address, f"use IPv{version_of(destination)}, like {destination}")


def detours(layers: Layers, class_field: str, guarded: Sequence[Route]) -> Iterator[Override]:
    """The claim's routes that send a destination of a guarded route another way."""
    merged = layers.merged
    covered = [(class_route, ip_network(class_route.destination)) for class_route in guarded]
    for index, route in enumerate(ROUTES.of(layers.of_claim)):
        if route in ROUTES.of(layers.final):
            continue
        prefix, hop = ip_network(route.destination), next_hop(route, merged)
        for class_route, class_prefix in covered:
            is_in_table = VRF.of(merged) or route.table_id == class_route.table_id
            if not (is_in_table and contains(class_prefix, prefix)):
                continue
            changes_source = (
                _identity(route) == _identity(class_route) and route.source != class_route.source
            )
            if changes_source or hop != next_hop(class_route, merged):
                where = f"{class_field}, for {class_route.destination}"
                yield Override(f"routes[{index}].destination", route.destination, where)


def _normalized(route: Route, config: Section) -> Route:
    """The route with its next hop, and with None for each way of saying "the usual"."""
    gateway = None if route.gateway in UNSPECIFIED else next_hop(route, config)
    return replace(
        route,
        gateway=gateway,
        source=None if route.source in UNSPECIFIED else route.source,
        scope=(route.scope or None) if gateway else SCOPE_LINK,
        table=route.table or None,
        metric=route.metric or None,
    )


class _Routes(Setting[tuple[Route, ...]]):
    must_equal_class = False

    def layer_faults(self, layer: Section, merged: Section) -> Iterator[Fault]:
        sources = ranges_of(merged)
        if any(source.from_link or source.gateway_index is not None for source in sources):
            return  # The gateway is known only on a node.
        for index, route in enumerate(self.of(layer)):
            if not route.may_be_direct and not next_hop(route, merged):
                remedy = "give the next hop's IP address, or scope: 253 for a route on the link"
                yield Fault(f"routes[{index}].gateway", ABSENT, remedy)

    def conflicts(self, config: Section) -> Iterator[Fault]:
        for index, route in enumerate(self.of(config)):
            yield from family_faults(f"routes[{index}].gateway", route.gateway, route.destination)
            yield from family_faults(f"routes[{index}].source", route.source, route.destination)

    def with_defaults(self, config: S) -> S:
        routes = (_normalized(route, config) for route in self.of(config))
        return self.replaced(config, lists.first_of_each(routes, _identity))

    def overrides(self, layers: Layers) -> Iterator[Override]:
        """A claim may add routes, but none that sends a class's destination another way."""
        if not (class_routes := self.of(layers.final)):
            return
        yield from detours(layers, self.path, class_routes)
        if (vrf := VRF.of(layers.of_claim)) and not VRF.of(layers.final):
            yield Override("interface.vrf.name", vrf.name, "routes, which a VRF would move")


#: @field routes: They may be in any order. A route that equals one that the pod has, such as its
#: default route, is added behind it: use `defaultRoute` to replace that. Of two routes with the
#: same destination, table and metric in a config, the first counts.
ROUTES = _Routes(
    "routes",
    ListOf(Object(Route), MAX_ITEMS, lists.update_by(_identity)),
    "Routes through the interface",
)
