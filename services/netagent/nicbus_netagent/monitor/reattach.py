"""Waiting for a device that has gone from a live sandbox, and attaching it again."""

import asyncio
import time
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from nicbus.base import context
from nicbus.base.backoff import Backoff
from nicbus.base.reasons import Reason
from nicbus.bus.messages import Device, Refused
from nicbus_netagent.claims import lost_device
from nicbus_netagent.claims.seams import Devices
from nicbus_netagent.device import kinds
from nicbus_netagent.journal.records import PodInterface
from nicbus_netagent.monitor import leases, link_wait, neighbours
from nicbus_netagent.monitor.watch import ClaimWatch

# A link that returns must stay the same for this long, as whatever made it may be setting it up.
_SETTLE_S = 0.5
_RETRY = Backoff(1.0, 30.0)

OUTLOOK = "New containers wait until it is attached again, as soon as the node has the device"


class _HostState(NamedTuple):
    device: Device | None
    is_set_down: bool

    @classmethod
    def of(cls, discovery: Devices, name: str) -> "_HostState":
        return cls(discovery.last_seen(name), discovery.is_set_down(name))


def mark_lost(watch: ClaimWatch, position: int, why: str) -> None:
    """Hold back the pod's new containers until the device is whole again."""
    device = watch.record.devices[position]
    interface = replace(device.interface or PodInterface(), lost=True)
    record = watch.record.with_devices([position], interface=interface)
    watch.agent.store.transition(record, required=False)
    watch.agent.publish_attachment(record)
    if kinds.of(device).shares_host_device:  # Any other's Event comes with its taint.
        message = f"device {device.name} is unhealthy: {why}. {OUTLOOK}"
        with context.about(device=device.name):
            watch.emit_event(Reason.UNHEALTHY, message)


def start(watch: ClaimWatch, position: int) -> None:
    watch.start_task(f"reattach of device {position}", partial(run, watch, position))


async def run(watch: ClaimWatch, position: int) -> None:
    """Return once the device is whole in the pod again, or the sandbox has ended."""
    agent, name = watch.agent, watch.record.devices[position].name
    on_host = _HostState(None, is_set_down=False)
    failures, retry_at, last_error = 0, 0.0, ""
    with context.about(device=name):
        async with agent.claim_locks.hold(watch.uid):
            leases.stop(watch, position)
        while True:
            earlier, on_host = on_host, _HostState.of(agent.discovery, name)
            if not agent.is_alive(watch.record):
                return
            if on_host != earlier:
                failures, retry_at = 0, 0.0
            elif time.monotonic() >= retry_at and await _is_within_reach(watch, position, on_host):
                try:
                    if await _attach_again(watch, position):
                        return
                except Refused as refusal:
                    failures += 1
                    retry_at = time.monotonic() + _RETRY.pause_s(failures)
                    if str(refusal) != last_error:
                        message = f"can't attach {name} again, and will keep trying: {refusal}"
                        watch.emit_event(Reason.ATTACH_FAILED, message)
                    last_error = str(refusal)
            await asyncio.sleep(_SETTLE_S)


async def _is_within_reach(watch: ClaimWatch, position: int, on_host: _HostState) -> bool:
    """A child needs its parent. A whole device may also have been moved back into the pod."""
    if on_host.device or kinds.of(watch.record.devices[position]).shares_host_device:
        return on_host.device is not None
    return await lost_device.is_in_pod(watch.agent, watch.uid, position)


async def _attach_again(watch: ClaimWatch, position: int) -> bool:
    """False if the device went again meanwhile. Raises Refused."""
    agent, uid = watch.agent, watch.uid
    async with agent.claim_locks.hold(uid):
        leases.stop(watch, position)
        await lost_device.put_in(agent, uid, position, healthy=True)
        leases.start(watch, position)  # Running containers use the lease during the wait.
    device = watch.record.devices[position]
    lacking = await link_wait.until_usable(watch, position)
    await link_wait.read_gid_indexes(watch, [position])
    async with agent.claim_locks.hold(uid):
        if not await lost_device.is_in_pod(agent, uid, position):
            return False
        await lost_device.mark_present(agent, uid, position)
        if watch.record.devices[position].is_missing:
            return False
        agent.discovery.observe(device.name, None)
        watch.place_faults.pop(position, None)
        neighbours.hear_switches(watch)
        watch.start_task("announcement", partial(neighbours.announce, watch))
    agent.publish_attachment(watch.record)
    assert device.interface is not None
    message = f"device {device.name} is back, and attached again as {device.interface.name}"
    watch.emit_event(Reason.REATTACHED, f"{message}, though {lacking}" if lacking else message)
    # The health watch ignored the device until now, and has no event for its present state.
    watch.look_again.set()
    return True
