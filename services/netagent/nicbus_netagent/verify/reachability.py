"""Running an attached claim's `verify`: until it passes before the pod starts, and then seldom."""

import asyncio
import math
import random
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from nicbus.base import context
from nicbus.base.backoff import Backoff
from nicbus.base.reasons import Reason
from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import Allocation, Condition
from nicbus.bus.messages import UNREACHABLE, Unhealthy
from nicbus.config.faults import Fault
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.claims.seams import DeviceHealth, Storage
from nicbus_netagent.device import kinds
from nicbus_netagent.journal.records import ClaimRecord, DeviceRecord
from nicbus_netagent.monitor.watch import ClaimWatch
from nicbus_netagent.verify import blame, recheck
from nicbus_netagent.verify.blame import Cause
from nicbus_netagent.verify.failed_checks import FailedCheck, FailedChecks
from nicbus_netagent.verify.seams import Pinger, Taints

if TYPE_CHECKING:
    from nicbus_netagent.verify.checks import Finding

_WHILE_FAILING = Backoff(0.5, 1.0)
_PASSED = Cause("")


class Verify:
    """Implements `monitor.watch.NetworkCheck`, which documents those methods."""

    def __init__(self, agent: Agent, journal: Storage, pinger: Pinger, taints: Taints) -> None:
        self._agent, self._pinger, self._taints = agent, pinger, taints
        self._failed = FailedChecks(journal, agent.store, taints)
        # By claim uid and position: why the last check failed.
        self._causes: dict[str, dict[int, Cause]] = {}
        self._failing_since: dict[str, dict[int, float]] = {}  # Likewise, in monotonic time.
        self.on_change: Callable[[], object] = lambda: None  # A pod's check has another result.
        agent.bus.serve(claim_subjects.REPORT_CLASSES, self._failed.take_classes)

    async def run(self) -> NoReturn:
        await recheck.run(self._agent, self._pinger, self._failed, self._is_left_to_pod)

    def is_asked_for(self, allocation: Allocation) -> bool:
        verify = allocation.config.verify
        return bool(verify and verify.checks)

    def config_faults(self, device: DeviceRecord) -> Iterable[Fault]:
        if not self.is_asked_for(device.allocation):
            return ()
        from nicbus_netagent.verify import checks

        return checks.faults(device)

    def start(self, watch: ClaimWatch) -> None:
        if any(self.is_asked_for(device.allocation) for device in watch.record.devices):
            self._causes[watch.uid] = {}
            watch.start_task("network check", partial(self._keep_checking, watch))

    def stop(self, uid: str) -> None:
        self._causes.pop(uid, None)
        self._failing_since.pop(uid, None)

    def failing_since(self, uid: str, position: int) -> float:
        """Infinity for a claim's device that passes its own check, or has none."""
        return self._failing_since.get(uid, {}).get(position, math.inf)

    async def until_passed(self, watch: ClaimWatch, positions: Sequence[int]) -> None:
        rounds, outlook = 0, "The pod's containers start once it is mended"
        while not await self._check(watch, positions, outlook):
            rounds += 1
            await asyncio.sleep(_WHILE_FAILING.pause_s(rounds))

    def amend(self, record: ClaimRecord, position: int, health: DeviceHealth) -> DeviceHealth:
        cause = self._causes.get(record.claim.uid, {}).get(position)
        fault, conditions = health
        if fault and fault.reason == UNREACHABLE:
            fault = None  # The device's taint may come from another pod's check.
        if cause and cause.message and (record.awaiting_link or fault is None):
            fault = Unhealthy(UNREACHABLE, cause.message)
        if cause:
            #: @condition Reachable: The latest result of `verify`, with the reason `Verified` or
            #: `Unreachable`.
            #: @fault Unreachable (If the check is the class's): A check of `verify` failed. The
            #: taint outlives the pod. It lifts once the check passes in a pod or from the node, or
            #: the class changes.
            reason = UNREACHABLE if cause.message else "Verified"
            conditions += (Condition("Reachable", not cause.message, reason, cause.message),)
        return DeviceHealth(fault, conditions)

    def _is_left_to_pod(self, name: str) -> bool:
        """A pod decides if it has the device whole, or fails the check before it has started."""
        for record, device in self._agent.store.users_of(name):
            causes = self._causes.get(record.claim.uid, {})
            is_failing = causes.get(record.devices.index(device), _PASSED).taints
            if not kinds.of(device).shares_host_device or (record.awaiting_link and is_failing):
                return True
        return False

    async def _keep_checking(self, watch: ClaimWatch) -> None:
        interval_s = self._agent.settings.verify_interval
        if watch.record.awaiting_link:
            await watch.link_wait_over.wait()
        elif not self._causes[watch.uid]:  # netagent has restarted.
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
        causes, has_changed = self._causes[watch.uid], False
        failing_since = self._failing_since.setdefault(watch.uid, {})
        for position, device, finding in zip(positions, devices, findings, strict=True):
            earlier = causes.get(position)
            causes[position] = cause = await self._judge(watch, device, finding)
            if earlier is None or earlier.message != cause.message:
                has_changed = True
                since = min(self.failing_since(watch.uid, position), time.monotonic())
                failing_since[position] = since if cause.message else math.inf
                self.on_change()
                if cause.message:
                    with context.about(device=device.name):
                        watch.emit_event(Reason.UNREACHABLE, f"{cause.message}. {outlook}")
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

    async def _judge(
        self, watch: ClaimWatch, device: DeviceRecord, finding: "Finding | None"
    ) -> Cause:
        """Taint the device or lift its taint, as the finding calls for."""
        if finding is None:
            self._lift_if_same_check(device.allocation)
            return _PASSED
        cause = await blame.find_cause(watch, self._pinger, self._failed, device, finding)
        message = f"{self._place_of(device)}: {cause.message}"
        # The class may have changed while the cause was looked for.
        if cause.taints and not self._failed.is_outdated(watch.uid, device.allocation):
            failed = FailedCheck(device.allocation, device.lease, finding.check, message)
            self._failed.put(device.name, failed)
        return cause._replace(message=message)

    def _lift_if_same_check(self, passed: Allocation) -> None:
        failed = self._failed.by_device.get(passed.device)
        if failed is None or failed.check not in passed.class_checks:
            return
        now, then = passed.config, failed.allocation.config
        is_same_config = (now.verify, now.interface.mtu) == (then.verify, then.interface.mtu)
        # Another class may have another gateway, or another VLAN.
        if is_same_config and self._failed.has_failed(passed, failed.check):
            self._failed.put(passed.device, None)
