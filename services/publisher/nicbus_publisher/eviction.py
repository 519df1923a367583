"""Decides whether a dead device's overdue pods are evicted: not if many nodes share the fault.

A switch that reboots takes every job's links at once, and to end them all would help none. Each
node's slices say when its devices died, by the API server's clock. This module is loaded only once
a pod is overdue.
"""

import asyncio
import datetime
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from nicbus import DRIVER
from nicbus.base import context
from nicbus.base.reasons import Reason
from nicbus.base.tasks import spawn, wait_until_set
from nicbus.base.text import some
from nicbus.bus.messages import DEAD, Device
from nicbus.kube.client import Api
from nicbus.kube.errors import ApiError
from nicbus.kube.objects import Fields, Taint
from nicbus.kube.pages import each
from nicbus.kube.paths import SLICES
from nicbus.kube.resource_slice import Entry, Value
from nicbus.service.service import Service
from nicbus_publisher.offers import TAINT

log = logging.getLogger(__name__)

#: @taint dra.net/dead (NoExecute): The device has been dead for its class's
#: [`evictAfter`](config.md#evictafter). The taint stays until its pods have gone.
EVICTING = Taint(key=f"{DRIVER}/dead", effect="NoExecute")
AT_ONCE_S = 60.0  # Faults that began within this of each other count as one.
MANY_NODES = 3
LOOK_AGAIN_S = 30.0

_RETRY_S = 1.0
_PAGE = "50"


class _Attributes(Fields, kw_only=True):
    switch: Value = msgspec.field(default=Value(), name=f"{DRIVER}/switch")


class _Device(Fields, kw_only=True):
    attributes: _Attributes = msgspec.field(default_factory=_Attributes)
    taints: tuple[Taint, ...] = ()


class _Spec(Fields, kw_only=True):
    node_name: str = ""
    devices: tuple[_Device, ...] = ()


class _Slice(Fields, kw_only=True):
    spec: _Spec


class Death(NamedTuple):
    node: str
    at: float  # Unix time.
    switch: str = ""


def _died_at(taints: Iterable[Taint]) -> float | None:
    for taint in taints:
        if taint.key == TAINT and taint.value in DEAD and taint.time_added:
            return datetime.datetime.fromisoformat(taint.time_added).timestamp()
    return None


def sharing_the_fault(own: Death, deaths: Iterable[Death], nodes: int) -> list[str]:
    """The other nodes that have it, if they are many. Two are, on one switch or as half of all."""
    others = [d for d in deaths if d.node != own.node and abs(d.at - own.at) <= AT_ONCE_S]
    names = sorted({death.node for death in others})
    is_one_switch = bool(own.switch) and any(death.switch == own.switch for death in others)
    return names if len(names) + 1 >= min(MANY_NODES, nodes / 2) or is_one_switch else []


@dataclass
class _Case:
    device: Device
    is_evicted: bool = False
    is_spared: bool = False
    not_before: float = 0.0  # In monotonic time.
    told: set[tuple[Reason, str]] = field(default_factory=set)  # With the pod's uid.


def _wait_for_other_nodes(cases: Iterable[_Case]) -> None:
    """After the API server was away, the first node to store its fault seems alone with it."""
    for case in cases:
        case.not_before = time.monotonic() + LOOK_AGAIN_S


class Evictions:
    """`stored` gives the node's published devices, and None while the cluster drops taints."""

    def __init__(
        self,
        service: Service,
        api: Api,
        stored: Callable[[], Mapping[str, Entry] | None],
        on_change: Callable[[], object],
    ) -> None:
        self._service, self._api, self._stored, self._on_change = service, api, stored, on_change
        self._cases: dict[str, _Case] = {}
        self._task: asyncio.Task[None] | None = None
        self._has_new_case = asyncio.Event()

    def take(self, devices: Iterable[Device]) -> None:
        earlier, self._cases = self._cases, {}
        for device in (device for device in devices if device.overdue_pods):
            self._cases[device.name] = case = earlier.get(device.name) or _Case(device)
            case.device = device
        if self._cases.keys() - earlier.keys():
            self._has_new_case.set()
            if not self._task or self._task.done():
                self._task = spawn(self._decide_all(), "evictions")

    def tainted(self, entry: Entry) -> Entry:
        if (case := self._cases.get(entry.name)) and case.is_evicted:
            return msgspec.structs.replace(entry, taints=(EVICTING, *entry.taints))
        return entry

    def _open_cases(self) -> list[_Case]:
        return [case for case in self._cases.values() if not case.is_evicted]

    async def _decide_all(self) -> None:
        due_at, loop = 0.0, asyncio.get_running_loop()
        while self._open_cases():
            self._has_new_case.clear()
            is_due = loop.time() >= due_at
            try:
                is_done = await self._decide(
                    [c for c in self._open_cases() if is_due or not c.told]
                )
            except ApiError as error:
                log.warning("can't see the other nodes' devices, so no pod is evicted: %s", error)
                is_done = not error.transient
                _wait_for_other_nodes(self._open_cases())
            if is_done and is_due:
                due_at = loop.time() + LOOK_AGAIN_S
            await wait_until_set(self._has_new_case, due_at - loop.time() if is_done else _RETRY_S)

    async def _decide(self, cases: list[_Case]) -> bool:
        """False if a device's own taint is not stored yet, so that others could not see it."""
        if (stored := self._stored()) is None:
            for case in cases:
                self._spare(case, "the cluster drops device taints: turn on DRADeviceTaints")
            return True
        times = {name: _died_at(entry.taints) for name, entry in stored.items()}
        _wait_for_other_nodes(case for case in cases if not times.get(case.device.name))
        if not (ready := [(case, at) for case in cases if (at := times.get(case.device.name))]):
            return not cases
        deaths, nodes = await self._read_deaths()
        for case, at in ready:
            switch = str(case.device.attributes.get(f"{DRIVER}/switch", ""))
            own = Death(self._service.settings.node_name, at, switch)
            if others := sharing_the_fault(own, deaths, nodes):
                case.is_spared = True
                self._spare(case, f"devices of {some(others)} died with it: look at the switches")
            elif case.is_spared:  # A switch's ports return one by one, and this may be the last.
                case.is_spared = False
            elif self._cases.get(case.device.name) is case and time.monotonic() >= case.not_before:
                case.is_evicted = True
                self._tell(case, Reason.EVICTING, "so the pod is evicted")
                self._on_change()
        return len(ready) == len(cases)

    async def _read_deaths(self) -> tuple[set[Death], int]:
        """Every dead device, and the number of nodes."""
        deaths, nodes = set(), set()
        query = {"fieldSelector": f"spec.driver={DRIVER}", "limit": _PAGE}
        async for piece in each(self._api, SLICES, _Slice, query):
            nodes.add(node := piece.spec.node_name)
            for device in piece.spec.devices:
                if at := _died_at(device.taints):
                    deaths.add(Death(node, at, device.attributes.switch.text or ""))
        return deaths, len(nodes)

    def _spare(self, case: _Case, why: str) -> None:
        self._tell(case, Reason.EVICTION_WITHHELD, f"but the pod is not evicted, as {why}")

    def _tell(self, case: _Case, reason: Reason, outcome: str) -> None:
        device = case.device
        fault = f" ({device.unhealthy.reason})" if device.unhealthy else ""
        message = f"device {device.name} has been dead{fault} for its class's evictAfter, {outcome}"
        for pod in (pod for pod in device.overdue_pods if (reason, pod.uid) not in case.told):
            case.told.add((reason, pod.uid))
            with context.about(device=device.name):
                self._service.failures.on_pod(reason, pod, message)
