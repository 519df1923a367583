"""Prepare: everything slow or likely to fail, done before the runtime's short deadline starts."""

import logging

from msgspec.structs import replace

from nicbus.base import context
from nicbus.bus.claim_messages import Prepare
from nicbus.bus.messages import Code, Empty, Obstacle, Refused
from nicbus_netagent.claims import (
    adopt,
    carrier,
    clashes,
    host_probe,
    probes,
    release,
    restore,
    survey,
)
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.claims.netns import netns_of
from nicbus_netagent.claims.operations import Operation
from nicbus_netagent.claims.outlook import Outlook
from nicbus_netagent.claims.phases import Phase
from nicbus_netagent.device import kinds
from nicbus_netagent.journal.records import ClaimRecord, DeviceRecord
from nicbus_netagent.wire.dhcp_codec import Lease

log = logging.getLogger(__name__)

_SAME_PREPARE_S = 1.0  # A repeat this soon after the snapshot is its caller coming back.


async def prepare(agent: Agent, request: Prepare, operation: Operation) -> Empty:
    uid = request.claim.uid
    with context.about(claim=request.claim):
        async with agent.claim_locks.hold(uid):
            operation.start_only_if_wanted()
            record = agent.store.get(uid)
            if record and record.attached and agent.is_alive(record):
                await _check_attached(agent, record, request)
                return Empty()
            try:
                if record:
                    await _clear_earlier_use(agent, request)
                await _prepare(agent, request, operation)
            except Exception:
                await release.abandon(agent, uid)
                raise
    return Empty()


def _same_devices(record: ClaimRecord, request: Prepare) -> bool:
    recorded = {(device.name, device.allocation.share_id) for device in record.devices}
    return recorded == {(wanted.device, wanted.share_id) for wanted in request.devices}


async def _check_attached(agent: Agent, record: ClaimRecord, request: Prepare) -> None:
    pod = netns_of(record)
    if not _same_devices(record, request):
        raise Refused(
            Code.UNAVAILABLE,
            f"claim {record.claim} has been allocated other devices, but pod {pod.sandbox.pod} "
            "still runs with its earlier ones. The next pod starts when that one has ended",
            obstacle=Obstacle(sandbox=pod.sandbox),
        )
    # A journal entry is no proof that the device is there.
    faults = await agent.monitor.read_faults(record)
    faults = carrier.blocking([device.allocation for device in record.devices], faults)
    survey.refuse_with(
        [
            Refused(Code.UNAVAILABLE, f"device {device.name} is unhealthy: {fault.message}")
            for device, fault in zip(record.devices, faults, strict=False)
            if fault
        ]
    )


async def _clear_earlier_use(agent: Agent, request: Prepare) -> None:
    record = await restore.require_restored(agent, request.claim.uid)
    phase = agent.store.phase(record)
    if phase is Phase.RELEASED and record.devices:
        await release.finish_unprepare(agent, record.claim.uid)
    elif phase is Phase.PROBING or not _same_devices(record, request):
        await release.abandon(agent, record.claim.uid)
    # A link may have been woken to release its lease.
    restore.refuse_unrestored(agent.store.get_or_new(request.claim).devices)


async def _prepare(agent: Agent, request: Prepare, operation: Operation) -> None:
    record = agent.store.get_or_new(request.claim)
    if request.running_in and await adopt.adopt(agent, record, request, request.running_in):
        return
    recorded = tuple(device.allocation for device in record.devices)
    probed = record.prepared and recorded == request.devices
    if probed and await _needs_no_survey(agent, record):
        return
    names = [allocation.device for allocation in request.devices]
    async with agent.device_locks.hold(*names):
        devices = await survey.survey(agent, record, request.devices, healthy=True)
        # Nothing is awaited until the transition, so that of two claims only the second clashes.
        uid = record.claim.uid
        survey.refuse_with(
            [
                refusal
                for device in devices
                for refusal in clashes.with_other_pods(agent, uid, device)
            ]
        )
        asking = [
            position
            for position, device in enumerate(devices)
            if device.lacks_a_lease or (not probed and probes.are_needed(device))
        ]
        record = replace(
            record,
            boot_id=agent.store.boot_id,
            devices=devices,
            prepared=not asking,
            released=False,
        )
        written = agent.store.transition(record, required=True)
    await written  # The parent's other children need not wait for the disk in turn.
    if asking:
        await _ask_the_networks(agent, uid, asking, operation)
    log.info("prepared %s", ", ".join(names))


async def _needs_no_survey(agent: Agent, record: ClaimRecord) -> bool:
    """On a busy node a prepare may end between two requests, and a NIC's snapshot is costly."""
    return all(
        kinds.of(device).moves_link
        and not (device.device.unhealthy or device.allocation.config.interface.dhcp)
        for device in record.devices
    ) and await survey.is_current(agent, record, _SAME_PREPARE_S)


async def _ask_the_networks(
    agent: Agent, uid: str, positions: list[int], operation: Operation
) -> None:
    """The claim is prepared only once every probe has passed. Its caller hears sooner how the
    probes look."""
    message = "nicbus is still asking whether another host has the pod's address"
    outlook = Outlook(
        (agent.store[uid].devices[position] for position in positions),
        lambda: operation.report_wait(message, Obstacle(looks_free=True)),
    )

    async def ask(device: DeviceRecord) -> Lease | None:
        device = carrier.on_live_link(device, agent.store[uid].devices)
        if device.lacks_a_lease:
            await probes.require_free(agent, device)
            return await host_probe.acquire_lease(agent, uid, device)
        await probes.require_free(agent, device, outlook.on_silence)
        outlook.on_passed(device)
        return None

    refusals = await host_probe.run(agent, uid, positions, ask, on_silence=outlook.on_silence)
    survey.refuse_with(refusals)
    restore.refuse_unrestored(agent.store[uid].devices)
    await agent.store.transition(replace(agent.store[uid], prepared=True), required=True)
