"""Kernel work can't be abandoned half-way, so it runs on when its caller stops waiting."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgspec

from nicbus import context
from nicbus.messages import Code, Message, Refused

log = logging.getLogger(__name__)

Q = TypeVar("Q", bound=Message)
R = TypeVar("R")

_REPLY_MARGIN_S = 0.15  # For the answer to reach a caller on a busy node.
_ASK_AGAIN_S = 1.0  # How long a caller that was told to ask again is expected back.


@dataclass
class Job:
    task: asyncio.Task[Any] = field(init=False)
    wanted_until: float = 0.0

    def start_only_if_wanted(self) -> None:
        """Call once the locks are held, before the first change."""
        if time.monotonic() > self.wanted_until:
            raise Refused(Code.PENDING, "the work was not started, as its caller had gone")


def joinable(
    work: Callable[[Q, Job], Awaitable[R]], silent_s: float
) -> Callable[[Q], Awaitable[R]]:
    """A handler that answers PENDING in time, and after `silent_s` at most.

    The same request again joins the running work.
    """
    jobs: dict[bytes, Job] = {}

    async def run(request: Q, job: Job) -> R:
        with context.within(math.inf):
            return await work(request, job)

    def forget(key: bytes, job: Job) -> None:
        if jobs.get(key) is job:
            del jobs[key]

    def finished(key: bytes, job: Job) -> None:
        if job.task.cancelled() or (error := job.task.exception()) is None:
            forget(key, job)
            return
        if not isinstance(error, Refused):
            log.error("the work on a request failed", exc_info=error)
        # Its caller may be between two requests.
        asyncio.get_running_loop().call_later(_ASK_AGAIN_S, forget, key, job)

    async def handle(request: Q) -> R:
        key = msgspec.json.encode(request)
        if (job := jobs.get(key)) is None:
            job = jobs[key] = new = Job()
            job.task = asyncio.create_task(run(request, job), name=type(request).__name__)
            job.task.add_done_callback(lambda _: finished(key, new))
        left_s = context.remaining_s()
        job.wanted_until = max(job.wanted_until, time.monotonic() + left_s)
        wait_s = min(max(left_s - _REPLY_MARGIN_S, left_s / 2), silent_s)
        await asyncio.wait([job.task], timeout=wait_s)
        if not job.task.done():
            raise Refused(Code.PENDING, "nicbus is still at work on the devices")
        forget(key, job)
        result: R = job.task.result()
        return result

    return handle
