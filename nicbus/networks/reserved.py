"""A class's subnets and gateways, which on its devices are given only through that class."""

from collections.abc import Iterator, Sequence
from ipaddress import ip_address, ip_interface, ip_network
from typing import NamedTuple

from nicbus.config.addresses import Network
from nicbus.config.check import UNSPECIFIED
from nicbus.config.faults import Fault
from nicbus.config.merge import merge
from nicbus.config.model import Config
from nicbus.config.parse import examine
from nicbus.config.sections.ranges import Range
from nicbus.networks import routing
from nicbus.networks.pool import Pool


class Reserved(NamedTuple):
    subnets: tuple[Network, ...] = ()
    gateways: tuple[str, ...] = ()
    profile: str | None = None  # It stands for addresses that only its provider knows.


class Wanted(NamedTuple):
    """What a claim brings of its own. The ranges are plain ones, as they are on its device."""

    addresses: Sequence[str] = ()
    ranges: Sequence[Range] = ()
    profile: str | None = None


def read_class(parameters: Sequence[object]) -> Config:
    """As much of a class's configs as can be read: a mistyped field opens no subnet."""
    return merge(*(examine(layer)[0] for layer in parameters))


def _ranges(config: Config) -> tuple[Range, ...]:
    return config.ipam.ranges if config.ipam else ()


def needs_link(config: Config) -> bool:
    return any(source.from_link for source in _ranges(config))


def gateways_of(config: Config) -> tuple[str, ...]:
    named = [item.gateway for item in _ranges(config)] + [item.gateway for item in config.routes]
    named += config.default_route or ()
    for source in _ranges(config):
        if source.subnet and not (source.from_link or source.per_node_prefix):
            named += _indexed_gateway(source, ip_network(source.subnet))
    return tuple(dict.fromkeys(ip for ip in named if ip and ip not in UNSPECIFIED))


def _indexed_gateway(source: Range, subnet: Network) -> list[str]:
    index = source.gateway_index
    return [str(subnet[index])] if index is not None and index < subnet.num_addresses else []


def of(
    config: Config, link_addresses: Sequence[str] = (), link_gateways: Sequence[str] = ()
) -> Reserved:
    """Every range counts whole, whatever its `when` and the node's block: pools span the cluster.

    The link's addresses and gateways are those on the host, for `fromLink`.
    """
    subnets = [ip_interface(cidr).network for cidr in config.interface.addresses if cidr]
    gateways = list(gateways_of(config))
    for source in _ranges(config):
        if source.from_link:
            cidrs = sorted(map(ip_interface, link_addresses), key=lambda cidr: cidr.version)
            within = [c for c in cidrs if not source.subnet or c.ip in ip_network(source.subnet)]
            for cidr in within[:1]:
                subnets.append(cidr.network)
                gateways += (*link_gateways, *_indexed_gateway(source, cidr.network))
        elif source.subnet:
            subnets.append(ip_network(source.subnet))
    return Reserved(tuple(subnets), tuple(gateways), config.profile)


def faults(wanted: Wanted, own: Reserved, other: Reserved, name: str) -> Iterator[Fault]:
    """What a claim takes of DeviceClass `name`, which has `other`. The claim's own class has `own`:
    a subnet that both classes have is given through either, and a gateway through neither."""
    way_out = f"or set `reserveSubnets: false` in the config of DeviceClass {name}"
    through = f"which on this device is given only through that class: use that class, {way_out}"
    subnets = [
        subnet
        for subnet in other.subnets
        if not any(routing.has(shared, subnet) for shared in own.subnets)
    ]
    for cidr in wanted.addresses:
        ip = ip_interface(cidr).ip
        if ip in map(ip_address, other.gateways):
            remedy = f"it is a gateway of DeviceClass {name}: use another address, {way_out}"
            yield Fault("interface.addresses", cidr, remedy)
        elif not any(ip in shared for shared in own.subnets):
            for subnet in [subnet for subnet in subnets if ip in subnet][:1]:
                remedy = f"it is in the subnet {subnet} of DeviceClass {name}, {through}"
                yield Fault("interface.addresses", cidr, remedy)
    for source in wanted.ranges:
        pool = Pool(source)
        is_own = any(routing.has(shared, pool.network) for shared in own.subnets)
        if subnet_taken := not is_own and next(filter(pool.overlaps, subnets), None):
            remedy = f"it overlaps the subnet {subnet_taken} of DeviceClass {name}, {through}"
            yield Fault("ipam.ranges", source.subnet, remedy)
        elif gateway := next((ip for ip in other.gateways if ip_address(ip) in pool), None):
            remedy = f"it has {gateway}, a gateway of DeviceClass {name}: exclude that, {way_out}"
            yield Fault("ipam.ranges", source.subnet, remedy)
    if wanted.profile and own.profile != wanted.profile == other.profile:
        yield Fault(
            "profile", wanted.profile, f"it is the profile of DeviceClass {name}, {through}"
        )
