"""Whether a config's routes can carry traffic, and whether they can take the cluster's."""

from collections.abc import Iterator
from ipaddress import ip_address, ip_network

from nicbus.config.addresses import Network, version_of
from nicbus.config.faults import Fault
from nicbus.config.forms import either
from nicbus.config.model import Config
from nicbus.config.sections.addressing import uses_dhcp
from nicbus.config.sections.gateways import indexed_gateway
from nicbus.config.sections.ipam import ranges_of
from nicbus.config.sections.ranges import pools
from nicbus.config.sections.routes import TABLE_MAIN, next_hop

POD_NETWORK_PREFIX = {4: 16, 6: 56}  # The usual length, by IP version.


def is_wide(prefix: Network) -> bool:
    """Whether the prefix is large enough to hold a cluster's pod network."""
    return prefix.prefixlen <= POD_NETWORK_PREFIX[prefix.version]


def idle_default_routes(config: Config) -> Iterator[Fault]:
    """Default routes that are valid, but sit behind eth0's and so carry nothing."""
    if config.interface.vrf or config.source_routing:
        return  # The routes are in a table that eth0's is not in.
    taken_versions = set(map(version_of, config.default_route or ()))
    for index, route in enumerate(config.routes):
        is_default = route.destination.endswith("/0") and route.table_id == TABLE_MAIN
        if is_default and not route.metric and version_of(route.destination) not in taken_versions:
            gateway = next_hop(route, config) or "GATEWAY"
            remedy = (
                "the pod's own default route goes before it. To make this interface the default, "
                f"use defaultRoute: [{gateway}]"
            )
            yield Fault(f"routes[{index}].destination", route.destination, remedy)


def unreachable_gateways(config: Config) -> Iterator[Fault]:
    """Gateways that are on none of the config's subnets, so that the kernel would refuse them.

    Finds none where the addresses are known only on a node.
    """
    sources = ranges_of(config)
    if uses_dhcp(config) or config.profile or any(source.from_link for source in sources):
        return
    cidrs = (*config.interface.addresses, *(source.subnet for source in sources))
    subnets = [ip_network(cidr, strict=False) for cidr in cidrs]
    on_link = subnets + [
        ip_network(route.destination) for route in config.routes if not next_hop(route, config)
    ]
    for field, gateway in _named_gateways(config):
        ip = ip_address(gateway)
        if ip.is_unspecified or (ip.version == 6 and ip.is_link_local):
            continue
        of_family = [subnet for subnet in subnets if subnet.version == ip.version]
        if of_family and not any(ip in prefix for prefix in on_link):
            remedy = f"use one in {either(of_family[:3])}, or add a route of scope 253 to it"
            yield Fault(field, gateway, remedy)


def gateways_of_one_subnet(config: Config) -> Iterator[Fault]:
    """Gateways that only some of a pool's pods could reach. A range's own serves them all."""
    sources = ranges_of(config)
    for field, gateway in _named_gateways(config):
        for positions in pools(sources):
            pool = [sources[at] for at in positions if sources[at].subnet]
            reach = [ip_address(gateway) in ip_network(source.subnet) for source in pool]
            own = {
                source.gateway or indexed_gateway(source, ip_network(source.subnet))
                for source in pool
            }
            if any(reach) and not all(reach) and gateway not in own:
                remedy = f"use the gateway of a range, as pool {pool[0].pool} has several subnets"
                yield Fault(field, gateway, remedy)


def _named_gateways(config: Config) -> Iterator[tuple[str, str]]:
    for index, route in enumerate(config.routes):
        if route.gateway:
            yield f"routes[{index}].gateway", route.gateway
    for gateway in filter(None, config.default_route or ()):
        yield "defaultRoute", gateway
