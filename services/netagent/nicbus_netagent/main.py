"""`nicbus netagent`."""

import asyncio
import functools
import math
import os
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn, TypeVar

from nicbus import dranet
from nicbus.bus import subjects
from nicbus.messages import Claims, Code, ListClaims, Message, Refused
from nicbus.reasons import Reason
from nicbus.service import Fatal, Service, run_service
from nicbus.tasks import wait_until_set
from nicbus_netagent.claims import (
    attaching,
    idle,
    preparing,
    reconciling,
    releasing,
    status,
    tending,
)
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.claims.jobs import Job, joinable
from nicbus_netagent.claims.ledger import Ledger
from nicbus_netagent.discovery import Discovery
from nicbus_netagent.inventory import InventoryFeed
from nicbus_netagent.journal import Journal, JournalError
from nicbus_netagent.pins import Pins

Q = TypeVar("Q", bound=Message)
R = TypeVar("R", bound=Message)

WORKER_THREADS = 12
# The plugin refuses a sandbox if it has no word by its deadline, and on a busy node word is slow.
ATTACH_SILENT_S = 0.3


class Netagent:
    def __init__(self, service: Service, journal: Journal) -> None:
        self._service, settings = service, service.settings
        self._ready = asyncio.Event()
        self._waiting_for = "nicbus's netagent is starting"
        try:
            discovery = Discovery(
                settings,
                lambda: self.feed.changed(),
                lambda name, fault: tending.health_changed(self.agent, name, fault),
            )
            pins = Pins(settings.run_dir)
        except (ValueError, OSError) as error:
            raise Fatal(str(error)) from None
        self.agent = Agent(
            settings, service.bus, service.failures, Ledger(journal), pins, discovery
        )
        self.feed = InventoryFeed(service.bus, discovery, journal)
        service.claims = lambda: self._claims("").claims
        service.devices = self.feed.verdicts
        service.check("devices", False, self._waiting_for)

        self._serve_job(subjects.PREPARE, preparing.prepare)
        self._serve_job(subjects.UNPREPARE, releasing.unprepare)
        self._serve_job(subjects.INTEND, releasing.intend)
        self._serve_job(subjects.FORGET, releasing.forget)
        self._serve_job(subjects.ATTACH, attaching.attach, ATTACH_SILENT_S)
        self._serve_job(subjects.DETACH, attaching.detach)
        self._serve_job(subjects.SYNC, reconciling.sync)
        self._serve(subjects.LIST, self._list)
        self._serve(subjects.GET_INVENTORY, self.feed.answer)

    def _serve(self, call: subjects.Call[Q, R], handler: Callable[[Q], Awaitable[R]]) -> None:
        async def once_ready(request: Q) -> R:
            if not self._ready.is_set() and not await wait_until_set(self._ready, 1):
                raise Refused(Code.UNAVAILABLE, self._waiting_for)
            return await handler(request)

        self._service.bus.serve(call, once_ready)

    def _serve_job(
        self,
        call: subjects.Call[Q, R],
        work: Callable[[Agent, Q, Job], Awaitable[R]],
        silent_s: float = math.inf,
    ) -> None:
        self._serve(call, joinable(functools.partial(work, self.agent), silent_s))

    def _claims(self, uid: str) -> Claims:
        records = (record for record in self.agent.ledger if uid in ("", record.claim.uid))
        return Claims(tuple(status.claim_state(one, self.agent.unhealthy) for one in records))

    async def _list(self, request: ListClaims) -> Claims:
        return self._claims(request.uid)

    async def run(self) -> NoReturn:
        agent = self.agent
        while dranet.is_live(agent.settings):
            self._waiting_for = "DraNet is still running on this node: nicbus waits for it to stop"
            self._service.check("devices", False, self._waiting_for)
            await asyncio.sleep(0.5)
        agent.update_holds()
        await agent.discovery.start()
        reconciling.resume(agent)
        self._ready.set()
        self._service.check("devices", True)
        async with asyncio.TaskGroup() as group:
            group.create_task(agent.discovery.run(), name="discovery")
            group.create_task(self.feed.run(), name="inventory")
            group.create_task(idle.watch(agent), name="idle devices")
            group.create_task(reconciling.keep_mending(agent), name="mending")
            group.create_task(agent.ledger.keep_flushing(), name="flushing")
        raise AssertionError("netagent's jobs do not return")


async def serve(service: Service) -> None:
    if os.geteuid():
        raise Fatal("netagent moves links between namespaces, so it must run as root")
    workers = ThreadPoolExecutor(WORKER_THREADS, thread_name_prefix="kernel")
    asyncio.get_running_loop().set_default_executor(workers)
    try:
        journal = Journal(service.settings.state_dir)
    except JournalError as error:
        raise Fatal(str(error)) from None
    for damage in journal.damage:
        service.failures.on_node(
            Reason.JOURNAL_CORRUPT,
            f"{damage}. Running pods keep their devices, but those may come back without their "
            "earlier addresses and settings: check them when the pods end",
        )
    # Work that is cut short here is finished from the journal at the next start.
    await service.run({"netagent": Netagent(service, journal).run})


def main(argv: list[str]) -> int:
    return run_service("netagent", argv, serve)
