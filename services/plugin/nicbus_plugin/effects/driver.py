"""Runs the lifecycle: one queue of inputs, one timer, and every effect in the order given."""

import asyncio
import collections
import math
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NoReturn

from nicbus.base import context
from nicbus.base.tasks import do_nothing, spawn
from nicbus.bus.claim_messages import DeviceStatus
from nicbus.bus.messages import Code, Problem, Ref, Refused
from nicbus.service.failures import Failures
from nicbus_plugin.containers.cdi import Specs
from nicbus_plugin.effects.checkpoint import Checkpoint
from nicbus_plugin.effects.status import Statuses
from nicbus_plugin.lifecycle import effects, inputs, stopping
from nicbus_plugin.lifecycle.calls import Call
from nicbus_plugin.lifecycle.state.node import Node
from nicbus_plugin.lifecycle.step import step

Post = Callable[[inputs.Input], None]
# Returns the request's reply, and posts whatever the lifecycle must hear before that.
RunRequest = Callable[[effects.Request, Post], Awaitable[inputs.Input]]

_LOOK_S = 0.05
_LAST_WORDS_S = 0.5  # For the answer to the runtime, the pod's wake and the claim's status.


class Driver:
    def __init__(
        self,
        node: Node,
        run_request: RunRequest,
        checkpoint: Checkpoint,
        specs: Specs,
        statuses: Statuses,
        failures: Failures,
        tell_policy: Callable[[effects.FollowPolicy | effects.DropPolicy], object],
    ) -> None:
        self.node = node
        # A pod's needs have changed, or the pod has ended.
        self.on_needs: Callable[[], object] = do_nothing
        # `node.is_cdi_off` may have changed.
        self.on_cdi_seen: Callable[[], object] = do_nothing
        # It is given a pod, one of the pod's claims, and that claim's devices in the pod.
        self.on_attached: Callable[[Ref, Ref, Sequence[DeviceStatus]], object] = do_nothing
        # The queue of inputs has been emptied.
        self.on_settled: Callable[[], object] = do_nothing
        self._run_request, self._checkpoint, self._specs = run_request, checkpoint, specs
        self._statuses, self._failures, self._tell_policy = statuses, failures, tell_policy
        self._loop = asyncio.get_running_loop()
        self._queue: collections.deque[inputs.Input] = collections.deque()
        self._answers: dict[Call, asyncio.Future[Any]] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self._fault: asyncio.Future[NoReturn] = self._loop.create_future()
        self.post(checkpoint.load())

    async def run(self) -> NoReturn:
        """Ends the service if a step fails: a restart rebuilds the state, which is in doubt."""
        await self._fault

    async def finish(self) -> None:
        """Take no new pod, and return once the pods that are being attached have their devices."""
        self.post(inputs.Stopping())
        if stopping.is_under_way(self.node, time.monotonic()):
            while stopping.is_under_way(self.node, time.monotonic()):  # noqa: ASYNC110
                await asyncio.sleep(_LOOK_S)
            await asyncio.sleep(_LAST_WORDS_S)

    def post(self, event: inputs.Input) -> None:
        """Take the input's step now, or queue the input if a step is being taken."""
        self._queue.append(event)
        if len(self._queue) > 1 or self._fault.done():
            return
        try:
            while self._queue:
                for effect in step(self.node, self._queue[0], time.monotonic()):
                    self._carry_out(effect)
                self._queue.popleft()
        except Exception as error:
            self._fault.set_exception(error)
            return
        self.on_settled()
        if (due_at := self.node.due_at) < self._timer_at:
            if self._timer:
                self._timer.cancel()
            self._timer_at = due_at
            # uvloop's timers are in whole milliseconds, and may fire that much too soon.
            delay_s = max(due_at - time.monotonic(), 0) + 0.001
            self._timer = self._loop.call_later(delay_s, self._tick)

    async def ask(
        self,
        make_input: Callable[[Call], inputs.Input],
        if_cancelled: Callable[[Call], inputs.Input] | None = None,
    ) -> Any:
        """Post a call and await its answer, due by the context's deadline. Raises Refused."""
        call = Call(time.monotonic(), context.current().deadline)
        answer = self._answers[call] = self._loop.create_future()
        try:
            self.post(make_input(call))
            result = await answer
        except asyncio.CancelledError:
            if if_cancelled:
                self.post(if_cancelled(call))
            raise
        finally:
            del self._answers[call]
        if isinstance(result, Problem):
            raise Refused.of(result)
        return result

    def _tick(self) -> None:
        self._timer, self._timer_at = None, math.inf
        with context.request():
            self.post(inputs.Tick())

    def _carry_out(self, effect: effects.Effect) -> None:  # noqa: C901 (one case for each effect)
        match effect:
            case effects.Answer(call, result):
                if (answer := self._answers.get(call)) and not answer.done():
                    answer.set_result(result)
            case effects.SavePod(uid, before, after):
                self._checkpoint.save(uid, before, after)
                if before.needs != after.needs:
                    self.on_needs()
            case effects.WriteSpecs():
                self.post(inputs.SpecsWritten(effect, self._write_specs(effect)))
            case effects.RemoveSpec(uid):
                self._specs.remove(uid)
            case effects.KeepOnlySpecs(uids):
                self._specs.keep_only(uids)
                self._specs.metadata.keep_only(self.node.claims)
                self._statuses.keep_only(self.node.claims)
            case effects.WriteStatus(claim, devices, if_staying, pod_uid):
                self._statuses.report(claim, devices, if_staying=if_staying, pod_uid=pod_uid)
                self._specs.metadata.update(claim, devices)
                if (known := self.node.claims.get(claim.uid)) and known.holder:
                    self.on_attached(known.holder.ref, claim, devices)
            case effects.DropStatus(claim, clear):
                self._statuses.drop(claim, clear=clear)
                if not ((known := self.node.claims.get(claim.uid)) and known.holder):
                    self._specs.metadata.remove(claim.uid)
            case effects.FollowPolicy() | effects.DropPolicy():
                self._tell_policy(effect)
            case effects.EmitEvent():
                self._emit_event(effect)
            case effects.SaveSynchronized():
                self._checkpoint.save_synchronized()
            case effects.SaveCdiOff(runtime_id):
                self._checkpoint.save_cdi_off(runtime_id)
                self.on_cdi_seen()
            case _:
                spawn(self._request_and_post_reply(effect), type(effect).__name__)

    def _write_specs(self, request: effects.WriteSpecs) -> Problem | None:
        try:
            self._specs.write(request.attachments)
        except OSError as error:
            return Problem(
                Code.FAILED,
                f"nicbus can't write the claim's CDI spec: {error}; check --cdi-dir and "
                "--kubelet-root-dir",
            )
        return None

    def _emit_event(self, event: effects.EmitEvent) -> None:
        is_pod = event.kind == "Pod"
        subject = context.about(pod=event.about) if is_pod else context.about(claim=event.about)
        emit = self._failures.on_pod if is_pod else self._failures.on_claim
        with context.request(request_id=context.current().request_id), subject:
            emit(event.reason, event.about, event.message)

    async def _request_and_post_reply(self, request: effects.Request) -> None:
        with context.request(request_id=_request_id(request)):
            self.post(await self._run_request(request, self.post))


def _request_id(request: effects.Request) -> str:
    """A request keeps the id of the call that led to it, but not that call's deadline or pod.

    Several calls can share one attach, so an attach has the id of its sandbox's calls.
    """
    if isinstance(request, (effects.Attach, effects.BeginAttach)):
        return context.id_for_sandbox(request.message.sandbox.id)
    return context.current().request_id
