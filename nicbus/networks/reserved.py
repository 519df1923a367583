"""Subnets that a claim may not take addresses from: another class's, and --reserved-subnets.

On a class's devices, its subnets are given out only through that class. Its pools are its own on
every device of its address space, as an address has one lock there.
"""

from collections.abc import Iterator, Sequence
from ipaddress import ip_address, ip_interface, ip_network
from typing import NamedTuple

from nicbus.config.addresses import Network, contains
from nicbus.config.faults import Fault
from nicbus.config.merge import merge
from nicbus.config.model import Config
from nicbus.config.parse import examine
from nicbus.config.sections.gateways import gateways_of, indexed_gateway
from nicbus.config.sections.ipam import ranges_of
from nicbus.config.sections.ranges import Range
from nicbus.config.tenants import Limits
from nicbus.networks.pool import Pool


class Reserved(NamedTuple):
    """What one class keeps for itself."""

    subnets: tuple[Network, ...] = ()
    gateways: tuple[str, ...] = ()
    profile: str | None = None  # It stands for addresses that only its provider knows.
    pools: tuple[Network, ...] = ()  # The subnets that its ranges name.
    space: str = ""  # Its `network`.


class Wanted(NamedTuple):
    """What a claim brings of its own. The ranges are plain ones, as they are on its device."""

    addresses: Sequence[str] = ()
    ranges: Sequence[Range] = ()
    profile: str | None = None


def read_class(parameters: Sequence[object]) -> Config:
    """As much of a class's configs as can be read, so that a mistyped field opens no subnet."""
    return merge(*(examine(layer)[0] for layer in parameters))


def needs_link(config: Config) -> bool:
    """Whether `of` must be given the host link's addresses and gateways."""
    return any(source.from_link for source in ranges_of(config))


def of(
    config: Config, link_addresses: Sequence[str] = (), link_gateways: Sequence[str] = ()
) -> Reserved:
    """What a class with this config reserves.

    A range counts whole, whatever its `when` and the node's block, since pools span the cluster.
    """
    subnets = [ip_interface(cidr).network for cidr in config.interface.addresses if cidr]
    gateways = list(gateways_of(config))
    for source in ranges_of(config):
        if not source.from_link:
            subnets += [ip_network(source.subnet)] if source.subnet else []
        elif subnet := _link_subnet(source, link_addresses):
            subnets.append(subnet)
            gateways += link_gateways
            if gateway := indexed_gateway(source, subnet):
                gateways.append(gateway)
    pools = (ip_network(source.subnet) for source in ranges_of(config) if source.subnet)
    return Reserved(
        tuple(subnets), tuple(gateways), config.profile, tuple(pools), config.network or ""
    )


def link_pools(config: Config, link_addresses: Sequence[str]) -> tuple[Network, ...]:
    """The pools that the class has on a link with these addresses, and that no `subnet` names."""
    unnamed = (source for source in ranges_of(config) if source.from_link and not source.subnet)
    return tuple(filter(None, (_link_subnet(source, link_addresses) for source in unnamed)))


def has_link_pools(config: Config) -> bool:
    return any(source.from_link and not source.subnet for source in ranges_of(config))


def _link_subnet(source: Range, link_addresses: Sequence[str]) -> Network | None:
    """The subnet that a `fromLink` range takes: the link's first that fits, IPv4 before IPv6."""
    for cidr in sorted(map(ip_interface, link_addresses), key=lambda cidr: cidr.version):
        if not source.subnet or cidr.ip in ip_network(source.subnet):
            return cidr.network
    return None


def _way_out(name: str) -> str:
    return f"or set `reserveSubnets: false` in the config of DeviceClass {name}"


def pool_faults(wanted: Wanted, own: Reserved, other: Reserved, name: str) -> Iterator[Fault]:
    """Where a claim's ranges would lock addresses of the pools of DeviceClass `name`."""
    for source in wanted.ranges if own.space == other.space else ():
        pool = Pool(source)
        taken = next(filter(pool.overlaps, other.pools), None)
        if taken and not any(contains(subnet, pool.network) for subnet in own.subnets):
            remedy = (
                f"it overlaps the pool {taken} of DeviceClass {name}, which is given only through "
                f"that class: use that class, {_way_out(name)}"
            )
            yield Fault("ipam.ranges", source.subnet, remedy)


def faults(wanted: Wanted, own: Reserved, other: Reserved, name: str) -> Iterator[Fault]:
    """What a claim takes of `other`, which DeviceClass `name` reserves.

    `own` is what the claim's own class reserves. A subnet that both classes have is given through
    either, and a gateway through neither. Two networks that are both named have nothing in common.
    """
    if own.space and other.space and own.space != other.space:
        return
    way_out = _way_out(name)
    through = f"which on this device is given only through that class: use that class, {way_out}"

    def is_own(network: Network) -> bool:
        return any(contains(subnet, network) for subnet in own.subnets)

    closed = [subnet for subnet in other.subnets if not is_own(subnet)]
    for cidr in wanted.addresses:
        ip = ip_interface(cidr).ip
        taken = next((subnet for subnet in closed if ip in subnet), None)
        if ip in map(ip_address, other.gateways):
            remedy = f"it is a gateway of DeviceClass {name}: use another address, {way_out}"
            yield Fault("interface.addresses", cidr, remedy)
        elif taken and not is_own(ip_network(ip)):
            remedy = f"it is in the subnet {taken} of DeviceClass {name}, {through}"
            yield Fault("interface.addresses", cidr, remedy)
    for source in wanted.ranges:
        pool = Pool(source)
        taken = next(filter(pool.overlaps, closed), None)
        if taken and not is_own(pool.network):
            remedy = f"it overlaps the subnet {taken} of DeviceClass {name}, {through}"
            yield Fault("ipam.ranges", source.subnet, remedy)
        elif gateway := next((ip for ip in other.gateways if ip_address(ip) in pool), None):
            remedy = f"it has {gateway}, a gateway of DeviceClass {name}: exclude that, {way_out}"
            yield Fault("ipam.ranges", source.subnet, remedy)
    if wanted.profile and wanted.profile == other.profile and wanted.profile != own.profile:
        remedy = f"it is the profile of DeviceClass {name}, {through}"
        yield Fault("profile", wanted.profile, remedy)


def range_faults(ranges: Sequence[Range], limits: Limits) -> Iterator[Fault]:
    """Where a claim's own ranges, as they are on its device, reach into --reserved-subnets."""
    for source in ranges:
        for subnet in filter(Pool(source).overlaps, limits.reserved):
            remedy = f"narrow it or exclude {subnet}, which --reserved-subnets has"
            yield Fault("ipam.ranges", source.subnet, remedy)
