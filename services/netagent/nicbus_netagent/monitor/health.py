"""Reading the health of an attached claim's devices, at each event and at each reconcile."""

import asyncio
import logging

from nicbus.base.tasks import wait_until_set
from nicbus.bus.messages import Unhealthy
from nicbus_netagent.device import kinds
from nicbus_netagent.device.kinds.protocol import MISSING, SET_DOWN
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.monitor import addresses, placement, reattach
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
    set_down = {position for position, fault in enumerate(faults) if fault == SET_DOWN}
    for position, fault in enumerate(faults):
        _judge(watch, position, before.devices[position], None if fault == SET_DOWN else fault)
    set_down = {position for position in set_down if not before.devices[position].is_missing}
    if set_down != watch.set_down:
        watch.set_down = set_down
        watch.agent.publish_attachment(watch.record)
    watch.compare_again.set()


def _judge(
    watch: ClaimWatch, position: int, as_read: DeviceRecord, fault: Unhealthy | None
) -> None:
    """Act on a reading, which was taken when the device's record was `as_read`."""
    device, discovery = watch.record.devices[position], watch.agent.discovery
    was_lost = bool(device.interface and device.interface.lost)
    if was_lost or as_read.is_missing != device.is_missing:
        fault = MISSING if was_lost else None  # The reading may be from the middle of a move.
    elif placement.parent_is_replaced(device, discovery.last_seen(device.name)):
        fault = MISSING
        reattach.mark_lost(watch, position, "the link that it was made on has gone from the node")
    elif fault == MISSING:
        reattach.mark_lost(watch, position, "its interface has gone from the pod")
    # Discovery judges a child's parent, on the host.
    if not kinds.of(device).shares_host_device:
        discovery.observe(device.name, fault)
    if fault == MISSING:
        reattach.start(watch, position)
