"""The members of a pod's peer sets, as the kernel has them or is to have them."""

import contextlib
import socket
from collections.abc import Collection, Iterable, Iterator, Mapping

from nicbus.bus.policy_messages import PeerChange
from nicbus_netagent.kernel import nftables
from nicbus_netagent.kernel.netlink import Netlink
from nicbus_netagent.kernel.nftables import Table, Transaction

PeerSets = Mapping[str, Collection[str]]
Members = dict[str, set[bytes]]  # By the kernel's name for a set. It has one for each family.


def set_name(peer_set: str, key_size: int) -> str:
    return f"peers_{peer_set}_{4 if key_size == 4 else 6}"


def packed(address: str) -> bytes:
    return socket.inet_pton(socket.AF_INET6 if ":" in address else socket.AF_INET, address)


def _members(peer_sets: PeerSets) -> Members:
    members: Members = {}
    for name, addresses in peer_sets.items():
        keys = list(map(packed, addresses))
        for size in (4, 16):
            members[set_name(name, size)] = {key for key in keys if len(key) == size}
    return members


class Peers:
    """Each change is added to a transaction, and counts here once that has been committed.

    They are kept so that a set which the workload has removed can be put back.
    """

    def __init__(self) -> None:
        self._members: Members = {}  # Also of sets that no attached interface uses yet.
        self._in_kernel: Collection[str] = ()

    def read_unknown(self, netfilter: Netlink, table: Table, present: Collection[str]) -> None:
        """Only a netagent that has just started must ask the kernel. Blocks."""
        for name in table.hashed:
            if name in present and name not in self._in_kernel:
                self._members[name] = nftables.read_keys(netfilter, table, name)

    def write(
        self,
        transaction: Transaction,
        table: Table,
        kept: Collection[str],
        peer_sets: PeerSets | None,
    ) -> "Peers":
        """Fill the table's sets, of which those `kept` have members. Returns what will hold."""
        after = Peers()
        after._members = self._members if peer_sets is None else _members(peer_sets)
        after._in_kernel = set(table.hashed)
        for name in table.hashed:
            keys = after._members.setdefault(name, set())
            before = self._members[name] if name in kept else set()
            transaction.change_set(table, name, keys - before, before - keys)
        return after

    @contextlib.contextmanager
    def changing(
        self, transaction: Transaction, table: Table, changes: Iterable[PeerChange]
    ) -> Iterator[None]:
        """Commit within this block."""
        steps = []
        for change in changes:
            removals = _members({change.peer_set: change.removed})
            for name, added in _members({change.peer_set: change.added}).items():
                keys = self._members.setdefault(name, set())
                new, gone = added - keys, (removals[name] - added) & keys
                steps.append((keys, new, gone))
                if name in self._in_kernel:
                    transaction.change_set(table, name, new, gone)
        yield
        for keys, new, gone in steps:
            keys.difference_update(gone)
            keys.update(new)
