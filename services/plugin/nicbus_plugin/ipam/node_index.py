"""This node's labels, and the index that chooses its block of each `perNodePrefix` range."""

import asyncio
import itertools
import logging
import time

from nicbus.bus.messages import Code, Refused
from nicbus.kube.client import Api
from nicbus.kube.errors import unless_gone
from nicbus.kube.lock_store import LockStore
from nicbus.kube.locks import NODE_INDEX, Lock, NodeIndex, index_lock, node_index_of
from nicbus.kube.objects import LabelledMeta, LabelledObject
from nicbus.kube.pages import each
from nicbus.kube.paths import NODES, node_path

log = logging.getLogger(__name__)

_FRESH_S = 1.0  # One reading of the Node serves all of a claim's devices.


def _node_of(lock: Lock) -> str:
    assert lock.node_index is not None
    return lock.node_index.node


class ThisNode:
    """Its methods raise Refused and ApiError."""

    def __init__(self, api: Api, name: str) -> None:
        self._api, self._locks, self.name = api, LockStore(api), name
        self._metadata: LabelledMeta | None = None
        self._read_at = 0.0
        self._index: int | None = None
        self._turn = asyncio.Lock()

    async def labels(self) -> dict[str, str]:
        return (await self._read_metadata()).labels

    async def _read_metadata(self) -> LabelledMeta:
        if self._metadata is None or time.monotonic() > self._read_at + _FRESH_S:
            node = await self._api.get(node_path(self.name), type=LabelledObject)
            self._metadata, self._read_at = node.metadata, time.monotonic()
        return self._metadata

    async def index(self, blocks: int) -> int:
        """The index in the Node's label, or else the one it has locked, or else the lowest free."""
        async with self._turn:
            metadata = await self._read_metadata()
            labelled = node_index_of(metadata)
            if labelled is None and (text := metadata.labels.get(NODE_INDEX)) is not None:
                raise Refused(
                    Code.UNAVAILABLE,
                    f"the label {NODE_INDEX} of node {self.name} is {text!r}: use a whole number",
                )
            if self._index is None or labelled not in (None, self._index):
                self._index = await self._lock(labelled, blocks)
            return self._index

    async def _lock(self, labelled: int | None, blocks: int) -> int:
        while True:
            held = await self._held()
            own = [index for index, lock in held.items() if _node_of(lock) == self.name]
            wanted = labelled if labelled is not None else next(iter(own), None)
            if wanted is None:
                wanted = await self._lowest_free(held, blocks)
            if wanted in own:
                for index in set(own) - {wanted}:
                    await self._locks.remove(held[index])
                return wanted
            if wanted in held:
                await self._take_over(wanted, held[wanted])
            await self._create(wanted)

    async def _held(self) -> dict[int, Lock]:
        listed = await self._locks.of_node_indexes()
        return {lock.node_index.number: lock for lock in listed if lock.node_index}

    async def _lowest_free(self, held: dict[int, Lock], blocks: int) -> int:
        """A Node with a label takes its lock only for its first pod, so labels count as taken."""
        nodes = each(self._api, NODES, LabelledObject, {"labelSelector": NODE_INDEX})
        labelled = {node_index_of(node.metadata) async for node in nodes}
        free = next(n for n in itertools.count() if n not in held and n not in labelled)
        if free < blocks:
            return free
        for index in sorted(held.keys() - labelled):
            if index < blocks and not await self._is_in_use(index, held[index]):
                return index
        raise Refused(
            Code.UNAVAILABLE,
            f"other nodes have all {blocks} blocks of the range: widen its subnet, or use a longer "
            "perNodePrefix",
        )

    async def _is_in_use(self, index: int, lock: Lock) -> bool:
        """Whether the lock's Node exists, and has not been labelled with another index."""
        node = await unless_gone(self._api.get(node_path(_node_of(lock)), type=LabelledObject))
        return node is not None and node_index_of(node.metadata) in (None, index)

    async def _take_over(self, index: int, lock: Lock) -> None:
        if await self._is_in_use(index, lock):
            raise Refused(
                Code.UNAVAILABLE,
                f"node {self.name} has the label {NODE_INDEX}={index}, and node {_node_of(lock)} "
                "has that index already: give one of them another",
            )
        await self._locks.remove(lock)

    async def _create(self, number: int) -> None:
        index = NodeIndex(self.name, number)
        if await self._locks.create(index_lock(index)):
            log.info("took the node index %d", number)
        elif number not in await self._held():
            raise Refused(
                Code.UNAVAILABLE,
                f"IPAddress {index.address} is not nicbus's, which needs it for index {number}: "
                "delete it",
            )
