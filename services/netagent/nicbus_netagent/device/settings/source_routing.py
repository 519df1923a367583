"""`sourceRouting`: a table with the link's routes, and rules that send its own traffic there."""

import socket
from collections.abc import Sequence

from nicbus_netagent.journal.records import PodInterface
from nicbus_netagent.kernel import routes, rules
from nicbus_netagent.kernel.addresses import Address
from nicbus_netagent.kernel.netlink import Netlink
from nicbus_netagent.kernel.routes import Route
from nicbus_netagent.kernel.rules import Rule

FIRST_TABLE = 10000  # Past the VRFs' tables. A link's is this plus its index in the pod.
PRIORITY = 32000  # After most of a config's own rules, and before the main table's.
# Only the link that has an address answers for it, and it asks under its own.
ARP = {"ipv4/conf/arp_ignore": 1, "ipv4/conf/arp_announce": 2}
_ANYWHERE = {socket.AF_INET: "0.0.0.0/0", socket.AF_INET6: "::/0"}


def apply(
    route: Netlink, interface: PodInterface, own: Sequence[Address], gateways: Sequence[str]
) -> None:
    """For a link that has its addresses and routes. Safe to repeat after they change."""
    table, index = FIRST_TABLE + interface.index, interface.index
    present = routes.read(route, index)
    for rule in rules.read(route):
        if (rule.table, rule.priority) == (table, PRIORITY):
            rule.remove(route)
    for one in present:
        if one.table == table:
            one.remove(route)
    # Of two routes to one place the main table's counts, and then the lower metric.
    usable = (one for one in present if one.is_unicast and one.table not in (table, routes.LOCAL))
    copies: dict[str, Route] = {}
    for one in sorted(usable, key=lambda one: (one.table != routes.MAIN, one.metric)):
        mine = one.relinked(lambda other: other if other == index else 0)
        copies.setdefault(one.destination, mine.for_pod(keep_source=True, table=table, metric=0))
    for family, anywhere in _ANYWHERE.items():
        if not (ips := [str(one.ip) for one in own if one.family == family]):
            continue
        # With no gateway everything counts as on the link, so that nothing leaves by another.
        gateway = next((one for one in gateways if (":" in one) == (":" in anywhere)), None)
        scope = 0 if gateway else routes.SCOPE_LINK
        copies.setdefault(anywhere, Route.make(anywhere, gateway=gateway, scope=scope, table=table))
        bound = Rule.for_bound_sockets(PRIORITY, family, interface.name, table)
        for rule in (*(Rule.make(PRIORITY, ip, None, table) for ip in ips), bound):
            rule.give(route, interface.name, interface.name)
    failed = routes.add_in_any_order(list(copies.values()), lambda one: one.give(route, index))
    routes.raise_failures(failed)
