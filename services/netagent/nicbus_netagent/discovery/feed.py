"""Puts discovery's view on the bus: on each change, at each connection and on request."""

import asyncio
import logging
import time
from typing import NoReturn

from nicbus.base import context
from nicbus.bus import subjects
from nicbus.bus.client import Bus
from nicbus.bus.messages import AskInventory, Inventory, Verdict
from nicbus_netagent.discovery.inventory import Discovery
from nicbus_netagent.journal.database import Journal, JournalError

log = logging.getLogger(__name__)

_NOTE = "node-addresses"
# After each publication the feed rests this many times as long as that took, for its readers.
_REST = 8


class InventoryFeed:
    def __init__(self, bus: Bus, discovery: Discovery, journal: Journal) -> None:
        self._bus, self._discovery, self._journal = bus, discovery, journal
        self._epoch, self._serial = context.new_id(), 0
        self._due = asyncio.Event()
        # Remembered, so that a restart does not offer these links until the publisher next asks.
        self._protected = journal.note(_NOTE, AskInventory) or AskInventory()
        discovery.protect(self._protected.node_addresses, self._protected.api_server_addresses)
        bus.on_connect(self._due.set)

    def changed(self) -> None:
        self._serial += 1
        self._due.set()

    def _inventory(self) -> Inventory:
        return Inventory(self._epoch, self._serial, self._discovery.devices())

    def verdicts(self) -> list[Verdict]:
        devices = (*self._discovery.devices(), *self._discovery.pod_links())
        return [Verdict(device, False, device.why_not) for device in devices]

    async def answer(self, ask: AskInventory) -> Inventory:
        if not ask.devices:
            return Inventory(self._epoch, self._serial)
        if ask not in (AskInventory(), self._protected):
            self._protected = ask
            self._discovery.protect(ask.node_addresses, ask.api_server_addresses)
            await self._discovery.settle()
            try:
                await asyncio.to_thread(self._journal.set_note, _NOTE, ask)
            except JournalError as error:
                log.error("%s", error)
        return self._inventory()

    async def run(self) -> NoReturn:
        while True:
            await self._due.wait()
            self._due.clear()
            started = time.thread_time()
            await self._bus.publish(subjects.INVENTORY, self._inventory())
            await asyncio.sleep(min((time.thread_time() - started) * _REST, 0.25))
