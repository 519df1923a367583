"""The monitor as the claim logic and discovery see it. It starts each attached claim's tasks."""

import asyncio
import logging
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NoReturn

from msgspec.structs import replace

from nicbus.base import context
from nicbus.base.reasons import Reason
from nicbus.base.tasks import until_next_s
from nicbus.bus.claim_messages import Allocation
from nicbus.bus.messages import Unhealthy
from nicbus.config.faults import Fault
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.claims.netns import netns_of
from nicbus_netagent.claims.seams import DeviceHealth
from nicbus_netagent.device import kinds
from nicbus_netagent.device.kinds.protocol import MISSING, SET_DOWN
from nicbus_netagent.discovery import names
from nicbus_netagent.discovery.health import is_reading
from nicbus_netagent.journal.records import ClaimRecord, DeviceRecord
from nicbus_netagent.monitor import (
    addresses,
    health,
    idle,
    leases,
    link_wait,
    neighbours,
    placement,
    reattach,
)
from nicbus_netagent.monitor.seams import PodKernel
from nicbus_netagent.monitor.watch import ClaimWatch, NetworkCheck

log = logging.getLogger(__name__)

_BETWEEN_CLAIMS_S = 0.01  # So that a reconcile takes no thread from a pod's start.


class ClaimMonitor:
    """Implements `claims.seams.Monitoring`, which documents those methods."""

    def __init__(self, agent: Agent, kernel: PodKernel, checks: Sequence[NetworkCheck]) -> None:
        self._agent, self._kernel, self._checks = agent, kernel, checks
        self._watches: dict[str, ClaimWatch] = {}  # By claim uid.
        self._verdicts: dict[str, Unhealthy] = {}  # Discovery's, by device name.

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as group:
            group.create_task(idle.watch(self._agent), name="idle devices")
            group.create_task(self._keep_reconciling(), name="attached claims")
            for check in self._checks:
                group.create_task(check.run(), name=type(check).__name__)
        raise AssertionError("these tasks do not return")

    def _has_checks(self, allocation: Allocation) -> bool:
        return any(check.is_asked_for(allocation) for check in self._checks)

    def config_faults(self, device: DeviceRecord) -> list[Fault]:
        return [fault for check in self._checks for fault in check.config_faults(device)]

    def must_wait(self, record: ClaimRecord) -> bool:
        devices = record.devices
        return bool(
            link_wait.dead_parents(self._agent, devices)
            or any(self._has_checks(device.allocation) for device in devices)
            or any(map(link_wait.needs_gid_index, devices))
            or self._kernel.links.not_ready(netns_of(record), devices)
        )

    def start(self, uid: str) -> None:
        if uid in self._watches:
            return
        watch = self._watches[uid] = ClaimWatch(self._agent, self._kernel, self._checks, uid)
        if watch.record.awaiting_link:
            watch.start_task("link wait", partial(_complete_attach, watch))
        watch.start_task("health watch", partial(health.keep_looking, watch))
        watch.start_task("announcement", partial(neighbours.announce_after_start, watch))
        if any(kinds.of(device).shares_host_device for device in watch.record.devices):
            watch.start_task("comparison", partial(placement.keep_comparing, watch))
        neighbours.hear_switches(watch)
        if any(map(addresses.unlocked, watch.record.devices)):
            watch.start_task("duplicate check", partial(addresses.report_duplicates, watch))
        for check in self._checks:
            check.start(watch)
        for position, device in enumerate(watch.record.devices):
            if not device.is_missing:
                leases.start(watch, position)

    async def resume(self, uid: str) -> None:
        self.start(uid)
        await self.refresh(uid)
        await placement.compare(self._watches[uid])

    def stop(self, uid: str) -> None:
        if watch := self._watches.pop(uid, None):
            watch.close()
            for check in self._checks:
                check.stop(uid)

    def is_watching(self, uid: str) -> bool:
        return uid in self._watches

    def link_wait_over(self, uid: str) -> asyncio.Event:
        return self._watches[uid].link_wait_over

    async def refresh(self, uid: str) -> None:
        await health.look_if_readable(self._watches[uid])

    async def read_faults(self, record: ClaimRecord) -> list[Unhealthy | None]:
        faults = await asyncio.to_thread(
            self._kernel.links.faults, netns_of(record), record.devices
        )
        return [None if fault == SET_DOWN else fault for fault in faults]

    def health_of(self, record: ClaimRecord, position: int) -> DeviceHealth:
        fault = self._verdicts.get(record.devices[position].name)
        if (
            record.attached
            and not is_reading(fault)
            and (watch := self._watches.get(record.claim.uid))
        ):
            fault = watch.own_fault(position) or fault
        device_health = DeviceHealth(fault)
        if record.attached:
            for check in self._checks:
                device_health = check.amend(record, position, device_health)
        return device_health

    def health_changed(self, name: str, fault: Unhealthy | None) -> None:
        """Take in discovery's verdict on a device, once damped."""
        if fault:
            self._verdicts[name] = fault
        else:
            self._verdicts.pop(name, None)
        users = {record.claim.uid: record for record, _ in self._agent.store.users_of(name)}
        for record in users.values():
            if record.attached or record.prepared:
                self._agent.publish_attachment(record)
        with context.about(device=name):
            self._report(name, fault, [record for record in users.values() if record.attached])

    def host_changed(self, changed: Collection[str], mtus: Mapping[str, Collection[int]]) -> None:
        """Take in the names of the devices and made links that have changed on the host.

        `mtus` has, by a parent's name, each MTU that it was changed to, however briefly.
        """
        for watch in self._watches.values():
            for position, device in enumerate(watch.record.devices):
                if (kind := kinds.of(device)).shares_host_device:
                    if device.name in mtus:
                        watch.parent_mtus.setdefault(position, set()).update(mtus[device.name])
                    related = [device.name, *map(names.of_link, kind.made_on_host(device))]
                    if any(name in changed or name in mtus for name in related):
                        watch.look_again.set()

    async def _keep_reconciling(self) -> NoReturn:
        """Some changes have no event, and events can be lost."""
        while True:
            await asyncio.sleep(until_next_s(self._agent.settings.reconcile_interval))
            for watch in list(self._watches.values()):
                watch.look_again.set()
                await asyncio.sleep(_BETWEEN_CLAIMS_S)

    def _report(self, name: str, fault: Unhealthy | None, attached: list[ClaimRecord]) -> None:
        if fault is None:
            log.info("the device is healthy again")
        # A failed restore and a failed check have Events of their own.
        elif is_reading(fault) or fault.reason == MISSING.reason:
            message = f"device {name} is unhealthy: {fault.message}"
            if fault == MISSING:
                message += f". {reattach.OUTLOOK}"
            for record in attached:
                self._agent.emit_event(Reason.UNHEALTHY, record, message)
            if not attached:
                self._agent.failures.on_node(Reason.UNHEALTHY, message)


async def _complete_attach(watch: ClaimWatch) -> None:
    """End an attach that waits for its links."""
    agent = watch.agent
    if lacking := await link_wait.until_usable(watch):
        watch.emit_event(Reason.NOT_READY, f"the pod starts, though {lacking}")
    await link_wait.read_gid_indexes(watch, range(len(watch.record.devices)))
    await health.look_if_readable(watch)
    async with agent.claim_locks.hold(watch.uid):
        # After a crash the wait is only made again, so nothing waits for this write.
        agent.store.transition(replace(watch.record, awaiting_link=False), required=False)
        watch.link_wait_over.set()
        agent.publish_attachment(watch.record)
