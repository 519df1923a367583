"""A term: the time for which this controller holds the Lease, and what its duties share in it.

Each term begins with new caches and duties, so nothing that an earlier one believed is acted on.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import NoReturn

from prometheus_client.metrics_core import Metric

from nicbus.base.tasks import supervise
from nicbus.kube.client import Api
from nicbus.settings.model import Settings
from nicbus_controller.caches import Caches
from nicbus_controller.events import Events

log = logging.getLogger(__name__)

Jobs = Mapping[str, Callable[[], Awaitable[object]]]


class Term:
    def __init__(
        self, api: Api, settings: Settings, identity: str, is_leading: Callable[[], bool]
    ) -> None:
        self.api, self.settings = api, settings
        self.is_leading = is_leading  # Ask just before a write that can't be undone.
        self.caches = Caches(api)
        self.events = Events(api, identity)
        # Called at each scrape while the duties run. For gauges, which must end with the term.
        self.collectors: list[Callable[[], Iterable[Metric]]] = []
        self.is_working = False

    async def run(self, duties: Sequence["Duty"]) -> NoReturn:
        jobs = {"events": self.events.run} | {
            name: job for duty in duties for name, job in duty(self).items()
        }
        async with asyncio.TaskGroup() as group:
            for cache in self.caches:
                group.create_task(cache.watch.run(), name=cache.path)
                await cache.watch.current.wait()  # One list at a time keeps the peak low.
            await self.caches.wait_until_current()
            for name, job in jobs.items():
                group.create_task(supervise(name, job), name=name)
            await asyncio.sleep(0)  # A reconciler must run before it has work, to end that work.
            for cache in self.caches:
                cache.start_announcing()
            self.is_working = True
            log.info("the caches are full, and the duties have begun")
        raise AssertionError("a job can't return")


# Asks for its caches, subscribes to them, and returns the jobs that run until the term ends.
Duty = Callable[[Term], Jobs]
