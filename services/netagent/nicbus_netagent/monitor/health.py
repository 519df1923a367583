"""Reading the health of an attached claim's devices, at each event in its pod's namespace."""

import asyncio
import logging
from functools import partial

from msgspec.structs import replace

from nicbus.base import context
from nicbus.base.reasons import Reason
from nicbus.base.tasks import wait_until_set
from nicbus.bus.messages import Unhealthy
from nicbus_netagent.device import kinds
from nicbus_netagent.device.kinds.protocol import MISSING
from nicbus_netagent.journal.records import PodInterface
from nicbus_netagent.monitor import addresses, reattach
from nicbus_netagent.monitor.watch import ClaimWatch

log = logging.getLogger(__name__)

_AFTER_REPLY_S = 0.02  # For the runtime's answer to be on its way.
_RDMA_POLL_S = 2.0  # Older kernels send no event for a port's state.
_LEAST_GAP_S = 0.2  # Between looks, however fast a workload changes its links.
_LEAST_GAP_AT_A_LOSS_S = 0.005
_AFTER_NEW_ADDRESSES_S = 2.0  # New addresses cost a write of the claim's status.


async def keep_looking(watch: ClaimWatch) -> None:
    changed, link_went = watch.look_again, asyncio.Event()

    def on_change(a_link_went: bool) -> None:
        changed.set()
        if a_link_went:
            link_went.set()

    await asyncio.sleep(_AFTER_REPLY_S)
    is_polled = any(
        device.snapshot.rdma and not kinds.of(device).shares_host_device
        for device in watch.record.devices
    )
    with watch.kernel.links.follow_links(watch.pod, on_change):
        while True:
            changed.clear()
            link_went.clear()
            await _look(watch)
            has_new_addresses = watch.agent.is_alive(watch.record) and await addresses.update(watch)
            await (wait_until_set(changed, _RDMA_POLL_S) if is_polled else changed.wait())
            await asyncio.sleep(_LEAST_GAP_AT_A_LOSS_S)
            gap_s = _AFTER_NEW_ADDRESSES_S if has_new_addresses else _LEAST_GAP_S
            await wait_until_set(link_went, gap_s)


async def look_if_readable(watch: ClaimWatch) -> None:
    try:
        await _look(watch)
    except OSError as error:
        log.warning("can't read the health of the pod's devices: %s", error)


async def _look(watch: ClaimWatch) -> None:
    """Takes no lock, so that a loss is reported whatever else is being done for the claim."""
    before = watch.record
    faults = await asyncio.to_thread(watch.kernel.links.faults, watch.pod, before.devices)
    if watch.is_closed:
        return
    for position, fault in enumerate(faults):
        device = watch.record.devices[position]
        was_lost = bool(device.interface and device.interface.lost)
        if was_lost or before.devices[position].is_missing != device.is_missing:
            fault = MISSING if was_lost else None  # The reading may be from the middle of a move.
        elif fault == MISSING:
            mark_lost(watch, position)
        # Discovery judges a child's parent, on the host.
        if not kinds.of(device).shares_host_device:
            watch.agent.discovery.observe(device.name, fault)
        if fault == MISSING:
            start_reattach(watch, position)


def mark_lost(watch: ClaimWatch, position: int) -> None:
    """Hold back the pod's new containers until the device is whole again."""
    device = watch.record.devices[position]
    interface = replace(device.interface or PodInterface(), lost=True)
    record = watch.record.with_devices([position], interface=interface)
    watch.agent.store.transition(record, required=False)
    watch.agent.publish_attachment(record)
    if kinds.of(device).shares_host_device:
        with context.about(device=device.name):
            watch.emit_event(Reason.UNHEALTHY, in_words(device.name, MISSING))


def start_reattach(watch: ClaimWatch, position: int) -> None:
    watch.start_task(f"reattach of device {position}", partial(reattach.run, watch, position))


def in_words(name: str, fault: Unhealthy) -> str:
    """The message of the Event for a device's fault."""
    message = f"device {name} is unhealthy: {fault.message}"
    if fault == MISSING:
        message += ". New containers wait, and it is attached again once it is back on the node"
    return message
