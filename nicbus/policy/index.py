"""The answers to some queries, kept current one pod at a time.

A pod's change costs one look for each query, however many peers there are.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from nicbus.policy.peers import Peer, PeerQuery
from nicbus.policy.plan import Answer

LabelsOf = Callable[[str], Mapping[str, str] | None]


class Change(NamedTuple):
    query: PeerQuery
    number: int  # The key in the query's answer.
    address: str
    is_added: bool
    is_first_or_last: bool  # The number is new in the answer, or has gone from it.


class _Selection:
    """One query's answer. An address stays for as long as any selected pod has it."""

    def __init__(self, query: PeerQuery) -> None:
        self.query = query
        self.by_pod: dict[str, tuple[tuple[int, str], ...]] = {}
        self.counts: dict[int, dict[str, int]] = {}

    def put(self, uid: str, entries: set[tuple[int, str]]) -> Iterator[Change]:
        before = set(self.by_pod.pop(uid, ()))
        if entries:
            self.by_pod[uid] = tuple(entries)
        for number, address in sorted(entries - before):
            counts = self.counts.setdefault(number, {})
            counts[address] = counts.get(address, 0) + 1
            if counts[address] == 1:
                yield Change(self.query, number, address, True, len(counts) == 1)
        for number, address in sorted(before - entries):
            counts = self.counts[number]
            counts[address] -= 1
            if not counts[address]:
                del counts[address]
                if not counts:
                    del self.counts[number]
                yield Change(self.query, number, address, False, not counts)


class PeerIndex:
    def __init__(self, labels_of_namespace: LabelsOf) -> None:
        self.peers: dict[str, Peer] = {}  # By the pod's uid.
        self._labels_of = labels_of_namespace
        self._selections: dict[PeerQuery, _Selection] = {}

    def answer(self, query: PeerQuery) -> Answer:
        return self._selections[query].counts

    def ask_only(self, queries: Collection[PeerQuery]) -> None:
        self._selections = {
            query: self._selections.get(query) or self._select(query) for query in queries
        }

    def queries_selecting(self, uid: str) -> list[PeerQuery]:
        return [query for query, selection in self._selections.items() if uid in selection.by_pod]

    def put(self, uid: str, peer: Peer | None) -> list[Change]:
        """Also call this for each of a namespace's peers once its labels have changed."""
        if peer is None or not peer.endpoints:
            if self.peers.pop(uid, None) is None:
                return []
            return [change for item in self._selections.values() for change in item.put(uid, set())]
        self.peers[uid] = peer
        labels = self._labels_of(peer.pod.metadata.namespace)
        return [
            change
            for query, selection in self._selections.items()
            for change in selection.put(uid, query.select(peer, labels))
        ]

    def _select(self, query: PeerQuery) -> _Selection:
        selection = _Selection(query)
        for uid, peer in self.peers.items():
            if entries := query.select(peer, self._labels_of(peer.pod.metadata.namespace)):
                list(selection.put(uid, entries))
        return selection
