"""What attach needs and prepare's answer need not wait for. The runtime takes 100 ms or more to
make the sandbox, and this is done meanwhile. Where it was not, attach does it."""

import asyncio
import logging
import math

from nicbus import context
from nicbus.messages import Refused
from nicbus.tasks import spawn
from nicbus_netagent.claims import survey
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.device import plan

log = logging.getLogger(__name__)

_AFTER_REPLY_S = 0.02


def start(agent: Agent, uid: str) -> None:
    with context.within(math.inf):
        spawn(_get_ready(agent, uid), "getting ready to attach")


async def _get_ready(agent: Agent, uid: str) -> None:
    await asyncio.sleep(_AFTER_REPLY_S)
    # Among many pods the snapshot would be stale by its attach.
    if agent.readers.locked():
        return
    await agent.gate.wait()
    async with agent.claim_locks.hold(uid):
        record = agent.ledger.get(uid)
        if not record or not record.prepared or record.attached or record.half_done:
            return
        if any(device.snapshot.is_outline for device in record.devices):
            try:
                record = agent.ledger.save(await survey.again(agent, record))
            except Refused as refusal:
                log.debug("the snapshot is left to attach: %s", refusal)
                return
        agent.plans[uid] = record.devices, plan.make_all(record.devices)
