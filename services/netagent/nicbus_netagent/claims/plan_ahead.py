"""Completing the snapshot and making the plan, after prepare's answer and ahead of attach.

The runtime takes 100 ms or more to make the sandbox. What is not done by then, attach does.
"""

import asyncio
import logging
import math

from nicbus.base import context
from nicbus.base.tasks import spawn
from nicbus.bus.messages import Refused
from nicbus_netagent.claims import outline
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.claims.phases import Phase

log = logging.getLogger(__name__)

_AFTER_REPLY_S = 0.02


def start(agent: Agent, uid: str) -> None:
    with context.within(math.inf):
        spawn(_plan(agent, uid), "planning")


async def _plan(agent: Agent, uid: str) -> None:
    await asyncio.sleep(_AFTER_REPLY_S)
    if agent.discovery.gate.has_queue:
        return  # Among many pods the snapshot would be stale by its attach.
    await agent.discovery.gate.wait()
    async with agent.claim_locks.hold(uid):
        prepared = agent.store.get(uid)
        if not prepared or agent.store.phase(prepared) is not Phase.PREPARED:
            return
        try:
            record = await outline.completed(agent, prepared)
        except Refused as refusal:
            log.debug("the snapshot is left to attach: %s", refusal)
            return
        if record is not prepared:
            agent.store.transition(record, required=False)
        await agent.plans.make_ahead(record)
