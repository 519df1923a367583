"""Compares the journal with the locks that name this node, at each reconcile.

While the node holds any address it watches its own locks. A round then costs the API server
nothing unless something differs, and a lock that another deletes starts a round at once. A node
that holds no address looks once, when the plugin starts.
"""

import asyncio
import contextlib
import logging
import random
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import partial
from typing import NoReturn

from nicbus.base import context
from nicbus.base.reasons import Reason
from nicbus.base.tasks import wait_until_set
from nicbus.bus.claim_messages import ClaimState
from nicbus.bus.messages import Ref, Refused
from nicbus.kube import locks
from nicbus.kube.client import Api
from nicbus.kube.errors import ApiError
from nicbus.kube.locks import IPAddress, Lock
from nicbus.kube.paths import IP_ADDRESSES
from nicbus.kube.watch import Watch
from nicbus.service.failures import Failures
from nicbus_plugin.ipam.allocator import Allocator
from nicbus_plugin.ipam.node_index import ThisNode
from nicbus_plugin.ipam.repairs import ReadJournal, Reliance, Repairs, holds_of, reliances

log = logging.getLogger(__name__)

MAX_REPAIRS = 32  # In one round.
LEAST_GAP_S = 0.5
SOON_S = 3.0  # Until the next round, while something is unsettled.

# Returns whether what it looked at is settled.
Repair = Callable[[], Awaitable[bool]]


class Comparison:
    def __init__(
        self,
        api: Api,
        ipam: Allocator,
        node: ThisNode,
        read_journal: ReadJournal,
        failures: Failures,
        *other_watches: Callable[[], Coroutine[None, None, NoReturn]],
    ) -> None:
        """`other_watches` too run only while the node holds an address."""
        self._other_watches = other_watches
        self._ipam, self._node, self._failures = ipam, node, failures
        self._read_journal, self._repairs = read_journal, Repairs(ipam, read_journal)
        self._watch = Watch(
            api,
            IP_ADDRESSES,
            IPAddress,
            label_selector=f"{locks.HELD_ON}={locks.digest(node.name)}",
            on_change=self._changed,
            on_state=lambda: self._due.set() if self._watch.current.is_set() else None,
        )
        self._watching: list[asyncio.Task[NoReturn]] = []
        self._due = asyncio.Event()
        self._has_allocated = self._has_lost_a_lock = False  # Since the last round.
        self._unlabelled: list[Lock] | None = None  # This node's of release 0.1, once listed.
        self._reported: set[tuple[Ref, str]] = set()  # The last round's clashes.
        self._clashes: set[tuple[Ref, str]] = set()
        ipam.on_allocate = self._begin_watching

    async def run(self, interval_s: float) -> NoReturn:
        async with asyncio.TaskGroup() as group:
            while True:
                self._due.clear()
                is_settled = await self._try_round(group)
                await asyncio.sleep(LEAST_GAP_S)
                if is_settled and not self._watching:
                    await self._due.wait()
                else:
                    pause_s = interval_s if is_settled else min(SOON_S, interval_s)
                    await wait_until_set(self._due, max(pause_s - LEAST_GAP_S, 0))

    async def has_its_locks(self, entry: ClaimState) -> bool:
        """For a claim that was prepared earlier: False if another now has one of its addresses."""
        seen = {(lock.name, lock.owner) for lock in self._seen()}
        with contextlib.suppress(ApiError):  # The claim has its addresses until that is disproved.
            for reliance in reliances(entry):
                is_seen = (reliance.name, reliance.held.owner) in seen
                if not is_seen and await self._repairs.restore(reliance):
                    return False
        return True

    def _begin_watching(self) -> None:
        self._has_allocated = True
        if not self._watching:
            self._due.set()

    def _changed(self, before: IPAddress | None, after: IPAddress | None) -> None:
        if before and not after and not self._ipam.locks.was_given_up(before.metadata.uid):
            self._has_lost_a_lock = True
            self._due.set()

    def _seen(self) -> list[Lock]:
        return [stored.as_lock() for stored in self._watch.items.values()] if self._watching else []

    async def _try_round(self, group: asyncio.TaskGroup) -> bool:
        try:
            return await self._round(group)
        except (ApiError, Refused) as error:
            log.debug("can't compare the journal with the locks: %s", error)
            # With no right to the locks, this cluster has no pools.
            return isinstance(error, ApiError) and error.status == 403

    async def _round(self, group: asyncio.TaskGroup) -> bool:
        """Returns whether all is settled."""
        # A rollback may have left this node's label on a lock that has since gone to another.
        own = [lock for lock in await self._own_locks() if lock.node == self._node.name]
        entries = await self._read_journal("")  # Later, as a hold is older than its lock.
        is_busy, self._has_allocated = self._has_allocated or any(map(holds_of, entries)), False
        self._set_watching(group, is_wanted=is_busy or any(lock.owner for lock in own))

        # A claim that is being prepared relies on its lock only in a moment.
        is_settled, self._has_lost_a_lock = not self._has_lost_a_lock, False
        repairs = self._differences(own, entries)
        random.shuffle(repairs)  # So that lasting clashes starve no other repair.
        self._clashes = set() if len(repairs) <= MAX_REPAIRS else set(self._reported)
        try:
            for repair in repairs[:MAX_REPAIRS]:
                is_settled &= await repair()
        finally:
            self._reported |= self._clashes
        self._reported = self._clashes
        return is_settled and len(repairs) <= MAX_REPAIRS

    async def _own_locks(self) -> list[Lock]:
        if self._unlabelled is None:
            self._unlabelled = await self._ipam.locks.unlabelled_on(self._node.name)
        if self._watching and self._watch.current.is_set():
            return self._seen() + self._unlabelled
        return [stored.as_lock() for stored in await self._watch.read_now()] + self._unlabelled

    def _set_watching(self, group: asyncio.TaskGroup, *, is_wanted: bool) -> None:
        if is_wanted and not self._watching:
            self._watching = [group.create_task(self._watch.run(), name="own locks")]
            self._watching += (
                group.create_task(run(), name="with locks") for run in self._other_watches
            )
        elif self._watching and not is_wanted:
            while self._watching:
                self._watching.pop().cancel()
            self._watch.current.clear()
            self._watch.items.clear()

    def _differences(self, own: Sequence[Lock], entries: Sequence[ClaimState]) -> list[Repair]:
        relied = [reliance for entry in entries for reliance in reliances(entry)]
        labelled = {(lock.name, lock.owner) for lock in own if lock.is_labelled}
        repairs: list[Repair] = [
            partial(self._restore, reliance)
            for reliance in relied
            if (reliance.name, reliance.held.owner) not in labelled
        ]
        journalled = {held[:3] for entry in entries for held in holds_of(entry)}
        for lock in own:
            if lock.node_index and not lock.is_labelled:
                repairs.append(partial(self._label_index, lock))
            elif lock.owner and (lock.owner, lock.address, lock.space) not in journalled:
                repairs.append(partial(self._free_stray, lock))
            else:
                self._forget_unlabelled(lock)
        indexes = {(lock.node_index.number, lock.space) for lock in own if lock.node_index}
        pods_by_index: dict[tuple[int, str], list[Ref]] = {}
        for held, *_, pod in relied:
            if held.node_index is not None and (held.node_index, held.space) not in indexes:
                pods_by_index.setdefault((held.node_index, held.space), []).extend(
                    filter(None, [pod])
                )
        repairs += (partial(self._restore_index, *key, pods) for key, pods in pods_by_index.items())
        return repairs

    def _forget_unlabelled(self, lock: Lock) -> None:
        if self._unlabelled and lock in self._unlabelled:
            self._unlabelled.remove(lock)

    async def _restore(self, reliance: Reliance) -> bool:
        held = reliance.held
        with context.about(claim=held.owner.claim, device=reliance.allocation.device):
            if (rival := await self._repairs.restore(reliance)) is None:
                return True
            # A claim that has only just taken the address gives it up, once its probe is answered.
            other_pod = await self._ipam.holders.pod_using(rival)
            if reliance.pod and (other_pod or not rival.owner):
                lost = f"The lock of pod {reliance.pod} was deleted or freed while that pod ran"
                other = f"pod {other_pod} ({rival.holder})" if other_pod else rival.holder
                here = f"pod {reliance.pod} on node {self._node.name}"
                for pod, peer in ((reliance.pod, other), (other_pod, here)):
                    message = f"address {held.address} is also given to {peer}. {lost}"
                    self._report(pod, f"{message}: delete one of the two")
        return False

    async def _restore_index(self, number: int, space: str, pods: Sequence[Ref]) -> bool:
        if not (holder := await self._node.restore(number, space)):
            return True
        for pod in pods:
            self._report(
                pod,
                f"its address is from the block of node index {number}, which node {holder} has "
                f"taken since its lock was deleted: delete the pod, or give the nodes "
                f"{locks.NODE_INDEX} labels",
            )
        return False

    async def _label_index(self, lock: Lock) -> bool:
        now = await self._ipam.locks.find(lock.address)
        index = now.node_index if now and now.node == self._node.name else None
        if now and index and not await self._ipam.locks.relabel(now, locks.index_lock(index)):
            return False
        self._forget_unlabelled(lock)
        return True

    async def _free_stray(self, lock: Lock) -> bool:
        if await self._repairs.free_stray(lock):
            self._forget_unlabelled(lock)
        return True

    def _report(self, pod: Ref | None, message: str) -> None:
        if pod:
            self._clashes.add((pod, message))
            if (pod, message) not in self._reported:
                self._failures.on_pod(Reason.DUPLICATE_ADDRESS, pod, message)
