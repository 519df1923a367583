"""Keeps the node's IPv4 routes through other links working while a link is in a pod.

The kernel deletes a whole multipath route when one hop's link leaves. A route whose source address
leaves is deleted too or, outside the main table, sends from an address that the node lacks. Each
gets a copy without that hop or source. For IPv6 and nexthop groups the kernel does as much itself.
"""

import logging
import socket
from collections import Counter
from collections.abc import Mapping

from pyroute2.netlink import NLM_F_CREATE
from pyroute2.netlink.rtnl import RTM_NEWROUTE

from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import addresses, entries, routes
from nicbus_netagent.kernel.netlink import Netlink
from nicbus_netagent.kernel.routes import Route

log = logging.getLogger(__name__)


def _shared(record: DeviceRecord) -> list[Route]:
    """The saved routes that do not go through this link alone."""
    ipv4 = (payload for payload in record.snapshot.routes if payload[0] == socket.AF_INET)
    saved = map(Route, ipv4) if record.snapshot.link else ()
    return [route for route in saved if route.is_unicast and route.links != {record.link.index}]


def add(rtnl: Netlink, record: DeviceRecord, other_links: Mapping[int, int]) -> None:
    """Call it before the link leaves, so that there is no gap. `other_links` has the present
    index of each link that is on the host, by its index in the snapshot."""
    if not (shared := _shared(record)):
        return
    staying = Counter(address.ip for address in addresses.read(rtnl, 0))
    staying -= Counter(addresses.Address(payload).ip for payload in record.snapshot.addresses)
    other_links = {**other_links, record.link.index: 0}
    wanted = []
    for route in shared:
        keeps_source = route.source is None or route.source in staying
        if route.nexthop_id:
            if not keeps_source:
                wanted.append(route.as_stand_in(keep_source=False))
        elif record.link.index in route.links or not keeps_source:
            rest = route.relinked(lambda index: other_links.get(index, 0))
            wanted += [rest.as_stand_in(keep_source=keeps_source)] if rest.links else []

    def put_first(route: Route) -> None:
        entries.add_once(rtnl, RTM_NEWROUTE, route.payload, NLM_F_CREATE)

    for route, error in routes.add_in_any_order(wanted, put_first).items():
        log.warning(
            "the node lacks its route %s while %s is away: %s", route, record.link.name, error
        )


def remove(rtnl: Netlink, record: DeviceRecord) -> None:
    for route in _shared(record):
        route.any_stand_in().remove(rtnl)
