"""Completing the snapshot and making the plan, after prepare's answer and ahead of attach.

The runtime takes 100 ms or more to make the sandbox. What is not done by then, attach does.
"""

import asyncio
import logging
import math
from collections.abc import Sequence

from nicbus.base import context
from nicbus.base.tasks import spawn
from nicbus.bus.messages import Refused
from nicbus_netagent.claims import survey
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.claims.phases import Phase
from nicbus_netagent.device.plan import Plan
from nicbus_netagent.journal.records import ClaimRecord, DeviceRecord

log = logging.getLogger(__name__)

_AFTER_REPLY_S = 0.02


def start(agent: Agent, uid: str) -> None:
    with context.within(math.inf):
        spawn(_plan_ahead(agent, uid), "planning")


async def take(agent: Agent, record: ClaimRecord) -> list[Plan | None]:
    made_from, plans = agent.plans.pop(record.claim.uid, (None, []))
    return plans if made_from is record.devices else await make(agent, record.devices)


async def make(agent: Agent, devices: Sequence[DeviceRecord]) -> list[Plan | None]:
    """Off the event loop, as a link may have any number of routes."""
    return await asyncio.to_thread(agent.kernel.plan, devices)


async def _plan_ahead(agent: Agent, uid: str) -> None:
    await asyncio.sleep(_AFTER_REPLY_S)
    # Among many pods the snapshot would be stale by its attach.
    if agent.readers.locked():
        return
    await agent.discovery.gate.wait()
    async with agent.claim_locks.hold(uid):
        record = agent.store.get(uid)
        if not record or agent.store.phase(record) is not Phase.PREPARED:
            return
        if any(device.snapshot.is_outline for device in record.devices):
            try:
                record = await survey.again(agent, record)
            except Refused as refusal:
                log.debug("the snapshot is left to attach: %s", refusal)
                return
            agent.store.transition(record, required=False)
        agent.plans[uid] = record.devices, await make(agent, record.devices)
