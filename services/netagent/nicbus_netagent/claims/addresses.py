"""An attached claim's addresses: those that its links really have, and who else has them."""

import asyncio

from msgspec.structs import replace

from nicbus.base import context
from nicbus.base.reasons import Reason
from nicbus_netagent.claims.agent import Agent, netns_of
from nicbus_netagent.device import kinds
from nicbus_netagent.journal.records import DeviceRecord

_MOST_UNASKED = 16  # As many as a claim's status lists.
_AFTER_START_S = 1.0


def _has_addresses(device: DeviceRecord) -> bool:
    is_there = kinds.of(device).has_link and not device.is_missing
    return is_there and not device.allocation.is_further_port


async def follow(agent: Agent, uid: str) -> bool:
    """Note what a router or the workload has added or removed. True if that is news."""
    before = agent.store[uid]
    present = {at: one for at, one in enumerate(before.devices) if _has_addresses(one)}
    devices = list(present.values())
    try:
        found = await asyncio.to_thread(agent.kernel.addresses_in_pod, netns_of(before), devices)
    except OSError:  # A link has just gone, which is another event.
        return False
    record = earlier = agent.store.get(uid)
    if record is None or not record.attached:
        return False
    for (position, device), own in zip(present.items(), map(set, found), strict=True):
        interface = record.devices[position].interface
        if interface is None or interface != device.interface:
            continue  # Whoever changed it has caused another event.
        kept = (cidr for cidr in interface.ips if cidr in own)
        seen = (*kept, *sorted(own.difference(interface.ips))[:_MOST_UNASKED])
        if (seen_ips := None if seen == interface.ips else seen) != interface.seen_ips:
            record = record.with_devices(
                [position], interface=replace(interface, seen_ips=seen_ips)
            )
    if record is not earlier:
        agent.store.transition(record, required=False)
        agent.publish_attachment(record)
    return record is not earlier


def fixed(device: DeviceRecord) -> tuple[str, ...]:
    """The addresses that no lock keeps from a pod on another node."""
    config = device.allocation.config
    is_pooled = config.ipam and config.ipam.ranges
    if is_pooled or device.allocation.allows_duplicates or not _has_addresses(device):
        return ()
    return config.interface.addresses


async def report_duplicates(agent: Agent, uid: str) -> None:
    """Prepare's probe misses a pod that starts at the same moment, and all while the link has no
    carrier. The pod runs by now, so it is only told."""
    if agent.store[uid].awaiting_link:
        await agent.tasks[uid].link_wait_over.wait()
    await asyncio.sleep(_AFTER_START_S)
    await agent.discovery.gate.wait()
    record = agent.store[uid]
    for device in filter(fixed, record.devices):
        if not agent.is_alive(record):
            return
        owners = await agent.kernel.find_duplicates(netns_of(record), device, fixed(device))
        if taken := ", ".join(f"{mac} also answers for {ip}" for ip, mac in owners.items()):
            message = (
                f"on the network of device {device.name}, {taken}, so traffic may go to either. "
                "Give one of them another address"
            )
            with context.about(device=device.name):
                agent.emit_event(Reason.DUPLICATE_ADDRESS, record, message)
