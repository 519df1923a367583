"""nftables by netlink: one table's contents, and transactions that change them. All calls block.

libnftables would cost the image and each node megabytes, and it reads the whole ruleset first.
"""

import dataclasses
import errno
import itertools
import struct
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from pyroute2.netlink import NLM_F_CREATE

from nicbus_netagent.kernel import netlink
from nicbus_netagent.kernel.netlink import KernelError, Netlink, attributes, text
from nicbus_netagent.kernel.nft_expressions import COUNTER_OBJECT, Nested, fields, number

# linux/netfilter/nfnetlink.h and nf_tables.h
NETLINK_NETFILTER, EVENTS = 12, 7
INET, NETDEV = 1, 5
PREROUTING, POSTROUTING, EGRESS = 0, 4, 1

_HEADER = struct.Struct("!BxH")
_SUBSYSTEM, _BEGIN, _END = 10, 16, 17
_BATCH = _HEADER.pack(0, _SUBSYSTEM)
_UNSUPPORTED = errno.EOPNOTSUPP, errno.EPROTONOSUPPORT, errno.EAFNOSUPPORT, errno.ENOENT
_TABLE, _CHAIN, _RULE, _SET, _ELEMENTS, _GENERATION, _OBJECT = (
    _SUBSYSTEM << 8 | kind for kind in range(0, 21, 3)
)
_GET, _DELETE = 1, 2  # Added to one of those, which alone means "new".
_INTERVALS, _INTERVAL_END = 4, 1
_NUMBER_TYPE, _ADDRESS_TYPES = 4, {4: 7, 6: 9, 16: 8}  # By a key's size. For `nft list` only.
_AT_A_TIME = 1000  # Elements, as an attribute has at most 64 KiB.


class Hook(NamedTuple):
    number: int
    priority: int
    link_name: str | None = None


class Intervals(NamedTuple):
    size: int  # Of a key, in bytes.
    spans: Sequence[tuple[int, int]]  # First and last. They rise, and neither overlap nor touch.


@dataclasses.dataclass
class Table:
    """What a table is to hold. One with no chains is not to exist."""

    family: int
    name: str
    chains: dict[str, list[bytes]] = dataclasses.field(default_factory=dict)
    hooks: dict[str, Hook] = dataclasses.field(default_factory=dict)  # By chain.
    intervals: dict[str, Intervals] = dataclasses.field(default_factory=dict)
    hashed: dict[str, int] = dataclasses.field(default_factory=dict)  # Each set's key size.
    counters: set[str] = dataclasses.field(default_factory=set)

    def interval_set(self, intervals: Intervals) -> str:
        """The name of a set with these contents, which is added if the table has none."""
        known = (name for name, other in self.intervals.items() if other == intervals)
        name = next(known, f"spans{len(self.intervals)}")
        self.intervals[name] = intervals
        return name


class Present(NamedTuple):
    """The names in a table that the kernel has."""

    chains: dict[str, str]  # With the link that each is hooked on, if any.
    sets: list[str]


class Transaction:
    """Packets meet all of its changes or none."""

    def __init__(self) -> None:
        self._messages: list[tuple[int, int, bytes]] = []
        self._set_ids = itertools.count(1)

    def __bool__(self) -> bool:
        return bool(self._messages)

    def _add(self, kind: int, table: Table, *values: bytes | int | str | None) -> None:
        flags = 0 if kind % 3 != _TABLE % 3 else netlink.APPEND if kind == _RULE else NLM_F_CREATE
        self._messages.append((kind, flags, _about(table, *values)))

    def delete(self, table: Table) -> None:
        self._add(_TABLE + _DELETE, table)

    def write(self, table: Table, present: Present | None) -> None:
        """Make the table as given. Its counters, and its hashed sets' elements, stay as they are.

        Hooked chains stay too: a packet could slip between an old one and its successor.
        """
        kept = self._clear(table, present) if present else set()
        self._add(_TABLE, table)
        for counter in sorted(table.counters):
            self._add(_OBJECT, table, counter, COUNTER_OBJECT, fields())
        for name, size in table.hashed.items():
            if name not in kept:
                self._add_set(table, name, size, 0)
        for name, (size, spans) in table.intervals.items():
            self._add_set(table, name, size, _INTERVALS)
            self._add_elements(_ELEMENTS, table, name, list(_bounds(size, spans)))
        for name in table.chains:
            if name not in kept:
                hook = fields(*table.hooks[name]) if name in table.hooks else None
                self._add(_CHAIN, table, None, name, hook, None, None, hook and "filter")
        for name, rules in table.chains.items():
            for rule in rules:
                self._add(_RULE, table, name, None, Nested(rule))

    def _clear(self, table: Table, present: Present) -> set[str]:
        """Delete every rule, and the chains and sets that are not kept. Returns the others."""
        links = {name: hook.link_name or "" for name, hook in table.hooks.items()}
        kept = {name for name, link in present.chains.items() if links.get(name) == link}
        kept |= table.hashed.keys() & present.sets
        self._add(_RULE + _DELETE, table)
        for name in present.chains:
            if name not in kept:
                self._add(_CHAIN + _DELETE, table, None, name)
        for name in present.sets:
            if name not in kept:
                self._add(_SET + _DELETE, table, name)
        return kept

    def _add_set(self, table: Table, name: str, size: int, flags: int) -> None:
        kind, unused = _ADDRESS_TYPES.get(size, _NUMBER_TYPE), (None,) * 4
        self._add(_SET, table, name, flags, kind, size, *unused, next(self._set_ids))

    def change_set(
        self, table: Table, name: str, added: Collection[bytes], removed: Collection[bytes]
    ) -> None:
        for kind, keys in ((_ELEMENTS + _DELETE, removed), (_ELEMENTS, added)):
            # An element ends with its key, so all of one size begin alike.
            sample = next(iter(keys), b"")
            start = _element(sample).removesuffix(sample)
            self._add_elements(kind, table, name, [start + key for key in keys])

    def _add_elements(self, kind: int, table: Table, name: str, elements: list[bytes]) -> None:
        for start in range(0, len(elements), _AT_A_TIME):
            self._add(kind, table, name, Nested(b"".join(elements[start : start + _AT_A_TIME])))

    def commit(self, nft: Netlink) -> None:
        """Raises KernelError, and has then changed nothing."""
        nft.send_batch([(_BEGIN, 0, _BATCH), *self._messages, (_END, 0, _BATCH)])

    def rehearse(self, nft: Netlink) -> None:
        """Raise what `commit` would, and change nothing. It takes an RCU grace period."""
        nft.send_batch([(_BEGIN, 0, _BATCH), *self._messages])


def has_egress_hook() -> bool:
    """Linux 5.16 brought it, but a kernel may have it from a later one or be built without it."""
    table = Table(NETDEV, "nicbus-probe", {"probe": []}, {"probe": Hook(EGRESS, 0, "lo")})
    transaction = Transaction()
    transaction.write(table, None)
    try:
        with Netlink(NETLINK_NETFILTER) as nft:
            transaction.rehearse(nft)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        return False
    return True


def _about(table: Table, *values: bytes | int | str | None) -> bytes:
    return _HEADER.pack(table.family, 0) + fields(table.name, *values)


def _element(key: bytes, flags: int | None = None) -> bytes:
    return fields(fields(fields(key), None, flags))


def _bounds(size: int, spans: Iterable[tuple[int, int]]) -> Iterator[bytes]:
    for first, last in spans:
        yield _element(number(first, size))
        if last + 1 < 256**size:
            yield _element(number(last + 1, size), _INTERVAL_END)


def _dump(nft: Netlink, kind: int, table: Table, *values: str) -> list[dict[int, bytes]]:
    answers = nft.dump(kind + _GET, _about(table, *values))
    listed = (attributes(answer, _HEADER.size) for answer in answers)
    return [attrs for attrs in listed if text(attrs.get(1)) == table.name]


def read(nft: Netlink, table: Table) -> Present | None:
    """None if the kernel has no such table."""
    try:
        if not _dump(nft, _TABLE, table):
            return None
    except KernelError as error:
        if error.errno != errno.EINVAL:
            raise
        if table.chains:
            raise KernelError(errno.EOPNOTSUPP, "the kernel needs the nf_tables module") from None
        return None
    chains = {
        text(attrs[3]): text(attributes(attrs.get(4, b"")).get(3))
        for attrs in _dump(nft, _CHAIN, table)
    }
    return Present(chains, [text(attrs[2]) for attrs in _dump(nft, _SET, table)])


def is_dormant(nft: Netlink, table: Table) -> bool:
    return any(any(attrs.get(2, b"")) for attrs in _dump(nft, _TABLE, table))


def read_keys(nft: Netlink, table: Table, set_name: str) -> set[bytes]:
    return {
        attributes(attributes(element)[1])[1]
        for attrs in _dump(nft, _ELEMENTS, table, set_name)
        for _, element in netlink.walk(attrs.get(3, b""))
    }


def read_counters(nft: Netlink, table: Table) -> dict[str, int]:
    """The packets that each has counted."""
    return {
        text(attrs[2]): int.from_bytes(attributes(attrs[4]).get(2, b""), "big")
        for attrs in _dump(nft, _OBJECT, table)
    }


def generation(nft: Netlink) -> int:
    """Rises by one with each transaction in the namespace."""
    answer = nft.request(_GENERATION + _GET, _HEADER.pack(0, 0))[0]
    return int.from_bytes(attributes(answer, _HEADER.size)[1], "big")


def changed_tables(events: Iterable[tuple[int, bytes]]) -> set[str]:
    """The names of the tables that these events of the group EVENTS are about."""
    return {
        text(attributes(payload, _HEADER.size).get(1))
        for kind, payload in events
        if _TABLE <= kind < _GENERATION
    }
