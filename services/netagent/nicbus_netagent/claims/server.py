"""The claim logic's handlers on the bus, and its work in the background."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import NoReturn, TypeVar

from nicbus.base.reasons import Reason
from nicbus.base.tasks import wait_until_set
from nicbus.bus import claim_subjects, subjects
from nicbus.bus.claim_messages import Attach, Attachments, Claims, ClaimState, ListClaims
from nicbus.bus.messages import Code, Message, Refused
from nicbus_netagent.claims import (
    attach,
    early_attach,
    early_probe,
    prepare,
    reconcile,
    release,
    rules,
    status,
)
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.claims.operations import Joinable, Operation
from nicbus_netagent.claims.seams import Monitoring
from nicbus_netagent.device import kinds

Q = TypeVar("Q", bound=Message)
R = TypeVar("R", bound=Message)

# The runtime waits for an attach under its one lock, and on a busy node word is slow.
ATTACH_SILENT_S = 0.3
_START_WAIT_S = 1.0


class ClaimServer:
    """Call `start` once discovery has scanned the node, and then `run`. Requests wait for it."""

    def __init__(self, agent: Agent, monitor: Monitoring) -> None:
        agent.monitor = monitor
        self._agent = agent
        self.store = store = agent.store
        self.waiting_for = "nicbus's netagent is starting"
        self._started = asyncio.Event()
        self._is_stopping = False
        self._held_whole: set[str] = set()
        store.on_users_changed = self._update_inventory
        store.on_rewritten = lambda text: agent.failures.on_node(Reason.JOURNAL_REWRITTEN, text)
        for name in store.device_names():
            self._update_inventory(name)

        self._serve(claim_subjects.PREPARE, prepare.prepare)
        self._serve(claim_subjects.UNPREPARE, release.unprepare)
        self._serve(claim_subjects.INTEND, release.intend)
        self._serve(claim_subjects.FORGET, release.forget)
        self._attaches = self._serve(claim_subjects.ATTACH, self._attach, ATTACH_SILENT_S)
        early_attach.serve(agent.bus, self._attaches)
        early_probe.serve(agent)
        self._serve(claim_subjects.DETACH, attach.detach)
        self._serve(claim_subjects.SYNC, reconcile.sync)
        self._serve(claim_subjects.SET_RULES, rules.set_rules)
        self._serve(claim_subjects.CHANGE_PEERS, rules.change_peers)
        self._serve(claim_subjects.REPORT_POOLS, rules.take_pools)
        agent.bus.serve(claim_subjects.LIST, self._list)

    async def start(self) -> None:
        await reconcile.resume(self._agent)
        self._started.set()

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._agent.monitor.run(), name="monitor")
            group.create_task(reconcile.keep_finishing(self._agent), name="unfinished claims")
            group.create_task(self.store.keep_checking(), name="journal checks")
            group.create_task(self.store.keep_flushing(), name="journal flushes")
        raise AssertionError("these tasks do not return")

    async def finish(self) -> None:
        """Begin no more attaches, and return once those that are under way have ended."""
        self._is_stopping = True
        await self._attaches.until_idle()

    async def _attach(self, agent: Agent, request: Attach, operation: Operation) -> Attachments:
        # An attach that began early, or whose answer was lost, is asked for again once it is done.
        if self._is_stopping:
            in_sandbox = self.store.in_sandbox(request.sandbox.id)
            if any(claim.uid not in in_sandbox for claim in request.claims):
                message = "nicbus's netagent is stopping: the pod starts once it is back"
                raise Refused(Code.UNAVAILABLE, message)
        return await attach.attach(agent, request, operation)

    async def require_started(self) -> None:
        if not self._started.is_set() and not await wait_until_set(self._started, _START_WAIT_S):
            raise Refused(Code.UNAVAILABLE, self.waiting_for)

    def without_new_claims(self, names: Sequence[str]) -> AbstractAsyncContextManager[object]:
        """No claim is prepared on these devices meanwhile."""
        return self._agent.device_locks.hold(*names)

    def claims(self, uid: str = "") -> tuple[ClaimState, ...]:
        uids = [uid] if uid else [record.claim.uid for record in self.store]
        records = filter(None, map(self.store.settled, uids))
        attachment, is_released = self._agent.attachment, self.store.is_released
        return tuple(
            status.claim_state(record, attachment(record).devices, is_released=is_released(record))
            for record in records
        )

    async def _list(self, request: ListClaims) -> Claims:
        await self.require_started()
        return Claims(self.claims(request.uid))

    def _serve(
        self,
        call: subjects.Call[Q, R],
        work: Callable[[Agent, Q, Operation], Awaitable[R]],
        silent_s: float = math.inf,
    ) -> Joinable[Q, R]:
        async def once_started(request: Q, operation: Operation) -> R:
            await self.require_started()
            return await work(self._agent, request, operation)

        operations = Joinable(once_started, silent_s)
        self._agent.bus.serve(call, operations.answer)
        return operations

    def _update_inventory(self, name: str) -> None:
        """A device that is claimed whole stays published as it was, wherever it is."""
        # Its users are all children, or there is only one.
        _, user = next(self.store.users_of(name), (None, None))
        discovery = self._agent.discovery
        if user and not kinds.of(user).shares_host_device:
            if name not in self._held_whole:
                self._held_whole.add(name)
                discovery.hold(user.device)
            return
        if user is None or name in self._held_whole:
            self._held_whole.discard(name)
            discovery.release(name)
        if user:
            discovery.hold_parent(user.device)
