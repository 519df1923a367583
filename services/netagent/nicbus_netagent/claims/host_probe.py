"""Asking a device's network while the device is in no pod, without the host taking part.

DHCP and the probes for an address's owner happen here. Callers have the claim's lock.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Sequence

from msgspec.structs import replace

from nicbus.base import context
from nicbus.base.tasks import do_nothing
from nicbus.bus.claim_messages import Allocation
from nicbus.bus.messages import Code, Refused
from nicbus_netagent.claims import carrier, clashes, pool_leases, probes, restore, survey
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.device import kinds
from nicbus_netagent.device.steps import StepFailed, step
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.wire.dhcp_codec import Lease

log = logging.getLogger(__name__)


async def run(
    agent: Agent,
    uid: str,
    positions: Sequence[int],
    work: Callable[[DeviceRecord], Awaitable[Lease | None]],
    *,
    changes_link: bool = False,
    on_silence: probes.OnSilence = do_nothing,
) -> list[Refused]:
    """Do `work` for these devices all at once, and record the leases that it returns.

    A device that had to be woken is restored afterwards. With `changes_link`, all of them are.
    `on_silence` is for the probe of a lease.
    """
    store, devices = agent.store, agent.store[uid].devices
    woken = [position for position in positions if changes_link or _needs_waking(devices[position])]
    if woken:
        await store.transition(store[uid].with_devices(woken, needs_restore=True), required=True)

    async def ask(position: int) -> Refused | None:
        device = devices[position]
        try:
            with context.about(device=device.name), step("use its link"):
                if _needs_waking(device):
                    await agent.probes.wake(device)
                if lease := await work(device):
                    await _record_and_check(agent, uid, position, lease, on_silence)
        except StepFailed as failure:
            return Refused(Code.UNAVAILABLE, f"device {device.name}: {failure}")
        except Refused as refusal:
            return Refused(
                refusal.code, f"device {device.name}: {refusal}", obstacle=refusal.obstacle
            )
        return None

    try:
        return list(filter(None, await asyncio.gather(*map(ask, positions))))
    finally:
        if woken:
            await restore.restore_devices(agent, uid, woken)


async def _record_and_check(
    agent: Agent, uid: str, position: int, lease: Lease, on_silence: probes.OnSilence
) -> None:
    """Raises Refused and OSError for a lease that the pod may not have."""
    store, record = agent.store, agent.store[uid]
    device = record.devices[position]
    store.transition(record.with_devices([position], lease=lease), required=False)
    if why := leased_from_node(agent, device, lease):
        raise Refused(Code.UNAVAILABLE, why)
    if why := await pool_leases.why_declined(agent, record.claim, device, lease):
        await agent.probes.decline_lease(device, lease)
        # It is not released as well, or the server would offer it again.
        store.transition(store[uid].with_devices([position], lease=None), required=False)
        raise Refused(Code.UNAVAILABLE, why)
    asking = carrier.on_live_link(replace(device, lease=lease), record.devices)
    await probes.require_free_lease(agent, asking, on_silence)


def _needs_waking(device: DeviceRecord) -> bool:
    return kinds.of(device).needs_waking(device)


def leased_from_node(agent: Agent, device: DeviceRecord, lease: Lease) -> str:
    """Why the lease is refused, if it is for an address of the node's. Else empty."""
    ip = lease.address.partition("/")[0]
    if owner := clashes.node_link_with(agent, device, ip):
        return (
            f"DHCP server {lease.server} gave {ip}, which is the node's own, on {owner}: "
            "take it out of the server's range"
        )
    return ""


def client_id(uid: str, allocation: Allocation) -> str:
    """A fixed MAC outlives its claim, so that the next pod with it is given the same lease."""
    mac = allocation.config.interface.hardware_addr
    return mac or f"{uid}/{allocation.share_id or allocation.device}"


async def acquire_lease(agent: Agent, uid: str, device: DeviceRecord) -> Lease:
    return await agent.probes.acquire_lease(device, client_id(uid, device.allocation))


async def release_leases(agent: Agent, uid: str, positions: Sequence[int] | None = None) -> None:
    """Release the leases of these devices, or of all, that are on the host.

    A lease whose release can't be sent is left to run out.
    """
    store = agent.store
    record = store[uid]
    leased = [
        position
        for position, device in enumerate(record.devices)
        if device.lease
        and not device.needs_restore
        and (positions is None or position in positions)
    ]
    if not leased or record.boot_id != store.boot_id:
        return
    try:
        for position in leased:
            await _snapshot_again(agent, uid, position)
        current = [position for position in leased if store[uid].devices[position].lease]
        refusals = await run(agent, uid, current, agent.probes.release_lease)
    except Refused as refusal:
        refusals = [refusal]
    for why in refusals:
        log.warning("a DHCP lease is left to run out: %s", why)
    store.transition(store[uid].with_devices(leased, lease=None, lease_lost=""), required=False)


async def _snapshot_again(agent: Agent, uid: str, position: int) -> None:
    """A link that is woken is restored afterwards, and the node may have put it to use by now."""
    record = agent.store[uid]
    if _needs_waking(device := record.devices[position]):
        (now,) = await survey.survey(agent, record, [device.allocation], healthy=False)
        record = agent.store[uid].with_device(position, replace(now, interface=device.interface))
        agent.store.transition(record, required=False)
