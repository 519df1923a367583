"""What keeps a pod in its cluster, by eth0, when another interface has wide or default routes."""

import socket
from collections.abc import Sequence
from ipaddress import ip_network

from nicbus.bus.claim_messages import Allocation
from nicbus.config.addresses import Network, contains
from nicbus.config.sections.default_route import ahead_of_eth0
from nicbus.networks import routing
from nicbus_netagent.device.plan import METRIC_BEHIND_ETH0, Plan
from nicbus_netagent.device.settings.protocol import PodLink, Setting
from nicbus_netagent.device.settings.source_routing import route_by_source
from nicbus_netagent.device.steps import StepFailed, step
from nicbus_netagent.journal.records import DeviceRecord, PodInterface
from nicbus_netagent.kernel import addresses, links, routes
from nicbus_netagent.kernel.addresses import Address
from nicbus_netagent.kernel.netlink import Netlink
from nicbus_netagent.kernel.routes import Route

_ETH0 = "eth0"  # Every runtime asks its CNI plugin for this name.
_LINK_LOCAL = "169.254.0.0/16"  # A node's DNS cache has its address here.
_NODE_BLOCK_PREFIX = {4: 24, 6: 64}  # The usual length of a node's podCIDR, by IP version.


class ClusterRoutes(Setting):
    def plan(self, record: DeviceRecord, plan: Plan) -> Plan:
        return plan._replace(inherited_routes=list(map(_ipv6_behind_eth0, plan.inherited_routes)))

    def once_up(self, link: PodLink) -> None:
        if link.owns_network and _takes_traffic_from_eth0(link.record.allocation):
            with step("keep the cluster reachable by eth0"):
                _keep_cluster(link.pod.route, link.record.allocation, link.flags.cluster_subnets)

    def before_routes(self, link: PodLink, plan: Plan) -> Plan:
        first = plan.first_routes

        def placed(route: Route) -> Route:
            return route if route in first else _ipv4_behind_eth0(link.pod.route, route)

        with step("read eth0's routes"):
            return plan._replace(
                routes=list(map(placed, plan.routes)),
                inherited_routes=list(map(placed, plan.inherited_routes)),
            )

    def after_all_links(self, pod_links: Sequence[PodLink]) -> None:
        """A route from a lease or from the host may cover the pod network, as 10.0.0.0/8 does.

        The plugin never sees such a route, and so has not said what to keep from it.
        """
        unasked: list[Route] = []
        for link in pod_links:
            unasked += link.plan.inherited_routes
            unasked += (route for route in link.plan.routes if route.protocol == routes.PROTO_DHCP)
        prefixes = (ip_network(route.destination) for route in _in_main_table(unasked))
        if wide := [prefix for prefix in prefixes if prefix.prefixlen and routing.is_wide(prefix)]:
            with step("keep the cluster's pods reachable by eth0"):
                _keep_pod_network(pod_links[0].pod.route, wide, pod_links[0].flags.cluster_subnets)


def _takes_traffic_from_eth0(allocation: Allocation) -> bool:
    config = allocation.config
    takes_default = config.default_route or config.interface.dhcp_default_route
    return bool(takes_default or allocation.cluster_subnets or allocation.guessed_families)


def _in_main_table(candidates: Sequence[Route]) -> list[Route]:
    return [route for route in candidates if route.table == routes.MAIN]


def _is_main_default(route: Route, family: int) -> bool:
    return route.is_default and route.family == family and route.table == routes.MAIN


def _ipv6_behind_eth0(route: Route) -> Route:
    """Under an advertised route's own metric, it would make the kernel drop the advertisement."""
    if not _is_main_default(route, socket.AF_INET6):
        return route
    metric = max(route.metric, METRIC_BEHIND_ETH0 + 1)
    return route.for_pod(keep_source=True, table=route.table, metric=metric)


def _ipv4_behind_eth0(rtnl: Netlink, route: Route) -> Route:
    """An IPv4 default route that is only listed or inherited has the metric 0, unless it names
    another. It would go before eth0's, if the CNI plugin gave that route a metric."""
    if not (_is_main_default(route, socket.AF_INET) and (eth0 := links.get(rtnl, _ETH0))):
        return route
    by_eth0 = routes.read(rtnl, eth0.index)
    metrics = (other.metric for other in by_eth0 if _is_main_default(other, socket.AF_INET))
    if (metric := min(metrics, default=0)) <= route.metric:
        return route
    return route.for_pod(keep_source=True, table=route.table, metric=metric)


def _keep_cluster(rtnl: Netlink, allocation: Allocation, flag_subnets: Sequence[str]) -> None:
    """Answers from eth0's addresses, and traffic to the cluster's subnets, go on leaving by eth0.

    Raises StepFailed where nothing tells what the cluster's pod network is.
    """
    if (eth0 := links.get(rtnl, _ETH0)) is None:
        return
    cidrs, guessed_families = allocation.cluster_subnets, allocation.guessed_families
    if guessed_families and flag_subnets:
        # --cluster-subnets has been set since prepare, perhaps because this claim was refused.
        cidrs, guessed_families = (*cidrs, *flag_subnets), ()
    subnets = [ip_network(cidr, strict=False) for cidr in cidrs]
    own = [address for address in addresses.read(rtnl, eth0.index) if address.is_global]
    main = _in_main_table(routes.read(rtnl, eth0.index))
    for address in own:
        if address.ip.version in guessed_families:
            _require_pod_network(address, main, subnets)
    route_by_source(rtnl, PodInterface(eth0.name, eth0.index), own, ())
    added = _missing_routes(main, [*subnets, ip_network(_LINK_LOCAL)])
    for route in added:
        route.give(rtnl, eth0.index)
    # A rule for every source sends traffic to its table before the main table is looked at.
    tables = {table for _, _, table in ahead_of_eth0(allocation.config)} - {routes.MAIN}
    kept = [route for route in (*main, *added) if route.is_unicast and not route.is_default]
    copies = [
        route.for_pod(keep_source=True, table=table, metric=0) for table in tables for route in kept
    ]
    routes.raise_failures(routes.add_in_any_order(copies, lambda copy: copy.give(rtnl, eth0.index)))


def keep_on_eth0(rtnl: Netlink, subnets: Sequence[Network], *, with_answers: bool) -> None:
    """Route these by eth0. `with_answers` also keeps there what eth0's own addresses send."""
    if (eth0 := links.get(rtnl, _ETH0)) is None:
        return
    for route in _missing_routes(_in_main_table(routes.read(rtnl, eth0.index)), subnets):
        route.give(rtnl, eth0.index, first=True)
    if with_answers:
        own = [address for address in addresses.read(rtnl, eth0.index) if address.is_global]
        route_by_source(rtnl, PodInterface(eth0.name, eth0.index), own, ())


def _keep_pod_network(rtnl: Netlink, wide: Sequence[Network], flag_subnets: Sequence[str]) -> None:
    """Route by eth0 the cluster's subnets that a `wide` prefix covers.

    Without --cluster-subnets, the pod network is taken to be eth0's, at the usual size.
    """
    if (eth0 := links.get(rtnl, _ETH0)) is None:
        return
    subnets = [ip_network(cidr, strict=False) for cidr in flag_subnets]
    if not subnets:
        own = (address.ip for address in addresses.read(rtnl, eth0.index) if address.is_global)
        guessed = (ip_network((ip, routing.POD_NETWORK_PREFIX[ip.version]), False) for ip in own)
        # A route to exactly that subnet is meant: the pods have addresses of the link's network.
        subnets = [subnet for subnet in guessed if subnet not in wide]
    covered = [subnet for subnet in subnets if any(contains(prefix, subnet) for prefix in wide)]
    for route in _missing_routes(_in_main_table(routes.read(rtnl, eth0.index)), covered):
        route.give(rtnl, eth0.index, first=True)


def _require_pod_network(own: Address, main: Sequence[Route], subnets: Sequence[Network]) -> None:
    """Raise StepFailed unless a known subnet, or one of eth0's routes, covers eth0's address.

    A Node's podCIDR means nothing where the CNI plugin has an IPAM of its own. But a route of that
    plugin's that is wider than a node's block, as flannel adds, is the pod network too.
    """
    if not any(route.is_default and route.family == own.family for route in main):
        return  # Nothing left by eth0's default route before.
    routed = (ip_network(route.destination) for route in main if not route.is_default)
    longest = min(own.prefix_length, _NODE_BLOCK_PREFIX[own.ip.version])
    wider = [prefix for prefix in routed if prefix.prefixlen < longest]
    if not any(own.ip in prefix for prefix in (*subnets, *wider)):
        raise StepFailed(
            "the config takes the pod's default route, so traffic to other nodes' pods would leave "
            "by this interface: neither the Nodes' podCIDRs nor eth0's routes tell the pod network "
            f"that {own.ip} is in. Set --cluster-subnets (args.clusterSubnets in the chart) to it"
        )


def _missing_routes(main: Sequence[Route], subnets: Sequence[Network]) -> list[Route]:
    """For each subnet that eth0 reaches only by its default route, a route by the same gateway."""
    defaults = sorted((route for route in main if route.is_default), key=lambda route: route.metric)
    known = [(ip_network(route.destination), route.is_direct) for route in main]
    missing = []
    for subnet in dict.fromkeys(subnets):
        is_routed = any(
            prefix == subnet or (is_direct and prefix.prefixlen and contains(prefix, subnet))
            for prefix, is_direct in known
        )
        family = socket.AF_INET6 if subnet.version == 6 else socket.AF_INET
        default = next((route for route in defaults if route.family == family), None)
        if default and not is_routed:
            missing.append(default.to(str(subnet)))
    return missing
