"""Small tools for concurrent work."""

import asyncio
import contextlib
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from typing import Any, NoReturn, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")

_EARLY_S = 0.002
_running: set[asyncio.Task[Any]] = set()


def do_nothing(*_: object) -> None:
    """A callback's default."""


def spawn(work: Coroutine[Any, Any, T], name: str) -> asyncio.Task[T]:
    """Start work that nobody need wait for. It is kept alive, and its failure is logged."""
    task = asyncio.create_task(work, name=name)
    _running.add(task)
    task.add_done_callback(_finished)
    return task


def _finished(task: asyncio.Task[Any]) -> None:
    _running.discard(task)
    if not task.cancelled() and (error := task.exception()):
        log.error("%s failed", task.get_name(), exc_info=error)


def begin(work: Coroutine[Any, Any, T], name: str) -> asyncio.Task[T]:
    """Start work that may be needed later. Its failure is raised only to one who awaits it."""
    task = asyncio.create_task(work, name=name)
    _running.add(task)
    task.add_done_callback(_running.discard)
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    return task


async def supervise(name: str, job: Callable[[], Awaitable[object]]) -> NoReturn:
    await job()
    raise RuntimeError(f"{name} returned while the service was still running")


def until_next_s(period_s: float) -> float:
    """The time to the clock's next multiple of the period, so that timers fire together."""
    # A timer may fire a millisecond early, and must not then be set for that millisecond.
    return period_s - (time.monotonic() + _EARLY_S) % period_s + _EARLY_S


async def wait_until_set(event: asyncio.Event, timeout_s: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(timeout_s):
            await event.wait()
    return event.is_set()


class KeyedLocks:
    """In order for one key, concurrent across keys. A key that nobody wants costs nothing."""

    def __init__(self) -> None:
        self._locks: dict[str, asyncio.Lock] = {}
        self._wanted: Counter[str] = Counter()

    def __contains__(self, key: str) -> bool:
        return key in self._locks

    @contextlib.asynccontextmanager
    async def hold(self, *keys: str) -> AsyncIterator[None]:
        async with contextlib.AsyncExitStack() as stack:
            for key in sorted(set(keys)):  # One order for all, so that none can deadlock.
                self._wanted[key] += 1
                stack.callback(self._leave, key)
                await stack.enter_async_context(self._locks.setdefault(key, asyncio.Lock()))
            yield

    def _leave(self, key: str) -> None:
        self._wanted[key] -= 1
        if not self._wanted[key]:
            del self._wanted[key], self._locks[key]
