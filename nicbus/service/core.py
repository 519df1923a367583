"""What every service is made of: settings, logs, the bus, its status, and jobs that run whole."""

import asyncio
import contextlib
import gc
import logging
import math
import os
import signal
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from typing import Any, NoReturn

import msgspec
import uvloop

from nicbus import __version__
from nicbus.base import metrics
from nicbus.base.errors import Fatal
from nicbus.base.files import replace_file
from nicbus.base.tasks import until_next_s, wait_until_set
from nicbus.bus import subjects
from nicbus.bus.client import Bus
from nicbus.bus.messages import AskStatus, Check, ClaimState, Empty, Metrics, Status, Verdict
from nicbus.service import log as logs
from nicbus.service import memory
from nicbus.service.failures import Failures
from nicbus.settings import flags
from nicbus.settings.model import Settings

log = logging.getLogger(__name__)

Job = Callable[[], Awaitable[object]]

HEARTBEAT_S = 10.0
# Together they fit the 15 s that `nicbus up` gives a service, and the pod's 30 s.
FINISH_S, EXIT_S = 10.0, 3.0
# A terminal and systemd signal every process, and `nicbus up` then passes the same signal on.
_SAME_SIGNAL_S = 1.0


class Service:
    def __init__(self, name: str, settings: Settings) -> None:
        self.name, self.settings = name, settings
        self.bus = Bus(settings.bus_dir, name)
        self.failures = Failures(self.bus)
        # A service that knows of claims or devices replaces these.
        self.claims: Callable[[], Sequence[ClaimState]] = tuple
        self.devices: Callable[[], Sequence[Verdict]] = tuple
        self.more_metrics: Callable[[], Awaitable[str]] | None = None  # Read at each scrape.
        # At the first signal, while the jobs still run: it completes the work that is under way.
        self.finish: Job | None = None
        self.on_exit: Callable[[], object] = tuple  # Called as the jobs are cancelled.
        self._started_at = time.time()
        self._checks: dict[str, Check] = {}
        self._changed = asyncio.Event()
        self.bus.serve(subjects.status(name), self._answer_status)
        self.bus.serve(subjects.metrics(name), self._answer_metrics)
        self.bus.on_connect(self._changed.set)
        self.bus.on_error = self._changed.set

    def check(self, name: str, ok: bool, message: str = "", *, required: bool = True) -> None:
        """Record how one of the things that the service needs stands. A change is logged."""
        check = Check(name=name, ok=ok, message=message, required=required)
        before = self._checks.get(name)
        if check == before:
            return
        self._checks[name] = check
        self._changed.set()
        level = logging.INFO if ok or before is None else logging.WARNING
        log.log(level, "%s is %s%s", name, "ok" if ok else "not ok", message and f": {message}")

    def status(self, *, devices: bool = False) -> Status:
        bus = Check(name="bus", ok=self.bus.connected.is_set(), message=self.bus.last_error)
        return Status(
            service=self.name,
            version=__version__,
            pid=os.getpid(),
            started_at=self._started_at,
            checks=(bus, *self._checks.values()),
            claims=tuple(self.claims()),
            devices=tuple(self.devices()) if devices else (),
        )

    async def _answer_status(self, ask: AskStatus) -> Status:
        return self.status(devices=ask.devices)

    async def _answer_metrics(self, _: Empty) -> Metrics:
        return Metrics(
            text=metrics.render() + (await self.more_metrics() if self.more_metrics else "")
        )

    async def _keep_status_file(self) -> NoReturn:
        """For `nicbus status` while the bus is down. An old file means a dead or frozen service."""
        path = self.settings.run_dir / "status" / f"{self.name}.json"
        try:
            while True:
                self._changed.clear()
                try:
                    replace_file(path, msgspec.json.encode(self.status()))
                except OSError as error:
                    log.debug("can't write the status file: %s", error)
                await wait_until_set(self._changed, until_next_s(HEARTBEAT_S))
        finally:
            with contextlib.suppress(OSError):
                path.unlink()

    async def run(self, jobs: Mapping[str, Job]) -> None:
        """Run the jobs until SIGTERM or SIGINT and then `finish`. If one ends, all end."""
        signals = _StopSignals()
        own = {
            "bus": self.bus.run,
            "failures": self.failures.run,
            "status": self._keep_status_file,
            "memory": memory.keep_trimming,
        }
        # What is loaded by now stays for good: spare the collector from walking it again and again.
        gc.freeze()
        async with asyncio.TaskGroup() as group:
            tasks: list[asyncio.Task[Any]] = [
                group.create_task(_supervise(name, job), name=name)
                for name, job in (*own.items(), *jobs.items())
            ]
            await signals.first.wait()
            log.info("stopping")
            if self.finish:
                tasks.append(group.create_task(_finish(self.finish, signals), name="finishing"))
                if not await wait_until_set(signals.exit_now, FINISH_S):
                    log.warning("gave up waiting for the work under way after %g s", FINISH_S)
            self.on_exit()
            for task in tasks:
                task.cancel()


class _StopSignals:
    def __init__(self) -> None:
        self.first, self.exit_now = asyncio.Event(), asyncio.Event()
        self._first_at = math.inf
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._receive)

    def _receive(self) -> None:
        self._first_at = min(self._first_at, now := time.monotonic())
        self.first.set()
        if now - self._first_at > _SAME_SIGNAL_S:
            log.info("stopping at once, on a second signal")
            self.exit_now.set()


async def _finish(finish: Job, signals: _StopSignals) -> None:
    await finish()
    signals.exit_now.set()


def _limit_exit() -> None:
    """Python waits for its worker threads, and one may be stuck in a call to the kernel."""

    def give_up() -> None:
        log.error("exiting with work unfinished: the next start completes or undoes it")
        os._exit(1)

    timer = threading.Timer(EXIT_S, give_up)
    timer.daemon = True
    timer.start()


async def _supervise(name: str, job: Job) -> NoReturn:
    await job()
    raise RuntimeError(f"{name} returned while the service was still running")


def run_service(
    name: str, argv: Sequence[str], serve: Callable[[Service], Coroutine[Any, Any, None]]
) -> int:
    """A service's `main`. `serve` builds its parts and ends by awaiting `Service.run`."""
    settings = flags.parse(name, argv)
    logs.configure(name, settings.v, settings.log_format)
    memory.use_one_heap()

    async def start() -> None:
        log.info("nicbus %s is starting on node %s", __version__, settings.node_name)
        service = Service(name, settings)
        service.on_exit = _limit_exit
        await serve(service)

    status = 0
    try:
        uvloop.run(start())
    except* Fatal as group:
        status = 1
        for error in group.exceptions:
            log.error("%s", error)
    except* Exception:
        status = 1
        log.exception("stopped by a fault")
    return status
