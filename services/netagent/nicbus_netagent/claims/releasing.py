"""Unprepare, and the holds that the plugin journals here."""

import logging

from msgspec.structs import asdict, replace

from nicbus import context
from nicbus.messages import Code, Empty, Holds, Obstacle, Refused, Unprepare, Unprepared
from nicbus_netagent import pins
from nicbus_netagent.claims import homing, survey, wiring
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.claims.jobs import Job
from nicbus_netagent.records import ClaimRecord, DeviceRecord
from nicbus_netagent.wire import dhcp
from nicbus_netagent.wire.port import Port

log = logging.getLogger(__name__)


async def unprepare(agent: Agent, request: Unprepare, job: Job) -> Unprepared:
    """Succeeds even where a restore fails, so that a drain does not hang."""
    uid = request.claim.uid
    with context.about(claim=request.claim):
        async with agent.claim_locks.hold(uid):
            job.start_only_if_wanted()
            if (record := agent.ledger.get(uid)) is None:
                return Unprepared()
            if request.only_if_idle and record.sandbox and pins.is_alive(record):
                raise Refused(
                    Code.UNAVAILABLE,
                    f"claim {record.claim} is in use by pod {record.sandbox.pod}, whose sandbox is "
                    "still alive. Its next pod starts when that one has ended",
                    obstacle=Obstacle(sandbox=record.sandbox),
                )
            record = replace(record, released=True, prepared=False, attached=False)
            if record.half_done:
                agent.ledger.save_if_possible(record)
                record = await homing.bring_home(agent, uid)
            record = await let_go(agent, record)
            return Unprepared(() if record.devices else record.holds)


async def let_go(agent: Agent, record: ClaimRecord) -> ClaimRecord:
    """Forget the devices of an unprepared claim that are home. Hold the claim's lock."""
    leased = [
        at for at, device in enumerate(record.devices) if device.lease and not device.needs_restore
    ]
    if leased and record.boot_id == agent.ledger.boot_id:
        agent.ledger.save_if_possible(record)
        await _release_leases(agent, record.claim.uid, leased)
        record = agent.ledger[record.claim.uid].with_devices(leased, lease=None)
    agent.plans.pop(record.claim.uid, None)
    away = tuple(device for device in record.devices if device.needs_restore)
    record = agent.ledger.save_if_possible(replace(record, devices=away))
    agent.update_holds()
    if not away:
        log.info("unprepared")
    return record


async def release_lease(device: DeviceRecord, port: Port) -> None:
    assert device.lease is not None
    await dhcp.release(port, device.lease)


async def _record_afresh(agent: Agent, uid: str, position: int) -> None:
    """A link that is woken is restored afterwards, and the node may have put it to use by now."""
    record = agent.ledger[uid]
    if wiring.needs_waking(device := record.devices[position]):
        (now,) = await survey.survey(agent, record, [device.allocation], healthy=False)
        agent.ledger.save(record.with_devices([position], **asdict(now)))


async def _release_leases(agent: Agent, uid: str, positions: list[int]) -> None:
    try:
        for position in positions:
            await _record_afresh(agent, uid, position)
        leased = [position for position in positions if agent.ledger[uid].devices[position].lease]
        refusals = await wiring.on_the_wire(agent, uid, leased, release_lease)
    except Refused as refusal:
        refusals = [refusal]
    for why in filter(None, refusals):
        log.warning("a DHCP lease is left to run out: %s", why)


async def intend(agent: Agent, request: Holds, job: Job) -> Empty:
    async with agent.claim_locks.hold(request.claim.uid):
        job.start_only_if_wanted()
        record = agent.ledger.get_or_new(request.claim)
        holds = {(hold.kind, hold.key): hold for hold in (*record.holds, *request.holds)}
        agent.ledger.save(replace(record, holds=tuple(holds.values()), released=False))
    return Empty()


async def forget(agent: Agent, request: Holds, job: Job) -> Empty:
    async with agent.claim_locks.hold(request.claim.uid):
        job.start_only_if_wanted()
        if record := agent.ledger.get(request.claim.uid):
            gone = {(hold.kind, hold.key) for hold in request.holds}
            kept = tuple(hold for hold in record.holds if (hold.kind, hold.key) not in gone)
            agent.ledger.save_if_possible(replace(record, holds=kept))
    return Empty()
