"""Attaching a device again that has gone from a live sandbox. The claim's others are left alone.

Its interface stays marked as lost until it is whole, so after a crash the work is begun anew.
"""

import asyncio
import logging
import time

from msgspec.structs import replace

from nicbus.base import context
from nicbus.base.backoff import Backoff
from nicbus.base.reasons import Reason
from nicbus.bus.messages import Code, Device, Refused
from nicbus_netagent.claims import host_probe, plan, restore, survey
from nicbus_netagent.claims.agent import Agent, netns_of
from nicbus_netagent.device import kinds
from nicbus_netagent.device.kinds.protocol import MISSING
from nicbus_netagent.device.steps import StepFailed, step
from nicbus_netagent.journal.records import DeviceRecord, PodInterface
from nicbus_netagent.monitor import leases, link_wait

log = logging.getLogger(__name__)

# A link that returns must stay the same for this long, as whatever made it may be setting it up.
_SETTLE_S = 0.5
_RETRY = Backoff(1.0, 30.0)


async def run(agent: Agent, uid: str, position: int) -> None:
    """Until the device is whole in the pod again, or the sandbox has ended."""
    name = agent.store[uid].devices[position].name
    seen: Device | None = None
    failures, retry_at, last_error = 0, 0.0, ""
    with context.about(device=name):
        async with agent.claim_locks.hold(uid):
            leases.stop(agent, uid, position)
        while True:
            earlier, seen = seen, agent.discovery.last_seen(name)
            if not agent.is_alive(agent.store[uid]):
                return
            if seen != earlier:
                failures, retry_at = 0, 0.0
            elif time.monotonic() >= retry_at and (seen or await _is_in_pod(agent, uid, position)):
                try:
                    if await _try(agent, uid, position):
                        return
                except Refused as refusal:
                    failures += 1
                    retry_at = time.monotonic() + _RETRY.pause_s(failures)
                    if str(refusal) != last_error:
                        message = f"can't attach {name} again, and will keep trying: {refusal}"
                        agent.emit_event(Reason.ATTACH_FAILED, agent.store[uid], message)
                    last_error = str(refusal)
            await asyncio.sleep(_SETTLE_S)


async def _try(agent: Agent, uid: str, position: int) -> bool:
    async with agent.claim_locks.hold(uid):
        leases.stop(agent, uid, position)
        await put_in(agent, uid, position, healthy=True)
        leases.start(agent, uid, position)  # Running containers use it during the wait.
    record = agent.store[uid]
    device = record.devices[position]
    lacks = await link_wait.until_usable(agent, uid, position)
    await link_wait.read_gid_indexes(agent, uid, [position])
    async with agent.claim_locks.hold(uid):
        if not await _is_in_pod(agent, uid, position):
            return False
        await mark_present(agent, uid, position)
        if agent.store[uid].devices[position].is_missing:
            return False
        agent.discovery.observe(device.name, None)
        link_wait.hear_switches(agent, uid)
        agent.tasks[uid].start("announcement", lambda: link_wait.announce(agent, agent.store[uid]))
    agent.publish_attachment(agent.store[uid])
    assert device.interface is not None
    message = f"device {device.name} is back, and attached again as {device.interface.name}"
    agent.emit_event(Reason.REATTACHED, record, f"{message}, though {lacks}" if lacks else message)
    # The health watch ignored the device until now, and has no event for its present state.
    agent.tasks[uid].look_again.set()
    return True


async def _is_in_pod(agent: Agent, uid: str, position: int) -> bool:
    record = agent.store[uid]
    device = record.devices[position]
    faults = await asyncio.to_thread(agent.kernel.faults, netns_of(record), [device])
    return bool(faults) and faults[0] != MISSING


def mark_present(agent: Agent, uid: str, position: int) -> asyncio.Future[None]:
    """No container may start on it before this is on disk, or a crash would take it out again."""
    record = agent.store[uid]
    interface = record.devices[position].interface
    assert interface is not None
    record = record.with_devices([position], interface=replace(interface, lost=False))
    return agent.store.transition(replace(record, adopted=False), required=True)


async def put_in(agent: Agent, uid: str, position: int, *, healthy: bool) -> None:
    """Attach one device as it is on the host now. Have the claim's lock. Raises Refused."""
    store, kernel = agent.store, agent.kernel
    pod = netns_of(store[uid])

    async def save(device: DeviceRecord) -> None:
        await store.transition(store[uid].with_device(position, device), required=True)

    await _restore_if_same_link(agent, uid, position)
    old = store[uid].devices[position]
    (device,) = await survey.survey(agent, store[uid], [old.allocation], healthy=healthy)
    await save(_keeping_vf_state(replace(device, interface=PodInterface(lost=True)), old))
    try:
        if device.lacks_a_lease:
            survey.refuse_with(
                await host_probe.run(
                    agent, uid, [position], lambda one: host_probe.acquire_lease(agent, uid, one)
                )
            )
        device = store[uid].devices[position]
        with step("attach it"):
            kept = None
            while kept != (kept := _interfaces_in(agent, pod.sandbox.id)):
                chosen = await asyncio.to_thread(kernel.choose_interfaces, pod, [device], kept)
            if not chosen:
                raise Refused(Code.UNAVAILABLE, f"device {device.name} is changing on the node")
            device = replace(device, needs_restore=True, interface=replace(chosen[0], lost=True))
            await save(device)
            plans = await plan.make(agent, [device])
            (placed,) = await asyncio.to_thread(kernel.attach, pod, [device], plans)
        await save(replace(device, interface=replace(placed, lost=True)))
    except (Refused, StepFailed) as error:
        await restore.restore_devices(agent, uid, [position])
        await host_probe.release_leases(agent, uid, [position])
        if (
            kinds.of(old).shares_host_device
            and old.needs_restore
            and not store[uid].devices[position].needs_restore
        ):
            # The obstacle may be the old child, which the workload has moved on.
            store.transition(
                store[uid].with_device(position, replace(old, lease=None)), required=False
            )
        raise Refused(Code.UNAVAILABLE, str(error)) from None


def _interfaces_in(agent: Agent, sandbox_id: str) -> list[PodInterface]:
    """Those in the journal. A device that is lost too, or on its way in, would take any link
    under its index for its own."""
    records = (agent.store[uid] for uid in agent.store.in_sandbox(sandbox_id))
    return [one.interface for record in records for one in record.devices if one.interface]


async def _restore_if_same_link(agent: Agent, uid: str, position: int) -> None:
    """The workload may have moved the link out or back in, or an attach have been cut short. A
    snapshot of it as it is would then make the pod's settings the node's."""
    device = agent.store[uid].devices[position]
    if not device.needs_restore:
        return
    (seen,) = await agent.discovery.lookup_all([device.name])
    indexes = [one.index for one in (device.interface, device.snapshot.link) if one]
    is_on_host = (
        not kinds.of(device).shares_host_device and seen is not None and seen.if_index in indexes
    )
    if is_on_host and seen and seen.use == "none":
        raise Refused(Code.UNAVAILABLE, f"the node is using it: {seen.why_not}")
    if is_on_host or kinds.of(device).outlives_parent or await _is_in_pod(agent, uid, position):
        record = await restore.restore_devices(agent, uid, [position])
        restore.refuse_unrestored([record.devices[position]])


def _keeping_vf_state(new: DeviceRecord, old: DeviceRecord) -> DeviceRecord:
    """A VF's settings are kept by its PF, so they outlive its link and are still the pod's."""
    if not (old.needs_restore and old.snapshot.vf and new.snapshot.vf):
        return new
    vf = replace(new.snapshot.vf, state=old.snapshot.vf.state)
    return replace(new, needs_restore=True, snapshot=replace(new.snapshot, vf=vf))
