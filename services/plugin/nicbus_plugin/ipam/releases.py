"""Hears of addresses that other nodes free, for as long as a claim here waits for one."""

import asyncio
import time
from collections.abc import Callable
from typing import NoReturn

from nicbus.kube.client import Api
from nicbus.kube.locks import SUBNET
from nicbus.kube.objects import Object
from nicbus.kube.paths import IP_ADDRESSES
from nicbus.kube.watch import Watch

# A claim that waits is refused again every few seconds.
WANTED_S = 15.0
LEAST_GAP_S = 1.0


class Releases:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._wanted_until: dict[str, float] = {}  # By the subnet's label.
        self._new: asyncio.Queue[str] = asyncio.Queue()

    def want(self, subnet_label: str) -> None:
        """Watch the subnet's locks for the next WANTED_S."""
        if not subnet_label:  # A Service's lock has none.
            return
        if subnet_label not in self._wanted_until:
            self._new.put_nowait(subnet_label)
        self._wanted_until[subnet_label] = time.monotonic() + WANTED_S

    async def run(self, on_freed: Callable[[], object]) -> NoReturn:
        async with asyncio.TaskGroup() as group:
            while True:
                group.create_task(self._follow(await self._new.get(), on_freed))

    async def _follow(self, label: str, on_freed: Callable[[], object]) -> None:
        freed = asyncio.Event()

        async def tell() -> NoReturn:
            while True:
                await freed.wait()
                freed.clear()
                on_freed()
                await asyncio.sleep(LEAST_GAP_S)

        # A sticky lock is freed for its replica by a change, and any other by its deletion.
        watch = Watch(
            self._api,
            IP_ADDRESSES,
            Object,
            label_selector=f"{SUBNET}={label}",
            on_change=lambda before, _: freed.set() if before else None,
        )
        async with asyncio.TaskGroup() as group:
            tasks = group.create_task(watch.run()), group.create_task(tell())
            while (left_s := self._wanted_until[label] - time.monotonic()) > 0:  # noqa: ASYNC110
                await asyncio.sleep(left_s)
            del self._wanted_until[label]
            for task in tasks:
                task.cancel()
