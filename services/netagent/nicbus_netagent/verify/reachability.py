"""Running an attached claim's `verify`: until it passes before the pod starts, and then seldom."""

import asyncio
import logging
import random
from collections.abc import Sequence

from nicbus.base import context
from nicbus.base.backoff import Backoff
from nicbus.base.reasons import Reason
from nicbus_netagent.claims.agent import Agent, netns_of
from nicbus_netagent.journal.records import ClaimRecord, DeviceRecord
from nicbus_netagent.verify.checks import Finding
from nicbus_netagent.verify.failed_checks import FailedCheck

log = logging.getLogger(__name__)

_WHILE_FAILING = Backoff(0.5, 1.0)


def positions(record: ClaimRecord) -> list[int]:
    """Of the devices that have checks."""
    asked = (device.allocation.config.verify for device in record.devices)
    return [position for position, verify in enumerate(asked) if verify and verify.checks]


async def until_reachable(agent: Agent, uid: str, wanted: Sequence[int]) -> None:
    rounds = 0
    while not await _check(agent, uid, wanted, "The pod's containers start once it is mended"):
        rounds += 1
        await asyncio.sleep(_WHILE_FAILING.pause_s(rounds))


async def keep_checking(agent: Agent, uid: str) -> None:
    tasks, interval_s = agent.tasks[uid], agent.settings.verify_interval
    if agent.store[uid].awaiting_link:
        await tasks.link_wait_over.wait()
    elif not tasks.findings:  # netagent has restarted.
        await _check_running(agent, uid)
    while interval_s > 0:
        await asyncio.sleep(interval_s * random.uniform(0.8, 1.2))  # A job's pods start together.
        await _check_running(agent, uid)


async def _check_running(agent: Agent, uid: str) -> None:
    record = agent.store[uid]
    present = [at for at in positions(record) if not record.devices[at].is_missing]
    if agent.is_alive(record):
        await _check(agent, uid, present, "The pod goes on running", confirm=True)


async def _check(
    agent: Agent, uid: str, wanted: Sequence[int], outlook: str, *, confirm: bool = False
) -> bool:
    """With `confirm`, only a second failure counts: a busy link may drop a ping."""
    record, findings = agent.store[uid], agent.tasks[uid].findings
    wanted = [at for at in wanted if at in positions(record)]
    devices = [record.devices[at] for at in wanted]
    uids = agent.store.in_sandbox(netns_of(record).sandbox.id)
    beside = [device for one in uids for device in agent.store[one].devices]
    found = await agent.kernel.verify(netns_of(record), devices, beside) if devices else []
    if confirm and any(found):
        found = await agent.kernel.verify(netns_of(record), devices, beside)
    is_news = False
    for position, device, finding in zip(wanted, devices, found, strict=True):
        message = f"{_where(agent, device)}: {finding.message}" if finding else ""
        _judge(agent, device, finding, message)
        if findings.get(position) != message:
            is_news, findings[position] = True, message
            if message:
                with context.about(device=device.name):
                    agent.emit_event(Reason.UNREACHABLE, record, f"{message}. {outlook}")
    if is_news and (confirm or any(found)):
        agent.publish_findings(agent.store[uid])
    return not any(found)


def _where(agent: Agent, device: DeviceRecord) -> str:
    cable = agent.discovery.annotations(device.device)
    port = (
        f", port {cable['dra.net/switchPort']} of switch {cable['dra.net/switch']}" if cable else ""
    )
    name = device.interface.addressed.name if device.interface else ""
    return f"{name} (device {device.name}{port})"


def _judge(agent: Agent, device: DeviceRecord, finding: Finding | None, message: str) -> None:
    checks, failed = device.allocation.class_checks, agent.failed_checks
    if finding and finding.check in checks:
        failed.put(
            device.name, FailedCheck(device.allocation, device.lease, finding.check, message)
        )
    elif not finding and (earlier := failed.by_device.get(device.name)):
        config, before = device.allocation.config, earlier.allocation.config
        is_same_check = (config.verify, config.interface.mtu) == (
            before.verify,
            before.interface.mtu,
        )
        if is_same_check and earlier.check in checks:
            failed.put(device.name, None)
