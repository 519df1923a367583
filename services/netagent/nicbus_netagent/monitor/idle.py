"""The health of devices that are claimed but on the host, as while their pod waits for a sandbox.

Discovery leaves a claimed device alone, since it can't tell a fault from netagent's own work.
"""

import time
from typing import NoReturn

from nicbus.bus.messages import Unhealthy
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.device import kinds
from nicbus_netagent.journal.records import ClaimRecord

_MISSING = Unhealthy("DeviceMissing", "it has gone from the node")


async def watch(agent: Agent) -> NoReturn:
    idle_since: dict[str, float] = {}
    while True:
        await agent.store.until_next_check()
        idle_since = await _look_at_all(agent, idle_since)


async def _look_at_all(agent: Agent, idle_since: dict[str, float]) -> dict[str, float]:
    now = time.monotonic()
    idle = [record for record in agent.store if record.prepared and not record.sandbox]
    idle_since = {record.claim.uid: idle_since.get(record.claim.uid, now) for record in idle}
    for record in idle:
        # A link that has just been restored needs time to negotiate.
        if now - idle_since[record.claim.uid] >= agent.settings.link_ready_timeout:
            await _look(agent, record)
    return idle_since


async def _look(agent: Agent, record: ClaimRecord) -> None:
    uid = record.claim.uid
    for device in record.devices:
        if not kinds.of(device).shares_host_device and not device.needs_restore:
            (on_host,) = await agent.discovery.lookup_all([device.name])
            if agent.store.get(uid) is record and uid not in agent.claim_locks:
                agent.discovery.observe(device.name, on_host.unhealthy if on_host else _MISSING)
