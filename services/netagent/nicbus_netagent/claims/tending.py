"""What goes on for as long as a claim is attached: announcing, watching and renewing."""

import asyncio
import contextlib
import logging
import math

from msgspec.structs import replace

from nicbus import context
from nicbus.messages import Unhealthy
from nicbus.reasons import Reason
from nicbus.tasks import spawn, wait_until_set
from nicbus_netagent.claims import leases
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.device import health
from nicbus_netagent.records import ClaimRecord
from nicbus_netagent.wire.announce import announce
from nicbus_netagent.wire.port import Port

log = logging.getLogger(__name__)

_RTMGRP_LINK = 1
_RDMA_POLL_S = 2.0  # Older kernels send no event for a port's state.
_LEAST_GAP_S = 0.2  # However fast a workload changes its links.
_ANNOUNCE_AGAIN_S = 1.0


def start(agent: Agent, uid: str) -> None:
    """Safe to repeat. Bringing the claim home ends it."""
    if uid in agent.tending:
        return
    record = agent.ledger[uid]
    work = [_announce(agent, record), _watch(agent, record)]
    work += (leases.keep(agent, uid, at) for at, one in enumerate(record.devices) if one.lease)
    with context.about(claim=record.claim), context.within(math.inf):
        agent.tending[uid] = [spawn(one, f"tending {record.claim}") for one in work]


async def _announce(agent: Agent, record: ClaimRecord) -> None:
    """Neighbours may know these addresses by another MAC, or the MAC by another port."""

    def tell() -> None:
        with agent.pins.opened(record) as pod:
            for place in (device.interface for device in record.devices):
                if pod and place and place.ips:
                    ips = [cidr.partition("/")[0] for cidr in place.ips]
                    announce(Port(pod, place.index, place.mac), ips)

    # The first waits only for the runtime's answer to be on its way.
    for pause_s in (0.02, _ANNOUNCE_AGAIN_S):
        await asyncio.sleep(pause_s)
        try:
            await asyncio.to_thread(tell)
        except OSError as error:
            log.warning("can't announce the pod's addresses: %s", error)


async def _watch(agent: Agent, record: ClaimRecord) -> None:
    def look() -> list[Unhealthy | None]:
        with agent.pins.opened(record) as pod:
            return [health.fault(pod, device) for device in record.devices] if pod else []

    def drain() -> None:
        with contextlib.suppress(OSError):  # Events were lost, but only their coming matters.
            monitor.events()
        changed.set()

    await asyncio.sleep(_LEAST_GAP_S)
    with agent.pins.opened(record) as pod:
        if pod is None:
            return
        monitor = pod.netlink(groups=_RTMGRP_LINK)
    changed, loop = asyncio.Event(), asyncio.get_running_loop()
    polled = any(device.snapshot.rdma and device.mode != "child" for device in record.devices)
    loop.add_reader(monitor.fileno(), drain)
    try:
        while True:
            changed.clear()
            try:
                for position, fault in enumerate(await asyncio.to_thread(look)):
                    await _note(agent, record.claim.uid, position, fault)
            except OSError as error:
                log.warning("can't read the health of the pod's devices: %s", error)
            await asyncio.sleep(_LEAST_GAP_S)
            await wait_until_set(changed, _RDMA_POLL_S if polled else 3600)
    finally:
        loop.remove_reader(monitor.fileno())
        monitor.close()


async def _note(agent: Agent, uid: str, position: int, fault: Unhealthy | None) -> None:
    device = agent.ledger[uid].devices[position]
    if device.mode != "child":
        agent.discovery.observe(device.name, fault)
    elif fault and device.interface and not device.interface.lost:
        async with agent.claim_locks.hold(uid):
            record = agent.ledger[uid].with_devices(
                [position], interface=replace(device.interface, lost=True)
            )
            agent.tell_plugin(agent.ledger.save_if_possible(record))
        message = f"device {device.name} is unhealthy: {fault.message}. Recreate the pod"
        agent.warn(Reason.UNHEALTHY, record, message)


def health_changed(agent: Agent, name: str, fault: Unhealthy | None) -> None:
    """Discovery's verdict, once damped."""
    if fault:
        agent.unhealthy[name] = fault
    else:
        agent.unhealthy.pop(name, None)
    users = {r.claim.uid: r for r, device in agent.ledger.present() if device.name == name}
    attached = [record for record in users.values() if record.attached]
    for record in users.values():
        if record.attached or record.prepared:
            agent.tell_plugin(record)
    with context.about(device=name):
        if fault is None:
            log.info("the device is healthy again")
        elif fault.reason != "RestoreFailed":  # That has an Event of its own.
            message = f"device {name} is unhealthy: {fault.message}"
            for record in attached:
                agent.warn(Reason.UNHEALTHY, record, message)
            if not attached:
                agent.failures.on_node(Reason.UNHEALTHY, message)
