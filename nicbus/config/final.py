"""A class's config is final: what a claim may not say over it, directly or by a detour."""

from collections.abc import Iterator, Sequence
from ipaddress import ip_network
from typing import NamedTuple

from nicbus.config import check, offloads
from nicbus.config.faults import Fault
from nicbus.config.merge import IDENTITY, merge
from nicbus.config.model import Config, Interface
from nicbus.config.sections.routes import TABLE_MAIN, Route
from nicbus.config.sections.rules import Rule
from nicbus.config.tenants import stated
from nicbus.networks import reserved, routing

_WAY_OUT = "`final: false` in the DeviceClass's config allows it"
# Lists that are compared item by item, and fields that have several spellings.
_COMPARED_APART = (
    *("routes", "rules", "neighbors", "interface.addresses"),
    *("interface.dhcp", "interface.addressing", "interface.type"),
)
_STRICT_ARP = {"interface.arpIgnore": ("1", "2", "8"), "interface.arpAnnounce": ("2",)}
_FIELD_OF_SYSCTL = {
    "forwarding": "interface.forwarding",
    "force_forwarding": "interface.forwarding",
    "arp_ignore": "interface.arpIgnore",
    "arp_announce": "interface.arpAnnounce",
    "accept_ra": "interface.acceptRA",
    "autoconf": "interface.acceptRA",
    "mtu": "interface.mtu",
}
_SYSCTL = "interface.sysctls."
_FEATURE = "ethtool.features."
_SOURCE_ROUTING = Rule(priority=32000, table=10000)  # Stands for the rules that netagent makes.


class _Override(NamedTuple):
    field: str  # The claim's.
    value: object
    class_field: str


def overrides(class_layers: Sequence[Config], of_claim: Config) -> Iterator[Fault]:
    """The claim's fields that change what a final config of the class says."""
    fixed = merge(*(layer for layer in class_layers if layer.final is not False))
    of_class = merge(*class_layers)
    if not any(layer.final is False for layer in class_layers):
        yield from _unguarded(of_class, of_claim)
    if fixed == Config() or of_claim == Config():
        return
    merged = merge(of_class, of_claim)
    changes = (
        *_values(fixed, of_class, of_claim),
        *_other_spellings(fixed, of_claim),
        *_type(fixed.interface, of_claim.interface),
        *_addressing(fixed, of_claim),
        *_routes(fixed, of_claim, merged),
        *_default_route(fixed, of_claim, merged),
        *_rules(fixed, of_claim),
        *_neighbors(fixed, of_claim),
    )
    for field, value, class_field in {change.field: change for change in changes}.values():
        rule = f"the DeviceClass's config is final and sets {class_field}"
        yield Fault(field, value, f"leave it out, as {rule}; {_WAY_OUT}")


def _unguarded(of_class: Config, of_claim: Config) -> Iterator[Fault]:
    """Settings with which a pod could take another host's address. Only a class may choose them."""
    granted = dict(stated(of_class))
    for path, value in stated(of_claim):
        if path in granted:
            continue
        if path == "ipam.conflictDetection" and value is False:
            rule = "only a DeviceClass may turn off the probe for an address's owner"
        elif path.startswith(_SYSCTL) and ".proxy_arp" in path and value not in ("", "0"):
            rule = "only a DeviceClass may let a pod answer for other hosts' addresses"
        else:
            continue
        yield Fault(path, value, f"leave it out, as {rule}; {_WAY_OUT}")


def loose_arp(class_layers: Sequence[Config], of_claim: Config) -> Iterator[Fault]:
    """Settings with which a child would speak for the addresses of its pod's other links."""
    if any(layer.final is False for layer in class_layers):
        return
    granted = dict(stated(merge(*class_layers)))
    for path, value in stated(of_claim):
        field = _FIELD_OF_SYSCTL.get(path.rpartition(".")[2]) if path.startswith(_SYSCTL) else path
        strict = _STRICT_ARP.get(field or "")
        if strict and str(value) not in ("", *strict) and path not in granted:
            rule = "only a DeviceClass may let a child answer for other links' addresses"
            yield Fault(path, value, f"use {strict[0]} or leave it out, as {rule}; {_WAY_OUT}")


def _values(fixed: Config, of_class: Config, of_claim: Config) -> Iterator[_Override]:
    final_paths, current = dict(stated(fixed)), dict(stated(of_class))
    for path, value in stated(of_claim):
        is_fixed = path in final_paths and path not in _COMPARED_APART
        if is_fixed and value != current.get(path, value):
            yield _Override(path, value, path)


def _other_spellings(fixed: Config, of_claim: Config) -> Iterator[_Override]:
    """A sysctl for a field, a field for a sysctl, and one ethtool name for another."""
    final_values = dict(stated(fixed))
    for path, value in stated(of_claim):
        if path in final_values:
            continue
        for class_path, class_value in final_values.items():
            if path.startswith(_FEATURE) and class_path.startswith(_FEATURE):
                names = path.removeprefix(_FEATURE), class_path.removeprefix(_FEATURE)
                differs = value != class_value and offloads.overlap(*names)
            else:
                differs = _contradicts(path, value, class_path, class_value) or _contradicts(
                    class_path, class_value, path, value
                )
            if differs:
                yield _Override(path, value, class_path)


def _contradicts(sysctl: str, text: object, field: str, value: object) -> bool:
    if not sysctl.startswith(_SYSCTL) or _FIELD_OF_SYSCTL.get(sysctl.rpartition(".")[2]) != field:
        return False
    return (text != "0") != value if isinstance(value, bool) else text != str(value)


def _type(fixed: Interface, own: Interface) -> Iterator[_Override]:
    blocks = [key for key in check.TYPE_OF_BLOCK if getattr(fixed, key)]
    if not (fixed.type or blocks) or check.type_of(own) in (None, check.type_of(fixed)):
        return
    key = next(key for key in ("type", *check.TYPE_OF_BLOCK) if getattr(own, key))
    class_key = "type" if fixed.type else blocks[0]
    yield _Override(f"interface.{key}", getattr(own, key), f"interface.{class_key}")


def _modes(config: Config) -> Iterator[tuple[str, object, set[str]]]:
    """Each field that says where the addresses come from, and the modes that agree with it."""
    link = config.interface
    if link.dhcp is not None:
        yield "interface.dhcp", link.dhcp, {"DHCP"} if link.dhcp else {"Static", "Unnumbered"}
    if link.addressing:
        yield "interface.addressing", link.addressing, {link.addressing}
    if link.dhcp_default_route:
        yield "interface.dhcpDefaultRoute", True, {"DHCP"}
    for field, value in _sources(config):
        yield field, value, {"Static"}


def _sources(config: Config) -> Iterator[tuple[str, object]]:
    if config.interface.addresses:
        yield "interface.addresses", config.interface.addresses
    if config.ipam and config.ipam.ranges:
        yield "ipam.ranges", config.ipam.ranges


def _addressing(fixed: Config, of_claim: Config) -> Iterator[_Override]:
    """Addresses are one choice: a claim adds none to its class's, from any source."""
    link = fixed.interface
    for field, value, modes in _modes(of_claim):
        for class_field, _, class_modes in _modes(fixed):
            if modes.isdisjoint(class_modes):
                yield _Override(field, value, class_field)
        if fixed.profile and (field, value) != ("interface.dhcp", False) and value != "Static":
            yield _Override(field, value, "profile")
    if link.addresses:
        for field, value in _sources(of_claim):
            if field == "ipam.ranges" or not set(of_claim.interface.addresses) <= {*link.addresses}:
                yield _Override(field, value, "interface.addresses")
        if of_claim.profile and not fixed.profile:
            yield _Override("profile", of_claim.profile, "interface.addresses")
    if link.addressing == "Unnumbered" and not link.accept_ra:
        for path, value in stated(of_claim):
            if path.endswith((".acceptRA", ".autoconf")) and value not in (False, "0"):
                yield _Override(path, value, "interface.addressing")


def _class_routes(fixed: Config) -> Iterator[tuple[str, Route]]:
    yield from (("routes", route) for route in fixed.routes)
    for gateway in fixed.default_route or ():
        anywhere = routing.ANYWHERE[6 if ":" in gateway else 4]
        yield "defaultRoute", Route(destination=anywhere, gateway=gateway)


def _routes(fixed: Config, of_claim: Config, merged: Config) -> Iterator[_Override]:
    """A claim may add routes, but none that sends a class's destination another way."""
    vrf, identity = merged.interface.vrf, IDENTITY["routes"]
    ways = [(field, route, ip_network(route.destination)) for field, route in _class_routes(fixed)]
    for index, route in enumerate(of_claim.routes):
        prefix, hop = ip_network(route.destination), check.next_hop(route, merged.ipam)
        for class_field, way, covered in () if route in fixed.routes else ways:
            is_in_table = vrf or routing.table_of(route) == routing.table_of(way)
            if not (is_in_table and routing.has(covered, prefix)):
                continue
            is_replaced = identity(route) == identity(way) and route.source != way.source
            if is_replaced or hop != check.next_hop(way, merged.ipam):
                where = f"{class_field}, for {way.destination}"
                yield _Override(f"routes[{index}].destination", route.destination, where)
    if (own := of_claim.interface.vrf) and not fixed.interface.vrf and fixed.routes:
        yield _Override("interface.vrf.name", own.name, "routes, which a VRF would move")


def _default_route(fixed: Config, of_claim: Config, merged: Config) -> Iterator[_Override]:
    """Where the class says whether the interface is the default, or by which router."""
    by_dhcp = fixed.interface.dhcp_default_route
    values = dict(stated(of_claim))
    for field, prefix, _ in routing.ahead_of_eth0(of_claim):
        if not routing.is_default(prefix):
            continue
        value = values.get(field, str(prefix))
        if fixed.default_route == () and not by_dhcp:
            yield _Override(field, value, "defaultRoute")
        elif by_dhcp is not None and not fixed.default_route and prefix.version == 4:
            if field != "interface.dhcpDefaultRoute":
                yield _Override(field, value, "interface.dhcpDefaultRoute")
        elif field in ("defaultRoute", "interface.dhcpDefaultRoute") and not fixed.default_route:
            for route in fixed.routes:
                is_main = routing.table_of(route) == TABLE_MAIN
                is_kept = check.next_hop(route, merged.ipam) in (of_claim.default_route or ())
                if route.destination == str(prefix) and is_main and not is_kept:
                    yield _Override(field, value, f"routes, for {route.destination}")


def _rules(fixed: Config, of_claim: Config) -> Iterator[_Override]:
    """A claim may add rules, but none that goes before a class's rule or round its routes."""
    guarded = [("rules", rule) for rule in fixed.rules]
    if of_claim.source_routing and not fixed.source_routing:
        for _, rule in guarded:
            if _goes_before(_SOURCE_ROUTING, rule):
                yield _Override("sourceRouting", True, "rules")
    if fixed.source_routing:
        guarded.append(("sourceRouting", _SOURCE_ROUTING))
    for field, route in _class_routes(fixed):
        if routing.table_of(route) == TABLE_MAIN:
            guarded.append((field, Rule(priority=32766, destination=route.destination)))
    for index, rule in enumerate(of_claim.rules):
        for class_field, other in () if rule in fixed.rules else guarded:
            if _goes_before(rule, other):
                yield _Override(f"rules[{index}]", rule, class_field)


def _goes_before(rule: Rule, other: Rule) -> bool:
    """Of two rules with one priority the class's is added first, and so is tried first."""
    prefixes = (rule.source, rule.destination, other.source, other.destination)
    return (
        (rule.priority or 0) < (other.priority or 0)
        and routing.table_of(rule) != routing.table_of(other)
        and len({":" in prefix for prefix in prefixes if prefix}) < 2
        and routing.overlap(rule.source, other.source)
        and routing.overlap(rule.destination, other.destination)
    )


def _neighbors(fixed: Config, of_claim: Config) -> Iterator[_Override]:
    """A neighbour for the class's gateway would be another next hop."""
    taken = {gateway: f"the gateway {gateway}" for gateway in reserved.gateways_of(fixed)}
    taken |= {neighbor.destination: "neighbors" for neighbor in fixed.neighbors}
    for index, neighbor in enumerate(of_claim.neighbors):
        if neighbor.destination in taken and neighbor not in fixed.neighbors:
            field = f"neighbors[{index}].destination"
            yield _Override(field, neighbor.destination, taken[neighbor.destination])
