"""Hears of addresses that other nodes free, for as long as a claim here waits for one."""

import asyncio
import time
from collections.abc import Callable
from typing import NoReturn

from nicbus.config.addresses import Address
from nicbus.kube import locks
from nicbus.kube.client import Api
from nicbus.kube.locks import IPAddress, Lock
from nicbus.kube.paths import IP_ADDRESSES
from nicbus.kube.watch import Watch

# A claim that waits is refused again every few seconds.
WANTED_S = 15.0
LEAST_GAP_S = 1.0
# Time for a node to make a deleted lock again, even if its plugin is restarting.
REMEMBERED_S = 120.0


class Releases:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._wanted_until: dict[str, float] = {}  # By the label selector of a subnet's locks.
        self._new: asyncio.Queue[str] = asyncio.Queue()
        self._deleted: dict[str, tuple[Lock, float]] = {}  # By name, the oldest first.

    def want(self, space: str, subnet_label: str) -> None:
        """Watch the subnet's locks for the next WANTED_S."""
        if not subnet_label:  # A Service's lock has none.
            return
        selector = f"{locks.SUBNET}={subnet_label},{locks.in_space(space)}"
        if selector not in self._wanted_until:
            self._new.put_nowait(selector)
        self._wanted_until[selector] = time.monotonic() + WANTED_S

    def deleted(self, space: str, address: Address) -> Lock | None:
        """The lock on this address, if it was seen to go a short while ago."""
        self._forget_old()
        lock, _ = self._deleted.get(locks.lock_name(space, address), (None, 0))
        return lock

    async def run(self, on_freed: Callable[[], object]) -> NoReturn:
        async with asyncio.TaskGroup() as group:
            while True:
                group.create_task(self._follow(await self._new.get(), on_freed))

    def _remember(self, stored: IPAddress) -> None:
        self._forget_old()
        self._deleted.pop(stored.metadata.name, None)
        self._deleted[stored.metadata.name] = stored.as_lock(), time.monotonic() + REMEMBERED_S

    def _forget_old(self) -> None:
        while (
            self._deleted and self._deleted[name := next(iter(self._deleted))][1] < time.monotonic()
        ):
            del self._deleted[name]

    async def _follow(self, selector: str, on_freed: Callable[[], object]) -> None:
        freed = asyncio.Event()

        async def tell() -> NoReturn:
            while True:
                await freed.wait()
                freed.clear()
                on_freed()
                await asyncio.sleep(LEAST_GAP_S)

        def changed(before: IPAddress | None, after: IPAddress | None) -> None:
            # A sticky lock is freed for its replica by a change, and any other by its deletion.
            if before:
                freed.set()
            if before and not after:
                self._remember(before)

        watch = Watch(
            self._api, IP_ADDRESSES, IPAddress, label_selector=selector, on_change=changed
        )
        async with asyncio.TaskGroup() as group:
            tasks = group.create_task(watch.run()), group.create_task(tell())
            while (left_s := self._wanted_until[selector] - time.monotonic()) > 0:  # noqa: ASYNC110
                await asyncio.sleep(left_s)
            del self._wanted_until[selector]
            for task in tasks:
                task.cancel()
