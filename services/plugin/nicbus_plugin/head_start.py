"""Prepares a new pod's claims as soon as they are read, while the kubelet is still at its volumes.

It is one silent attempt. Retries and Events belong to the kubelet's own call.
"""

import asyncio
import logging
import time
from typing import NamedTuple

from nicbus import context
from nicbus.kube.errors import ApiError
from nicbus.messages import Ref, Refused
from nicbus.tasks import PriorityGate, spawn
from nicbus_plugin.claims import Claims, Progress
from nicbus_plugin.objects import Claim
from nicbus_plugin.pods import Pods
from nicbus_plugin.sandboxes import Sandboxes

log = logging.getLogger(__name__)

# For this long the attempt's check of the devices stands for the kubelet's. Later it is repeated.
FRESH_S = 0.5
_ATTEMPT_S, _GIVE_WAY_S = 20.0, 10.0
# Behind more than this many the kubelet is slow to ask, and the work would be done twice.
_MOST_WAITING = 8


class _Done(NamedTuple):
    claim: Claim
    at: float


class _Early(NamedTuple):
    claim: Ref
    task: asyncio.Task[_Done | None]


class HeadStart:
    def __init__(
        self, pods: Pods, claims: Claims, sandboxes: Sandboxes, gate: PriorityGate
    ) -> None:
        self._pods, self._claims, self._sandboxes = pods, claims, sandboxes
        self._gate = gate
        self._early: dict[str, _Early] = {}  # Those that the kubelet has not asked for.
        self._asked: list[str] = []
        pods.on_needs.append(self._needs_changed)

    async def prepare(self, ref: Ref) -> Claim:
        """The kubelet's call."""
        self._asked.append(ref.uid)
        try:
            early, asked_at = self._early.pop(ref.uid, None), time.monotonic()
            done = await asyncio.shield(early.task) if early else None
            if done and asked_at - done.at < FRESH_S and self._claims.is_ready(done.claim):
                return done.claim
            await self._gate.wait(min(_GIVE_WAY_S, context.remaining_s() / 4))
            return await self._claims.prepare(ref)
        finally:
            self._asked.remove(ref.uid)

    def _needs_changed(self, ref: Ref) -> None:
        pod, known = self._pods.watch.items.get(ref.uid), self._pods.known(ref.uid)
        is_new = pod and pod.status.phase == "Pending" and not self._sandboxes.of_pod(ref.uid)
        may_start = is_new and self._pods.is_pod_staying(ref.uid) and not self._is_busy()
        for need in known.to_attach() if known else ():
            uid = need.claim.uid
            if self._pods.has_ended(ref.uid):
                if early := self._early.get(uid):
                    spawn(self._give_back(early), "unpreparing")
            elif may_start and self._is_untouched(uid):
                task = spawn(self._attempt(need.claim), "preparing ahead")
                self._early[uid] = _Early(need.claim, task)

    def _is_untouched(self, claim_uid: str) -> bool:
        is_ours = claim_uid in self._early or claim_uid in self._asked
        return not is_ours and self._claims.is_untouched(claim_uid)

    def _is_busy(self) -> bool:
        running = sum(not early.task.done() for early in self._early.values())
        return self._gate.is_busy or running + len(self._asked) >= _MOST_WAITING

    async def _attempt(self, ref: Ref) -> _Done | None:
        with context.within(_ATTEMPT_S), context.about(claim=ref):
            try:
                return _Done(await self._claims.try_prepare(ref, Progress()), time.monotonic())
            except Refused as refusal:
                log.debug("preparing is left to the kubelet's call: %s", refusal)
                return None

    async def _give_back(self, early: _Early) -> None:
        """The kubelet unprepares only what it has asked for."""
        ref = early.claim
        await asyncio.wait([early.task])
        with context.request(), context.about(claim=ref):
            async with self._claims.locks.hold(ref.uid):
                if self._early.get(ref.uid) is not early or self._pods.is_staying(ref.uid):
                    return
                del self._early[ref.uid]
                try:
                    await self._claims.drop(ref, only_if_idle=True)
                except (Refused, ApiError) as error:
                    log.debug("the claim is left to the next reconcile: %s", error)
