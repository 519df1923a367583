"""Keeping an attached device's DHCP lease, from inside its pod's namespace."""

import asyncio
import logging
from functools import partial

from msgspec.structs import replace

from nicbus.base import context
from nicbus.base.reasons import Reason
from nicbus_netagent.claims.agent import Agent, netns_of
from nicbus_netagent.claims.host_probe import leased_from_node
from nicbus_netagent.device.steps import StepFailed
from nicbus_netagent.wire.dhcp_codec import Lease

log = logging.getLogger(__name__)


def start(agent: Agent, uid: str, position: int) -> None:
    if agent.store[uid].devices[position].lease:
        agent.tasks[uid].start(f"lease of device {position}", partial(_keep, agent, uid, position))


def stop(agent: Agent, uid: str, position: int) -> None:
    agent.tasks[uid].cancel(f"lease of device {position}")


async def _keep(agent: Agent, uid: str, position: int) -> None:
    record = agent.store[uid]
    device = record.devices[position]

    async def renewed(lease: Lease) -> None:
        if why := leased_from_node(agent, device, lease):
            unusable(why)
        await _follow(agent, uid, position, lease=lease, lease_lost=why)

    async def lost(why: str) -> None:
        if not agent.is_alive(record):
            return
        message = f"device {device.name} lost its DHCP lease, and its address with it: {why}"
        agent.emit_event(Reason.LEASE_LOST, record, f"{message}. nicbus keeps asking for a new one")
        await _follow(agent, uid, position, lease_lost=why)

    def unusable(why: str) -> None:
        message = f"device {device.name} did not take a new DHCP lease: {why}"
        agent.emit_event(Reason.LEASE_UNUSABLE, record, f"{message}. nicbus keeps asking")

    with context.about(device=device.name):
        await agent.kernel.keep_lease(netns_of(record), device, renewed, lost, unusable)


async def _follow(agent: Agent, uid: str, position: int, **changes: object) -> None:
    async with agent.claim_locks.hold(uid):
        before = agent.store[uid]
        old = before.devices[position]
        new = replace(old, **changes)
        try:
            await asyncio.to_thread(agent.kernel.change_lease, netns_of(before), old, new)
        except StepFailed as failure:
            message = f"device {old.name} has a new DHCP lease, but nicbus {failure}"
            agent.emit_event(Reason.LEASE_LOST, before, message)
        ips = (new.lease.address,) if new.lease and not new.lease_lost else ()
        record = agent.store[uid]  # The health watch may have marked a device meanwhile.
        interface = record.devices[position].interface
        assert interface is not None
        if ips != interface.ips:
            interface = replace(interface, ips=ips, seen_ips=None)
        record = record.with_devices([position], interface=interface, **changes)
        await agent.store.transition(record, required=False)
        if agent.attachment(record) != agent.attachment(before):
            log.info("the pod's addresses are now: %s", ", ".join(ips) or "none")
            agent.publish_attachment(agent.store[uid])
