"""The latest inventory. While netagent or the bus is away, the last one stands."""

import asyncio
from collections.abc import Callable
from typing import NoReturn

from nicbus.base.backoff import Backoff
from nicbus.base.tasks import wait_until_set
from nicbus.bus import subjects
from nicbus.bus.messages import AskInventory, Device, Inventory, Refused
from nicbus.service.service import Service

# Also ask now and then: an update is lost if netagent alone was off the bus when it came.
ASK_EVERY_S = 60.0
_ASK_AGAIN = Backoff(0.03, 1.0, 1.5)


class Follower:
    """Asks netagent for the inventory, and follows its changes.

    The question tells netagent the addresses that the node needs. Until a netagent has answered it,
    its inventories may offer the links with those addresses, and so are not taken.
    """

    def __init__(self, service: Service, on_change: Callable[[tuple[Device, ...]], object]) -> None:
        self._service, self._on_change = service, on_change
        self._question: AskInventory | None = None
        self._epoch, self._serial = "", -1
        self._early: Inventory | None = None  # The last from a netagent that has not answered.
        self._ask = asyncio.Event()
        service.bus.follow(subjects.INVENTORY, self._published)
        service.bus.on_connect(self._ask.set)

    def ask_with(self, question: AskInventory) -> None:
        if not self._epoch:
            self._service.check("netagent", False, "no inventory has come yet")
        self._question = question
        self._ask.set()

    def _published(self, inventory: Inventory) -> None:
        if inventory.epoch == self._epoch:
            self._take(inventory)
        else:
            self._early = inventory
            self._ask.set()

    def _take(self, inventory: Inventory) -> None:
        if inventory.epoch != self._epoch or inventory.serial > self._serial:
            self._epoch, self._serial = inventory.epoch, inventory.serial
            self._service.check("netagent", True)
            self._on_change(inventory.devices)

    async def _ask_once(self, question: AskInventory) -> bool:
        try:
            self._take(await self._service.bus.request(subjects.GET_INVENTORY, question, 2))
        except Refused:
            return False
        early, self._early = self._early, None
        if early and early.epoch == self._epoch:  # It may have overtaken the answer.
            self._take(early)
        return True

    async def run(self) -> NoReturn:
        tries = 0
        while True:
            await self._service.bus.connected.wait()
            self._ask.clear()
            settled = self._question is None or await self._ask_once(self._question)
            tries = 0 if settled else tries + 1
            if await wait_until_set(
                self._ask, ASK_EVERY_S if settled else _ASK_AGAIN.pause_s(tries)
            ):
                tries = 0
