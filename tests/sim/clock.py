"""The virtual clock, and processes that can be killed or frozen between any two steps.

Each process is an asyncio event loop of its own, and all share one queue. A worker thread is a
greenlet, which lets everything else run at each call that it makes to a model.
"""

import asyncio
import collections
import contextlib
import contextvars
import functools
import itertools
import math
import os
import random
import time
from heapq import heappop, heappush
from unittest import mock

import msgspec
from greenlet import getcurrent, greenlet

START = 1000.0  # The monotonic clock's first reading.
EPOCH = 1_800_000_000.0
STEP_S = 0.00002  # What each callback takes.
MAX_STEPS = 2_000_000
MAX_BLOCKING_S = 0.01  # Of an event loop.
THREADS = 12


class Killed(BaseException):
    """Unwinds the code of a process that was killed in the middle of a callback."""


class Handle(msgspec.Struct, eq=False):
    process: object
    callback: object
    args: tuple
    context: contextvars.Context
    due: float = 0.0
    is_input: bool = False

    def cancel(self):
        self.callback = None

    def cancelled(self):
        return self.callback is None

    def when(self):
        return self.due


class Clock:
    def __init__(self, seed, on_error, on_stall):
        self.now, self.steps, self.running = START, 0, True
        self.ready, self.timers, self.order = collections.deque(), [], itertools.count()
        self.seed, self.on_error, self.on_stall = seed, on_error, on_stall
        self.chance = self.random("clock")
        self.processes = []
        self.main = getcurrent()

    def time(self):
        return self.now

    def unix_time(self):
        return self.now + EPOCH

    def random(self, purpose):
        """Each user of chance has its own, so that dropping a pod changes little else."""
        return random.Random(f"{self.seed} {purpose}")

    @contextlib.contextmanager
    def installed(self):
        """Give the product this clock and seeded chance."""
        state, outer = random.getstate(), asyncio._get_running_loop()
        random.seed(self.seed)
        with (
            mock.patch.object(time, "monotonic", self.time),
            mock.patch.object(time, "time", self.unix_time),
            mock.patch.object(os, "urandom", self.random("ids").randbytes),
        ):
            try:
                yield
            finally:
                self._unwind()
                asyncio._set_running_loop(outer)
                random.setstate(state)

    def run(self):  # noqa: C901 (the hot loop, kept free of calls)
        ready, timers, current = self.ready, self.timers, None
        while self.running:
            if timers and (not ready or timers[0][0] <= self.now):
                due, _, handle = heappop(timers)
                if handle.callback is None:
                    continue
                if ready:
                    ready.append(handle)
                    continue
                if due > self.now:
                    self.now = due
            elif ready:
                handle = ready.popleft()
                if handle.callback is None:
                    continue
            else:
                return
            process = handle.process
            if process.is_watched and not process.admit(handle):
                continue
            if process is not current:
                asyncio._set_running_loop(current := process)
            self.now += STEP_S
            self.steps += 1
            try:
                handle.context.run(handle.callback, *handle.args)
                if process.after_step:
                    process.after_step()
            except Killed:
                pass
            except Exception as error:
                self.on_error(f"a callback of {process.name} raised", error)
            if self.steps > MAX_STEPS:
                self.on_error(f"{MAX_STEPS} steps did not end the episode", None)

    def _unwind(self):
        """End every task and thread here. The collector would do it during a later episode."""
        self.on_error = lambda *_: None
        for process in self.processes:
            process.is_dead, process.is_watched, process.after_step = True, False, None
            process.on_death.clear()
            self.ready.extend(process.parked)
            for thread in process.threads:
                with contextlib.suppress(Killed, Exception):
                    thread.throw(Killed)
        for _ in range(10):
            left = [task for process in self.processes for task in process.tasks if not task.done()]
            if not left:
                break
            for task in left:
                task.cancel()
            while self.ready:  # No timer fires: a task that began just now could go on for ever.
                handle = self.ready.popleft()
                if handle.callback:
                    asyncio._set_running_loop(handle.process)
                    with contextlib.suppress(Killed, Exception):
                        handle.context.run(handle.callback, *handle.args)


class Process(asyncio.AbstractEventLoop):
    """One incarnation of a program."""

    def __init__(self, clock, name):
        self.clock, self.name = clock, name
        self.is_dead = self.is_watched = False
        self.frozen_until = 0.0
        self.tasks, self.threads, self.parked = [], [], []
        self.on_death, self.after_step = [], None
        self._traps, self._callers, self._pools = [], {}, {}
        self._context = contextvars.Context()
        self.create_future = functools.partial(asyncio.Future, loop=self)
        clock.processes.append(self)

    # Faults

    @property
    def is_frozen(self):
        return self.frozen_until > self.clock.now

    def kill(self):
        if self.is_dead:
            return
        self.is_dead = self.is_watched = True
        for answer in list(self._callers):
            if not answer.done():
                answer.set_exception(ConnectionError(f"{self.name} has gone"))
        for callback in self.on_death:
            callback()

    def freeze(self, seconds):
        self.frozen_until = max(self.frozen_until, self.clock.now + seconds)
        self.is_watched = True
        self.clock.processes[0].call_at(self.frozen_until, self._thaw)

    def _thaw(self):
        if self.is_frozen or self.is_dead:
            return
        # What was ready goes first. Then a loop may see its timers or its sockets first.
        inputs_first = self.clock.chance.random() < 0.5
        self.parked.sort(key=lambda handle: (handle.due > 0, handle.is_input != inputs_first))
        self.clock.ready.extendleft(reversed(self.parked))
        self.parked, self.frozen_until, self.is_watched = [], 0.0, bool(self._traps)

    def trap(self, steps, callback):
        """Call back just before the process takes its next step but `steps`."""
        self._traps.append([steps, callback])
        self.is_watched = True

    def _count_step(self):
        for trap in list(self._traps):
            trap[0] -= 1
            if trap[0] < 0:
                self._traps.remove(trap)
                trap[1]()
        self.is_watched = bool(self._traps or self.is_dead or self.frozen_until)

    def admit(self, handle):
        if not (self.is_dead or self.frozen_until):
            self._count_step()
        if self.is_dead or self.frozen_until:
            self.parked.append(handle)
            return False
        return True

    def step(self, seconds=0.0):
        """A blocking call to a model. In a thread it lets all else run for so long."""
        if self.is_dead:
            raise Killed
        if (thread := getcurrent()) is not self.clock.main:
            clock, due = self.clock, self.clock.now + seconds
            if self.is_watched or clock.ready or (clock.timers and clock.timers[0][0] <= due):
                self._add_timer(due, thread.switch, (), self._context)
                clock.main.switch()
            else:  # Nothing could come between.
                clock.now = due
            return
        if self._traps:
            self._count_step()
            if self.is_dead:
                raise Killed
        if seconds > MAX_BLOCKING_S:
            self.clock.on_stall(f"{self.name} blocked it for {seconds:g} s")

    # Between processes

    def post(self, due, callback, *args):
        """Input that arrives at a time."""
        handle = Handle(self, callback, args, self._context, due, True)
        heappush(self.clock.timers, (due, next(self.clock.order), handle))

    def start(self, work):
        """A task whose failure is the episode's."""
        task = self.create_task(work, context=contextvars.Context())
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task):
        if not task.cancelled() and (error := task.exception()) and not self.is_dead:
            self.clock.on_error(f"a job of {self.name} raised", error)

    def call(self, function, *args):
        """Run a coroutine here for another process. Raises ConnectionError if this one dies."""
        answer = asyncio.get_running_loop().create_future()
        if self.is_dead:
            answer.set_exception(ConnectionError(f"{self.name} is not running"))
            return answer

        def reply(task):
            del self._callers[answer]
            if task.cancelled():
                answer.cancel()
            elif error := task.exception():
                answer.done() or answer.set_exception(error)
            elif not answer.done():
                answer.set_result(task.result())

        task = self._callers[answer] = self.create_task(
            function(*args), context=contextvars.Context()
        )
        task.add_done_callback(reply)
        return answer

    def hang_up(self, answer):
        """The caller has gone, and gRPC cancels its handler."""
        if task := self._callers.get(answer):
            self.post(self.clock.now, task.cancel)

    # asyncio's event loop

    def time(self):
        return self.clock.now

    get_debug = bool  # It is asked for each future.

    def is_running(self):
        return True

    def is_closed(self):
        return False

    def create_task(self, coro, *, name=None, context=None):
        task = asyncio.Task(coro, loop=self, name=name, context=context)
        self.tasks.append(task)
        return task

    def call_soon(self, callback, *args, context=None):
        handle = Handle(
            self, callback, args, contextvars.copy_context() if context is None else context
        )
        self.clock.ready.append(handle)
        return handle

    call_soon_threadsafe = call_soon

    def call_later(self, delay, callback, *args, context=None):
        return self._add_timer(self.clock.now + delay, callback, args, context)

    def call_at(self, when, callback, *args, context=None):
        return self._add_timer(when, callback, args, context)

    def _add_timer(self, when, callback, args, context):
        handle = Handle(
            self, callback, args, contextvars.copy_context() if context is None else context, when
        )
        if when < math.inf:
            heappush(self.clock.timers, (when, next(self.clock.order), handle))
        return handle

    def call_exception_handler(self, context):
        """Only the collector calls this, at no fixed step."""

    def run_in_executor(self, executor, function, *args):
        pool = self._pools.get(executor)
        if pool is None:
            pool = self._pools[executor] = _Pool(self, getattr(executor, "_max_workers", THREADS))
        return pool.submit(function, args)


class _Pool:
    def __init__(self, process, size):
        self._process, self._unmade, self._idle = process, size, []
        self._queue = collections.deque()

    def submit(self, function, args):
        process = self._process
        future = asyncio.Future(loop=process)
        self._queue.append((future, function, args))
        if not self._idle and self._unmade:
            self._unmade -= 1
            self._idle.append(greenlet(self._work, process.clock.main))
            process.threads += self._idle
        if self._idle:
            due = process.clock.now + process.clock.chance.random() * 0.0005
            process.post(due, self._idle.pop().switch)
        return future

    def _work(self):
        while True:
            while self._queue:
                future, function, args = self._queue.popleft()
                if future.cancelled():
                    continue
                try:
                    result = function(*args)
                except Exception as error:
                    future.done() or future.set_exception(error)
                else:
                    future.done() or future.set_result(result)
            self._idle.append(getcurrent())
            self._process.clock.main.switch()


class Signal:
    """Wakes those who wait, in whatever process."""

    def __init__(self):
        self._waiters = []

    def fire(self):
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            _wake(waiter)

    async def wait(self, timeout_s=math.inf):
        loop = asyncio.get_running_loop()
        self._waiters.append(waiter := loop.create_future())
        timer = loop.call_later(timeout_s, _wake, waiter)
        await waiter
        timer.cancel()


def _wake(waiter):
    if not waiter.done():
        waiter.set_result(None)
