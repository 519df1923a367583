"""Restoring a claim's devices. Rollback, detach, unprepare and recovery all come here.

Callers have the claim's lock. A failure is reported and retried, and the claim stays Restoring.
"""

import logging
from collections.abc import Sequence

from msgspec.structs import replace

from nicbus.base import context
from nicbus.base.reasons import Reason
from nicbus.bus.messages import Code, Refused, Unhealthy
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.claims.netns import netns_of
from nicbus_netagent.claims.restorer import Results
from nicbus_netagent.claims.seams import Outcome
from nicbus_netagent.device import kinds
from nicbus_netagent.device.steps import StepFailed
from nicbus_netagent.discovery.health import is_reading
from nicbus_netagent.journal.records import ClaimRecord, DeviceRecord, PodInterface

log = logging.getLogger(__name__)


def begun(record: ClaimRecord) -> ClaimRecord:
    """The record once its devices are to leave whatever sandbox they are in."""
    record = replace(record, attached=False, adopted=False, awaiting_link=False)
    return replace(record, restoring=record.half_done)


def ended(record: ClaimRecord, results: Results) -> ClaimRecord:
    """The record once these restores have been tried."""
    done = [position for position, result in results.items() if isinstance(result, Outcome)]
    if record.attached:  # The restore was of devices that its pod had lost.
        return record.with_devices(done, needs_restore=False, interface=PodInterface(lost=True))
    record = record.with_devices(done, needs_restore=False, interface=None)
    if any(device.needs_restore for device in record.devices):
        return replace(record, restoring=True)
    record = record.with_devices(range(len(record.devices)), interface=None)
    return replace(record, restoring=False, sandbox=None, netns_inode=0, rules=(), guarded=False)


async def restore_claim(agent: Agent, uid: str) -> ClaimRecord:
    before = agent.store[uid]
    if not before.attached and not before.half_done:
        return before
    agent.monitor.stop(uid)
    with context.about(claim=before.claim, pod=before.sandbox and before.sandbox.pod):
        if not before.restoring:
            await agent.store.transition(begun(before), required=False)
        record = await restore_devices(agent, uid, range(len(before.devices)))
        if before.sandbox:
            await agent.firewalls.after_restore(netns_of(before), had_rules=bool(before.rules))
        if before.sandbox and not agent.store.in_sandbox(before.sandbox.id):
            try:
                agent.namespaces.unpin(before.sandbox.id)
            except OSError as error:
                log.warning("a pin is left for the next reconcile: %s", error)
        if before.attached:
            agent.publish_attachment(record)
    return record


async def require_restored(agent: Agent, uid: str) -> ClaimRecord:
    record = await restore_claim(agent, uid)
    refuse_unrestored(record.devices)
    return record


def refuse_unrestored(devices: Sequence[DeviceRecord]) -> None:
    if away := [device.name for device in devices if device.needs_restore]:
        raise Refused(
            Code.UNAVAILABLE,
            f"{', '.join(away)} could not be restored after its last use. nicbus keeps trying; "
            f"the {Reason.DETACH_FAILED} Event has the cause",
        )


async def restore_devices(agent: Agent, uid: str, positions: Sequence[int]) -> ClaimRecord:
    before = agent.store[uid]
    results = await agent.restorer.run(before, positions)
    written = agent.store.transition(ended(agent.store[uid], results), required=False)
    for position in positions:
        with context.about(device=before.devices[position].name):
            _report(agent, before, position, results.get(position))
    await written
    return agent.store[uid]


def describe(device: DeviceRecord, outcome: Outcome) -> str:
    """How the device differs from its snapshot, in words. Empty if it is back as it was."""
    return ". ".join(_differences(device, outcome).values())


def _differences(device: DeviceRecord, outcome: Outcome) -> dict[Reason, str]:
    subject, differences = f"device {device.name}", {}
    if outcome.lost:
        differences[Reason.DEVICE_LOST] = f"{subject} is lost: {outcome.why}"
    if name := outcome.renamed_to:
        differences[Reason.DEVICE_RENAMED] = (
            f"{subject} is back on the node as {name}: {outcome.why}"
        )
    if outcome.left_out:
        differences[Reason.NOT_RESTORED] = (
            f"{subject} is back, but these settings are not as they were, and need to be put "
            f"right by hand: {'; '.join(outcome.left_out)}"
        )
    return differences


def _report(
    agent: Agent, record: ClaimRecord, position: int, result: Outcome | StepFailed | None
) -> None:
    device, fault = record.devices[position], None
    if isinstance(result, StepFailed):
        #: @fault RestoreFailed (Yes): The device could not be put back as it was.
        fault = Unhealthy("RestoreFailed", str(result))
        message = (
            f"device {device.name} is not back as it was: {result}. "
            "nicbus keeps trying, and offers it to no other pod meanwhile"
        )
        reason = Reason.RDMA_DETACH_FAILED if result.rdma else Reason.DETACH_FAILED
        agent.emit_event(reason, record, message)
        agent.restorer.retry_needed.set()
    elif record.attached and kinds.of(device).shares_host_device:
        log.info("what was left of the lost child is removed")
    elif result and (differences := _differences(device, result)):
        # The pod and its claim are about to go, and it is the node that has changed.
        for reason, message in differences.items():
            agent.failures.on_node(reason, f"after claim {record.claim}, {message}")
    elif result:
        log.info("the device is back as it was")
    # A restore mends no cable, and the next pod must not be sent to the device meanwhile.
    keeps_fault = not fault and is_reading(agent.monitor.health_of(record, position).fault)
    if not kinds.of(device).shares_host_device and not record.attached and not keeps_fault:
        agent.discovery.observe(device.name, fault)
