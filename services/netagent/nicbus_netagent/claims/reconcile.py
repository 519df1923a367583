"""Putting right what a crash, a missed Stop or a failed restore left."""

import asyncio
import functools
import logging
from collections.abc import Callable
from typing import NoReturn

from nicbus.base import context
from nicbus.base.backoff import Backoff
from nicbus.base.tasks import wait_until_set
from nicbus.bus.claim_messages import Attachments, Sync
from nicbus_netagent.claims import release, restore
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.claims.netns import netns_of, pin_running
from nicbus_netagent.claims.operations import Operation
from nicbus_netagent.claims.phases import Phase
from nicbus_netagent.journal.records import ClaimRecord

log = logging.getLogger(__name__)

_RETRY = Backoff(0.5, 15.0)


def _is_unfinished(agent: Agent, record: ClaimRecord) -> bool:
    """Whether a claim that nobody is at work on was left between two phases."""
    phase = agent.store.phase(record)
    if phase is Phase.RELEASED:
        return bool(record.devices)
    return phase in (Phase.PROBING, Phase.RESTORING)


async def finish(
    agent: Agent, uid: str, needs_finishing: Callable[[ClaimRecord], bool] | None = None
) -> None:
    """Take a claim to a phase in which it can rest."""
    needs_finishing = needs_finishing or functools.partial(_is_unfinished, agent)
    async with agent.claim_locks.hold(uid):
        # Whoever had the lock may have been in the middle of its work.
        if (record := agent.store.get(uid)) and needs_finishing(record):
            with context.about(claim=record.claim):
                record = await restore.restore_claim(agent, uid)
                if record.released:
                    record = await release.finish_unprepare(agent, uid)
                    if record.holds and not record.devices:  # The plugin can release them now.
                        agent.publish_attachment(record)
                elif not record.prepared:
                    await release.abandon(agent, uid)


def _sweep_pins(agent: Agent) -> None:
    # A pin is made only after its record, so none can be missed here.
    try:
        agent.namespaces.keep_only_pins(agent.store.sandbox_ids())
    except OSError as error:
        log.warning("can't remove a stale pin: %s", error)


async def resume(agent: Agent) -> None:
    """At start: take up the claims that are attached."""
    running = [record for record in agent.store if record.attached and agent.is_alive(record)]
    for record in running:
        pin_running(agent.namespaces, record)
    _sweep_pins(agent)
    await asyncio.gather(*map(agent.firewalls.resume, dict.fromkeys(map(netns_of, running))))
    # No answer may vouch for a device that went while netagent was away.
    await asyncio.gather(*(agent.monitor.resume(record.claim.uid) for record in running))


async def sync(agent: Agent, request: Sync, operation: Operation) -> Attachments:
    """Take back the devices of orphaned sandboxes.

    A sandbox is an orphan if the plugin does not list it and the runtime has dropped its namespace.
    Either view alone may be incomplete.
    """
    listed = set(request.sandbox_ids)

    def is_orphan(record: ClaimRecord) -> bool:
        unlisted = record.sandbox is not None and record.sandbox.id not in listed
        return record.attached and unlisted and not agent.is_alive(record)

    orphans = [record.claim.uid for record in agent.store if is_orphan(record)]
    await asyncio.gather(*(finish(agent, uid, is_orphan) for uid in orphans))
    _sweep_pins(agent)
    whole = (
        record
        for record in agent.store
        if record.attached and (agent.is_complete(record) or not agent.is_alive(record))
    )
    return Attachments(tuple(map(agent.attachment, whole)))


async def keep_finishing(agent: Agent) -> NoReturn:
    def is_due(record: ClaimRecord) -> bool:
        # A prepare may wait long for DHCP, and leaves nothing undone.
        is_preparing = record.claim.uid in agent.claim_locks and not record.restoring
        return _is_unfinished(agent, record) and not is_preparing

    failures = 0
    while True:
        agent.restorer.retry_needed.clear()
        with context.request():
            due = [record.claim.uid for record in agent.store if is_due(record)]
            await asyncio.gather(*(finish(agent, uid) for uid in due))
        if not agent.restorer.retry_needed.is_set():
            failures = 0
            await wait_until_set(agent.restorer.retry_needed, agent.settings.reconcile_interval)
        failures += 1
        await asyncio.sleep(_RETRY.pause_s(failures))
