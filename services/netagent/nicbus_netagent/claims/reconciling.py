"""Putting right what a crash, a missed Stop or a failed restore left."""

import asyncio
import logging
from collections.abc import Callable
from typing import NoReturn

from nicbus import context
from nicbus.messages import Attachments, Sync
from nicbus.tasks import wait_until_set
from nicbus_netagent import pins
from nicbus_netagent.claims import homing, releasing, tending
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.claims.jobs import Job
from nicbus_netagent.records import ClaimRecord

log = logging.getLogger(__name__)

_FIRST_RETRY_S, _LAST_RETRY_S = 0.5, 15.0


async def _mend(agent: Agent, needs_it: Callable[[ClaimRecord], bool]) -> None:
    async def one(uid: str) -> None:
        async with agent.claim_locks.hold(uid):
            # Whoever had the lock may have been in the middle of its work.
            if (record := agent.ledger.get(uid)) and needs_it(record):
                with context.about(claim=record.claim):
                    if (record := await homing.bring_home(agent, uid)).released:
                        await releasing.let_go(agent, record)

    await asyncio.gather(*(one(record.claim.uid) for record in agent.ledger if needs_it(record)))


def _unfinished(record: ClaimRecord) -> bool:
    return record.half_done or (record.released and bool(record.devices))


def _sweep_pins(agent: Agent) -> None:
    # A pin is made only after its record, so none can be missed here.
    try:
        agent.pins.keep_only(record.sandbox.id for record in agent.ledger if record.sandbox)
    except OSError as error:
        log.warning("can't remove a stale pin: %s", error)


def resume(agent: Agent) -> None:
    """At start: take up the claims that are attached."""
    for record in agent.ledger:
        if record.attached and record.sandbox and pins.is_alive(record):
            try:
                with agent.pins.opened(record) as pod:
                    if pod:
                        agent.pins.pin(record.sandbox.id, pod)
            except OSError as error:
                log.warning("can't pin the namespace of pod %s: %s", record.sandbox.pod, error)
            tending.start(agent, record.claim.uid)
    _sweep_pins(agent)


async def sync(agent: Agent, request: Sync, job: Job) -> Attachments:
    """An orphan is a sandbox that the plugin does not list and whose namespace the runtime has
    dropped. Either view alone may be incomplete."""

    def is_orphan(record: ClaimRecord) -> bool:
        unlisted = record.sandbox is not None and record.sandbox.id not in request.sandbox_ids
        return record.attached and unlisted and not pins.is_alive(record)

    await _mend(agent, is_orphan)
    _sweep_pins(agent)
    # One that is attached but not tended is still waiting for its carrier.
    whole = (
        r
        for r in agent.ledger
        if r.attached and (r.claim.uid in agent.tending or not pins.is_alive(r))
    )
    return Attachments(tuple(map(agent.attachment, whole)))


async def keep_mending(agent: Agent) -> NoReturn:
    pause_s = _FIRST_RETRY_S
    while True:
        agent.retry.clear()
        with context.request():
            await _mend(agent, _unfinished)
        if agent.ledger.catch_up() and not agent.retry.is_set():
            pause_s = _FIRST_RETRY_S
            await wait_until_set(agent.retry, agent.settings.reconcile_interval)
        await asyncio.sleep(pause_s)
        pause_s = min(pause_s * 2, _LAST_RETRY_S)
