"""Keeps asking the plugin and netagent whether the node can serve."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import NoReturn

from nicbus.base.tasks import wait_until_set
from nicbus.bus import subjects
from nicbus.bus.client import Bus
from nicbus.bus.messages import AskInventory, AskStatus, Refused
from nicbus.service.service import Service
from nicbus_publisher.readiness import DRANET, Look, Phase, Readiness

ANSWER_TIMEOUT_S = 2.0
_SLACK = 1.05  # So that a question of the same period comes first.

Ask = Callable[[Bus], Awaitable[Look]]


async def ask_services(bus: Bus) -> Look:
    look = Look()
    try:
        status = await bus.request(subjects.status("plugin"), AskStatus(), ANSWER_TIMEOUT_S)
        look = Look(status.checks)
        if not look.obstacle:
            await bus.request(subjects.GET_INVENTORY, AskInventory(devices=False), ANSWER_TIMEOUT_S)
    except Refused as refusal:
        return look._replace(no_answer=refusal.message)
    return look


class Monitor:
    def __init__(self, service: Service, ask: Ask, on_change: Callable[[], object]) -> None:
        self._service, self._ask, self._on_change = service, ask, on_change
        self.readiness = Readiness(service.settings.not_ready_grace, time.monotonic())
        self._one_at_a_time = asyncio.Lock()  # So that no answer is overtaken by an older one.
        self._look_now = asyncio.Event()
        self._looked_at = time.monotonic()
        service.bus.on_connect(self._look_now.set)
        service.on_asked = self._look_if_nearly_due

    def _look_if_nearly_due(self) -> None:
        """The plugin and netagent are being asked too, and so are awake."""
        if time.monotonic() - self._looked_at > self.readiness.next_look_s / 2:
            self._look_now.set()

    async def run(self) -> NoReturn:
        while True:
            self._look_now.clear()
            self._looked_at = time.monotonic()
            await self._look()
            gap_s, serves = self.readiness.next_look_s, self.readiness.phase is Phase.SERVING
            await wait_until_set(self._look_now, gap_s * _SLACK if serves else gap_s)

    async def still_serves(self) -> bool:
        """Ask afresh: a node that serves is looked at seldom."""
        await self._look()
        if self.readiness.phase is not Phase.SERVING:
            self._look_now.set()
        return self.readiness.phase is Phase.SERVING

    async def _look(self) -> None:
        readiness = self.readiness
        async with self._one_at_a_time:
            before = readiness.phase, readiness.obstacle
            readiness.observe(await self._ask(self._service.bus), time.monotonic())
        if check := readiness.dranet:
            self._service.check(DRANET, check.ok, check.message)
        if (readiness.phase, readiness.obstacle) != before:
            self._on_change()
