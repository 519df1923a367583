"""Which links the node itself needs: its uplinks, the links that have their source addresses,
and everything that these or the node's other links are built on."""

import socket
from collections.abc import Callable, Collection, Iterator

from nicbus_netagent.discovery import routing, uppers
from nicbus_netagent.discovery.node import NodeAddresses
from nicbus_netagent.discovery.routing import EVERY_TABLE, MAIN, Default
from nicbus_netagent.discovery.table import LinkFacts, Table, parent_of
from nicbus_netagent.kernel.netlink import Netlink

#: @topic Links that the node needs
#: No flag offers these for moving. Prepare and attach check again, and nothing is offered while the
#: routing table can't be read.
#:
#: - The uplinks. They have each family's lowest-metric default routes, a default route in a table
#:   that rules put first, or a `/1` route. `--uplinks` names them instead.
#: - A link that has the node's address, leads to the API server, or has the source address of a
#:   default route.
#: - Whatever these are built on: ports, parents, a veth's peer, and the way to a tunnel's far end.
#: - Whatever another link in use is built on. A VLAN, macvlan, ipvlan or tunnel is in use if it is
#:   up and has an address, a route or a master.
#:
#: Default routes from router advertisements make no uplink while the node has any other default
#: route. So the rails of an IPv6 fabric are offered.

# Addresses that only a default route is likely to match, for lookups.
_ANYWHERE = ("11.0.0.0", "2000::")


class Uplinks:
    def __init__(self, route: Netlink, table: Table, named: tuple[str, ...]) -> None:
        self._route, self._table, self._named = route, table, named
        self._default_routes: list[bytes] = []
        self._all_defaults: list[Default] = []
        self._defaults: list[Default] = []  # The main table's, by metric.
        self._tables: dict[int | str, set[int]] = {}  # By a default route's link or source.
        self._endpoints: set[str] = set()
        self.node = NodeAddresses()
        self.needed: dict[int, str] = {}  # Why, by index.
        self.ipv6_gateways: dict[int, str] = {}
        # The link of the first default route, IPv4 before IPv6, or the last link that had it.
        self.default_link = 0

    @property
    def nexthop_keys(self) -> set[object]:
        return set(filter(None, map(routing.nexthop_key, self._default_routes)))

    def tables_with(self, nexthop_ids: Collection[int]) -> set[int]:
        """The tables whose default routes go with these nexthops. No event says so for IPv4."""
        using = (
            payload
            for payload in self._default_routes
            if routing.nexthop_id(payload) in nexthop_ids
        )
        return set(map(routing.table_of, using))

    def tables_using(self, facts: LinkFacts) -> set[int]:
        """The tables whose default routes can go with this link or with one of its addresses."""
        keys: list[int | str] = [facts.link.index, *facts.ips]
        return {table for key in keys for table in self._tables.get(key, ())}

    def depend_on(self, facts: LinkFacts) -> bool:
        """Whether a change to this link can change what the node needs."""
        link = facts.link
        return (
            facts.is_used_upper
            or link.index in self.needed
            or link.master in self.needed
            or any(name in self._named for name in (link.name, *link.alt_names))
            or not self._endpoints.isdisjoint(facts.ips)
        )

    def read_defaults(self, tables: Collection[int]) -> None:
        """Costs a dump of each of these tables, and a lookup of each default route's nexthops.
        Raises KernelError."""
        if EVERY_TABLE in tables:
            routes = routing.read_defaults(self._route, EVERY_TABLE)
        else:
            routes = [
                payload
                for payload in self._default_routes
                if routing.table_of(payload) not in tables
            ]
            routes += (
                payload for table in tables for payload in routing.read_defaults(self._route, table)
            )
        hops = [hop for payload in routes for hop in routing.hops_of_default(self._route, payload)]
        self._default_routes = routes
        self._all_defaults = sorted(hops, key=lambda hop: (hop.table, hop.metric))
        self._defaults = [hop for hop in self._all_defaults if hop.table == MAIN]
        if self._defaults:
            self.default_link = min(self._defaults, key=lambda hop: hop.family).if_index
        self._tables = {}
        for hop in hops:
            for key in (hop.if_index, hop.source):
                self._tables.setdefault(key, set()).add(hop.table)
        self.ipv6_gateways = {
            hop.if_index: hop.gateway
            for hop in reversed(self._defaults)
            if hop.family == socket.AF_INET6 and hop.gateway
        }

    def work_out(self) -> None:
        """Costs a few route lookups. Raises KernelError."""
        self._endpoints = set(self.node.own | self.node.api_servers)
        needed: dict[int, str] = {}
        for index, why in (*self._roots(), *self._sources()):
            needed.setdefault(index, why)
        self._add_lowers(needed, list(needed), "uplink", self._any_way_out)
        self._add_lowers(needed, sorted(self._table.used_uppers), "link", set)
        self.needed = needed

    def _add_lowers(
        self, needed: dict[int, str], tops: list[int], noun: str, guess: Callable[[], set[int]]
    ) -> None:
        """`guess` gives the links under a tunnel whose ends are unknown."""
        waiting = [(index, self._table.name_of(index)) for index in tops]
        for index, top in waiting:
            for below in self._under(index, guess):
                if below not in needed:
                    needed[below] = f"the node's {noun} {top} is built on it"
                    waiting.append((below, top))

    def _roots(self) -> Iterator[tuple[int, str]]:
        named = [index for name in self._named for index in self._table.named[name]]
        yield from ((index, "--uplinks names it") for index in named)
        if not named:  # Also when the flag matches nothing: a typo must not cost the uplink.
            for index in self._default_links():
                yield index, "it is an uplink: it has the node's default route"
        for address in sorted(self.node.own):
            for index in self._table.owners[address]:
                yield index, f"it has the node's address {address}"
        for peer in sorted(self.node.api_servers):
            ways = (path.links for path in self._paths_to(peer))
            for index in set(self._table.owners[peer]).union(*ways):
                yield index, f"it carries the node's route to the API server at {peer}"
        for path in () if named else (path for far in _ANYWHERE for path in self._paths_to(far)):
            # Rules can put another table first, and a VPN often covers all with two halves.
            if path.prefix_length == 1 or (path.prefix_length == 0 and path.table != MAIN):
                for index in path.links:
                    yield index, "it is an uplink: the node's own traffic leaves by it"

    def _paths_to(self, address: str) -> list[routing.Path]:
        """Rules may route what comes from the node's address in a table of its own."""
        sources = [own for own in sorted(self.node.own) if (":" in own) == (":" in address)]
        return [routing.path_to(self._route, address, own) for own in ("", *sources)]

    def _sources(self) -> Iterator[tuple[int, str]]:
        """A route goes with its source address, or is left with one that the node lacks."""
        for hop in self._all_defaults:
            owners = self._owners(hop.source)
            if hop.if_index not in owners:  # Else it is the link's own, and comes back with it.
                table = "" if hop.table == MAIN else f" in table {hop.table}"
                why = f"its address {hop.source} is the source of the node's default route{table}"
                yield from ((index, why) for index in owners)
        for peer in sorted(self.node.api_servers):
            source = routing.source_towards(self._route, peer)
            why = f"the node reaches the API server at {peer} from its address {source}"
            yield from ((index, why) for index in self._owners(source))

    def _owners(self, address: str) -> list[int]:
        """The links that have the address. From now on, any link that gains or loses it counts."""
        self._endpoints.add(address)
        return self._table.owners[address]

    def _default_links(self) -> list[int]:
        """Advertised routes count only on a node that has no others: every rail may have one."""
        hops = [hop for hop in self._defaults if not hop.advertised]
        if not hops:
            own = {index for address in self.node.own for index in self._table.owners[address]}
            hops = [hop for hop in self._defaults if hop.if_index in own] or self._defaults
        lowest = {hop.family: hop.metric for hop in reversed(hops)}
        return [hop.if_index for hop in hops if hop.metric == lowest[hop.family]]

    def _any_way_out(self) -> set[int]:
        return {hop.if_index for hop in self._defaults if not hop.advertised}

    def _under(self, index: int, guess: Callable[[], set[int]]) -> Iterator[int]:
        yield from self._table.ports[index]
        if not (facts := self._table.links.get(index)):
            return
        if parent := parent_of(facts.link):
            yield parent
        if tunnel := uppers.tunnel_of(facts.link):
            local = tunnel.local or [
                routing.source_towards(self._route, remote) for remote in tunnel.remote
            ]
            lowers = {tunnel.bound_to}.union(
                *map(self._owners, local),
                *(routing.path_to(self._route, remote).links for remote in tunnel.remote),
            )
            yield from lowers - {0, index} or guess()
