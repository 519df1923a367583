"""Comparing each child's place on its parent with the journal, and putting it right.

What nicbus set up on the node is repaired, with an Event. What the operator did to the parent, or
the workload to its own link, is left alone.
"""

import asyncio

from msgspec.structs import replace

from nicbus.base import context
from nicbus.base.backoff import Backoff
from nicbus.base.reasons import Reason
from nicbus.bus.messages import Device, Unhealthy
from nicbus_netagent.device import kinds
from nicbus_netagent.device.outcome import Repair
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.monitor import neighbours, reattach
from nicbus_netagent.monitor.watch import ClaimWatch

_AFTER_START_S = 1.0  # What a pod's start does not need comes after it.
# After each round in a row that had work: another program may be undoing each repair.
_REST = Backoff(0.2, 5.0)
# A first failure is mostly a link that changed between its reading and its repair.
_TRIES_BEFORE_FAULT = 2


def parent_is_replaced(device: DeviceRecord, parent: Device | None) -> bool:
    """Whether a child's parent has gone, or is another link than the child was made on."""
    made_on = device.snapshot.link
    if not kinds.of(device).shares_host_device or made_on is None:
        return False
    return parent is None or parent.if_index != made_on.index


async def keep_comparing(watch: ClaimWatch) -> None:
    await asyncio.sleep(_AFTER_START_S)
    busy_rounds = 0
    while True:
        await watch.compare_again.wait()
        has_worked = await compare(watch, tries=busy_rounds + 1)
        busy_rounds = busy_rounds + 1 if has_worked else 0
        if busy_rounds:
            await asyncio.sleep(_REST.pause_s(busy_rounds))


async def compare(watch: ClaimWatch, *, tries: int = 1) -> bool:
    """True if a repair was made or tried, whose result is then looked at in turn."""
    watch.compare_again.clear()
    async with watch.agent.claim_locks.hold(watch.uid):
        has_worked = [
            await _compare_child(watch, position, tries)
            for position, device in enumerate(watch.record.devices)
            if kinds.of(device).shares_host_device
        ]
    if any(has_worked):
        watch.compare_again.set()
    return any(has_worked)


async def _compare_child(watch: ClaimWatch, position: int, tries: int) -> bool:
    device = watch.record.devices[position]
    if not watch.agent.is_alive(watch.record):
        return False
    with context.about(device=device.name):
        if device.is_missing:
            watch.place_faults.pop(position, None)  # It is made anew, and then looked at.
            return False
        try:
            repair = await _repair(watch, position)
        except OSError as error:
            if tries >= _TRIES_BEFORE_FAULT:
                message = f"nicbus can't put its link right, and keeps trying: {error.strerror}"
                #: @fault RepairFailed (No): nicbus could not put a child right, and keeps trying.
                _set_fault(watch, position, Unhealthy("RepairFailed", message))
            return True
        await _report(watch, position, repair)
    return bool(repair.done)


async def _repair(watch: ClaimWatch, position: int) -> Repair:
    device = watch.record.devices[position]
    assert device.interface is not None
    changed_to = watch.parent_mtus.pop(position, set())
    parent_mtus = changed_to | {device.interface.held_mtu} - {0}
    try:
        return await asyncio.to_thread(watch.kernel.children.repair, watch.pod, device, parent_mtus)
    except OSError:
        watch.parent_mtus.setdefault(position, set()).update(changed_to)
        raise


async def _report(watch: ClaimWatch, position: int, repair: Repair) -> None:
    device = watch.record.devices[position]
    if device.is_missing:  # The health watch has marked it meanwhile.
        return
    if repair.why_remake:
        reattach.mark_lost(watch, position, repair.why_remake)
        reattach.start(watch, position)
        return
    if device.interface and device.interface.held_mtu != repair.held_mtu:
        interface = replace(device.interface, held_mtu=repair.held_mtu)
        record = watch.record.with_devices([position], interface=interface)
        watch.agent.store.transition(record, required=False)
    _set_fault(watch, position, repair.fault)
    if repair.done:
        message = f"device {device.name} was changed on the node, so nicbus "
        watch.emit_event(Reason.REPAIRED, message + ", and ".join(repair.done))
        await neighbours.announce(watch)


def _set_fault(watch: ClaimWatch, position: int, fault: Unhealthy | None) -> None:
    if fault == watch.place_faults.get(position):
        return
    if fault:
        watch.place_faults[position] = fault
        name = watch.record.devices[position].name
        watch.emit_event(Reason.UNHEALTHY, f"device {name} is unhealthy: {fault.message}")
    else:
        del watch.place_faults[position]
    watch.agent.publish_attachment(watch.record)
