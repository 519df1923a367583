"""Whose fault a failed check is. Only a fault of the device's network may taint the device.

A running container can make any check in its own pod fail. So its failure counts against a parent,
which other pods use, only if the same check fails from the host too.
"""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, NamedTuple

from nicbus.base.tasks import spawn
from nicbus_netagent.device import kinds
from nicbus_netagent.device.kinds.protocol import SET_DOWN
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.monitor.watch import ClaimWatch
from nicbus_netagent.verify import host_check
from nicbus_netagent.verify.failed_checks import FailedCheck, FailedChecks
from nicbus_netagent.verify.seams import Pinger

if TYPE_CHECKING:
    from nicbus_netagent.verify.checks import Finding


class Cause(NamedTuple):
    message: str
    taints: bool = False


async def find_cause(
    watch: ClaimWatch, pinger: Pinger, failed: FailedChecks, device: DeviceRecord, finding: Finding
) -> Cause:
    """Raises OSError."""
    allocation, is_child = device.allocation, kinds.of(device).shares_host_device
    may_have_run = not watch.record.awaiting_link
    if is_child and watch.agent.discovery.is_set_down(device.name):
        return Cause("its parent is down on the node")
    if may_have_run and (doing := await _pods_own_doing(watch, device)):
        return Cause(doing)
    if finding.check not in allocation.class_checks:
        return Cause(finding.message)
    if failed.is_outdated(watch.uid, allocation):
        advice = ". Its DeviceClass has changed since, which reaches only a claim that is made anew"
        return Cause(finding.message + (advice if allocation.class_digest else ""))
    if not (may_have_run and is_child):
        return Cause(finding.message, taints=True)
    if failed.has_failed(allocation, finding.check):
        return Cause(finding.message)  # The host's checks decide when that taint lifts.
    return await _ask_the_host(watch, pinger, device, finding)


async def _pods_own_doing(watch: ClaimWatch, device: DeviceRecord) -> str:
    links = watch.kernel.links
    if SET_DOWN in await asyncio.to_thread(links.faults, watch.pod, [device]):
        return SET_DOWN.message
    (present,) = await asyncio.to_thread(links.addresses_in_pod, watch.pod, [device])
    given = device.interface.ips if device.interface else ()
    removed = [cidr for cidr in given if cidr not in present]
    return f"the pod no longer has its address {removed[0]}" if removed else ""


async def _ask_the_host(
    watch: ClaimWatch, pinger: Pinger, device: DeviceRecord, finding: Finding
) -> Cause:
    failed = FailedCheck(device.allocation, device.lease, finding.check, finding.message)
    # The check changes links, so the end of the pod must not cut it short.
    checking = spawn(host_check.passes(watch.agent, pinger, failed), "check from the host")
    result = await asyncio.shield(checking)
    if result is True:
        return Cause(
            f"verify.{finding.check} fails in the pod, and passes from the node: look at what the "
            "pod has changed, and at the gateway's filters"
        )
    return Cause(finding.message, taints=result is False)
