"""The host's links as they were last read, with the indexes that spare a search through them."""

from collections.abc import Iterator
from typing import Generic, TypeVar

import msgspec

from nicbus_netagent.discovery.hardware import Hardware
from nicbus_netagent.kernel.links import Link

K = TypeVar("K")


class LinkFacts(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """All that was read of one link."""

    link: Link
    hardware: Hardware
    addresses: tuple[str, ...]  # With prefix lengths.
    tc_filters: tuple[str, ...]
    tcx_programs: tuple[str, ...]
    driver: str = ""
    firmware: str = ""
    speed_mbps: int = 0  # The last one known: a link without carrier reports none.
    serves_pod: bool = False  # It is the node's end of a pod's own network.
    is_used_upper: bool = False  # It is built on other links, and the node has put it to use.

    @property
    def ips(self) -> list[str]:
        return [address.partition("/")[0] for address in self.addresses]

    @property
    def macs(self) -> list[str]:
        return [mac for mac in (self.link.mac, self.link.permanent_mac) if mac.strip("0:")]


class Index(Generic[K]):
    """The names of links by their indexes, under some key. Any thread may read the names."""

    def __init__(self) -> None:
        self._links: dict[K, dict[int, str]] = {}

    def __getitem__(self, key: K) -> list[int]:
        return list(self._links.get(key, ()))

    def first(self, key: K) -> str | None:
        return next(iter(self.names(key)), None)

    def names(self, key: K) -> list[str]:
        return [name for _, name in sorted(self._links.get(key, {}).copy().items())]

    def add(self, key: K, link: Link) -> None:
        self._links.setdefault(key, {})[link.index] = link.name

    def remove(self, key: K, link: Link) -> None:
        del self._links[key][link.index]
        if not self._links[key]:
            del self._links[key]


class Table:
    def __init__(self) -> None:
        self.links: dict[int, LinkFacts] = {}
        self.named = Index[int | str]()  # Alternative names too.
        self.owners = Index[int | str]()  # By IP address and by MAC.
        self.ports = Index[int | str]()  # By their master's index.
        self.children = Index[int | str]()  # By their parent's index.
        self.on_function = Index[int | str]()
        self.used_uppers: set[int] = set()

    def replace(self, index: int, facts: LinkFacts | None) -> None:
        before = self.links.pop(index, None)
        self.used_uppers.discard(index)
        if facts and facts.is_used_upper:
            self.used_uppers.add(index)
        wanted = set(self._keys(facts)) if facts else set()
        # New entries first, so that a reader never finds a lasting address without its owner.
        if facts:
            self.links[index] = facts
            for where, key in wanted:
                where.add(key, facts.link)
        if before:
            for where, key in set(self._keys(before)) - wanted:
                where.remove(key, before.link)

    def name_of(self, index: int) -> str:
        return facts.link.name if (facts := self.links.get(index)) else f"link {index}"

    def _keys(self, facts: LinkFacts) -> Iterator[tuple[Index[int | str], int | str]]:
        link = facts.link
        yield from ((self.named, name) for name in (link.name, *link.alt_names))
        yield from ((self.owners, address) for address in facts.ips + facts.macs)
        if link.master:
            yield self.ports, link.master
        if parent := parent_of(link):
            yield self.children, parent
        if facts.hardware.pci_address:
            yield self.on_function, facts.hardware.pci_address


def parent_of(link: Link) -> int:
    """The link on the host that this one is built on, or is the peer of; 0 if there is none."""
    return 0 if link.parent_is_elsewhere or link.parent == link.index else link.parent
