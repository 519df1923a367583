"""What keeps a pod in its cluster when another interface takes the default route."""

import socket
from collections.abc import Iterable, Sequence
from ipaddress import ip_network

from msgspec.structs import replace

from nicbus.bus.messages import Allocation
from nicbus.config.addresses import Network
from nicbus.networks import routing
from nicbus_netagent.device.plan import Plan
from nicbus_netagent.device.settings import source_routing
from nicbus_netagent.device.steps import StepFailed
from nicbus_netagent.journal.records import DeviceRecord, PodInterface
from nicbus_netagent.kernel import addresses, links, routes
from nicbus_netagent.kernel.addresses import Address
from nicbus_netagent.kernel.netlink import Netlink
from nicbus_netagent.kernel.routes import Route

_POD_LINK = "eth0"  # Every runtime asks its CNI plugin for this name.
_LINK_LOCAL = "169.254.0.0/16"  # A node's DNS cache has its address here.
_NODE_BLOCK_PREFIX = {4: 24, 6: 64}  # The usual ones, by IP version.


def are_needed(allocation: Allocation) -> bool:
    config = allocation.config
    takes_default = config.default_route or config.interface.dhcp_default_route
    return bool(takes_default or allocation.cluster_subnets or allocation.guessed_families)


def with_flag(record: DeviceRecord, flag_subnets: Sequence[str]) -> DeviceRecord:
    """--cluster-subnets may have been set since prepare, because this claim was refused."""
    allocation = record.allocation
    if not (allocation.guessed_families and flag_subnets):
        return record
    subnets = (*allocation.cluster_subnets, *flag_subnets)
    return replace(
        record, allocation=replace(allocation, cluster_subnets=subnets, guessed_families=())
    )


def keep(route: Netlink, allocation: Allocation) -> None:
    """Answers from eth0's addresses, and traffic to the cluster's subnets, go on leaving by eth0.

    Raises StepFailed where nothing tells what the cluster's pod network is.
    """
    if (link := links.get(route, _POD_LINK)) is None:
        return
    own = [address for address in addresses.read(route, link.index) if address.is_global]
    main = [way for way in routes.read(route, link.index) if way.table == routes.MAIN]
    subnets = [ip_network(text, strict=False) for text in allocation.cluster_subnets]
    for address in own:
        if address.ip.version in allocation.guessed_families:
            _require_pod_network(address, main, subnets)
    source_routing.apply(route, PodInterface(link.name, link.index), own, ())
    added = _missing_routes(main, [*subnets, ip_network(_LINK_LOCAL)])
    for way in added:
        way.give(route, link.index)
    # A rule for every source sends traffic to its table before the main one is looked at.
    tables = {table for _, _, table in routing.ahead_of_eth0(allocation.config)} - {routes.MAIN}
    kept = [way for way in (*main, *added) if way.is_unicast and not way.is_default]
    copies = [way.for_pod(keep_source=True, table=t, metric=0) for t in tables for way in kept]
    routes.raise_failures(routes.add_in_any_order(copies, lambda way: way.give(route, link.index)))


def keep_from_unasked_routes(
    route: Netlink, plans: Iterable[Plan | None], flag_subnets: Sequence[str]
) -> None:
    """A route from a lease or from the host may cover the pod network, as 10.0.0.0/8 often does.

    The plugin never saw it, so without the flag the pod network is taken to be of the usual size.
    """
    unasked: list[Route] = []
    for plan in filter(None, plans):
        unasked += plan.inherited_routes
        unasked += (way for way in plan.routes if way.protocol == routes.PROTO_DHCP)
    prefixes = (ip_network(way.destination) for way in unasked if way.table == routes.MAIN)
    wide = [prefix for prefix in prefixes if prefix.prefixlen and routing.is_wide(prefix)]
    if not (wide and (link := links.get(route, _POD_LINK))):
        return
    subnets = [ip_network(text, strict=False) for text in flag_subnets]
    if not subnets:
        own = (address.ip for address in addresses.read(route, link.index) if address.is_global)
        guessed = (ip_network((ip, routing.POD_NETWORK_PREFIX[ip.version]), False) for ip in own)
        # A route to just that subnet is meant: pods have addresses of the network that it is for.
        subnets = [subnet for subnet in guessed if subnet not in wide]
    covered = [subnet for subnet in subnets if any(routing.has(prefix, subnet) for prefix in wide)]
    main = [way for way in routes.read(route, link.index) if way.table == routes.MAIN]
    for way in _missing_routes(main, covered):
        way.give(route, link.index, first=True)


def behind_eth0(route: Netlink, way: Route) -> Route:
    """An IPv4 default route that is only listed, or inherited, has the metric 0 unless it says
    another. That would go before eth0's, where the CNI plugin gave that one a metric."""
    is_rival = way.is_default and way.table == routes.MAIN and way.family == socket.AF_INET
    if not (is_rival and (link := links.get(route, _POD_LINK))):
        return way
    metrics = [
        other.metric
        for other in routes.read(route, link.index)
        if other.is_default and (other.table, other.family) == (way.table, way.family)
    ]
    metric = min(metrics, default=0)
    return (
        way.for_pod(keep_source=True, table=way.table, metric=metric)
        if metric > way.metric
        else way
    )


def _require_pod_network(own: Address, main: Sequence[Route], subnets: Sequence[Network]) -> None:
    """A Node's podCIDR means nothing where the CNI plugin has an IPAM of its own. A route of that
    plugin's that is wider than a node's block, as flannel adds, is the pod network too."""
    if not any(way.is_default and way.family == own.family for way in main):
        return  # Nothing left by eth0's default route before.
    routed = (ip_network(way.destination) for way in main if not way.is_default)
    longest = min(own.prefix_length, _NODE_BLOCK_PREFIX[own.ip.version])
    wider = [prefix for prefix in routed if prefix.prefixlen < longest]
    if not any(own.ip in prefix for prefix in (*subnets, *wider)):
        raise StepFailed(
            "the config takes the pod's default route, so traffic to other nodes' pods would leave "
            "by this interface: neither the Nodes' podCIDRs nor eth0's routes tell the pod network "
            f"that {own.ip} is in. Set --cluster-subnets (args.clusterSubnets in the chart) to it"
        )


def _missing_routes(main: Sequence[Route], subnets: Sequence[Network]) -> list[Route]:
    """To each subnet that eth0 reaches only by its default route, a route that goes that way."""
    defaults = sorted((way for way in main if way.is_default), key=lambda way: way.metric)
    known = [(ip_network(way.destination), way.is_direct) for way in main]
    missing = []
    for subnet in dict.fromkeys(subnets):
        is_routed = any(
            other == subnet or (is_direct and other.prefixlen and routing.has(other, subnet))
            for other, is_direct in known
        )
        ways = (way for way in defaults if (":" in way.destination) == (subnet.version == 6))
        if not is_routed and (way := next(ways, None)):
            missing.append(way.to(str(subnet)))
    return missing
