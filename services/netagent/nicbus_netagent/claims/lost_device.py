"""Attaching one device to a running pod that has lost it. The claim's others are left alone.

Its interface stays marked as lost until it is whole, so after a crash the work begins anew.
Callers have the claim's lock.
"""

import asyncio
from functools import partial

from msgspec.structs import replace

from nicbus.bus.messages import Code, Refused
from nicbus_netagent.claims import host_probe, restore, survey
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.claims.netns import netns_of
from nicbus_netagent.device import kinds
from nicbus_netagent.device.kinds.protocol import MISSING
from nicbus_netagent.device.steps import StepFailed, step
from nicbus_netagent.journal.records import DeviceRecord, PodInterface


async def put_in(agent: Agent, uid: str, position: int, *, healthy: bool) -> None:
    """Attach the device as it is on the host now. Raises Refused."""
    store = agent.store
    await _restore_if_same_link(agent, uid, position)
    old = store[uid].devices[position]
    (device,) = await survey.survey(agent, store[uid], [old.allocation], healthy=healthy)
    device = _keeping_vf_state(replace(device, interface=PodInterface(lost=True)), old)
    await _save(agent, uid, position, device)
    try:
        if device.lacks_a_lease:
            acquire = partial(host_probe.acquire_lease, agent, uid)
            survey.refuse_with(await host_probe.run(agent, uid, [position], acquire))
        await _move_in(agent, uid, position)
    except (Refused, StepFailed) as error:
        await restore.restore_devices(agent, uid, [position])
        await host_probe.release_leases(agent, uid, [position])
        is_undone = not store[uid].devices[position].needs_restore
        if kinds.of(old).shares_host_device and old.needs_restore and is_undone:
            # The obstacle may be the old child, which the workload has moved on.
            record = store[uid].with_device(position, replace(old, lease=None))
            store.transition(record, required=False)
        raise Refused(Code.UNAVAILABLE, str(error)) from None


def mark_present(agent: Agent, uid: str, position: int) -> asyncio.Future[None]:
    """Start no container before this is on disk, or a crash would take the device out again."""
    record = agent.store[uid]
    interface = record.devices[position].interface
    assert interface is not None
    record = record.with_devices([position], interface=replace(interface, lost=False))
    return agent.store.transition(replace(record, adopted=False), required=True)


async def is_in_pod(agent: Agent, uid: str, position: int) -> bool:
    record = agent.store[uid]
    faults = await agent.monitor.read_faults(replace(record, devices=(record.devices[position],)))
    return bool(faults) and faults[0] != MISSING


async def _move_in(agent: Agent, uid: str, position: int) -> None:
    pod, device = netns_of(agent.store[uid]), agent.store[uid].devices[position]
    with step("attach it"):
        kept = None
        # Another of the pod's claims may choose an interface meanwhile.
        while kept != (kept := _interfaces_in(agent, pod.sandbox.id)):
            chosen = await asyncio.to_thread(agent.mover.choose_interfaces, pod, [device], kept)
        if not chosen:
            raise Refused(Code.UNAVAILABLE, f"device {device.name} is changing on the node")
        device = replace(device, needs_restore=True, interface=replace(chosen[0], lost=True))
        await _save(agent, uid, position, device)
        plans = await asyncio.to_thread(agent.mover.plan, [device])
        async with agent.firewalls.attaching(pod, {chosen[0].name: plans[0]}) as before_up:
            (placed,) = await asyncio.to_thread(agent.mover.attach, pod, [device], plans, before_up)
            await _save(agent, uid, position, replace(device, interface=replace(placed, lost=True)))


async def _save(agent: Agent, uid: str, position: int, device: DeviceRecord) -> None:
    await agent.store.transition(agent.store[uid].with_device(position, device), required=True)


def _interfaces_in(agent: Agent, sandbox_id: str) -> list[PodInterface]:
    """The sandbox's interfaces in the journal, whose indexes must not be used again.

    A device that is lost too, or on its way in, would take any link under its index for its own.
    """
    devices = agent.store.devices_in(sandbox_id)
    return [device.interface for device in devices if device.interface]


async def _restore_if_same_link(agent: Agent, uid: str, position: int) -> None:
    """The workload may have moved the link out or back in, or an attach may have been cut short.

    A snapshot of the link as it is would then make the pod's settings the node's.
    """
    device = agent.store[uid].devices[position]
    if not device.needs_restore:
        return
    (on_host,) = await agent.discovery.lookup_all([device.name])
    indexes = [link.index for link in (device.interface, device.snapshot.link) if link]
    kind = kinds.of(device)
    is_back = not kind.shares_host_device and on_host is not None and on_host.if_index in indexes
    if is_back and on_host and on_host.use == "none":
        raise Refused(Code.UNAVAILABLE, f"the node is using it: {on_host.why_not}")
    if is_back or kind.outlives_parent or await is_in_pod(agent, uid, position):
        record = await restore.restore_devices(agent, uid, [position])
        restore.refuse_unrestored([record.devices[position]])


def _keeping_vf_state(new: DeviceRecord, old: DeviceRecord) -> DeviceRecord:
    """A VF's settings are kept by its PF, so they outlive its link and are still the pod's."""
    if not (old.needs_restore and old.snapshot.vf and new.snapshot.vf):
        return new
    vf = replace(new.snapshot.vf, state=old.snapshot.vf.state)
    return replace(new, needs_restore=True, snapshot=replace(new.snapshot, vf=vf))
