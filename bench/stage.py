"""The cluster of a run, which lends each scenario the nodes that it needs.

Each driver has a node to itself, so that the drivers can take turns pod by pod and meet the same
noise. They swap nodes from one round to the next.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from bench.rig import Rig, Running
from bench.size import Size
from bench.table import NICBUS, PEER, Table
from nicbus_lab.cluster import Cluster

T = TypeVar("T")


@dataclass
class Side:
    """A driver at work on its node."""

    who: str
    rig: Rig
    nics: list[str]
    running: Running


def in_turn(sides: Sequence[T], turn: int) -> Sequence[T]:
    """Each goes first as often as the other."""
    return sides[:: -1 if turn % 2 else 1]


class Stage:
    def __init__(self, cluster: Cluster, peer: Path | None, size: Size, table: Table) -> None:
        self.cluster, self.size, self.table, self._peer = cluster, size, table, peer
        self.drivers = [NICBUS, PEER] if peer else [NICBUS]
        self.round = 0
        self._free = [Rig(cluster, node, peer) for node in cluster.nodes]

    @contextlib.contextmanager
    def rigs(self, count: int) -> Iterator[Sequence[Rig]]:
        """Nodes with no NIC and no driver. Those of a scenario that fails are not used again."""
        while len(self._free) < count:
            self._free.append(Rig(self.cluster, self.cluster.add_node(), self._peer))
        rigs, self._free = self._free[:count], self._free[count:]
        try:
            yield in_turn(rigs, self.round)
            for rig in rigs:
                rig.remove_nics()
        except Exception:
            for rig in rigs:
                self.cluster.remove(rig.node)
                rig.delete_pods(wait=False, grace_s=0)
            raise
        self._free[:0] = rigs

    @contextlib.contextmanager
    def sides(self, nics: int, *, drivers: Sequence[str] = ()) -> Iterator[list[Side]]:
        """Each of the drivers, by default all, on a node with so many fresh NICs."""
        drivers = drivers or self.drivers
        with self.rigs(len(drivers)) as rigs, contextlib.ExitStack() as stack:
            names = [rig.add_nics(nics) for rig in rigs]
            yield [
                Side(who, rig, own, stack.enter_context(rig.driver(who, own)))
                for who, rig, own in zip(drivers, rigs, names, strict=True)
            ]
            for rig in rigs:
                rig.delete_pods(wait=False)
