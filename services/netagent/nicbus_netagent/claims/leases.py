"""Keeping an attached device's DHCP lease, from inside its pod's namespace."""

import asyncio
import contextlib
import errno
import logging
from collections.abc import Iterator

from msgspec.structs import replace

from nicbus import context
from nicbus.reasons import Reason
from nicbus_netagent import pins
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.device import network, plan
from nicbus_netagent.device.steps import StepFailed, step
from nicbus_netagent.records import ClaimRecord, DeviceRecord, PodInterface
from nicbus_netagent.wire import dhcp
from nicbus_netagent.wire.announce import announce
from nicbus_netagent.wire.port import Port

log = logging.getLogger(__name__)


def _plan(device: DeviceRecord) -> plan.Plan:
    return plan.make(replace(device, lease=None) if device.lease_lost else device)


async def keep(agent: Agent, uid: str, position: int) -> None:
    record = agent.ledger[uid]
    device = record.devices[position]
    assert device.lease is not None
    assert device.interface is not None
    place = device.interface

    @contextlib.contextmanager
    def open_port() -> Iterator[Port]:
        with agent.pins.opened(record) as pod:
            if pod is None or not pins.is_alive(record):
                raise OSError(errno.ENOENT, "the pod has ended")
            yield Port(pod, place.index, place.mac)

    async def renewed(lease: dhcp.Lease) -> None:
        await _follow(agent, uid, position, lease=lease, lease_lost="")

    async def lost(why: str) -> None:
        if not pins.is_alive(record):
            return
        message = f"device {device.name} lost its DHCP lease, and its address with it: {why}"
        agent.warn(Reason.LEASE_LOST, record, f"{message}. nicbus keeps asking for a new one")
        await _follow(agent, uid, position, lease_lost=why)

    with context.about(device=device.name):
        await dhcp.keep(open_port, device.lease, renewed, lost)


async def _follow(agent: Agent, uid: str, position: int, **changes: object) -> None:
    async with agent.claim_locks.hold(uid):
        before = agent.ledger[uid]
        record = before.with_devices([position], **changes)
        device = record.devices[position]
        assert device.interface is not None
        old, new = _plan(before.devices[position]), _plan(device)
        try:
            await asyncio.to_thread(_apply, agent, record, device.interface, old, new)
        except StepFailed as failure:
            message = f"device {device.name} has a new DHCP lease, but nicbus {failure}"
            agent.warn(Reason.LEASE_LOST, record, message)
        place = replace(device.interface, ips=tuple(map(str, new.addresses)))
        record = agent.ledger.save_if_possible(record.with_devices([position], interface=place))
        if agent.attachment(record) != agent.attachment(before):
            log.info("the pod's addresses are now: %s", ", ".join(place.ips) or "none")
            agent.tell_plugin(record)


def _apply(
    agent: Agent, record: ClaimRecord, place: PodInterface, old: plan.Plan, new: plan.Plan
) -> None:
    def content(one: plan.Plan) -> list[bytes]:
        routes = (*one.routes, *filter(None, [one.default_route]))
        return [address.payload for address in one.addresses] + [route.payload for route in routes]

    # A plain renewal touches nothing, so that the workload's own changes stay.
    if content(old) != content(new):
        with step("change the pod's address"), agent.pins.opened(record) as pod:
            if pod:
                network.change_lease(pod.route, place.index, old, new)
                announce(Port(pod, place.index, place.mac), list(map(str, new.addresses)))
