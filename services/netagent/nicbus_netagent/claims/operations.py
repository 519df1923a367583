"""Requests as operations that run on when their caller stops waiting, as kernel work must."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

import msgspec

from nicbus.base import context
from nicbus.bus.messages import Code, Message, Obstacle, Refused

log = logging.getLogger(__name__)

Q = TypeVar("Q", bound=Message)
R = TypeVar("R")

# For the answer to reach a caller on a busy node. If all are late, netagent looks frozen.
_REPLY_MARGIN_S = 1.0
_ASK_AGAIN_S = 1.0  # How long a caller that was answered PENDING is expected back.
_HUNG_S = 10.0  # A service that is stopping does not wait for work that is older.
_LOOK_S = 0.05


class Operation:
    task: asyncio.Task[Any]

    def __init__(self, key: bytes) -> None:
        self.key = key  # The request, encoded.
        self.began_at, self.wanted_until = time.monotonic(), 0.0
        self.pending = "nicbus is still at work on the devices", Obstacle()
        self.wait_reported = asyncio.get_running_loop().create_future()

    def start_only_if_wanted(self) -> None:
        """Call once the locks are taken, before the first change."""
        if time.monotonic() > self.wanted_until:
            raise Refused(Code.PENDING, "the work was not started, as its caller had gone")

    def report_wait(self, message: str, obstacle: Obstacle) -> None:
        """Answer PENDING with this at once, and from now on."""
        self.pending = message, obstacle
        self.wait_reported.set_result(None)


async def _wait_for(operation: Operation, longest_s: float) -> None:
    """Until it ends or reports a wait, or its caller must have an answer."""
    left_s = context.remaining_s()
    wait_s = min(max(left_s - _REPLY_MARGIN_S, left_s / 2), longest_s)
    ends = [operation.task, operation.wait_reported]
    await asyncio.wait(ends, timeout=wait_s, return_when=asyncio.FIRST_COMPLETED)


class Joinable(Generic[Q, R]):
    """One kind of work. The same request again joins the operation that is running."""

    def __init__(self, work: Callable[[Q, Operation], Awaitable[R]], silent_s: float) -> None:
        self._work, self._silent_s = work, silent_s
        self._running: dict[bytes, Operation] = {}
        self._last_ended_at = -math.inf

    async def answer(self, request: Q) -> R:
        """Raises PENDING for work that is not done before the deadline, or within `silent_s`."""
        operation = self.join(request)
        await _wait_for(operation, self._silent_s)
        if not operation.task.done():
            if operation.wait_reported.done():
                operation.wait_reported = asyncio.get_running_loop().create_future()
            message, obstacle = operation.pending
            raise Refused(Code.PENDING, message, obstacle=obstacle)
        self._forget(operation)
        result: R = operation.task.result()
        return result

    async def result_if_soon(self, request: Q) -> R | None:
        """As `answer`, but None for a wait or a failure, which is kept for the next caller."""
        operation = self.join(request)
        await _wait_for(operation, math.inf)
        task = operation.task
        return task.result() if task.done() and not (task.cancelled() or task.exception()) else None

    async def until_idle(self) -> None:
        """Wait until no work runs, and the last caller has had time to ask for its result."""
        while time.monotonic() < self._busy_until():  # noqa: ASYNC110
            await asyncio.sleep(_LOOK_S)

    def _busy_until(self) -> float:
        running = (operation for operation in self._running.values() if not operation.task.done())
        deadlines = (operation.began_at + _HUNG_S for operation in running)
        return max([self._last_ended_at + _ASK_AGAIN_S, *deadlines])

    def join(self, request: Q) -> Operation:
        """The request's operation, which is started unless it is running."""
        key = msgspec.json.encode(request)
        if (operation := self._running.get(key)) is None:
            operation = self._running[key] = new = Operation(key)
            new.task = asyncio.create_task(self._run(request, new), name=type(request).__name__)
            new.task.add_done_callback(lambda _: self._finished(new))
        until = time.monotonic() + context.remaining_s()
        operation.wanted_until = max(operation.wanted_until, until)
        return operation

    async def _run(self, request: Q, operation: Operation) -> R:
        with context.within(math.inf):
            result = await self._work(request, operation)
        self._last_ended_at = time.monotonic()
        return result

    def _forget(self, operation: Operation) -> None:
        if self._running.get(operation.key) is operation:
            del self._running[operation.key]

    def _finished(self, operation: Operation) -> None:
        if operation.task.cancelled() or (error := operation.task.exception()) is None:
            self._forget(operation)
            return
        if not isinstance(error, Refused):
            log.error("the work on a request failed", exc_info=error)
        # Its caller may be between two requests.
        asyncio.get_running_loop().call_later(_ASK_AGAIN_S, self._forget, operation)
