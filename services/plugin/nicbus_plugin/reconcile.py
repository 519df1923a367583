"""Mends what was missed: attaches what is missing, frees what is orphaned, retries releases."""

import asyncio
import logging
import time
from collections import defaultdict
from typing import NoReturn

from nicbus import context
from nicbus.bus import subjects
from nicbus.kube.client import Api
from nicbus.kube.errors import ApiError
from nicbus.messages import Attachment, ClaimState, ListClaims, Refused, Sync
from nicbus.service import Service
from nicbus.tasks import wait_until_set
from nicbus_plugin.attacher import Attacher
from nicbus_plugin.claims import Claims
from nicbus_plugin.objects import Claim, claim_path, unless_gone
from nicbus_plugin.pods import REMEMBER_S, Pods
from nicbus_plugin.sandboxes import Box, Sandboxes
from nicbus_plugin.status import Statuses

log = logging.getLogger(__name__)

RETRY_S = 1.0


class Reconciler:
    """Sandboxes and claims are two jobs, so that a slow API server or webhook delays no attach."""

    def __init__(
        self,
        service: Service,
        api: Api,
        pods: Pods,
        claims: Claims,
        sandboxes: Sandboxes,
        attacher: Attacher,
        statuses: Statuses,
    ) -> None:
        self._bus, self._settings, self._api = service.bus, service.settings, api
        self._pods, self._claims, self._sandboxes = pods, claims, sandboxes
        self._attacher, self._statuses = attacher, statuses
        self._sandboxes_due, self._claims_due = asyncio.Event(), asyncio.Event()

    def soon(self) -> None:
        self._sandboxes_due.set()

    def hear(self, attachment: Attachment) -> None:
        """netagent's news of a claim. Only ATTACH and SYNC say that a sandbox is complete."""
        box, now = self._sandboxes.holder(attachment.claim.uid), attachment.sandbox
        if box and now and now.id == box.sandbox.id:
            self._sandboxes.gain(box, [attachment])
        elif box:
            self._sandboxes.lose(attachment.claim.uid)
            self.soon()  # If the sandbox is alive after all, it must get its devices again.
        if now is None:
            self._statuses.report(attachment.claim, attachment.devices, leaving=True)

    async def run_sandboxes(self) -> NoReturn:
        while True:
            self._sandboxes_due.clear()
            pause_s = self._settings.reconcile_interval
            try:
                # Without the runtime, the list of sandboxes may be short of some.
                if not self._claims.nri_trouble:
                    with context.request():
                        await self._sync()
                    self._claims_due.set()
            except Refused as refusal:
                log.debug("reconciling waits: %s", refusal)
                pause_s = min(pause_s, RETRY_S)
            await asyncio.sleep(0.05)  # A burst of causes is one round.
            await wait_until_set(self._sandboxes_due, pause_s)

    async def run_claims(self) -> NoReturn:
        await self._claims_due.wait()
        retry_s = RETRY_S
        while True:
            await self._pods.watch.current.wait()
            self._claims_due.clear()
            with context.request():
                done = await self._sweep()
            retry_s = RETRY_S if done else min(retry_s * 2, self._settings.reconcile_interval)
            await wait_until_set(
                self._claims_due, self._settings.reconcile_interval if done else retry_s
            )

    async def _sync(self) -> None:
        before = {box: box.attachments for box in self._sandboxes}
        alive = (box.sandbox for box in before if not self._pods.has_ended(box.sandbox.pod.uid))
        answer = await self._bus.request(
            subjects.SYNC, Sync(sandbox_ids=tuple(s.id for s in alive))
        )
        by_sandbox: dict[str, list[Attachment]] = defaultdict(list)
        for one in answer.attachments:
            by_sandbox[one.sandbox.id if one.sandbox else ""].append(one)
        for box, attachments in before.items():
            # What changed while netagent was answering is newer than its answer.
            if self._sandboxes.find(box.sandbox) is box and box.attachments is attachments:
                with context.about(pod=box.sandbox.pod):
                    self._mend(box, by_sandbox[box.sandbox.id])
        self._sandboxes.remove_stale_specs()

    def _mend(self, box: Box, attachments: list[Attachment]) -> None:
        if not box.accepted or (box.task and not box.task.done()):
            box.hurry.set()
            return
        for uid in box.attachments.keys() - {one.claim.uid for one in attachments}:
            self._sandboxes.lose(uid)
            box.found = True  # The journal may have been lost.
        try:
            self._sandboxes.gain(box, attachments)
        except Refused as refusal:
            log.warning("%s", refusal)
        if box.racing and box.attachments and self._attacher.may_have_run(box):
            self._attacher.tell_late(box, attachments, "may have started")
        known = self._pods.known(box.sandbox.pod.uid)
        if self._pods.has_ended(box.sandbox.pod.uid):
            # A watch that has fallen silent may be yet to tell of its pod.
            if not attachments and not known and time.monotonic() - box.since > REMEMBER_S:
                self._sandboxes.drop(box)
        elif known and not (known.complete and box.has(known.to_attach())):
            self._attacher.start(box)

    async def _sweep(self) -> bool:
        """False if something is left for another try."""
        self._pods.tidy()
        self._sandboxes.unheard.tidy()
        try:
            journal = await self._bus.request(subjects.LIST, ListClaims())
        except Refused:
            return False
        wanted = {need.claim.uid for need in self._pods.live_needs()}
        self._statuses.keep_only(wanted | {state.claim.uid for state in journal.claims})
        self._claims.learn(journal.claims, wanted)
        done = True
        for state in journal.claims:
            uid = state.claim.uid
            if state.phase == "released" or (state.phase != "releasing" and uid not in wanted):
                try:
                    with context.about(claim=state.claim):
                        await self._settle(state)
                except (Refused, ApiError) as error:
                    log.debug("claim %s stays for now: %s", state.claim, error)
                    done = False
        try:
            await self._attacher.tell_of_ended()
        except Refused:
            done = False
        return done and not self._claims.has_unreleased

    async def _settle(self, state: ClaimState) -> None:
        ref = state.claim
        async with self._claims.locks.hold(ref.uid):
            if state.phase == "released":
                # It may have been prepared again since the list was made.
                for now in (await self._bus.request(subjects.LIST, ListClaims(uid=ref.uid))).claims:
                    if now.phase == "released":
                        await self._claims.release(ref, now.holds)
                return
            path = claim_path(ref.namespace, ref.name)
            claim = await unless_gone(self._api.get(path, type=Claim))
            results = claim.to_attach() if claim and claim.metadata.uid == ref.uid else []
            if not any(result.pool == self._settings.node_name for result in results):
                await self._claims.drop(ref, only_if_idle=True)
                log.info("dropped a claim that the API server no longer allocates to this node")
