"""Checks between fields, and the defaults. Whatever needs the device is left to netagent."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from ipaddress import ip_address, ip_network
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from nicbus.config import ranges
from nicbus.config.faults import ABSENT, ConfigError, Fault, child
from nicbus.config.fields import fields_of
from nicbus.config.forms import ListOf, Object, Switches, Variables, either
from nicbus.config.merge import IDENTITY
from nicbus.config.model import Config, Interface
from nicbus.config.sections.ipam import Ipam
from nicbus.config.sections.ipvlan import Ipvlan
from nicbus.config.sections.link_type import InterfaceType
from nicbus.config.sections.macvlan import Macvlan
from nicbus.config.sections.rdma import SHARED_RDMA_DEVICE
from nicbus.config.sections.routes import SCOPE_LINK, TABLE_MAIN, Route
from nicbus.config.sections.vrf import Vrf

T = TypeVar("T")

UNSPECIFIED = ("0.0.0.0", "::")
TYPE_OF_BLOCK: dict[str, InterfaceType] = {
    "macvlan": "Macvlan",
    "ipvlan": "IPVLAN",
    "bridge": "Bridge",
}


def finish(config: Config) -> Config:
    """Check the fully merged config and fill in its defaults, or raise ConfigError."""
    if faults := [*_over_limits(config, ""), *conflicts(config), *_incomplete(config)]:
        raise ConfigError(faults)
    routes = (_plain_route(route, config.ipam) for route in config.routes)
    rules = (
        replace(rule, priority=rule.priority or 0, table=rule.table or TABLE_MAIN)
        for rule in config.rules
    )
    return replace(
        config,
        interface=_with_defaults(config.interface),
        routes=_first_of_each(routes, IDENTITY["routes"]),
        rules=tuple(dict.fromkeys(rules)),
        neighbors=_first_of_each(config.neighbors, IDENTITY["neighbors"]),
    )


def conflicts(config: Config) -> Iterator[Fault]:
    """Fields that contradict each other, in one layer or several. Skips text that is empty."""
    yield from _addressing_conflicts(config)
    yield from _type_conflicts(config)
    yield from _routing_conflicts(config)
    yield from _default_route_conflicts(config)
    for index, source in enumerate(config.ipam.ranges if config.ipam else ()):
        yield from ranges.conflicts(source, f"ipam.ranges[{index}]")
        if config.ipam and config.ipam.sticky and (source.per_node_prefix or source.from_link):
            remedy = f"leave it out, as ipam.ranges[{index}] gives each node its own subnet"
            yield Fault("ipam.sticky", True, remedy)
    if (vf := config.vf) and vf.max_tx_rate and (vf.min_tx_rate or 0) > vf.max_tx_rate:
        yield Fault("vf.minTxRate", vf.min_tx_rate, f"use at most vf.maxTxRate ({vf.max_tx_rate})")


def vrf_table(name: str) -> int:
    """1000 plus the name's 32-bit FNV-1a mod 1000, so that links naming one VRF share a table."""
    digest = 0x811C9DC5
    for byte in name.encode():
        digest = (digest ^ byte) * 0x01000193 & 0xFFFFFFFF
    return 1000 + digest % 1000


def next_hop(route: Route, ipam: Ipam | None) -> str | None:
    """The route's gateway or, unless it is on the link, that of the first range of its family."""
    if route.gateway or route.scope == SCOPE_LINK or not ipam:
        return route.gateway
    gateways = (source.gateway for source in ipam.ranges if source.gateway)
    return next((one for one in gateways if (":" in one) == (":" in route.destination)), None)


def uses_dhcp(link: Interface) -> bool:
    return bool(link.dhcp) or link.addressing == "DHCP"


def type_of(link: Interface) -> InterfaceType | None:
    implied = (kind for key, kind in TYPE_OF_BLOCK.items() if getattr(link, key))
    return link.type or next(implied, "VLAN" if link.vlan else None)


def _addressing_conflicts(config: Config) -> Iterator[Fault]:
    link = config.interface
    if link.addressing and link.dhcp is not None and link.dhcp != (link.addressing == "DHCP"):
        remedy = f"leave it out, as interface.addressing is {link.addressing}"
        yield Fault("interface.dhcp", link.dhcp, remedy)
    if link.dhcp:
        remedy = "leave it out, or set interface.dhcp to false"
    elif link.addressing in ("DHCP", "Unnumbered"):
        remedy = f"leave it out, or change interface.addressing from {link.addressing} to Static"
    else:
        return
    if link.addresses:
        yield Fault("interface.addresses", link.addresses, remedy)
    if config.ipam and config.ipam.ranges:
        yield Fault("ipam.ranges", config.ipam.ranges, remedy)


def _type_conflicts(config: Config) -> Iterator[Fault]:
    link = config.interface
    kind = type_of(link)
    for key, needed in TYPE_OF_BLOCK.items():
        if (settings := getattr(link, key)) and kind != needed:
            remedy = f"leave it out, as it needs interface.type {needed} and the type is {kind}"
            yield Fault(f"interface.{key}", settings, remedy)
    if kind == "IPVLAN":
        remedy = "an IPVLAN child has its parent's MAC, so leave it out or use type Macvlan"
        if link.hardware_addr:
            yield Fault("interface.hardwareAddr", link.hardware_addr, remedy)
        if link.dhcp:
            yield Fault("interface.dhcp", True, remedy)
        if link.addressing == "DHCP":
            yield Fault("interface.addressing", "DHCP", remedy)
        if link.bond:
            yield Fault("interface.bond", link.bond, remedy)
    if link.vlan and kind == "Passthrough":
        remedy = "use type VLAN, Macvlan, IPVLAN or Bridge with it; for a VF use vf.vlan instead"
        yield Fault("interface.vlan", link.vlan, remedy)
    if link.bond and link.bond.name in {link.name, link.vrf and link.vrf.name} - {""}:
        remedy = "use a name other than its port's interface.name and its VRF's"
        yield Fault("interface.bond.name", link.bond.name, remedy)
    if config.rdma and config.rdma.tos is not None and kind not in (None, "Passthrough"):
        yield Fault("rdma.tos", config.rdma.tos, SHARED_RDMA_DEVICE)
    if config.vf and kind not in (None, "Passthrough"):
        remedy = f"VF settings need interface.type Passthrough, so leave them out for {kind}"
        yield Fault("vf", config.vf, remedy)


def _routing_conflicts(config: Config) -> Iterator[Fault]:
    if vrf := config.interface.vrf:
        if config.rules:
            yield Fault("rules", config.rules, "leave them out, or leave out interface.vrf")
        if config.source_routing:
            yield Fault("sourceRouting", True, "leave it out, as interface.vrf does the same")
        if vrf.name == config.interface.name:
            yield Fault("interface.vrf.name", vrf.name, "use a name other than interface.name")
    for index, route in enumerate(config.routes):
        yield from _same_family(f"routes[{index}].gateway", route.gateway, route.destination)
        yield from _same_family(f"routes[{index}].source", route.source, route.destination)
    for index, rule in enumerate(config.rules):
        yield from _same_family(f"rules[{index}].source", rule.source, rule.destination)


def _default_route_conflicts(config: Config) -> Iterator[Fault]:
    gateways, link = tuple(filter(None, config.default_route or ())), config.interface
    if not gateways:
        return
    if len({":" in one for one in gateways}) < len(gateways) or set(gateways) & set(UNSPECIFIED):
        yield Fault("defaultRoute", gateways, "give a router's address for IPv4, IPv6 or each")
    if link.vrf:
        remedy = "a VRF has a table of its own, so give it a route to 0.0.0.0/0 or ::/0 instead"
        yield Fault("defaultRoute", gateways, remedy)
    if link.dhcp_default_route and any(":" not in one for one in gateways):
        yield Fault("defaultRoute", gateways, "leave it out, or interface.dhcpDefaultRoute")


def idle_default_routes(config: Config) -> Iterator[Fault]:
    """Routes that are valid, but sit behind eth0's and so carry nothing."""
    taken = {":" in one for one in config.default_route or ()}
    is_used = config.interface.vrf or config.source_routing
    for index, route in enumerate(() if is_used else config.routes):
        is_main = route.table in (None, 0, TABLE_MAIN) and not route.metric
        if route.destination.endswith("/0") and is_main and (":" in route.destination) not in taken:
            gateway = next_hop(route, config.ipam) or "GATEWAY"
            remedy = (
                "the pod's own default route goes before it. To make this interface the default, "
                f"use defaultRoute: [{gateway}]"
            )
            yield Fault(f"routes[{index}].destination", route.destination, remedy)


def unreachable_gateways(config: Config) -> Iterator[Fault]:
    """Of a config that gives all of a family's addresses: the kernel would refuse the route."""
    sources = config.ipam.ranges if config.ipam else ()
    if uses_dhcp(config.interface) or config.profile or any(one.from_link for one in sources):
        return
    own = [
        ip_network(one, strict=False)
        for one in (*config.interface.addresses, *(s.subnet for s in sources))
    ]
    direct = [
        ip_network(one.destination) for one in config.routes if not next_hop(one, config.ipam)
    ]
    named = [(f"routes[{index}].gateway", one.gateway) for index, one in enumerate(config.routes)]
    for field, text in (*named, *(("defaultRoute", one) for one in config.default_route or ())):
        ip = ip_address(text or "::")
        subnets = [str(one) for one in own if one.version == ip.version]
        is_exempt = ip.is_unspecified or (ip.version == 6 and ip.is_link_local)
        if subnets and not is_exempt and not any(ip in one for one in (*own, *direct)):
            remedy = f"use one in {either(subnets[:3])}, or add a route of scope 253 to it"
            yield Fault(field, text, remedy)


def _same_family(field: str, value: str | None, other: str | None) -> Iterator[Fault]:
    if value and other and (":" in value) != (":" in other):
        yield Fault(field, value, f"use {'IPv6' if ':' in other else 'IPv4'}, like {other}")


def _incomplete(config: Config) -> Iterator[Fault]:
    """Fields that need another, which any layer could have given."""
    link = config.interface
    if link.dhcp_default_route and not uses_dhcp(link):
        yield Fault("interface.dhcpDefaultRoute", True, "leave it out, or set interface.dhcp: true")
    if link.addressing == "Unnumbered" and config.verify:
        for key in sorted(set(config.verify.checks) - {"minSpeed"}):
            yield Fault(f"verify.{key}", True, "leave it out, as a ping needs an address")
    if (link.vlan or link.type == "VLAN") and not link.vlan_id:
        yield Fault("interface.vlan.id", ABSENT, "give the VLAN's id, in the DeviceClass")
    if link.bond and link.bond.lacp_rate == "fast" and link.bond.mode != "802.3ad":
        yield Fault("interface.bond.lacpRate", "fast", "leave it out, or use mode 802.3ad")
    if config.ipam and not config.ipam.ranges and not (uses_dhcp(link) or link.addressing):
        said = {"sticky": config.ipam.sticky, "allowRequests": config.ipam.allow_requests}
        for key in filter(said.get, said):
            yield Fault(f"ipam.{key}", True, "leave it out, or give ipam.ranges too")
    if config.vf and config.vf.qos and config.vf.vlan is None:
        yield Fault("vf.qos", config.vf.qos, "leave it out, or give vf.vlan too")


def _over_limits(section: msgspec.Struct, path: str) -> Iterator[Fault]:
    for key, field in fields_of(type(section)).items():
        value = getattr(section, field.attribute)
        match field.form:
            case Object() if value is not None:
                yield from _over_limits(value, child(path, key))
            case ListOf(limit=limit) | Switches(limit=limit) | Variables(limit=limit) if (
                len(value or ()) > limit
            ):
                remedy = f"use at most {limit} items in all the merged configs together"
                yield Fault(child(path, key), value, remedy)


def _with_defaults(link: Interface) -> Interface:
    link = replace(link, type=type_of(link), addresses=tuple(dict.fromkeys(link.addresses)))
    if uses_dhcp(link):
        link = replace(link, dhcp=True, addressing="DHCP")
    if link.type == "Macvlan":
        link = replace(link, macvlan=Macvlan(mode=(link.macvlan or Macvlan()).mode or "bridge"))
    if link.type == "IPVLAN":
        said = link.ipvlan or Ipvlan()
        link = replace(link, ipvlan=Ipvlan(mode=said.mode or "l2", flag=said.flag or "bridge"))
    if bond := link.bond:
        miimon = 100 if bond.miimon is None else bond.miimon
        link = replace(link, bond=replace(bond, mode=bond.mode or "active-backup", miimon=miimon))
    if link.vrf and link.vrf.table is None:
        link = replace(link, vrf=Vrf(name=link.vrf.name, table=vrf_table(link.vrf.name)))
    return link


def _plain_route(route: Route, ipam: Ipam | None) -> Route:
    """The route with None for each way of saying "the usual"."""
    gateway = None if route.gateway in UNSPECIFIED else next_hop(route, ipam)
    return replace(
        route,
        gateway=gateway,
        source=None if route.source in UNSPECIFIED else route.source,
        scope=(route.scope or None) if gateway else SCOPE_LINK,
        table=route.table or None,
        metric=route.metric or None,
    )


def _first_of_each(items: Iterable[T], identity: Callable[[T], Hashable]) -> tuple[T, ...]:
    # The kernel would take the first and answer "exists" to the rest.
    kept: dict[Hashable, T] = {}
    for item in items:
        kept.setdefault(identity(item), item)
    return tuple(kept.values())
