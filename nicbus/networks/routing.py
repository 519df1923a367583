"""Where a config's routes and rules send a pod's traffic."""

from collections.abc import Iterator
from ipaddress import ip_network

from nicbus.config.addresses import Network
from nicbus.config.model import Config
from nicbus.config.sections.routes import TABLE_MAIN, Route
from nicbus.config.sections.rules import Rule

ANYWHERE = {4: "0.0.0.0/0", 6: "::/0"}
POD_NETWORK_PREFIX = {4: 16, 6: 56}  # The usual length, by IP version.
_ETH0_IPV6_METRIC = 1024  # The kernel's usual one, which CNI plugins leave as it is.
# A shorter prefix is no site's network, but a piece of a default route, as 0.0.0.0/1 is.
_SHORTEST_SITE_PREFIX = 7
_ADVERTISED_METRIC = "net.ipv6.conf.IFNAME.ra_defrtr_metric"


def has(outer: Network, inner: Network) -> bool:
    return inner[0] in outer and inner[-1] in outer


def overlap(prefix: str | None, other: str | None) -> bool:
    """None stands for any address."""
    if not prefix or not other:
        return True
    first, second = ip_network(prefix), ip_network(other)
    return has(first, second) or has(second, first)


def table_of(item: Route | Rule) -> int:
    return item.table or TABLE_MAIN


def ahead_of_eth0(config: Config) -> Iterator[tuple[str, Network, int]]:
    """The field, prefix and table of each way by which traffic from any source leaves by this
    interface, where it would have taken eth0's default route."""
    link = config.interface
    for gateway in config.default_route or ():
        yield "defaultRoute", ip_network(ANYWHERE[6 if ":" in gateway else 4]), TABLE_MAIN
    if link.vrf:
        return
    if link.dhcp_default_route:
        yield "interface.dhcpDefaultRoute", ip_network(ANYWHERE[4]), TABLE_MAIN
    metric = (link.sysctls or {}).get(_ADVERTISED_METRIC, "")
    if metric.isdecimal() and int(metric) <= _ETH0_IPV6_METRIC:
        yield f"interface.sysctls.{_ADVERTISED_METRIC}", ip_network(ANYWHERE[6]), TABLE_MAIN
    for index, route in enumerate(config.routes):
        field, prefix = f"routes[{index}].destination", ip_network(route.destination)
        table = table_of(route)
        if table == TABLE_MAIN:
            if prefix.prefixlen or (
                prefix.version == 6 and 0 < (route.metric or 0) < _ETH0_IPV6_METRIC
            ):
                yield field, prefix, table
            continue
        for rule in config.rules:
            is_for_all = rule.source in (None, ANYWHERE[prefix.version])
            if is_for_all and table_of(rule) == table and overlap(rule.destination, str(prefix)):
                matched = ip_network(rule.destination or prefix)
                yield field, max(prefix, matched, key=lambda network: network.prefixlen), table


def is_wide(prefix: Network) -> bool:
    """Whether it is large enough to hold a cluster's pod network."""
    return prefix.prefixlen <= POD_NETWORK_PREFIX[prefix.version]


def is_default(prefix: Network) -> bool:
    """Whether it is a default route's prefix, or a piece of that."""
    return prefix.prefixlen < _SHORTEST_SITE_PREFIX
