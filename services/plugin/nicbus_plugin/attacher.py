"""Has netagent attach and detach. The work runs in the background, and NRI's calls wait on it."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterable

from nicbus import context
from nicbus.bus import subjects
from nicbus.messages import Attach, Attachment, Code, Detach, Refused, Sandbox
from nicbus.reasons import Reason
from nicbus.service import Service
from nicbus.tasks import spawn, wait_until_set
from nicbus_plugin.claims import ATTEMPT_S, QUIET_S, Claims, Progress, explain
from nicbus_plugin.needs import Need, grants
from nicbus_plugin.pods import Pods
from nicbus_plugin.sandboxes import Box, Sandboxes
from nicbus_plugin.status import Statuses

log = logging.getLogger(__name__)

DETACH_PATIENCE_S = 10.0
# An attach that was tried and undone has disturbed the link, so it is repeated least often.
_MAX_PAUSE_S: dict[str, float] = {Code.UNREACHABLE: 0.5, Code.UNAVAILABLE: 1.0}
_MAX_PAUSE_AFTER_FAILURE_S = 15.0
_LIST_THE_CLAIM = "To prevent this, list the claim under each container's resources.claims"


def is_passing(refusal: Refused) -> bool:
    """Whether a short wait may end it."""
    return refusal.code in (Code.PENDING, Code.UNREACHABLE, Code.UNAVAILABLE)


class Attacher:
    def __init__(
        self,
        service: Service,
        pods: Pods,
        claims: Claims,
        sandboxes: Sandboxes,
        statuses: Statuses,
    ) -> None:
        self._bus, self._failures = service.bus, service.failures
        self._pods, self._claims = pods, claims
        self._sandboxes, self._statuses = sandboxes, statuses

    def start(self, box: Box, *, was_silent: bool = False) -> None:
        """Keep trying until the sandbox has its devices or is gone."""
        if box.task and not box.task.done():
            box.hurry.set()
            return
        box.trouble = None
        # All pods wait with the runtime, so a netagent that was silent before gets less time.
        brief_s = min(ATTEMPT_S, max(context.remaining_s() / (3 if was_silent else 1), 0.1))
        with context.within(math.inf), context.about(pod=box.sandbox.pod):
            box.task = spawn(self._keep_trying(box, brief_s), "attaching")

    def tell(self, box: Box, refusal: Refused) -> None:
        rdma = refusal.reason == Reason.RDMA_ATTACH_FAILED
        reason = Reason.RDMA_ATTACH_FAILED if rdma else Reason.ATTACH_FAILED
        self._failures.on_pod(reason, box.sandbox.pod, explain(refusal))
        known = self._pods.known(box.sandbox.pod.uid)
        for need in known.to_attach() if known else ():
            # The status of a claim that serves another pod is that pod's.
            if not self._sandboxes.holder(need.claim.uid):
                self._statuses.report_failure(need.claim, need.to_attach, reason, refusal.message)

    def may_have_run(self, box: Box) -> bool:
        """The runtime tells a returning plugin nothing of containers that have already exited."""
        pod = self._pods.watch.items.get(box.sandbox.pod.uid)
        return box.started or (box.unwatched and not (pod and pod.lists_its_claims()))

    def tell_late(self, box: Box, attachments: Iterable[Attachment], verb: str) -> None:
        box.unwatched = False
        self._sandboxes.set_racing(box, False)
        late = (device for one in attachments if not one.adopted for device in one.devices)
        if not (names := ", ".join(device.device for device in late)):
            return
        self._failures.on_pod(
            Reason.ATTACHED_LATE,
            box.sandbox.pod,
            f"the pod's containers {verb} without {names} while nicbus was away. It is attached "
            "now; restart the pod if it needs RDMA or VFIO device files, or looks for interfaces "
            f"only at its start. {_LIST_THE_CLAIM}",
        )

    def tell_of_missing_files(self, box: Box, container: str, paths: Collection[str]) -> None:
        """`paths` are the device files of a container that is running."""
        devices = (device for one in box.attachments.values() for device in one.devices)
        lacked = {node.path for device in devices for node in device.nodes}.difference(paths)
        if lacked:
            self._failures.on_pod(
                Reason.ATTACHED_LATE,
                box.sandbox.pod,
                f"container {container} started without {', '.join(sorted(lacked))} while nicbus "
                f"was away, and can't be given files as it runs: restart it. {_LIST_THE_CLAIM}",
            )

    async def tell_of_ended(self) -> None:
        """Call while the pod watch is current. Raises Refused if a pod's claims can't be read."""
        for sandbox in self._sandboxes.unheard.suspects():
            pod = self._pods.watch.items.get(sandbox.pod.uid)
            if (
                pod
                and not pod.lists_its_claims()
                and (needs := await self._pods.needs(sandbox.pod))
            ):
                names = ", ".join(grant.device for need in needs for grant in need.to_attach)
                self._failures.on_pod(
                    Reason.ATTACHED_LATE,
                    sandbox.pod,
                    f"the pod's containers may have run without {names} while nicbus was away, in "
                    "a sandbox that has ended since. If the pod failed, run it again. "
                    + _LIST_THE_CLAIM,
                )

    async def _keep_trying(self, box: Box, brief_s: float) -> None:
        progress: dict[str, Progress] = defaultdict(Progress)
        told, pause_s, quiet_until = "", 0.03, time.monotonic() + QUIET_S
        while not self._pods.has_ended(box.sandbox.pod.uid):
            box.hurry.clear()
            try:
                await self._attach(box, progress, ATTEMPT_S if box.accepted else brief_s)
            except Refused as refusal:
                box.trouble = trouble = refusal
            except Exception as error:  # A fault of ours must not let a container through.
                log.exception("attaching failed")
                message = f"nicbus's plugin failed with {error!r}: see its log"
                box.trouble = trouble = Refused(Code.FAILED, message)
            else:
                box.trouble = None
                return
            finally:
                box.attempted.set()
            if trouble.code == Code.PENDING:
                await asyncio.sleep(0.01)
                continue
            overdue = not is_passing(trouble) or time.monotonic() >= quiet_until
            if box.accepted and overdue and trouble.message != told:
                told = trouble.message
                self.tell(box, trouble)
            limit_s = _MAX_PAUSE_S.get(trouble.code, _MAX_PAUSE_AFTER_FAILURE_S)
            pause_s = min(max(pause_s * 1.5, 0 if is_passing(trouble) else 1), limit_s)
            await wait_until_set(box.hurry, pause_s)
        box.trouble = Refused(Code.INVALID, "the pod has ended or was deleted")
        box.attempted.set()

    async def _attach(self, box: Box, progress: dict[str, Progress], timeout_s: float) -> None:
        needs = await self._pods.needs(box.sandbox.pod)
        if box.has(needs):
            return
        # A claim that was allocated anew with no unprepare between has the wrong devices ready.
        stale = [need for need in needs if await self._claims.has_other_devices(need)]
        await self._prepare(box, stale, progress)
        for need in needs:
            self._claims.require_no_unprepare(need.claim)
        ready = self._claims.prepared.keys() - box.attachments.keys()
        if self.may_have_run(box) and any(need.claim.uid in ready for need in needs):
            self._sandboxes.set_racing(box, True)  # So that a restart does not lose the Event.
        request = Attach(sandbox=box.sandbox, claims=tuple(need.claim for need in needs))
        try:
            answer = await self._bus.request(subjects.ATTACH, request, timeout_s)
        except Refused as refusal:
            if refusal.code != Code.NOT_PREPARED:
                raise
            unprepared = [need for need in needs if need.claim.uid in refusal.subjects]
            await self._prepare(box, unprepared, progress)
            answer = await self._bus.request(subjects.ATTACH, request, timeout_s)
        progress.clear()
        missed = [a for a in answer.attachments if a.claim.uid not in box.attachments]
        self._sandboxes.gain(box, answer.attachments)
        for one in answer.attachments:
            self._claims.prepared[one.claim.uid] = grants(one.devices)
        if missed and self.may_have_run(box):
            self.tell_late(box, missed, "started" if box.started else "may have started")

    async def _prepare(self, box: Box, needs: list[Need], progress: dict[str, Progress]) -> None:
        """For claims that the kubelet holds to be prepared, as after a switch from DraNet."""
        for need in needs:
            uid = need.claim.uid
            box.trouble = box.trouble or Refused(Code.PENDING, f"claim {need.claim} is not ready")
            with context.about(claim=need.claim), context.within(30):
                running_in = box.sandbox if box.found else None
                await self._claims.try_prepare(need.claim, progress[uid], running_in)

    def detach(self, sandbox: Sandbox, *, had_devices: bool) -> None:
        """The runtime need not wait for this: netagent's pin keeps the namespace alive."""
        with context.within(math.inf):
            spawn(self._detach(sandbox, had_devices), "detaching")

    async def _detach(self, sandbox: Sandbox, had_devices: bool) -> None:
        give_up_at = time.monotonic() + DETACH_PATIENCE_S
        while True:
            try:
                await self._bus.request(subjects.DETACH, Detach(sandbox=sandbox), ATTEMPT_S)
                return
            except Refused as refusal:
                if refusal.code != Code.UNREACHABLE:
                    return  # netagent goes on with it, and reports a failure itself.
                if time.monotonic() > give_up_at:
                    if had_devices:
                        message = f"{refusal.message}: the pod's devices return once it is back"
                        self._failures.on_pod(Reason.DETACH_FAILED, sandbox.pod, message)
                    return
            await asyncio.sleep(0.25)
