"""Giving up a claim's devices, and the holds that the plugin journals here."""

import logging

from msgspec.structs import replace

from nicbus.base import context
from nicbus.bus.claim_messages import Holds, Unprepare, Unprepared
from nicbus.bus.messages import Code, Empty, Obstacle, Refused
from nicbus_netagent.claims import host_probe, restore
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.claims.operations import Operation
from nicbus_netagent.claims.phases import Phase
from nicbus_netagent.journal.records import ClaimRecord

log = logging.getLogger(__name__)


async def unprepare(agent: Agent, request: Unprepare, operation: Operation) -> Unprepared:
    """Succeeds even where a restore fails, so that a drain does not hang."""
    uid = request.claim.uid
    with context.about(claim=request.claim):
        async with agent.claim_locks.hold(uid):
            operation.start_only_if_wanted()
            if (record := agent.store.get(uid)) is None:
                return Unprepared()
            if request.only_if_idle and record.sandbox and agent.is_alive(record):
                raise Refused(
                    Code.UNAVAILABLE,
                    f"claim {record.claim} is in use by pod {record.sandbox.pod}, whose sandbox is "
                    "still alive. Its next pod starts when that one has ended",
                    obstacle=Obstacle(sandbox=record.sandbox),
                )
            agent.monitor.stop(uid)
            record = restore.begun(replace(record, released=True, prepared=False))
            if record.half_done or any(device.lease for device in record.devices):
                await agent.store.transition(record, required=False)
                await restore.restore_claim(agent, uid)
            record = await finish_unprepare(agent, uid)
            return Unprepared(record.holds if agent.store.is_released(record) else ())


async def finish_unprepare(agent: Agent, uid: str) -> ClaimRecord:
    """Forget the devices that are restored. Have the claim's lock."""
    await host_probe.release_leases(agent, uid)
    record = agent.store[uid]
    away = tuple(device for device in record.devices if device.needs_restore)
    record = replace(record, devices=away, released=True, prepared=False)
    await agent.store.transition(record, required=False)
    if not away:
        log.info("unprepared")
    return record


async def abandon(agent: Agent, uid: str) -> None:
    """Free the devices and leases of a claim that is not going on. Have the claim's lock."""
    store = agent.store
    if (record := store.get(uid)) is None or record.attached or record.released:
        return
    if record.prepared:
        store.transition(replace(record, prepared=False), required=False)
    await host_probe.release_leases(agent, uid)
    if store.phase(store[uid]) is Phase.PROBING:
        # As after a reboot, what the devices were stays, to know them again.
        await store.transition(replace(store[uid], boot_id=""), required=False)


async def intend(agent: Agent, request: Holds, operation: Operation) -> Empty:
    async with agent.claim_locks.hold(request.claim.uid):
        operation.start_only_if_wanted()
        record = agent.store.get_or_new(request.claim)
        holds = {(hold.kind, hold.key): hold for hold in (*record.holds, *request.holds)}
        record = replace(record, holds=tuple(holds.values()), released=False)
        await agent.store.transition(record, required=True)
    return Empty()


async def forget(agent: Agent, request: Holds, operation: Operation) -> Empty:
    async with agent.claim_locks.hold(request.claim.uid):
        operation.start_only_if_wanted()
        if record := agent.store.get(request.claim.uid):
            gone = {(hold.kind, hold.key) for hold in request.holds}
            kept = tuple(hold for hold in record.holds if (hold.kind, hold.key) not in gone)
            await agent.store.transition(replace(record, holds=kept), required=False)
    return Empty()
