"""This node's labels, and the index that chooses its block of each `perNodePrefix` range.

A node has one index in each address space. Its label sets them all.
"""

import asyncio
import itertools
import logging
import time
from ipaddress import ip_network

from nicbus.base.reasons import Shortage
from nicbus.bus.messages import Code, Refused
from nicbus.config.sections import ranges
from nicbus.config.sections.ranges import Range
from nicbus.kube.client import Api
from nicbus.kube.errors import unless_gone
from nicbus.kube.lock_store import LockStore
from nicbus.kube.locks import NODE_INDEX, Lock, NodeIndex, index_lock, lock_name, node_index_of
from nicbus.kube.objects import LabelledMeta, LabelledObject
from nicbus.kube.pages import each
from nicbus.kube.paths import NODES, node_path
from nicbus_plugin.ipam.present_classes import PresentClasses

log = logging.getLogger(__name__)

_FRESH_S = 1.0  # One reading of the Node, or of an index's lock, serves all of a claim's devices.


class ThisNode:
    """Its methods raise Refused and ApiError."""

    def __init__(self, api: Api, name: str, locks: LockStore, classes: PresentClasses) -> None:
        self._api, self.name, self._locks, self._classes = api, name, locks, classes
        self._metadata: LabelledMeta | None = None
        self._read_at = 0.0
        self._indexes: dict[str, tuple[int, float]] = {}  # By space, with when its lock was seen.
        self._turn = asyncio.Lock()

    async def labels(self) -> dict[str, str]:
        return (await self._read_metadata()).labels

    async def _read_metadata(self) -> LabelledMeta:
        if self._metadata is None or time.monotonic() > self._read_at + _FRESH_S:
            node = await self._api.get(node_path(self.name), type=LabelledObject)
            self._metadata, self._read_at = node.metadata, time.monotonic()
        return self._metadata

    async def index(self, source: Range, device_class: str, space: str) -> int:
        """The index in the Node's label, or else the one it has locked, or else a free one."""
        async with self._turn:
            metadata = await self._read_metadata()
            labelled = node_index_of(metadata)
            if labelled is None and (text := metadata.labels.get(NODE_INDEX)) is not None:
                raise Refused(
                    Code.UNAVAILABLE,
                    f"the label {NODE_INDEX} of node {self.name} is {text!r}: use a whole number",
                )
            number, seen_at = self._indexes.get(space, (None, 0.0))
            is_same = number is not None and labelled in (None, number)
            if number is not None and is_same and time.monotonic() < seen_at + _FRESH_S:
                return number
            if number is None or not is_same or await self._holder(number, space) != self.name:
                number = await self._lock(labelled, source, device_class, space)
            self._indexes[space] = number, time.monotonic()
            return number

    async def restore(self, number: int, space: str) -> str:
        """Lock again an index whose block has pods. Returns the node that took it, if one did."""
        async with self._turn:
            if node_index_of(await self._read_metadata()) not in (None, number):
                return ""  # Its label has moved the node to another.
            wanted = index_lock(NodeIndex(self.name, number), space)
            if await self._locks.create(wanted):
                log.warning("made the lock of the node index %d again", number)
                return ""
            holder = await self._holder(number, space)
            return "" if holder == self.name else holder

    async def _holder(self, number: int, space: str) -> str:
        lock = await self._locks.find(NodeIndex(self.name, number).address, space)
        return lock.node if lock else ""

    async def _lock(
        self, labelled: int | None, source: Range, device_class: str, space: str
    ) -> int:
        running: dict[int, str] | None = None
        while True:
            listed = await self._locks.of_node_indexes()
            indexes = [(lock.node_index, lock) for lock in listed if lock.node_index]
            held = {index.number: lock for index, lock in indexes if lock.space == space}
            own = sorted(number for number, lock in held.items() if lock.node == self.name)
            wanted = labelled if labelled is not None else next(iter(own), None)
            if wanted is None:
                if running is None:
                    running = await self._blocks_with_pods(source, device_class, space)
                users = running | {number: lock.node for number, lock in held.items()}
                # Routers may have been told of the block that it had under the network's old name.
                known = [number for number, node in running.items() if node == self.name]
                known += (index.number for index, _ in indexes if index.node == self.name)
                wanted = await self._choose(users, known, ranges.count_blocks(source))
            if wanted in own:
                for number in set(own) - {wanted}:
                    await self._locks.remove(held[number])
                return wanted
            if wanted in held:
                await self._take_over(wanted, held[wanted])
            await self._create(wanted, space)

    async def _blocks_with_pods(
        self, source: Range, device_class: str, space: str
    ) -> dict[int, str]:
        """The node of each. Its index's lock may have been deleted, or be in another space."""
        whole = ip_network(source.subnet)
        host_bits = whole.max_prefixlen - (source.per_node_prefix or 0)
        inside = [lock async for lock in self._locks.in_cluster() if lock.address in whole]
        return {
            (int(lock.address) - int(whole.network_address)) >> host_bits: lock.owner.node
            for lock in await self._classes.on_network(inside, device_class, space)
            if lock.owner and lock.subnet_label.endswith(f"_{source.per_node_prefix}")
        }

    async def _choose(self, users: dict[int, str], known: list[int], blocks: int) -> int:
        """A Node with a label takes its lock only for its first pod, so labels count as taken."""
        nodes = each(self._api, NODES, LabelledObject, {"labelSelector": NODE_INDEX})
        labelled = {node_index_of(node.metadata) async for node in nodes}
        for number in itertools.chain(known, range(blocks)):
            is_free = users.get(number, self.name) == self.name and number not in labelled
            if is_free and number < blocks:
                return number
        for number in sorted(users.keys() - labelled):
            if number < blocks and not await self._is_in_use(number, users[number]):
                return number
        raise Refused(
            Code.UNAVAILABLE,
            f"other nodes have all {blocks} blocks of the range: widen its subnet, or use a longer "
            "perNodePrefix",
            reason=Shortage.NO_NODE_BLOCK,
        )

    async def _is_in_use(self, number: int, name: str) -> bool:
        """Whether that Node exists, and has not been labelled with another index."""
        node = await unless_gone(self._api.get(node_path(name), type=LabelledObject))
        return node is not None and node_index_of(node.metadata) in (None, number)

    async def _take_over(self, number: int, lock: Lock) -> None:
        if await self._is_in_use(number, lock.node):
            raise Refused(
                Code.UNAVAILABLE,
                f"node {self.name} has the label {NODE_INDEX}={number}, and node {lock.node} "
                "has that index already: give one of them another",
            )
        await self._locks.remove(lock)

    async def _create(self, number: int, space: str) -> None:
        index = NodeIndex(self.name, number)
        if await self._locks.create(index_lock(index, space)):
            log.info("took the node index %d", number)
        elif (lock := await self._locks.find(index.address, space)) and not lock.node_index:
            raise Refused(
                Code.UNAVAILABLE,
                f"IPAddress {lock_name(space, index.address)} is not nicbus's, which needs it for "
                f"index {number}: delete it",
            )
