"""Requests as operations that run on when their caller stops waiting, as kernel work must."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec

from nicbus import context
from nicbus.messages import Code, Message, Obstacle, Refused

log = logging.getLogger(__name__)

Q = TypeVar("Q", bound=Message)
R = TypeVar("R")

_REPLY_MARGIN_S = 0.15  # For the answer to reach a caller on a busy node.
_ASK_AGAIN_S = 1.0  # How long a caller that was answered PENDING is expected back.


class Operation:
    task: asyncio.Task[Any]

    def __init__(self) -> None:
        self.wanted_until = 0.0
        self.pending = "nicbus is still at work on the devices", Obstacle()
        self.has_news = asyncio.get_running_loop().create_future()

    def start_only_if_wanted(self) -> None:
        """Call once the locks are taken, before the first change."""
        if time.monotonic() > self.wanted_until:
            raise Refused(Code.PENDING, "the work was not started, as its caller had gone")

    def report_wait(self, message: str, obstacle: Obstacle) -> None:
        """Answer PENDING with this at once, and from now on."""
        self.pending = message, obstacle
        self.has_news.set_result(None)


def joinable(
    work: Callable[[Q, Operation], Awaitable[R]], silent_s: float
) -> Callable[[Q], Awaitable[R]]:
    """A handler that answers PENDING in time, and after `silent_s` at most.

    The same request again joins the running operation.
    """
    running: dict[bytes, Operation] = {}

    async def run(request: Q, operation: Operation) -> R:
        with context.within(math.inf):
            return await work(request, operation)

    def forget(key: bytes, operation: Operation) -> None:
        if running.get(key) is operation:
            del running[key]

    def finished(key: bytes, operation: Operation) -> None:
        if operation.task.cancelled() or (error := operation.task.exception()) is None:
            forget(key, operation)
            return
        if not isinstance(error, Refused):
            log.error("the work on a request failed", exc_info=error)
        # Its caller may be between two requests.
        asyncio.get_running_loop().call_later(_ASK_AGAIN_S, forget, key, operation)

    async def handle(request: Q) -> R:
        key = msgspec.json.encode(request)
        if (operation := running.get(key)) is None:
            operation = running[key] = new = Operation()
            new.task = asyncio.create_task(run(request, new), name=type(request).__name__)
            new.task.add_done_callback(lambda _: finished(key, new))
        left_s = context.remaining_s()
        operation.wanted_until = max(operation.wanted_until, time.monotonic() + left_s)
        wait_s = min(max(left_s - _REPLY_MARGIN_S, left_s / 2), silent_s)
        ends = [operation.task, operation.has_news]
        await asyncio.wait(ends, timeout=wait_s, return_when=asyncio.FIRST_COMPLETED)
        if not operation.task.done():
            if operation.has_news.done():
                operation.has_news = asyncio.get_running_loop().create_future()
            message, obstacle = operation.pending
            raise Refused(Code.PENDING, message, obstacle=obstacle)
        forget(key, operation)
        result: R = operation.task.result()
        return result

    return handle
