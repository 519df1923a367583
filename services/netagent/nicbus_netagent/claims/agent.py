"""What the work on claims shares."""

import asyncio
import contextlib
import itertools
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from msgspec.structs import replace

from nicbus.base import context
from nicbus.base.backoff import Backoff
from nicbus.base.reasons import Reason
from nicbus.base.tasks import KeyedLocks, spawn
from nicbus.bus import subjects
from nicbus.bus.client import Bus
from nicbus.bus.messages import Attachment, Unhealthy
from nicbus.service.failures import Failures
from nicbus.settings.model import Settings
from nicbus_netagent.claims import status
from nicbus_netagent.claims.seams import Devices, Kernel, PodNetns
from nicbus_netagent.claims.store import ClaimStore
from nicbus_netagent.device.plan import Plan
from nicbus_netagent.journal.records import ClaimRecord, DeviceRecord
from nicbus_netagent.verify.failed_checks import FailedChecks

log = logging.getLogger(__name__)

_RESTART = Backoff(0.2, 5.0)
# A restore can wait seconds for carrier. Threads are made only as they are needed.
_RESTORE_THREADS = 256


def netns_of(record: ClaimRecord) -> PodNetns:
    assert record.sandbox is not None
    return PodNetns(record.sandbox, record.netns_inode)


def is_alive(kernel: Kernel, record: ClaimRecord) -> bool:
    """Whether the runtime still keeps the namespace of the claim's sandbox."""
    return bool(record.sandbox and kernel.netns_inode(record.sandbox.netns) == record.netns_inode)


class ClaimTasks:
    """The tasks that run for as long as one claim is attached."""

    def __init__(self, record: ClaimRecord) -> None:
        self._claim, self._pod = record.claim, netns_of(record).sandbox.pod
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self.link_wait_over, self.look_again = asyncio.Event(), asyncio.Event()
        self.findings: dict[int, str] = {}  # Of `verify`, by position. Empty for one that passed.

    def start(self, name: str, work: Callable[[], Awaitable[object]]) -> None:
        """Unless it is running. It is started again whenever it raises."""
        if name not in self._tasks or self._tasks[name].done():
            with context.about(claim=self._claim, pod=self._pod), context.within(math.inf):
                self._tasks[name] = spawn(_supervise(name, work), f"{name} of {self._claim}")

    def cancel(self, name: str) -> None:
        """Have the claim's lock, so that no task is cut short in a change."""
        if task := self._tasks.pop(name, None):
            task.cancel()

    def close(self) -> None:
        for name in list(self._tasks):
            self.cancel(name)
        self.link_wait_over.set()


async def _supervise(name: str, work: Callable[[], Awaitable[object]]) -> None:
    for failures in itertools.count(1):
        try:
            await work()
        except Exception as error:
            is_ours = not isinstance(error, OSError)
            log.warning("the %s failed, and starts again: %s", name, error, exc_info=is_ours)
            await asyncio.sleep(_RESTART.pause_s(failures))
        else:
            return


@dataclass
class Agent:
    settings: Settings
    bus: Bus
    failures: Failures
    store: ClaimStore
    kernel: Kernel
    discovery: Devices
    failed_checks: FailedChecks
    # Where several are needed they are taken in this order.
    sandbox_locks: KeyedLocks = field(default_factory=KeyedLocks)
    claim_locks: KeyedLocks = field(default_factory=KeyedLocks)
    device_locks: KeyedLocks = field(default_factory=KeyedLocks)
    tasks: dict[str, ClaimTasks] = field(default_factory=dict)  # By claim uid.
    # By claim uid: plans made ahead of attach, and the devices that they were made from.
    plans: dict[str, tuple[tuple[DeviceRecord, ...], list[Plan | None]]] = field(
        default_factory=dict
    )
    unhealthy: dict[str, Unhealthy] = field(default_factory=dict)  # By device name.
    readers: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(2))
    restorers: ThreadPoolExecutor = field(
        default_factory=lambda: ThreadPoolExecutor(_RESTORE_THREADS, "restore")
    )
    restore_failed: asyncio.Event = field(default_factory=asyncio.Event)

    @contextlib.asynccontextmanager
    async def after_attaches(self) -> AsyncIterator[None]:
        """Around reading the kernel for a pod that is yet to come. When many come at once, an
        attach would else queue behind them all for a thread, the GIL and the kernel's lock."""
        async with self.readers:
            await self.discovery.gate.wait()
            yield

    def is_alive(self, record: ClaimRecord) -> bool:
        return is_alive(self.kernel, record)

    def is_complete(self, record: ClaimRecord) -> bool:
        """Whether the claim's attach is on disk and waits for no link."""
        return record.claim.uid in self.tasks and not record.awaiting_link

    def stop_tasks(self, uid: str) -> None:
        if tasks := self.tasks.pop(uid, None):
            tasks.close()

    def attachment(self, record: ClaimRecord) -> Attachment:
        """A device that was missing stays so until its return is on disk."""
        before = self.store.settled(record.claim.uid)
        is_same = before and before.attached and record.attached
        if before and is_same and any(device.is_missing for device in before.devices):
            record = before
        return status.attachment(record, self.unhealthy, self.findings(record))

    def findings(self, record: ClaimRecord) -> dict[int, str]:
        tasks = self.tasks.get(record.claim.uid)
        return tasks.findings if tasks else {}

    def publish_findings(self, record: ClaimRecord) -> None:
        """Of a pod that still waits, they go out with no sandbox, and so only to its status."""
        if self.is_complete(record):
            self.publish_attachment(record)
        else:
            waiting = replace(self.attachment(record), sandbox=None)
            spawn(self.bus.publish(subjects.ATTACHMENT, waiting), "attachment")

    def publish_attachment(self, record: ClaimRecord) -> None:
        """The plugin takes one with a sandbox as leave to start containers."""
        if not record.attached or self.is_complete(record):
            spawn(self.bus.publish(subjects.ATTACHMENT, self.attachment(record)), "attachment")

    def emit_event(self, reason: Reason, record: ClaimRecord, message: str) -> None:
        """On the claim's pod, and on the claim where that pod is gone or unknown."""
        if record.sandbox:
            self.failures.on_pod(reason, record.sandbox.pod, message)
        if not record.sandbox or record.released:
            self.failures.on_claim(reason, record.claim, message)
