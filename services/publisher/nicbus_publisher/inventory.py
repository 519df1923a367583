"""The latest inventory. While netagent or the bus is away, the last one stands."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import NoReturn

from nicbus.bus import subjects
from nicbus.messages import AskInventory, Device, Inventory, Refused
from nicbus.service import Service
from nicbus.tasks import wait_until_set

# Also ask now and then: an update is lost if netagent alone was off the bus when it came.
ASK_EVERY_S = 60.0


class Follower:
    def __init__(self, service: Service, on_change: Callable[[tuple[Device, ...]], object]) -> None:
        self._service, self._on_change = service, on_change
        self._epoch, self._serial = "", -1
        self._ask = asyncio.Event()
        service.bus.follow(subjects.INVENTORY, self.take)
        service.bus.on_connect(self._ask.set)
        service.check("netagent", False, "no inventory has come yet")

    def take(self, inventory: Inventory) -> None:
        if inventory.epoch == self._epoch and inventory.serial <= self._serial:
            return
        self._epoch, self._serial = inventory.epoch, inventory.serial
        self._service.check("netagent", True)
        self._on_change(inventory.devices)

    async def run(self) -> NoReturn:
        pause_s = 0.02
        while True:
            await self._service.bus.connected.wait()
            self._ask.clear()
            epoch, pause_s = self._epoch, min(pause_s * 1.5, 1.0)
            answered = False
            with contextlib.suppress(Refused):
                inventory = await self._service.bus.request(
                    subjects.GET_INVENTORY, AskInventory(), 2
                )
                answered = True
                # An answer must not displace what a newer netagent has published meanwhile.
                if self._epoch in (epoch, inventory.epoch):
                    self.take(inventory)
                del inventory
            if await wait_until_set(self._ask, ASK_EVERY_S if answered else pause_s):
                pause_s = 0.02
