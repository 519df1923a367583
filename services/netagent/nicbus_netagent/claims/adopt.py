"""Taking into the journal the devices that a running pod has already."""

import asyncio
import logging

from msgspec.structs import replace

from nicbus.bus.messages import Code, Prepare, Refused, Sandbox
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.claims.attach import find_netns
from nicbus_netagent.device import kinds
from nicbus_netagent.device.adopt import takeover
from nicbus_netagent.device.steps import StepFailed
from nicbus_netagent.journal.records import ClaimRecord
from nicbus_netagent.monitor import attached, reattach

log = logging.getLogger(__name__)


async def adopt(agent: Agent, record: ClaimRecord, request: Prepare, sandbox: Sandbox) -> bool:
    """False where the pod has none of the claim's devices, which are then attached as usual."""
    uid, store = record.claim.uid, agent.store
    names = [one.device for one in request.devices]
    async with agent.device_locks.hold(*names):
        if any(
            not kinds.of(user).shares_host_device
            for name in names
            for _, user in store.users_of(name)
        ):
            return False
        wanted = list(zip(request.devices, await agent.discovery.lookup_all(names), strict=True))
        pod = find_netns(agent, sandbox)
        try:
            found = await asyncio.to_thread(agent.kernel.recognise, pod, uid, wanted)
        except StepFailed as failure:
            raise Refused(Code.UNAVAILABLE, str(failure)) from None
        if not any(found):
            return False
        devices = tuple(
            ours or takeover.lost(*one) for ours, one in zip(found, wanted, strict=True)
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
        )
        written = store.transition(record, required=True)
    await written
    attached.pin(agent, record)
    log.info("took over %s in pod %s", ", ".join(one.name for one in found if one), sandbox.pod)
    try:
        for position in (position for position, ours in enumerate(found) if not ours):
            try:
                await reattach.put_in(agent, uid, position, healthy=False)
                await reattach.mark_present(agent, uid, position)
            except Refused as refusal:
                log.warning("the pod goes on without one of its devices: %s", refusal)
    finally:
        attached.start(agent, uid)
    return True
