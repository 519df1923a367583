"""A running service: its bus, its checks and status, and its jobs, which run or end together."""

import asyncio
import contextlib
import gc
import logging
import os
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from nicbus import __version__
from nicbus.base import metrics
from nicbus.base.files import replace_file
from nicbus.base.tasks import do_nothing, supervise, wait_until_set
from nicbus.bus import subjects
from nicbus.bus.client import Bus
from nicbus.bus.messages import AskStatus, Check, Empty, Message, Metrics, Status, Verdict
from nicbus.service import memory
from nicbus.service.failures import Failures
from nicbus.service.stopping import FINISH_S, StopSignals
from nicbus.settings.model import Settings

log = logging.getLogger(__name__)

Job = Callable[[], Awaitable[object]]

HEARTBEAT_S = 10.0  # It comes with each question for the status, or soon after one was due.


def _none_known() -> tuple[()]:
    return ()


def _touch(path: Path) -> bool:
    try:
        os.utime(path)
    except OSError:
        return False
    return True


class Service:
    def __init__(self, name: str, settings: Settings) -> None:
        self.name, self.settings = name, settings
        self.bus = Bus(settings.bus_dir, name)
        self.failures = Failures(self.bus)
        # A service that knows of claims or devices replaces these.
        self.claims: Callable[[], Sequence[Message]] = _none_known
        self.devices: Callable[[], Sequence[Verdict]] = _none_known
        self.more_metrics: Callable[[], Awaitable[str]] | None = None  # Read at each scrape.
        # At the first signal, while the jobs still run: it completes the work that is under way.
        self.finish: Job | None = None
        self.on_exit: Callable[[], object] = do_nothing  # Called as the jobs are cancelled.
        # events asks every 10 s. Periodic work that is done then costs no wake-up of its own.
        self.on_asked: Callable[[], object] = do_nothing
        self._started_at, self._beat_at = time.time(), time.monotonic()
        self._checks: dict[str, Check] = {}
        self._changed = asyncio.Event()
        self.bus.serve(subjects.status(name), self._answer_status)
        self.bus.serve(subjects.metrics(name), self._answer_metrics)
        self.bus.on_connect(self._changed.set)
        self.bus.on_error = self._changed.set

    def check(self, name: str, ok: bool, message: str = "", *, required: bool = True) -> None:
        """Record the state of something that the service needs. A change is logged."""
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

    def beat_if_nearly_due(self) -> None:
        """Call this while the process is awake anyway."""
        if time.monotonic() - self._beat_at > HEARTBEAT_S / 2:
            self._changed.set()

    async def _answer_status(self, ask: AskStatus) -> Status:
        self.beat_if_nearly_due()
        self.on_asked()
        return self.status(devices=ask.devices)

    async def _answer_metrics(self, _: Empty) -> Metrics:
        return Metrics(
            text=metrics.render() + (await self.more_metrics() if self.more_metrics else "")
        )

    async def _keep_status_file(self) -> NoReturn:
        """For `nicbus status` while the bus is down. An old file means a dead or frozen service."""
        path = self.settings.run_dir / "status" / f"{self.name}.json"
        written = b""
        try:
            while True:
                self._changed.clear()
                self._beat_at = time.monotonic()
                status = msgspec.json.encode(self.status())
                try:
                    if status != written or not _touch(path):
                        replace_file(path, status)
                        written = status
                except OSError as error:
                    log.debug("can't write the status file: %s", error)
                await wait_until_set(self._changed, 1.1 * HEARTBEAT_S)
        finally:
            with contextlib.suppress(OSError):
                path.unlink()

    async def run(self, jobs: Mapping[str, Job]) -> None:
        """Run the jobs until SIGTERM or SIGINT and then `finish`. If one ends, all end."""
        signals = StopSignals()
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
                group.create_task(supervise(name, job), name=name)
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


async def _finish(finish: Job, signals: StopSignals) -> None:
    await finish()
    signals.exit_now.set()
