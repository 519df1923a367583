"""What keeps a pod in its cluster when another interface takes the default route."""

import ipaddress
from collections.abc import Sequence

from nicbus_netagent.device import source_routing
from nicbus_netagent.kernel import addresses, links, routes
from nicbus_netagent.kernel.netlink import Netlink
from nicbus_netagent.records import PodInterface

_POD_LINK = "eth0"  # Every runtime asks its CNI plugin for this name.
_LINK_LOCAL = "169.254.0.0/16"  # A node's DNS cache has its address here.


def keep(route: Netlink, subnets: Sequence[str]) -> None:
    """Answers from eth0's addresses, and traffic to these subnets, go on leaving by eth0."""
    if (link := links.get(route, _POD_LINK)) is None:
        return
    own = [one for one in addresses.read(route, link.index) if one.is_global]
    source_routing.apply(route, PodInterface(link.name, link.index), own, ())
    main = [one for one in routes.read(route, link.index) if one.table == routes.MAIN]
    defaults = sorted((one for one in main if one.is_default), key=lambda one: one.metric)
    known = [(ipaddress.ip_network(one.destination), one.is_direct) for one in main]
    for subnet in (ipaddress.ip_network(text, strict=False) for text in (*subnets, _LINK_LOCAL)):
        is_routed = any(
            other == subnet or (is_direct and other.prefixlen and _has(other, subnet))
            for other, is_direct in known
        )
        ways = (one for one in defaults if (":" in one.destination) == (subnet.version == 6))
        if not is_routed and (way := next(ways, None)):
            way.to(str(subnet)).give(route, link.index)


def _has(
    outer: ipaddress.IPv4Network | ipaddress.IPv6Network,
    inner: ipaddress.IPv4Network | ipaddress.IPv6Network,
) -> bool:
    return inner[0] in outer and inner[-1] in outer
