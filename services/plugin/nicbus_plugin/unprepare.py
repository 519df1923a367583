"""The kubelet's unprepare, which may be meant for an earlier pod than the one with the claim."""

import asyncio

from nicbus import context
from nicbus.messages import Code, Ref, Refused
from nicbus.reasons import Reason
from nicbus.service import Service
from nicbus_plugin.claims import Claims, Progress, explain
from nicbus_plugin.pods import Pods
from nicbus_plugin.sandboxes import Sandboxes
from nicbus_plugin.status import Statuses


class Unpreparer:
    def __init__(
        self, service: Service, pods: Pods, claims: Claims, sandboxes: Sandboxes, statuses: Statuses
    ) -> None:
        self._failures, self._pods, self._claims = service.failures, pods, claims
        self._sandboxes, self._statuses = sandboxes, statuses

    async def unprepare(self, ref: Ref) -> None:
        holder = self._sandboxes.holder(ref.uid)
        if holder and self._pods.may_be_running(holder.sandbox.pod.uid):
            await self._keep_dropping(ref, only_if_idle=True)
        self._require_no_newcomer(ref)
        # The kubelet has ended all of the claim's pods, though the runtime may not have said so.
        self._sandboxes.drop_users_of(ref.uid)
        self._pods.forget_claim(ref.uid)
        self._statuses.forget(ref.uid)
        self._claims.unpreparing.append(ref.uid)
        try:
            await self._keep_dropping(ref, only_if_idle=False)
        finally:
            self._claims.unpreparing.remove(ref.uid)
        self._require_no_newcomer(ref)

    def _require_no_newcomer(self, ref: Ref) -> None:
        # After a success the kubelet forgets the claim even for a pod that has joined it, whose
        # containers then never start. After a failure it looks at the claim's pods again.
        if pod := self._pods.newcomer(ref):
            raise Refused(Code.UNAVAILABLE, f"pod {pod} has joined claim {ref}: ask again")

    async def _keep_dropping(self, ref: Ref, *, only_if_idle: bool) -> None:
        progress = Progress()
        while True:
            try:
                async with self._claims.locks.hold(ref.uid):
                    await self._claims.drop(ref, only_if_idle=only_if_idle)
                return
            except Refused as refusal:
                pause_s = progress.next_pause_s(refusal)
                is_in_use = bool(refusal.subjects)
                if is_in_use or refusal.code == Code.INVALID or context.remaining_s() <= pause_s:
                    # The kubelet only logs it.
                    message = f"a pod that had the claim stays Terminating: {explain(refusal)}"
                    self._failures.on_claim(Reason.CLAIM_UNPREPARE_FAILED, ref, message)
                    raise
            await asyncio.sleep(pause_s)
