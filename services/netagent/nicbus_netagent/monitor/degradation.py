"""Marks a link `Degraded` while it flaps or its error counters climb, on the host or in a pod.

The kernel's counters are compared between readings, so no loss of carrier is too brief to count.
Two readings are compared only if the link stayed up and in one place, as a move drops its carrier.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import NamedTuple, NoReturn, Protocol

from nicbus.base import context
from nicbus.base.reasons import Reason
from nicbus.base.tasks import spawn, until_next_s, wait_until_set
from nicbus.bus.claim_messages import Condition
from nicbus.bus.messages import DEGRADED, Device, Unhealthy
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.claims.seams import DeviceHealth, PodNetns, Storage
from nicbus_netagent.device import kinds
from nicbus_netagent.discovery import Discovery
from nicbus_netagent.journal.database import JournalError
from nicbus_netagent.journal.records import ClaimRecord, DeviceRecord
from nicbus_netagent.monitor.watch import ClaimWatch, Observer

log = logging.getLogger(__name__)

_NOTE = "degraded-links"
_IN_POD_EVERY_S = 15.0
_LEAST_GAP_S = 1.0  # Between readings, and from a pod's start to the first.


class Counts(NamedTuple):
    """One link's counters, by the names that an Event gives them."""

    flaps: dict[str, int]
    errors: dict[str, int]


class ErrorCounters(Protocol):
    """A reading is None for a link that is down or away. Each method raises OSError."""

    def on_host(self, devices: Sequence[Device], *, with_rdma: bool) -> list[Counts | None]:
        """Blocks. Each read of an RDMA counter may be a command to the NIC's firmware."""

    def in_pod(
        self, pod: PodNetns, devices: Sequence[DeviceRecord], *, with_rdma: bool
    ) -> list[Counts | None]:
        """Blocks."""

    def follow_set_down(
        self, pod: PodNetns, on_change: Callable[[set[int]], None]
    ) -> AbstractContextManager[object]:
        """At each change of the pod's links, give the indexes of those that were set down.

        The index 0 says that events were lost, so that any link may have been.
        """


class History:
    """By how much each of one link's counters has risen within the window."""

    def __init__(self) -> None:
        self._place: object = None
        self._last: dict[str, int] = {}
        self._rises: dict[str, deque[tuple[float, int]]] = {}

    def take(
        self, place: object, values: Mapping[str, int], now: float, window_s: float
    ) -> dict[str, int]:
        """For each counter that has just risen, its whole rise within the window."""
        if place != self._place:
            self._place, self._last = place, {}
        totals = {}
        for counter, value in values.items():
            if (rise := value - self._last.get(counter, value)) > 0:
                rises = self._rises.setdefault(counter, deque())
                rises.append((now, rise))
                while rises[0][0] < now - window_s:
                    rises.popleft()
                totals[counter] = sum(amount for _, amount in rises)
            self._last[counter] = value
        return totals


class Degradation(Observer):
    def __init__(
        self, agent: Agent, journal: Storage, discovery: Discovery, counters: ErrorCounters
    ) -> None:
        self._agent, self._journal, self._discovery = agent, journal, discovery
        self._settings, self._counters = agent.settings, counters
        self._is_on = bool(self._settings.degraded_flaps or self._settings.degraded_errors)
        # These are by device.
        self._histories: dict[str, History] = {}
        self._as_last_read: dict[str, Device] = {}
        self._messages: dict[str, str] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._host_changed, self._saving = asyncio.Event(), asyncio.Lock()
        discovery.on_reading.append(self._host_changed.set)
        for name, message in (journal.note(_NOTE, dict[str, str]) or {}).items():
            if self._is_on:  # A restart of netagent mends no cable.
                self._mark(name, message)

    async def run(self) -> NoReturn:
        if not self._is_on:
            await asyncio.Event().wait()
        is_periodic = True
        while True:
            self._host_changed.clear()
            await self._read_host(is_periodic=is_periodic)
            is_periodic = await _pause(self._host_changed, self._settings.reconcile_interval)

    async def _read_host(self, *, is_periodic: bool) -> None:
        """Between periods, read only the links that discovery has read anew, as after a flap."""
        discovery = self._discovery
        for name in self._histories.keys() - {device.name for device in discovery.devices()}:
            del self._histories[name]
        before = {} if is_periodic else self._as_last_read
        self._as_last_read = {device.name: device for device in discovery.offered()}
        devices = [now for name, now in self._as_last_read.items() if before.get(name) is not now]
        if not devices:
            return
        places = list(map(discovery.last_handled, devices))
        try:
            readings = await asyncio.to_thread(
                self._counters.on_host, devices, with_rdma=is_periodic
            )
        except OSError as error:
            log.warning("can't read the links' error counters: %s", error)
            return
        for device, place, counts in zip(devices, places, readings, strict=True):
            if place == discovery.last_handled(device):
                self._judge(device, place, counts)

    def start(self, watch: ClaimWatch) -> None:
        if self._is_on and not all(kinds.of(d).shares_host_device for d in watch.record.devices):
            watch.start_task("error counters", partial(self._keep_reading, watch))

    async def _keep_reading(self, watch: ClaimWatch) -> None:
        await asyncio.sleep(_LEAST_GAP_S)
        changed, set_down = asyncio.Event(), dict[int, int]()

        def on_change(indexes: set[int]) -> None:
            set_down.update({index: set_down.get(index, 0) + 1 for index in indexes})
            changed.set()

        def place_of(device: DeviceRecord) -> object:
            """What a workload does to its own link must not keep the next pod off it."""
            index = device.interface.index if device.interface else 0
            return watch.pod, index, set_down.get(index), set_down.get(0)

        with_rdma, every_s = True, min(_IN_POD_EVERY_S, self._settings.reconcile_interval)
        with self._counters.follow_set_down(watch.pod, on_change):
            while True:
                changed.clear()
                whole = [
                    device
                    for device in watch.record.devices
                    if not (kinds.of(device).shares_host_device or device.is_missing)
                ]
                reading = partial(self._counters.in_pod, watch.pod, whole, with_rdma=with_rdma)
                places = list(map(place_of, whole))
                readings = await asyncio.to_thread(reading)
                for device, place, counts in zip(whole, places, readings, strict=True):
                    self._judge(device.device, place, counts if place == place_of(device) else None)
                with_rdma = await _pause(changed, every_s)

    def _judge(self, device: Device, place: object, counts: Counts | None) -> None:
        settings, name = self._settings, device.name
        flaps, errors = counts or Counts({}, {})
        history = self._histories.setdefault(name, History())
        totals = history.take(
            counts and place, flaps | errors, time.monotonic(), settings.degraded_window
        )
        for counter, total in totals.items():
            limit = settings.degraded_flaps if counter in flaps else settings.degraded_errors
            if 0 < limit <= total:
                self._degrade(device, f"{counter} rose by {total}")
                return

    def _degrade(self, device: Device, rise: str) -> None:
        name, window = device.name, f"{self._settings.degraded_window:g} s"
        if name in self._messages:
            self._mark(name, self._messages[name])
            return
        port = ""
        if cable := self._discovery.annotations(device):
            port = f" (port {cable['dra.net/switchPort']} of switch {cable['dra.net/switch']})"
        self._mark(name, message := f"device {name}{port} is degraded: {rise} within {window}")
        spawn(self._save(), "saving degraded links")
        message += (
            f". Check its cable and optics. It gets no new pod until it is quiet for {window}"
        )
        with context.about(device=name):
            self._agent.failures.on_node(Reason.DEGRADED, message)
            for record, _ in self._agent.store.users_of(name):
                if record.attached:
                    self._agent.emit_event(Reason.DEGRADED, record, message)

    def _mark(self, name: str, message: str) -> None:
        if timer := self._timers.get(name):
            timer.cancel()
        loop = asyncio.get_running_loop()
        self._timers[name] = loop.call_later(self._settings.degraded_window, self._clear, name)
        self._messages[name] = message
        self._discovery.set_degraded(name, Unhealthy(DEGRADED, message))

    def _clear(self, name: str) -> None:
        del self._timers[name], self._messages[name]
        self._discovery.set_degraded(name, None)
        spawn(self._save(), "saving degraded links")

    async def _save(self) -> None:
        async with self._saving:
            try:
                await asyncio.to_thread(self._journal.set_note, _NOTE, dict(self._messages))
            except JournalError as error:
                log.error("%s", error)

    def amend(self, record: ClaimRecord, position: int, health: DeviceHealth) -> DeviceHealth:
        """A degraded link still carries traffic, so its pod stays ready."""
        fault, conditions = health
        if message := self._messages.get(record.devices[position].name):
            #: @condition Stable: It is false while the link is `Degraded`. The device stays
            #: `Ready`.
            #: @fault Degraded (Yes): The link is past `--degraded-flaps` or `--degraded-errors`,
            #: and has no other fault. Bridges are not judged.
            conditions += (Condition("Stable", False, DEGRADED, message),)
        return DeviceHealth(None if fault and fault.reason == DEGRADED else fault, conditions)


async def _pause(changed: asyncio.Event, every_s: float) -> bool:
    """Wait for a change or for the period. True at the period, when the costly reads are due."""
    due_at = time.monotonic() + until_next_s(every_s)
    if not await wait_until_set(changed, due_at - time.monotonic()):
        return True
    await asyncio.sleep(_LEAST_GAP_S)
    return time.monotonic() >= due_at
