"""Making the plan after prepare's answer and ahead of attach.

The runtime takes 100 ms or more to make the sandbox. What is not done by then, attach does.
"""

import asyncio
import math

from nicbus.base import context
from nicbus.base.tasks import spawn
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.claims.phases import Phase

_AFTER_REPLY_S = 0.02


def start(agent: Agent, uid: str) -> None:
    with context.within(math.inf):
        spawn(_plan(agent, uid), "planning")


async def _plan(agent: Agent, uid: str) -> None:
    await asyncio.sleep(_AFTER_REPLY_S)
    async with agent.claim_locks.hold(uid):
        record = agent.store.get(uid)
        if record and agent.store.phase(record) is Phase.PREPARED:
            await agent.plans.make_ahead(record)
