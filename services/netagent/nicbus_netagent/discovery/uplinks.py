"""Which links the node itself needs: its uplinks, and everything that they are built on."""

import socket
from collections.abc import Iterator

from nicbus_netagent.discovery import routing
from nicbus_netagent.discovery.node import Lifelines
from nicbus_netagent.discovery.routing import Default
from nicbus_netagent.discovery.table import Seen, Table, parent_of
from nicbus_netagent.kernel import netlink
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netlink import Netlink

# For each kind of tunnel, the attributes of its data that hold its local and remote addresses.
_ENDPOINTS = {
    "vxlan": ((4, 17), (2, 16)),
    "geneve": ((), (2, 7)),
    **dict.fromkeys(("gre", "gretap", "erspan", "ip6gre", "ip6gretap", "ip6erspan"), ((6,), (7,))),
    **dict.fromkeys(("ipip", "sit", "ip6tnl"), ((2,), (3,))),
    **dict.fromkeys(("vti", "vti6"), ((4,), (5,))),
}
_VXLAN_LINK = 3
_OTHER_TUNNELS = ("wireguard", "tun", "xfrm", "ovpn")


class Uplinks:
    def __init__(self, route: Netlink, table: Table, named: tuple[str, ...]) -> None:
        self._route, self._table, self._named = route, table, named
        self._defaults: list[Default] = []
        self._with_default: set[int] = set()
        self._endpoints: set[str] = set()
        self.lifelines = Lifelines()
        self.needed: dict[int, str] = {}  # Why, by index.
        self.ipv6_gateways: dict[int, str] = {}

    def has_default(self, index: int) -> bool:
        return index in self._with_default

    def depend_on(self, seen: Seen) -> bool:
        """Whether a change to this link can change what the node needs."""
        link = seen.link
        return (
            link.index in self.needed
            or link.master in self.needed
            or any(name in self._named for name in (link.name, *link.alt_names))
            or not self._endpoints.isdisjoint(seen.ips)
        )

    def read_defaults(self) -> None:
        """Costs a dump of the main table. Raises KernelError."""
        self._defaults = sorted(routing.defaults(self._route), key=lambda hop: hop.metric)
        self._with_default = {hop.if_index for hop in self._defaults}
        self.ipv6_gateways = {
            hop.if_index: hop.gateway
            for hop in reversed(self._defaults)
            if hop.family == socket.AF_INET6 and hop.gateway
        }

    def work_out(self) -> None:
        """Costs a few route lookups. Raises KernelError."""
        self._endpoints = set(self.lifelines.addresses | self.lifelines.peers)
        needed: dict[int, str] = {}
        for index, why in self._roots():
            needed.setdefault(index, why)
        waiting = [(index, self._table.name_of(index)) for index in needed]
        for index, top in waiting:
            for below in self._under(index):
                if below not in needed:
                    needed[below] = f"the node's uplink {top} is built on it"
                    waiting.append((below, top))
        self.needed = needed

    def _roots(self) -> Iterator[tuple[int, str]]:
        named = [index for name in self._named for index in self._table.named[name]]
        yield from ((index, "--uplinks names it") for index in named)
        if not named:  # Also when the flag matches nothing: a typo must not cost the uplink.
            for index in self._default_links():
                yield index, "it is an uplink: it has the node's default route"
        addresses = sorted(self.lifelines.addresses)
        for address in addresses:
            for index in self._table.owners[address]:
                yield index, f"it has the node's address {address}"
        for peer in sorted(self.lifelines.peers):
            # Rules may route what comes from the node's address in a table of its own.
            sources = [own for own in addresses if (":" in own) == (":" in peer)]
            ways = (routing.links_towards(self._route, peer, own) for own in ("", *sources))
            for index in set(self._table.owners[peer]).union(*ways):
                yield index, f"it carries the node's route to the API server at {peer}"

    def _default_links(self) -> list[int]:
        """Advertised routes count only on a node that has no others: every rail may have one."""
        hops = [hop for hop in self._defaults if not hop.advertised]
        if not hops:
            own = {i for address in self.lifelines.addresses for i in self._table.owners[address]}
            hops = [hop for hop in self._defaults if hop.if_index in own] or self._defaults
        lowest = {hop.family: hop.metric for hop in reversed(hops)}
        return [hop.if_index for hop in hops if hop.metric == lowest[hop.family]]

    def _under(self, index: int) -> Iterator[int]:
        yield from self._table.ports[index]
        if seen := self._table.links.get(index):
            if parent := parent_of(seen.link):
                yield parent
            if not seen.link.parent_is_elsewhere:
                yield from self._underlay(seen.link)

    def _underlay(self, link: Link) -> Iterator[int]:
        if link.kind not in _ENDPOINTS and link.kind not in _OTHER_TUNNELS:
            return
        data = netlink.attributes(link.kind_data)
        own, remote = (
            [text for number in numbers if (text := routing.address_text(data.get(number)))]
            for numbers in _ENDPOINTS.get(link.kind, ((), ()))
        )
        self._endpoints.update(own)
        found = {index for address in own for index in self._table.owners[address]}
        found.update(*(routing.links_towards(self._route, address) for address in remote))
        if link.kind == "vxlan":
            found.add(netlink.integer(data.get(_VXLAN_LINK)))
        if not (found := found - {0, link.index}):
            # Its far end is unknown, so any default route may be its way out.
            found = {hop.if_index for hop in self._defaults if not hop.advertised}
        yield from found
