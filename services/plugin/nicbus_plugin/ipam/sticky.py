"""Keeps sticky addresses between a replica's pods, and frees those of replicas that have gone."""

import asyncio
import logging
from typing import NoReturn

from nicbus.bus.messages import Refused
from nicbus.kube.errors import ApiError
from nicbus.kube.locks import Lock
from nicbus_plugin.ipam.holders import Holders
from nicbus_plugin.ipam.store import LockStore

log = logging.getLogger(__name__)


class Keeper:
    def __init__(self, locks: LockStore, holders: Holders, node_name: str) -> None:
        self._locks, self._holders, self._node = locks, holders, node_name
        self._has_some = asyncio.Event()

    async def release(self, lock: Lock) -> bool:
        """Take it from its claim. False if it has changed since it was read."""
        assert lock.replica is not None
        if await self._holders.departed([lock.replica]):
            return await self._locks.remove(lock)
        try:
            return await self._locks.keep(lock, self._node)
        finally:
            self._has_some.set()

    async def run(self, interval_s: float) -> NoReturn:
        """After one look, a node that keeps none asks nothing."""
        while True:
            await asyncio.sleep(interval_s)
            self._has_some.clear()
            try:
                is_done = not await self._sweep()
            except (ApiError, Refused) as error:
                log.debug("can't look at the sticky addresses that this node keeps: %s", error)
                is_done = isinstance(error, ApiError) and error.status == 403
            if is_done:
                await self._has_some.wait()

    async def _sweep(self) -> bool:
        """Whether any is still kept."""
        kept = [lock for lock in await self._locks.kept_by(self._node) if not lock.owner]
        orphans = await self._holders.orphans(kept)
        for lock in orphans:
            if await self._locks.remove(lock):
                log.info("released address %s, as %s has gone", lock.address, lock.replica)
        return len(kept) > len(orphans)
