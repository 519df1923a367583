"""Recording everything that a link has, so that it can be given back."""

import time
from collections import defaultdict
from collections.abc import Sequence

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


def take(ns: Namespace, link: Link, away: Sequence[Snapshot] = ()) -> Snapshot:
    """Record all of a link's settings. `away` holds the snapshots of links that are in pods."""
    own_routes = routes.read(ns.route, link.index)
    tables = {(one.family, one.table) for one in own_routes if one.table not in routes.BUILT_IN}
    every_rule = rules.read(ns.route)
    own_addresses = addresses.read(ns.route, link.index)
    shared, other_links = _shared_routes(link, {one.ip.packed for one in own_addresses}, away)
    sources = {one.ip.packed for one in own_addresses if one.ip.version == 4}
    sourced = [r for r in routes.read_by_source(ns.route, sources) if link.index not in r.links]
    here = [*own_routes, *sourced]
    for index in {index for one in here for index in one.links} - {link.index}:
        if other := links.get(ns.route, index):
            other_links[index] = other.name
    with ns.entered():
        settings = sysctls.read(link.name)
    return Snapshot(
        taken_at=time.time(),
        link=link,
        addresses=tuple(one.payload for one in own_addresses),
        nexthops=tuple(nexthops.read(ns.route, link.index)),
        routes=tuple(dict.fromkeys([*(one.payload for one in here), *shared])),
        other_links=other_links,
        rules=tuple(one.payload for one in every_rule if (one.family, one.table) in tables),
        naming_rules=tuple(one.payload for one in every_rule if one.names(link.name)),
        neighbours=tuple(one.payload for one in neighbours.read(ns.route, link.index)),
        sysctls=settings,
        ipv6_token=links.get_ipv6_token(ns.route, link.index),
        offloads=ethtool.read(ns, link.index),
        other_settings=nic_settings.read(ns, link),
        queues=qdiscs.read(ns.route, link),
    )


def _shared_routes(
    link: Link, ips: set[bytes], away: Sequence[Snapshot]
) -> tuple[list[bytes], dict[int, str]]:
    """A route that needs two links left with the first, and whichever returns last must bring it
    back. Returns such routes, and the names of their links."""
    shared: list[bytes] = []
    names: dict[int, str] = {}
    for other in away:
        if other.link is None or other.guessed:
            continue
        known = {**other.other_links, other.link.index: other.link.name}
        # This link may have been away too since then, and have another index now.
        now = {was: link.index if name == link.name else was for was, name in known.items()}
        for one in map(routes.Route, other.routes):
            has_hop = any(known.get(index) == link.name for index in one.links)
            if has_hop or (one.source and one.source.packed in ips):
                names |= {index: known[index] for index in one.links & known.keys()}
                shared.append(one.relinked(defaultdict(int, now).__getitem__).payload)
    return shared, names
