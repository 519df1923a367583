"""The other links that a snapshot's routes go through, which it names by their indexes of then.

Since then such a link may have been renamed, have returned from a pod under a spare index, or have
been made again under its name.
"""

from collections.abc import Iterator
from typing import NamedTuple

from nicbus_netagent.journal.records import Snapshot
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netlink import Netlink


class OtherLink(NamedTuple):
    """A link as it was when the snapshot was taken."""

    if_index: int
    name: str
    mac: str | None  # None in the journal of an older release.

    @classmethod
    def of(cls, link: Link) -> "OtherLink":
        return cls(link.index, link.name, link.mac)

    @property
    def possible_indexes(self) -> tuple[int, int]:
        return self.if_index, self.if_index + links.SPARE_INDEX_OFFSET

    def has_become(self, link: Link) -> bool:
        """An index can go to a stranger while its link is in a pod, so one more mark must match."""
        has_mark = link.mac == self.mac or links.answers_to(link, self.name)
        return link.index in self.possible_indexes and has_mark


def recorded_in(snapshot: Snapshot) -> Iterator[OtherLink]:
    for index, name in snapshot.other_links.items():
        yield OtherLink(index, name, snapshot.other_macs.get(index))


def indexes_now(rtnl: Netlink, snapshot: Snapshot) -> dict[int, int]:
    """The present index of each that is on the host and up, by the index that it had."""
    indexes = {}
    for other in recorded_in(snapshot):
        if (link := _find(rtnl, other)) and link.up:
            indexes[other.if_index] = link.index
    return indexes


def _find(rtnl: Netlink, other: OtherLink) -> Link | None:
    for index in other.possible_indexes:
        if (link := links.get(rtnl, index)) and other.has_become(link):
            return link
    return links.get(rtnl, other.name)
