"""Taking into the journal the devices that a running pod has already."""

import asyncio
import logging

from msgspec.structs import replace

from nicbus.bus.claim_messages import Prepare
from nicbus.bus.messages import Code, Refused, Sandbox
from nicbus_netagent.claims import lost_device, netns
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.device import kinds
from nicbus_netagent.device.steps import StepFailed
from nicbus_netagent.journal.records import ClaimRecord

log = logging.getLogger(__name__)


async def adopt(agent: Agent, record: ClaimRecord, request: Prepare, sandbox: Sandbox) -> bool:
    """False where the pod has none of the claim's devices, which are then attached as usual."""
    from nicbus_netagent.device.adopt import takeover  # Few nodes ever adopt a device.

    uid, store = record.claim.uid, agent.store
    names = [allocation.device for allocation in request.devices]
    async with agent.device_locks.hold(*names):
        users = (user for name in names for _, user in store.users_of(name))
        if any(not kinds.of(user).shares_host_device for user in users):
            return False
        wanted = list(zip(request.devices, await agent.discovery.lookup_all(names), strict=True))
        pod = netns.find_netns(agent.namespaces, sandbox)
        try:
            in_pod = await asyncio.to_thread(agent.mover.recognise, pod, uid, wanted)
        except StepFailed as failure:
            raise Refused(Code.UNAVAILABLE, str(failure)) from None
        if not any(in_pod):
            return False
        devices = tuple(
            device or takeover.lost(allocation, on_host)
            for device, (allocation, on_host) in zip(in_pod, wanted, strict=True)
        )
        record = replace(
            record,
            boot_id=store.boot_id,
            devices=devices,
            prepared=True,
            released=False,
            sandbox=sandbox,
            netns_inode=pod.inode,
            attached=True,
            adopted=True,
            guarded=True,
        )
        written = store.transition(record, required=True)
    await written
    netns.pin_running(agent.namespaces, record)
    await agent.firewalls.resume(pod)
    taken_over = ", ".join(device.name for device in in_pod if device)
    log.info("took over %s in pod %s", taken_over, sandbox.pod)
    try:
        for position in (position for position, device in enumerate(in_pod) if not device):
            await _add_lacking_device(agent, uid, position)
    finally:
        agent.monitor.start(uid)
    return True


async def _add_lacking_device(agent: Agent, uid: str, position: int) -> None:
    try:
        await lost_device.put_in(agent, uid, position, healthy=False)
        await lost_device.mark_present(agent, uid, position)
    except Refused as refusal:
        log.warning("the pod goes on without one of its devices: %s", refusal)
