"""Bringing a claim's devices home. Rollback, detach, unprepare and recovery all come here."""

import asyncio
import logging
from pathlib import Path

from msgspec.structs import replace

from nicbus import context
from nicbus.messages import Code, Refused, Unhealthy
from nicbus.reasons import Reason
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.device.restore import restore
from nicbus_netagent.device.steps import StepFailed, step
from nicbus_netagent.discovery.health import is_reading
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.pins import Pins
from nicbus_netagent.records import ClaimRecord

log = logging.getLogger(__name__)


def restore_claim(
    record: ClaimRecord, pins: Pins, sysfs: Path
) -> tuple[ClaimRecord, dict[str, StepFailed]]:
    """The record afterwards, and the failures by device. Blocks."""
    failures, home = {}, []
    for position, device in enumerate(record.devices):
        try:
            if device.needs_restore:
                with (
                    context.about(device=device.name),
                    step("open its namespaces"),
                    Namespace() as host,
                    pins.opened(record) as pod,
                ):
                    log.info("the device %s", restore(host, pod, device, sysfs))
        except StepFailed as failure:
            failures[device.name] = failure
        except Exception as error:  # A fault of ours must not strand the claim's other devices.
            log.exception("restoring %s failed", device.name)
            failures[device.name] = StepFailed(repr(error))
        else:
            home.append(position)
    record = replace(
        record.with_devices(home, needs_restore=False, interface=None),
        attached=False,
        adopted=False,
    )
    return record if failures else replace(record, sandbox=None, netns_inode=0), failures


async def bring_home(agent: Agent, uid: str) -> ClaimRecord:
    """Hold the claim's lock. A failure is reported and retried, and the record stays half done."""
    before = agent.ledger[uid]
    if not before.attached and not before.half_done:
        return before
    for task in agent.tending.pop(uid, ()):
        task.cancel()
    with context.about(claim=before.claim, pod=before.sandbox and before.sandbox.pod):
        if before.attached:
            agent.ledger.save_if_possible(replace(before, attached=False))
        sysfs = agent.settings.sysfs_root
        record, failures = await asyncio.to_thread(restore_claim, before, agent.pins, sysfs)
        agent.ledger.save_if_possible(record)
        _report(agent, record, failures)
        if before.sandbox and not agent.ledger.in_sandbox(before.sandbox.id):
            _unpin(agent, before.sandbox.id)
        if before.attached:
            agent.tell_plugin(record)
    return record


async def insist_on_home(agent: Agent, uid: str) -> ClaimRecord:
    record = await bring_home(agent, uid)
    if away := [device.name for device in record.devices if device.needs_restore]:
        raise Refused(
            Code.UNAVAILABLE,
            f"{', '.join(away)} could not be restored after its last use. nicbus keeps trying; "
            f"the {Reason.DETACH_FAILED} Event has the cause",
        )
    return record


def _unpin(agent: Agent, sandbox_id: str) -> None:
    try:
        agent.pins.unpin(sandbox_id)
    except OSError as error:
        log.warning("a pin is left for the next reconcile: %s", error)


def _report(agent: Agent, record: ClaimRecord, failures: dict[str, StepFailed]) -> None:
    for device in record.devices:
        fault = None
        if failure := failures.get(device.name):
            fault = Unhealthy("RestoreFailed", str(failure))
            reason = Reason.RDMA_DETACH_FAILED if failure.rdma else Reason.DETACH_FAILED
            message = (
                f"device {device.name} is not back as it was: {failure}. "
                "nicbus keeps trying, and offers it to no other pod meanwhile"
            )
            with context.about(device=device.name):
                agent.warn(reason, record, message)
            agent.retry.set()
        # Coming home mends no cable, and the next pod must not be sent to it meanwhile.
        if device.mode != "child" and (fault or not is_reading(agent.unhealthy.get(device.name))):
            agent.discovery.observe(device.name, fault)
