"""Running an attached claim's `verify`: until it passes before the pod starts, and then seldom."""

import asyncio
import random
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NoReturn

from nicbus.base import context
from nicbus.base.backoff import Backoff
from nicbus.base.reasons import Reason
from nicbus.bus.messages import Allocation, Condition, Unhealthy
from nicbus.config.faults import Fault
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.claims.seams import DeviceHealth, Storage
from nicbus_netagent.journal.records import ClaimRecord, DeviceRecord
from nicbus_netagent.monitor.watch import ClaimWatch
from nicbus_netagent.verify import checks, recheck
from nicbus_netagent.verify.checks import Finding
from nicbus_netagent.verify.failed_checks import UNREACHABLE, FailedCheck, FailedChecks
from nicbus_netagent.verify.seams import Pinger, Taints

_WHILE_FAILING = Backoff(0.5, 1.0)


class Verify:
    """Implements `monitor.watch.NetworkCheck`, which documents those methods."""

    def __init__(self, agent: Agent, journal: Storage, pinger: Pinger, taints: Taints) -> None:
        self._agent, self._pinger, self._taints = agent, pinger, taints
        self._failed = FailedChecks(journal, taints)
        # By claim uid and position: why the last check failed. Empty for a check that passed.
        self._findings: dict[str, dict[int, str]] = {}

    async def run(self) -> NoReturn:
        await recheck.run(self._agent, self._pinger, self._failed)

    def is_asked_for(self, allocation: Allocation) -> bool:
        verify = allocation.config.verify
        return bool(verify and verify.checks)

    def config_faults(self, device: DeviceRecord) -> Iterable[Fault]:
        return checks.faults(device)

    def start(self, watch: ClaimWatch) -> None:
        if any(self.is_asked_for(device.allocation) for device in watch.record.devices):
            self._findings[watch.uid] = {}
            watch.start_task("network check", partial(self._keep_checking, watch))

    def stop(self, uid: str) -> None:
        self._findings.pop(uid, None)

    async def until_passed(self, watch: ClaimWatch, positions: Sequence[int]) -> None:
        rounds, outlook = 0, "The pod's containers start once it is mended"
        while not await self._check(watch, positions, outlook):
            rounds += 1
            await asyncio.sleep(_WHILE_FAILING.pause_s(rounds))

    def amend(self, record: ClaimRecord, position: int, health: DeviceHealth) -> DeviceHealth:
        finding = self._findings.get(record.claim.uid, {}).get(position)
        fault, conditions = health
        is_tainted = fault and fault.reason == UNREACHABLE
        if finding and (record.awaiting_link or is_tainted):
            fault = Unhealthy(UNREACHABLE, finding)
        elif is_tainted:
            fault = None  # Another pod's check found it.
        if finding is not None:
            reason = UNREACHABLE if finding else "Verified"
            conditions += (Condition("Reachable", not finding, reason, finding),)
        return DeviceHealth(fault, conditions)

    async def _keep_checking(self, watch: ClaimWatch) -> None:
        interval_s = self._agent.settings.verify_interval
        if watch.record.awaiting_link:
            await watch.link_wait_over.wait()
        elif not self._findings[watch.uid]:  # netagent has restarted.
            await self._check_running_pod(watch)
        while interval_s > 0:
            # A job's pods start together, and should not all ping together.
            await asyncio.sleep(interval_s * random.uniform(0.8, 1.2))
            await self._check_running_pod(watch)

    async def _check_running_pod(self, watch: ClaimWatch) -> None:
        positions = [
            position
            for position, device in enumerate(watch.record.devices)
            if self.is_asked_for(device.allocation) and not device.is_missing
        ]
        if positions and self._agent.is_alive(watch.record):
            await self._check(watch, positions, "The pod goes on running", confirm=True)

    async def _check(
        self, watch: ClaimWatch, positions: Sequence[int], outlook: str, *, confirm: bool = False
    ) -> bool:
        """With `confirm`, only a second failure counts: a busy link may drop a ping."""
        devices = [watch.record.devices[position] for position in positions]
        beside = self._agent.store.devices_in(watch.pod.sandbox.id)
        findings = await self._pinger.verify(watch.pod, devices, beside)
        if confirm and any(findings):
            findings = await self._pinger.verify(watch.pod, devices, beside)
        known, has_changed = self._findings[watch.uid], False
        for position, device, finding in zip(positions, devices, findings, strict=True):
            message = f"{self._place_of(device)}: {finding.message}" if finding else ""
            self._judge(device, finding, message)
            if known.get(position) != message:
                has_changed, known[position] = True, message
                if message:
                    with context.about(device=device.name):
                        watch.emit_event(Reason.UNREACHABLE, f"{message}. {outlook}")
        if has_changed and (confirm or any(findings)):
            self._agent.publish_conditions(watch.record)
        return not any(findings)

    def _place_of(self, device: DeviceRecord) -> str:
        """The interface, the device and its switch port, in words."""
        port = ""
        if cable := self._taints.annotations(device.device):
            port = f", port {cable['dra.net/switchPort']} of switch {cable['dra.net/switch']}"
        name = device.interface.addressed.name if device.interface else ""
        return f"{name} (device {device.name}{port})"

    def _judge(self, device: DeviceRecord, finding: Finding | None, message: str) -> None:
        allocation, failed = device.allocation, self._failed
        if finding and finding.check in allocation.class_checks:
            failed.put(device.name, FailedCheck(allocation, device.lease, finding.check, message))
        elif not finding and (earlier := failed.by_device.get(device.name)):
            now, then = allocation.config, earlier.allocation.config
            is_same_check = (now.verify, now.interface.mtu) == (then.verify, then.interface.mtu)
            if is_same_check and earlier.check in allocation.class_checks:
                failed.put(device.name, None)
