"""This node's labels, and the index that chooses its block of each `perNodePrefix` range.

An index is locked as an address is, by an IPAddress: index N is the Nth of the discard prefix
100::/64 (RFC 6666), which no host has. The lock names the node, and outlives its Node object.
"""

import asyncio
import itertools
import logging
import time
from ipaddress import IPv6Address

import msgspec

from nicbus.bus.messages import Code, Refused
from nicbus.kube.claims import checked
from nicbus.kube.client import Api, Ignored
from nicbus.kube.errors import ApiError, unless_gone
from nicbus.kube.objects import DRIVER, Fields
from nicbus.kube.pages import each
from nicbus_plugin.ipam import locks

log = logging.getLogger(__name__)

LABEL = f"{DRIVER}/node-index"
_FIRST = IPv6Address("100::")
_NODES = "/api/v1/nodes"
_FRESH_S = 1.0  # One reading serves all of a claim's devices.


class _Meta(Fields, kw_only=True):
    name: str
    uid: str = ""
    labels: dict[str, str] = msgspec.field(default_factory=dict)


class _Node(Fields, kw_only=True):
    metadata: _Meta


class _Spec(Fields, kw_only=True):
    parent_ref: dict[str, str]


class _Lock(_Node, kw_only=True):
    spec: _Spec

    @property
    def node(self) -> str:
        return self.spec.parent_ref.get("name", "")


def _number(node: _Node) -> int | None:
    text = node.metadata.labels.get(LABEL, "")
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else None


class ThisNode:
    """Its methods raise Refused and ApiError."""

    def __init__(self, api: Api, name: str) -> None:
        self._api, self.name = api, name
        self._read: tuple[float, _Node] | None = None
        self._index: int | None = None
        self._turn = asyncio.Lock()

    async def labels(self) -> dict[str, str]:
        return (await self._own()).metadata.labels

    async def _own(self) -> _Node:
        if self._read is None or time.monotonic() > self._read[0] + _FRESH_S:
            node = await self._api.get(f"{_NODES}/{checked(self.name)}", type=_Node)
            self._read = time.monotonic(), node
        return self._read[1]

    async def index(self, blocks: int) -> int:
        """The label's, or else the one that the node has locked, or else the lowest free one."""
        async with self._turn:
            node = await self._own()
            labelled = _number(node)
            if labelled is None and (text := node.metadata.labels.get(LABEL)) is not None:
                message = f"the label {LABEL} of node {self.name} is {text!r}: use a whole number"
                raise Refused(Code.UNAVAILABLE, message)
            if self._index is None or labelled not in (None, self._index):
                self._index = await self._lock(labelled, blocks)
            return self._index

    async def _lock(self, labelled: int | None, blocks: int) -> int:
        while True:
            held = await self._held()
            own = [index for index, lock in held.items() if lock.node == self.name]
            wanted = labelled if labelled is not None else next(iter(own), None)
            if wanted is None:
                wanted = await self._lowest_free(held, blocks)
            if wanted in own:
                for index in set(own) - {wanted}:
                    await self._remove(held[index])
                return wanted
            if wanted in held:
                await self._take_over(wanted, held[wanted])
            await self._create(wanted)

    async def _held(self) -> dict[int, _Lock]:
        query = {"labelSelector": f"{LABEL},{locks.MANAGED_BY}={DRIVER}"}
        found = [lock async for lock in each(self._api, locks.PATH, _Lock, query)]
        return {index: lock for lock in found if (index := _number(lock)) is not None}

    async def _lowest_free(self, held: dict[int, _Lock], blocks: int) -> int:
        """A node with a label takes its lock only for its first pod, and so is looked for too."""
        query = {"labelSelector": LABEL}
        labelled = {_number(node) async for node in each(self._api, _NODES, _Node, query)}
        free = next(n for n in itertools.count() if n not in held and n not in labelled)
        if free < blocks:
            return free
        for index in sorted(held.keys() - labelled):
            if index < blocks and not await self._is_kept(index, held[index]):
                return index
        raise Refused(
            Code.UNAVAILABLE,
            f"other nodes have all {blocks} blocks of the range: widen its subnet, or use a longer "
            "perNodePrefix",
        )

    async def _is_kept(self, index: int, lock: _Lock) -> bool:
        other = await unless_gone(self._api.get(f"{_NODES}/{checked(lock.node)}", type=_Node))
        return other is not None and _number(other) in (None, index)

    async def _take_over(self, index: int, lock: _Lock) -> None:
        if await self._is_kept(index, lock):
            raise Refused(
                Code.UNAVAILABLE,
                f"node {self.name} has the label {LABEL}={index}, and node {lock.node} has that "
                "index already: give one of them another",
            )
        await self._remove(lock)

    async def _remove(self, lock: _Lock) -> None:
        try:
            await locks.delete(self._api, lock.metadata.name, lock.metadata.uid)
        except ApiError as error:
            if error.status != 409:
                raise

    async def _create(self, index: int) -> None:
        labels = {locks.MANAGED_BY: DRIVER, locks.FAMILY: "IPv6", LABEL: str(index)}
        meta = _Meta(name=str(_FIRST + index), labels=labels)
        body = _Lock(metadata=meta, spec=_Spec(parent_ref={"resource": "nodes", "name": self.name}))
        try:
            await self._api.create(locks.PATH, body, type=Ignored)
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
            if index not in await self._held():
                message = f"IPAddress {meta.name} is not nicbus's, which needs it for index {index}"
                raise Refused(Code.UNAVAILABLE, f"{message}: delete it") from None
        else:
            log.info("took the node index %d", index)
