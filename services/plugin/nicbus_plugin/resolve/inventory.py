"""netagent's latest inventory, which also shows when netagent is back."""

import asyncio
from collections.abc import Callable
from typing import NoReturn

from nicbus.bus import subjects
from nicbus.bus.messages import AskInventory, Device, Inventory, Refused
from nicbus.service.service import Service


class Devices:
    def __init__(self, service: Service) -> None:
        self.by_name: dict[str, Device] | None = None  # None until netagent has answered.
        self.on_change: list[Callable[[], object]] = []
        self.on_return: list[Callable[[], object]] = []  # netagent or the bus was away.
        self._service = service
        self._epoch, self._serial = "", 0
        self._due = asyncio.Event()
        service.bus.follow(subjects.INVENTORY, self._hear)
        service.bus.on_connect(self._due.set)
        service.check("netagent", False, "nicbus's netagent has not answered yet")

    async def get(self, name: str) -> Device | None:
        if name not in (
            self.by_name or {}
        ):  # The inventory that brought it back may have been lost.
            await self._fetch()
        return (self.by_name or {}).get(name)

    async def run(self) -> NoReturn:
        while True:
            await self._due.wait()
            self._due.clear()
            try:
                await self._fetch()
            except Refused:
                self._due.set()
                await asyncio.sleep(0.5)
            else:
                _call_all(self.on_return)

    async def _fetch(self) -> None:
        self._take(await self._service.bus.request(subjects.GET_INVENTORY, AskInventory()))

    def _hear(self, inventory: Inventory) -> None:
        if (inventory.epoch, inventory.serial) == (self._epoch, self._serial):
            _call_all(self.on_return)  # netagent sends it again at each connection.
        self._take(inventory)

    def _take(self, inventory: Inventory) -> None:
        has_restarted = inventory.epoch != self._epoch
        if has_restarted or inventory.serial > self._serial:
            self._epoch, self._serial = inventory.epoch, inventory.serial
            self.by_name = {device.name: device for device in inventory.devices}
            self._service.check("netagent", True)
            _call_all(self.on_change)
        if has_restarted:
            _call_all(self.on_return)


def _call_all(callbacks: list[Callable[[], object]]) -> None:
    for callback in callbacks:
        callback()
