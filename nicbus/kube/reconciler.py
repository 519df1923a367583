"""Brings the API server's objects to what is wanted of them, in the background.

The owner says what it wants for a key, and supplies the operations that make it so. The reconciler
decides when they run:

- Work is in order for one key, and concurrent across keys.
- Only a key's latest wish is carried out. A wish that comes during a write gets a write of its own.
- An operation that raises ApiError is tried again after a growing pause. So an operation must
  itself catch the errors that no retry can mend.
- A key with nothing to do has no task, timer or state.
"""

import asyncio
import contextlib
import enum
import functools
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, NoReturn, TypeVar

from nicbus.base import context
from nicbus.base.tasks import spawn, wait_until_set
from nicbus.kube.errors import ApiError, Backoff

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class Again(NamedTuple):
    """Returned by an operation that is to be repeated, unless a new wish comes first."""

    after_s: float


Outcome = Awaitable[Again | None]


class _Key(enum.Enum):
    PRUNE = enum.auto()  # Pruning is scheduled as if it were one more key.


async def _no_operation(*_: object) -> None:
    pass


@dataclass(slots=True)
class _Work(Generic[V]):
    """The latest wish for one key."""

    operation: Callable[[], Outcome]
    value: V | None = None  # Of an update.
    due_at: float | None = None  # None from the start of the operation until there is more to do.
    request_id: str = ""
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] | None = None

    @property
    def wait_s(self) -> float:
        return 0 if self.due_at is None else self.due_at - time.monotonic()

    async def wait_until_due(self) -> None:
        self.changed.clear()
        while (wait_s := self.wait_s) > 0 and await wait_until_set(self.changed, wait_s):
            self.changed.clear()

    def repeat(self, after_s: float) -> None:
        """A newer wish keeps its own time."""
        if self.due_at is None:
            self.due_at = time.monotonic() + after_s


class Reconciler(Generic[K, V]):
    """Call it from the event loop's thread. Each operation runs under its wish's request id.

    `update(key, value)` makes one object right, and `delete(key)` removes it. `prune()` looks for
    what nobody wants any more and has no key, such as what an earlier process left.

    `gather_s` passes before a key's first operation, so that a burst of wishes takes one write.
    `at_once` limits the operations under way.
    A new wish does not shorten the pause after a failure, which spares a server in trouble. With
    `least_pause_s` it does, down to that time.
    """

    def __init__(
        self,
        name: str,
        *,
        update: Callable[[K, V], Outcome] = _no_operation,
        delete: Callable[[K], Outcome] = _no_operation,
        prune: Callable[[], Outcome] = _no_operation,
        gather_s: float = 0.0,
        at_once: int | None = None,
        least_pause_s: float | None = None,
    ) -> None:
        self._name = name
        self._update, self._delete, self._prune = update, delete, prune
        self._gather_s, self._least_pause_s = gather_s, least_pause_s
        self._slots = asyncio.Semaphore(at_once) if at_once else contextlib.nullcontext()
        self._work: dict[K | _Key, _Work[V]] = {}
        self._faults: asyncio.Queue[Exception] | None = None  # Only under `run`.
        self._is_stopped = False

    def update(self, key: K, value: V, *, after_s: float = 0.0) -> None:
        """Replace the key's wish, and its time too."""
        self._wish(key, functools.partial(self._update, key, value), value, after_s)

    def delete(self, key: K) -> None:
        self._wish(key, functools.partial(self._delete, key), None, 0.0)

    def prune(self, *, within_s: float = 0.0) -> None:
        """A pruning that is due sooner is not put off."""
        if (work := self._work.get(_Key.PRUNE)) and work.due_at is not None:
            within_s = min(within_s, work.wait_s)
        self._wish(_Key.PRUNE, self._prune, None, within_s)

    def forget(self, key: K) -> None:
        """Drop the key's wish, and cancel its operation if that is under way."""
        if (work := self._work.pop(key, None)) and work.task:
            work.task.cancel()

    def unwritten(self, key: K) -> V | None:
        """The value of the key's update, until that has been carried out."""
        return work.value if (work := self._work.get(key)) else None

    async def run(self) -> NoReturn:
        """A job for a service that is no use without these writes. Its end stops all work.

        It raises whatever an operation raises besides ApiError. With no such job that error is
        logged, and costs only its key's wish.
        """
        self._faults = asyncio.Queue()
        try:
            raise await self._faults.get()
        finally:
            self._is_stopped = True
            for work in self._work.values():
                if work.task:
                    work.task.cancel()

    def _wish(
        self, key: K | _Key, operation: Callable[[], Outcome], value: V | None, after_s: float
    ) -> None:
        if self._is_stopped:
            return
        if (work := self._work.get(key)) is None:
            work = self._work[key] = _Work(operation)
            work.task = spawn(self._serve(key, work), self._name)
        work.operation, work.value = operation, value
        work.due_at = time.monotonic() + after_s
        work.request_id = context.current().request_id
        work.changed.set()

    async def _serve(self, key: K | _Key, work: _Work[V]) -> None:
        backoff = Backoff()
        try:
            await asyncio.sleep(self._gather_s)
            while work.due_at is not None:
                await work.wait_until_due()
                try:
                    await self._attempt(work)
                except ApiError as error:
                    await self._pause(work, backoff.next_s(error))
                else:
                    backoff.reset()
        except Exception as fault:
            if self._faults is None:
                raise
            self._faults.put_nowait(fault)
        finally:
            if self._work.get(key) is work:
                del self._work[key]

    async def _attempt(self, work: _Work[V]) -> None:
        async with self._slots:
            if work.changed.is_set() and work.wait_s > 0:
                return  # A wish for later has come meanwhile.
            work.due_at = None
            # The wish outlives its caller, so it must not have that caller's deadline.
            with context.request(request_id=work.request_id):
                again = await work.operation()
        if again is not None:
            work.repeat(again.after_s)

    async def _pause(self, work: _Work[V], pause_s: float) -> None:
        if self._least_pause_s is None:
            await asyncio.sleep(pause_s)
            work.repeat(0.0)
        else:
            await asyncio.sleep(self._least_pause_s)
            work.repeat(pause_s)
