"""An attached claim's addresses: those that its links really have, and who else has them."""

import asyncio

from msgspec.structs import replace

from nicbus.base import context
from nicbus.base.reasons import Reason
from nicbus_netagent.device import kinds
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.monitor.watch import ClaimWatch

_MOST_UNASKED = 16  # As many as a claim's status lists.
_AFTER_START_S = 1.0


def _has_addresses(device: DeviceRecord) -> bool:
    is_there = kinds.of(device).has_link and not device.is_missing
    return is_there and not device.allocation.is_further_port


async def update(watch: ClaimWatch) -> bool:
    """Note what a router or the workload has added or removed. True if anything has changed."""
    agent = watch.agent
    addressed = {
        position: device
        for position, device in enumerate(watch.record.devices)
        if _has_addresses(device)
    }
    try:
        readings = await asyncio.to_thread(
            watch.kernel.links.addresses_in_pod, watch.pod, list(addressed.values())
        )
    except OSError:  # A link has just gone, which is another event.
        return False
    record = earlier = agent.store.get(watch.uid)
    if record is None or not record.attached:
        return False
    for (position, device), on_link in zip(addressed.items(), readings, strict=True):
        interface = record.devices[position].interface
        if interface is None or interface != device.interface:
            continue  # Whoever changed it has caused another event.
        kept = (cidr for cidr in interface.ips if cidr in on_link)
        unasked = sorted(set(on_link).difference(interface.ips))[:_MOST_UNASKED]
        present = (*kept, *unasked)
        seen_ips = None if present == interface.ips else present
        added_ips = tuple(cidr for cidr in unasked if not on_link[cidr])
        if (seen_ips, added_ips) != (interface.seen_ips, interface.added_ips):
            interface = replace(interface, seen_ips=seen_ips, added_ips=added_ips)
            record = record.with_devices([position], interface=interface)
    if record is not earlier:
        agent.store.transition(record, required=False)
        agent.publish_attachment(record)
    return record is not earlier


def unlocked(device: DeviceRecord) -> tuple[str, ...]:
    """The device's fixed addresses, which no lock keeps from a pod on another node."""
    config = device.allocation.config
    is_pooled = config.ipam and config.ipam.ranges
    if is_pooled or device.allocation.allows_duplicates or not _has_addresses(device):
        return ()
    return config.interface.addresses


async def report_duplicates(watch: ClaimWatch) -> None:
    """Tell a running pod that another host has its address.

    Prepare's probe misses a pod that starts at the same moment, and any host while the link has no
    carrier.
    """
    await watch.until_link_wait_over()
    await asyncio.sleep(_AFTER_START_S)
    for device in filter(unlocked, watch.record.devices):
        if not watch.agent.is_alive(watch.record):
            return
        owners = await watch.kernel.wire.find_duplicates(watch.pod, device, unlocked(device))
        if taken := ", ".join(f"{mac} also answers for {ip}" for ip, mac in owners.items()):
            message = (
                f"on the network of device {device.name}, {taken}, so traffic may go to either. "
                "Give one of them another address"
            )
            with context.about(device=device.name):
                watch.emit_event(Reason.DUPLICATE_ADDRESS, message)
