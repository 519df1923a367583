"""Keeping an attached device's DHCP lease, from inside its pod's namespace."""

import asyncio
import contextlib
import logging
from functools import partial

from msgspec.structs import replace

from nicbus.base import context
from nicbus.base.reasons import Reason
from nicbus.bus.messages import Refused
from nicbus_netagent.claims import pool_leases
from nicbus_netagent.claims.host_probe import leased_from_node
from nicbus_netagent.device.steps import StepFailed
from nicbus_netagent.monitor.watch import ClaimWatch
from nicbus_netagent.wire.dhcp_codec import Lease

log = logging.getLogger(__name__)


def start(watch: ClaimWatch, position: int) -> None:
    if watch.record.devices[position].lease:
        watch.start_task(f"lease of device {position}", partial(_keep, watch, position))


def stop(watch: ClaimWatch, position: int) -> None:
    watch.cancel_task(f"lease of device {position}")


async def _keep(watch: ClaimWatch, position: int) -> None:
    from nicbus_netagent.wire.dhcp import LeaseDeclined  # A node without leases is spared it.

    device = watch.record.devices[position]

    async def renewed(lease: Lease) -> None:
        if why := await _why_declined(watch, position, lease):
            await _apply(watch, position, lease_lost=why)
            raise LeaseDeclined(why)
        if why := leased_from_node(watch.agent, device, lease):
            unusable(why)
        await _apply(watch, position, lease=lease, lease_lost=why)

    async def lost(why: str) -> None:
        if not watch.agent.is_alive(watch.record):
            return
        message = f"device {device.name} lost its DHCP lease, and its address with it: {why}"
        watch.emit_event(Reason.LEASE_LOST, f"{message}. nicbus keeps asking for a new one")
        await _apply(watch, position, lease_lost=why)

    def unusable(why: str) -> None:
        message = f"device {device.name} did not take a new DHCP lease: {why}"
        watch.emit_event(Reason.LEASE_UNUSABLE, f"{message}. nicbus keeps asking")

    with context.about(device=device.name):
        await watch.kernel.leases.keep_lease(watch.pod, device, renewed, lost, unusable)


async def _why_declined(watch: ClaimWatch, position: int, lease: Lease) -> str:
    """An address that the pod has already stays. So does any, while the plugin can't be asked."""
    device = watch.record.devices[position]
    if device.lease and not device.lease_lost and device.lease.address == lease.address:
        return ""
    try:
        return await pool_leases.why_declined(watch.agent, watch.record.claim, device, lease)
    except Refused as refusal:
        log.warning("can't tell whether a pool has given out %s: %s", lease.address, refusal)
        return ""


async def _apply(watch: ClaimWatch, position: int, **changes: object) -> None:
    """Make the link, the journal and the claim's status follow a change of the lease."""
    agent = watch.agent
    async with agent.claim_locks.hold(watch.uid), contextlib.AsyncExitStack() as stack:
        before = watch.record
        old = before.devices[position]
        new = replace(old, **changes)
        # The filters come first, as they would drop the announcement of a new address.
        await stack.enter_async_context(agent.firewalls.changing(before.with_device(position, new)))
        try:
            await asyncio.to_thread(watch.kernel.leases.change_lease, watch.pod, old, new)
        except StepFailed as failure:
            message = f"device {old.name} has a new DHCP lease, but nicbus {failure}"
            watch.emit_event(Reason.LEASE_LOST, message)
        ips = (new.lease.address,) if new.lease and not new.lease_lost else ()
        record = watch.record  # The health watch may have marked a device meanwhile.
        interface = record.devices[position].interface
        assert interface is not None
        if ips != interface.ips:
            interface = replace(interface, ips=ips, seen_ips=None)
        record = record.with_devices([position], interface=interface, **changes)
        await agent.store.transition(record, required=False)
        if agent.attachment(record) != agent.attachment(before):
            log.info("the pod's addresses are now: %s", ", ".join(ips) or "none")
            agent.publish_attachment(watch.record)
