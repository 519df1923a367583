"""The clouds' own profiles, which give an ipvlan child an address that the cloud routes to it.

DraNet has an allocator for these. Here they are ranges, so the usual locks keep their addresses.
"""

from collections.abc import Iterable
from ipaddress import ip_network
from typing import NamedTuple

from nicbus.bus.claim_messages import Network
from nicbus.config.addresses import ANYWHERE, version_of
from nicbus.config.model import Config, Interface
from nicbus.config.sections.addressing import uses_dhcp
from nicbus.config.sections.ipam import Ipam, ranges_of
from nicbus.config.sections.ranges import Range
from nicbus.config.sections.routes import SCOPE_LINK, Route
from nicbus.providers.answers import Identity

_TABLE = 200  # No rule names it. sourceRouting copies its routes.


class Child(NamedTuple):
    """What a profile is asked for."""

    parent: Identity
    network: Network  # The parent's, on the host.
    config: Config

    @property
    def needs_address(self) -> bool:
        interface = self.config.interface
        is_said = interface.addresses or ranges_of(self.config) or uses_dhcp(self.config)
        return not (is_said or interface.addressing == "Unnumbered")

    @property
    def needs_routes(self) -> bool:
        config = self.config
        is_said = config.routes or config.rules or config.interface.vrf
        return not (is_said or config.source_routing is False)

    def ipv6_prefix(self, longest: int) -> str:
        """The parent's first IPv6 prefix of at most this length. Empty if it has none."""
        prefixes = (ip_network(cidr, strict=False) for cidr in self.network.addresses)
        fitting = (each for each in prefixes if each.version == 6 and each.prefixlen <= longest)
        return str(next(fitting, ""))

    @property
    def ipv6_gateway(self) -> str:
        return next((gateway for gateway in self.network.gateways if ":" in gateway), "")

    def layer(self, ranges: Iterable[Range], gateways: Iterable[str], own: Interface) -> Config:
        """Addresses from these ranges, and source routing by these gateways, as far as needed."""
        ranges = tuple(ranges) if self.needs_address else ()
        ipam = Ipam(ranges=ranges) if ranges else None
        cidrs = (*own.addresses, *self.config.interface.addresses, *(r.subnet for r in ranges))
        if not (cidrs and self.needs_routes):
            return Config(interface=own, ipam=ipam)
        routes = []
        for gateway in filter(None, gateways):
            if (version := version_of(gateway)) in map(version_of, cidrs):
                host = str(ip_network(gateway))
                routes.append(Route(destination=host, scope=SCOPE_LINK, table=_TABLE))
                routes.append(Route(destination=ANYWHERE[version], gateway=gateway, table=_TABLE))
        return Config(interface=own, ipam=ipam, routes=tuple(routes), source_routing=True)
