"""Recording everything that a link has, so that it can be given back."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence

from nicbus_netagent.device.host import other_links
from nicbus_netagent.device.host.other_links import OtherLink
from nicbus_netagent.journal.records import Snapshot
from nicbus_netagent.kernel import (
    addresses,
    ethtool,
    links,
    neighbours,
    nexthops,
    nic_settings,
    qdiscs,
    routes,
    rules,
    sysctls,
)
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.kernel.routes import Route


def take(ns: Namespace, link: Link, away: Sequence[Snapshot] = ()) -> Snapshot:
    """`link` has just been read. `away` has the snapshots of the links that are in pods."""
    with ns.entered():  # First, as only the link's name leads to them, and that may change.
        own_sysctls = sysctls.read(link.name)
    own_routes = routes.read(ns.route, link.index)
    tables = {(r.family, r.table) for r in own_routes if r.table not in routes.BUILT_IN}
    every_rule = rules.read(ns.route)
    own_addresses = addresses.read(ns.route, link.index)
    ips = {address.ip.packed for address in own_addresses}
    ipv4_ips = {address.ip.packed for address in own_addresses if address.ip.version == 4}
    sourced = routes.read_by_source(ns.route, ipv4_ips)
    on_host = [*own_routes, *(route for route in sourced if link.index not in route.links)]
    departed, others = _departed_routes(link, ips, away)
    for index in {index for route in on_host for index in route.links} - {link.index}:
        if other := links.get(ns.route, index):
            others[index] = OtherLink.of(other)
    return Snapshot(
        taken_at=time.time(),
        link=link,
        addresses=tuple(address.payload for address in own_addresses),
        nexthops=tuple(nexthops.read(ns.route, link.index)),
        routes=tuple(dict.fromkeys(route.payload for route in (*on_host, *departed))),
        other_links={index: other.name for index, other in others.items()},
        other_macs={index: other.mac for index, other in others.items() if other.mac is not None},
        rules=tuple(rule.payload for rule in every_rule if (rule.family, rule.table) in tables),
        naming_rules=tuple(rule.payload for rule in every_rule if rule.names(link.name)),
        neighbours=tuple(entry.payload for entry in neighbours.read(ns.route, link.index)),
        sysctls=own_sysctls,
        ipv6_token=links.get_ipv6_token(ns.route, link.index),
        offloads=ethtool.read(ns, link.index),
        other_settings=nic_settings.read(ns, link),
        queues=qdiscs.read(ns.route, link),
    )


def _departed_routes(
    link: Link, ips: Collection[bytes], away: Sequence[Snapshot]
) -> tuple[list[Route], dict[int, OtherLink]]:
    """The routes that need this link but left the host with another, and the links in them.

    Whichever of a route's links returns last must bring it back, so each one's snapshot has it.
    """
    departed: list[Route] = []
    needed: dict[int, OtherLink] = {}
    for snapshot in away:
        if snapshot.link is None or snapshot.guessed or not _may_need(snapshot, link, ips):
            continue
        recorded = (*other_links.recorded_in(snapshot), OtherLink.of(snapshot.link))
        known = {other.if_index: other for other in recorded}
        own_indexes = {other.if_index for other in recorded if other.has_become(link)} or {
            other.if_index for other in recorded if other.name == link.name
        }
        indexes_now = defaultdict(int, {index: index for index in known})
        indexes_now.update(dict.fromkeys(own_indexes, link.index))
        for route in routes.mentioning(snapshot.routes, own_indexes, ips):
            if route.links & own_indexes or (route.source and route.source.packed in ips):
                needed |= {index: known[index] for index in route.links & known.keys()}
                departed.append(route.relinked(indexes_now.__getitem__))
    return departed, needed


def _may_need(snapshot: Snapshot, link: Link, ips: Collection[bytes]) -> bool:
    """False for most snapshots: their routes go through no other link, and from none of `ips`."""
    assert snapshot.link is not None
    away = OtherLink.of(snapshot.link)
    if snapshot.other_links or away.name == link.name or away.has_become(link):
        return True
    recorded = b"".join(snapshot.routes)
    return any(ip in recorded for ip in ips)
