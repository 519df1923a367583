"""Puts discovery's view on the bus, and keeps in the journal what a restart must not forget."""

import asyncio
import logging
import time
from typing import NoReturn

import msgspec

from nicbus.base import context
from nicbus.bus import subjects
from nicbus.bus.client import Bus
from nicbus.bus.messages import AskInventory, Inventory, Verdict
from nicbus_netagent.discovery.inventory import Discovery
from nicbus_netagent.discovery.kept_names import KeptNames, SharedLink
from nicbus_netagent.journal.database import Journal, JournalError

log = logging.getLogger(__name__)

_ADDRESSES_NOTE, _SHARED_NOTE = "node-addresses", "shared-links"
# After each publication the feed rests this many times as long as that took, for its readers.
_REST = 8
_LONGEST_REST_S = 0.25


class _SharedLinks(msgspec.Struct, frozen=True):
    boot_id: str
    links: tuple[SharedLink, ...] = ()


class InventoryFeed:
    """Publishes on each change and at each connection, and answers requests."""

    def __init__(self, bus: Bus, discovery: Discovery, journal: Journal, boot_id: str) -> None:
        self._bus, self._discovery, self._journal = bus, discovery, journal
        self._epoch, self._serial = context.new_id(), 0
        self._due = asyncio.Event()
        # Remembered, so that a restart does not offer these links until the publisher next asks.
        self._protected = journal.note(_ADDRESSES_NOTE, AskInventory) or AskInventory()
        discovery.protect(self._protected.node_addresses, self._protected.api_server_addresses)
        saved = journal.note(_SHARED_NOTE, _SharedLinks)
        self._shared = saved if saved and saved.boot_id == boot_id else _SharedLinks(boot_id)
        discovery.kept_names = KeptNames(self._shared.links)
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
            await self._save(_ADDRESSES_NOTE, ask)
        return self._inventory()

    async def run(self) -> NoReturn:
        while True:
            await self._due.wait()
            self._due.clear()
            started = time.thread_time()
            await self._bus.publish(subjects.INVENTORY, self._inventory())
            rest_s = min((time.thread_time() - started) * _REST, _LONGEST_REST_S)
            await self._save_shared_links()
            await asyncio.sleep(rest_s)

    async def _save_shared_links(self) -> None:
        shared = _SharedLinks(self._shared.boot_id, self._discovery.kept_names.saved)
        if shared != self._shared and await self._save(_SHARED_NOTE, shared):
            self._shared = shared

    async def _save(self, note: str, value: object) -> bool:
        try:
            await asyncio.to_thread(self._journal.set_note, note, value)
        except JournalError as error:
            log.error("%s", error)
            return False
        return True
