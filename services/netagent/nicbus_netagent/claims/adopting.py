"""Taking into the journal the devices that a running pod has already."""

import asyncio
import logging

from msgspec.structs import replace

from nicbus.dranet import Moved, read_devices
from nicbus.messages import Allocation, Code, Device, Prepare, Refused, Sandbox
from nicbus_netagent.claims import survey, tending
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.claims.attaching import open_sandbox
from nicbus_netagent.device import guess, takeover
from nicbus_netagent.device.steps import StepFailed, step
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.records import ClaimRecord, DeviceRecord

log = logging.getLogger(__name__)


async def adopt(agent: Agent, record: ClaimRecord, request: Prepare, sandbox: Sandbox) -> bool:
    """False where the pod has none of the claim's devices, which are then attached as usual."""
    taken = {device.name for _, device in agent.ledger.present() if device.mode != "child"}
    if any(allocation.device in taken for allocation in request.devices):
        return False
    on_host = await agent.discovery.lookup_all([one.device for one in request.devices])
    wanted = list(zip(request.devices, on_host, strict=True))

    def recognise(
        host: Namespace, pod: Namespace, one: Allocation, device: Device | None, moved: Moved | None
    ) -> DeviceRecord | None:
        found = takeover.recognise(host, pod, one, device, moved, agent.settings, record.claim.uid)
        client_id = f"{record.claim.uid}/{one.share_id or one.device}"
        return found and replace(found, lease=guess.lease(found, moved, client_id))

    def look(pod: Namespace) -> list[DeviceRecord | None]:
        moved = _left_by_dranet(agent.settings.db_path, sandbox)
        with step("look for devices in the running pod"), Namespace() as host:
            return [
                recognise(host, pod, one, device, moved.get(one.device)) for one, device in wanted
            ]

    try:
        with open_sandbox(sandbox) as pod:
            found = await asyncio.to_thread(look, pod)
            if not any(found):
                return False
            rest = [
                (one, seen) for (one, seen), ours in zip(wanted, found, strict=True) if not ours
            ]
            others = await _to_be_had(agent, record, [one for one, _ in rest])
            # With the rest at hand, the next attach moves them all. Else they count as lost.
            is_final = not others
            others = others or tuple(takeover.lost(one, seen) for one, seen in rest)
            record = replace(
                record,
                boot_id=agent.ledger.boot_id,
                devices=(*filter(None, found), *others),
                prepared=True,
                released=False,
                sandbox=sandbox,
                netns_inode=pod.inode,
                attached=is_final,
                adopted=is_final,
            )
            agent.ledger.save(record)
            agent.update_holds()
            with step("pin the pod's network namespace"):
                agent.pins.pin(sandbox.id, pod)
    except StepFailed as failure:
        raise Refused(Code.UNAVAILABLE, str(failure)) from None
    if record.attached:
        tending.start(agent, record.claim.uid)
    log.info("took over %s in pod %s", ", ".join(one.name for one in found if one), sandbox.pod)
    return True


async def _to_be_had(
    agent: Agent, record: ClaimRecord, allocations: list[Allocation]
) -> tuple[DeviceRecord, ...]:
    """All or none."""
    try:
        return await survey.survey(agent, record, allocations, healthy=False) if allocations else ()
    except Refused as refusal:
        log.warning("the pod goes on without some of its devices: %s", refusal)
        return ()


def _left_by_dranet(db_path: str, sandbox: Sandbox) -> dict[str, Moved]:
    try:
        return read_devices(db_path, sandbox.pod.uid) if db_path else {}
    except ValueError as error:
        log.warning("%s; the pod's devices are found by their names instead", error)
        return {}
