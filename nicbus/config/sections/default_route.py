"""`defaultRoute`, and the other ways by which a config takes traffic from eth0's default route."""

from collections.abc import Iterator
from ipaddress import ip_network

from nicbus.config import lists, value_types
from nicbus.config.addresses import ANYWHERE, UNSPECIFIED, Network, overlap, version_of
from nicbus.config.faults import Fault
from nicbus.config.fields import stated
from nicbus.config.forms import ListOf
from nicbus.config.sections import routes, rules
from nicbus.config.sections.addressing import DHCP_DEFAULT_ROUTE
from nicbus.config.sections.routes import ROUTES, TABLE_MAIN, Route
from nicbus.config.sections.rules import RULES
from nicbus.config.sections.sysctls import SYSCTLS
from nicbus.config.sections.vrf import VRF
from nicbus.config.setting import Layers, Override, Section, Setting

_ETH0_IPV6_METRIC = 1024  # The kernel's usual one, which CNI plugins leave as it is.
# A shorter prefix is no site's network, but a piece of a default route, as 0.0.0.0/1 is.
_SHORTEST_SITE_PREFIX = 7
_ADVERTISED_METRIC = "net.ipv6.conf.IFNAME.ra_defrtr_metric"


def is_default(prefix: Network) -> bool:
    """Whether the prefix is a default route's, or a piece of that."""
    return prefix.prefixlen < _SHORTEST_SITE_PREFIX


def _as_routes(config: Section) -> list[Route]:
    return [
        Route(destination=ANYWHERE[version_of(gateway)], gateway=gateway)
        for gateway in DEFAULT_ROUTE.of(config) or ()
    ]


def ahead_of_eth0(config: Section) -> Iterator[tuple[str, Network, int]]:
    """Each way by which this interface takes traffic of any source from eth0's default route.

    Yields the field that does so, the traffic's destination, and the table of its route.
    """
    for route in _as_routes(config):
        yield DEFAULT_ROUTE.path, ip_network(route.destination), TABLE_MAIN
    if VRF.of(config):
        return
    if DHCP_DEFAULT_ROUTE.of(config):
        yield DHCP_DEFAULT_ROUTE.path, ip_network(ANYWHERE[4]), TABLE_MAIN
    metric = (SYSCTLS.of(config) or {}).get(_ADVERTISED_METRIC, "")
    if metric.isdecimal() and int(metric) <= _ETH0_IPV6_METRIC:
        yield f"{SYSCTLS.path}.{_ADVERTISED_METRIC}", ip_network(ANYWHERE[6]), TABLE_MAIN
    for index, route in enumerate(ROUTES.of(config)):
        for prefix in _taken_by(route, config):
            yield f"routes[{index}].destination", prefix, route.table_id


def _taken_by(route: Route, config: Section) -> Iterator[Network]:
    prefix = ip_network(route.destination)
    if prefix.is_multicast:
        return  # Wide as 224.0.0.0/4 is, it holds nothing of the cluster's.
    if route.table_id == TABLE_MAIN:
        has_lower_metric = prefix.version == 6 and 0 < (route.metric or 0) < _ETH0_IPV6_METRIC
        if prefix.prefixlen or has_lower_metric:
            yield prefix
        return
    for rule in RULES.of(config):
        is_for_all = rule.source in (None, ANYWHERE[prefix.version])
        if (
            is_for_all
            and rule.table_id == route.table_id
            and overlap(rule.destination, str(prefix))
        ):
            matched = ip_network(rule.destination or prefix)
            yield max(prefix, matched, key=lambda network: network.prefixlen)


class _DefaultRoute(Setting[tuple[str, ...] | None]):
    counts_when_empty = True  # In a class, `[]` says that the interface is never the default.

    def conflicts(self, config: Section) -> Iterator[Fault]:
        if not (gateways := tuple(filter(None, self.of(config) or ()))):
            return
        versions = set(map(version_of, gateways))
        if len(versions) < len(gateways) or not set(gateways).isdisjoint(UNSPECIFIED):
            yield Fault(self.path, gateways, "give a router's address for IPv4, IPv6 or each")
        if VRF.of(config):
            remedy = "a VRF has a table of its own, so give it a route to 0.0.0.0/0 or ::/0 instead"
            yield Fault(self.path, gateways, remedy)
        if DHCP_DEFAULT_ROUTE.of(config) and 4 in versions:
            yield Fault(self.path, gateways, "leave it out, or interface.dhcpDefaultRoute")

    def overrides(self, layers: Layers) -> Iterator[Override]:
        """The class may say by which router the interface is the default, or that it is not."""
        if class_routes := _as_routes(layers.final):
            yield from routes.detours(layers, self.path, class_routes)
            yield from rules.detours(layers, self.path, rules.leading_to(class_routes))
            return
        for field, prefix, _ in ahead_of_eth0(layers.of_claim):
            if is_default(prefix) and (class_field := self._forbidding(layers, field, prefix)):
                value = dict(stated(layers.of_claim)).get(field, str(prefix))
                yield Override(field, value, class_field)

    def _forbidding(self, layers: Layers, field: str, prefix: Network) -> str | None:
        """What forbids the claim's `field` to take `prefix`, in a class that names no router."""
        by_dhcp = DHCP_DEFAULT_ROUTE.of(layers.final)
        if self.of(layers.final) == () and not by_dhcp:
            return self.path
        if by_dhcp is not None and prefix.version == 4:
            return None if field == DHCP_DEFAULT_ROUTE.path else DHCP_DEFAULT_ROUTE.path
        if field in (self.path, DHCP_DEFAULT_ROUTE.path):
            for route in ROUTES.of(layers.final):
                is_same_prefix = route.destination == str(prefix) and route.table_id == TABLE_MAIN
                hop = routes.next_hop(route, layers.merged)
                if is_same_prefix and hop not in (self.of(layers.of_claim) or ()):
                    return f"routes, for {route.destination}"
        return None


#: @field defaultRoute: Give one for IPv4, for IPv6 or for each. A later config's list replaces an
#: earlier one's, and `[]` undoes it. It excludes `interface.vrf`, and an IPv4 gateway excludes
#: `interface.dhcpDefaultRoute`.
#:
#: Answers from eth0's own addresses still leave by eth0. So does traffic to the node, the Services,
#: the cluster's other pods and 169.254.0.0/16. The same holds for any other route or rule that
#: takes the default route or covers the pod network.
#:
#: nicbus takes the pod network from `--cluster-subnets`, or else from the Nodes' `podCIDRs`, each
#: widened by 8 bits. It adds the routes that the CNI plugin gave eth0. If none of these has eth0's
#: address, the pod waits until you set that flag.
#: A running pod does not learn of a later node whose block is outside these, so set the flag if
#: your nodes' blocks are far apart.
DEFAULT_ROUTE = _DefaultRoute(
    "defaultRoute",
    ListOf(value_types.IP, 2, lists.take_later),  # A pod has one default route in each family.
    "Gateways that become the pod's default ones",
)
