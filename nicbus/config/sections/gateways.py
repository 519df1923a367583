"""The routers that a config names, in whichever of its settings."""

from ipaddress import ip_network

from nicbus.config.addresses import UNSPECIFIED, Network
from nicbus.config.sections.default_route import DEFAULT_ROUTE
from nicbus.config.sections.ipam import ranges_of
from nicbus.config.sections.ranges import Range
from nicbus.config.sections.routes import ROUTES
from nicbus.config.setting import Section


def gateways_of(config: Section) -> tuple[str, ...]:
    """Those that are the same on every node."""
    named = [source.gateway for source in ranges_of(config)]
    named += [route.gateway for route in ROUTES.of(config)]
    named += DEFAULT_ROUTE.of(config) or ()
    for source in ranges_of(config):
        if source.subnet and not source.differs_by_node:
            named.append(indexed_gateway(source, ip_network(source.subnet)))
    return tuple(dict.fromkeys(ip for ip in named if ip and ip not in UNSPECIFIED))


def indexed_gateway(source: Range, subnet: Network) -> str | None:
    """The address of `subnet` that the range's `gatewayIndex` stands for, if there is one."""
    index = source.gateway_index
    return str(subnet[index]) if index is not None and index < subnet.num_addresses else None
