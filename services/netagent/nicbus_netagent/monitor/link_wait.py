"""Waiting for links that have just entered a pod.

Without a carrier or a GID at its start, NCCL falls back to TCP and says nothing.
"""

import asyncio
import time
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from nicbus.base.backoff import Backoff
from nicbus.base.reasons import Reason
from nicbus_netagent.claims import carrier
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.device import kinds
from nicbus_netagent.device.steps import StepFailed
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.monitor.watch import ClaimWatch

_POLL = Backoff(0.002, 0.1)  # The kernel has no event for a GID.
_OVERDUE_POLL_S = 1.0


class _Unready(NamedTuple):
    device: DeviceRecord
    why: str


async def until_usable(watch: ClaimWatch, returning: int | None = None) -> str:
    """Wait until containers may start: the links are ready, and the claim's checks pass.

    That is all of the pod's links, or only the link at position `returning`, which is being
    attached again. Returns, in words, what is lacking on links that the pod need not wait for.
    """
    deadline = time.monotonic() + watch.agent.settings.link_ready_timeout
    excused = await _until_ready(watch, returning, deadline)
    for check in watch.checks:
        positions = [
            position
            for position, device in enumerate(watch.record.devices)
            if returning in (None, position) and check.is_asked_for(device.allocation)
        ]
        if positions:
            await check.until_passed(watch, positions)
            # That can take any time, in which a link that has no check may have died.
            excused = await _until_ready(watch, returning, deadline)
    return excused


async def _until_ready(watch: ClaimWatch, returning: int | None, deadline: float) -> str:
    looks, reported = 0, ""
    while unready := await _find_unready(watch, returning):
        looks += 1
        if time.monotonic() <= deadline:
            await asyncio.sleep(_POLL.pause_s(looks))
            continue
        required = [link for link in unready if carrier.is_required(link.device.allocation)]
        if not required:
            timeout_s = watch.agent.settings.link_ready_timeout
            return f"{timeout_s:g} s after the move {_in_words(unready)}"
        if (words := _in_words(required)) != reported:
            reported, whose = words, "The pod's" if returning is None else "New"
            message = (
                f"{words}. {whose} containers wait until the link works: check its cable and its "
                f"switch port. {carrier.WAY_OUT}"
            )
            watch.emit_event(Reason.NOT_READY, message)
        await asyncio.sleep(_OVERDUE_POLL_S)
    return ""


def _in_words(unready: Iterable[_Unready]) -> str:
    return "; ".join(dict.fromkeys(f"device {device.name}: {why}" for device, why in unready))


async def _find_unready(watch: ClaimWatch, returning: int | None) -> list[_Unready]:
    """The awaited devices that are not ready, and for which no other of the pod's stands in."""
    in_pod = watch.agent.store.devices_in(watch.pod.sandbox.id)
    awaited = devices = [device for device in in_pod if not device.is_missing]
    if returning is not None:
        awaited = [watch.record.devices[returning]]
        devices = [*devices, *awaited]
    try:
        why_by_name = await asyncio.to_thread(watch.kernel.links.not_ready, watch.pod, devices)
    except StepFailed as failure:
        why_by_name = {device.name: f"nicbus {failure}" for device in devices}
    why_by_name = dead_parents(watch.agent, devices) | why_by_name
    working = [device.allocation for device in devices if device.name not in why_by_name]
    return [
        _Unready(device, why_by_name[device.name])
        for device in awaited
        if device.name in why_by_name and not carrier.has_stand_in(device.allocation, working)
    ]


def dead_parents(agent: Agent, devices: Sequence[DeviceRecord]) -> dict[str, str]:
    """The faults of parents whose children have carrier whatever the parent does, by name."""
    faults = {}
    for name in (device.name for device in devices if kinds.of(device).outlives_parent):
        parent = agent.discovery.last_seen(name)
        if parent and agent.discovery.is_set_down(name):
            faults[name] = f"{parent.if_name} is down on the node"
        elif parent and parent.unhealthy:
            faults[name] = parent.unhealthy.message
    return faults


def needs_gid_index(device: DeviceRecord) -> bool:
    texts = (device.allocation.config.env or {}).values()
    return bool(device.snapshot.rdma) and any("{gidIndex}" in text for text in texts)


async def read_gid_indexes(watch: ClaimWatch, positions: Iterable[int]) -> None:
    """Call once the GIDs have come. Raises OSError."""
    for position in positions:
        if needs_gid_index(device := watch.record.devices[position]):
            index = await asyncio.to_thread(watch.kernel.links.gid_index, watch.pod, device)
            if interface := watch.record.devices[position].interface:
                interface = replace(interface, gid_index=index)
                record = watch.record.with_devices([position], interface=interface)
                watch.agent.store.transition(record, required=False)
