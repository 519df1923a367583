"""The state and the tasks of one attached claim, and the seam for checks of its network."""

import asyncio
import itertools
import logging
import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import NoReturn, Protocol

from nicbus.base import context
from nicbus.base.backoff import Backoff
from nicbus.base.reasons import Reason
from nicbus.base.tasks import spawn
from nicbus.bus.claim_messages import Allocation
from nicbus.bus.messages import Unhealthy
from nicbus.config.faults import Fault
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.claims.netns import netns_of
from nicbus_netagent.claims.seams import DeviceHealth
from nicbus_netagent.device.kinds.protocol import SET_DOWN
from nicbus_netagent.journal.records import ClaimRecord, DeviceRecord
from nicbus_netagent.monitor.seams import PodKernel

log = logging.getLogger(__name__)

_RESTART = Backoff(0.2, 5.0)


class NetworkCheck(Protocol):
    """A test of a device's network, which must pass before the pod's containers start."""

    async def run(self) -> NoReturn:
        """Do the work that belongs to no attached claim."""

    def is_asked_for(self, allocation: Allocation) -> bool: ...

    def config_faults(self, device: DeviceRecord) -> Iterable[Fault]:
        """What in the config keeps the check from being made."""

    def start(self, watch: "ClaimWatch") -> None:
        """Start any tasks that the claim needs."""

    def stop(self, uid: str) -> None:
        """Forget the claim, whose tasks have been cancelled."""

    async def until_passed(self, watch: "ClaimWatch", positions: Sequence[int]) -> None:
        """Return once the check passes for the devices at these positions."""

    def amend(self, record: ClaimRecord, position: int, health: DeviceHealth) -> DeviceHealth:
        """The health of an attached device, with the check's last result."""


class Observer:
    """A NetworkCheck that only watches, and holds no pod back."""

    def is_asked_for(self, allocation: Allocation) -> bool:
        return False

    def config_faults(self, device: DeviceRecord) -> Iterable[Fault]:
        return ()

    def stop(self, uid: str) -> None:
        pass

    async def until_passed(self, watch: "ClaimWatch", positions: Sequence[int]) -> None:
        pass

    def amend(self, record: ClaimRecord, position: int, health: DeviceHealth) -> DeviceHealth:
        return health


class ClaimWatch:
    """Lives from a claim's attach until its restore begins."""

    def __init__(
        self, agent: Agent, kernel: PodKernel, checks: Sequence[NetworkCheck], uid: str
    ) -> None:
        self.agent, self.kernel, self.checks, self.uid = agent, kernel, checks, uid
        self.claim, self.pod = self.record.claim, netns_of(self.record)
        self.link_wait_over = asyncio.Event()
        self.look_again = asyncio.Event()  # Has the pod's links read, though they had no event.
        self.compare_again = asyncio.Event()  # Has its children compared with their records.
        # These are by the device's position in the claim.
        self.set_down: set[int] = set()  # By the workload.
        self.place_faults: dict[int, Unhealthy] = {}  # Between a child and its parent.
        self.parent_mtus: dict[int, set[int]] = {}  # Changed to, since the last comparison.
        self.is_closed = False
        self._tasks: dict[str, asyncio.Task[None]] = {}

    @property
    def record(self) -> ClaimRecord:
        return self.agent.store[self.uid]

    def own_fault(self, position: int) -> Unhealthy | None:
        """A fault that only this claim has, and that taints no device."""
        return SET_DOWN if position in self.set_down else self.place_faults.get(position)

    def emit_event(self, reason: Reason, message: str) -> None:
        self.agent.emit_event(reason, self.record, message)

    async def until_link_wait_over(self) -> None:
        if self.record.awaiting_link:
            await self.link_wait_over.wait()

    def start_task(self, name: str, work: Callable[[], Awaitable[object]]) -> None:
        """Start the task unless it is running. It is started again whenever it raises."""
        if name not in self._tasks or self._tasks[name].done():
            pod = self.pod.sandbox.pod
            with context.about(claim=self.claim, pod=pod), context.within(math.inf):
                self._tasks[name] = spawn(_supervise(name, work), f"{name} of {self.claim}")

    def cancel_task(self, name: str) -> None:
        """Call with the claim's lock, so that no task is cut short in a change."""
        if task := self._tasks.pop(name, None):
            task.cancel()

    def close(self) -> None:
        self.is_closed = True
        for name in list(self._tasks):
            self.cancel_task(name)
        self.link_wait_over.set()


async def _supervise(name: str, work: Callable[[], Awaitable[object]]) -> None:
    for failures in itertools.count(1):
        try:
            await work()
        except Exception as error:
            is_bug = not isinstance(error, OSError)
            log.warning("the %s failed, and starts again: %s", name, error, exc_info=is_bug)
            await asyncio.sleep(_RESTART.pause_s(failures))
        else:
            return
