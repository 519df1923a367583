"""Waiting for links that have just entered a pod, and what follows once they are ready.

Without a carrier or a GID at its start, NCCL falls back to TCP and says nothing.
"""

import asyncio
import logging
import time
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from nicbus.base.backoff import Backoff
from nicbus.base.reasons import Reason
from nicbus_netagent.claims import carrier
from nicbus_netagent.claims.agent import Agent, netns_of
from nicbus_netagent.device import kinds
from nicbus_netagent.device.steps import StepFailed
from nicbus_netagent.journal.records import ClaimRecord, DeviceRecord
from nicbus_netagent.verify import reachability

log = logging.getLogger(__name__)

_POLL = Backoff(0.002, 0.1)  # The kernel has no event for a GID.
_OVERDUE_POLL_S = 1.0
_AFTER_START_S = 1.0  # What a pod's start does not need comes after it.


async def until_usable(agent: Agent, uid: str, returning: int | None = None) -> str:
    """Wait until containers may start: the links are ready, and the claim's `verify` passes.

    That is all of the pod's links, or only the one at position `returning`, which is being attached
    again. Returns, in words, what is lacking on links that the pod need not wait for.
    """
    deadline = time.monotonic() + agent.settings.link_ready_timeout
    checked = [at for at in reachability.positions(agent.store[uid]) if returning in (None, at)]
    excused = await _until_ready(agent, uid, returning, deadline)
    if checked:
        await reachability.until_reachable(agent, uid, checked)
        # That can take any time, in which a link that has no check may have died.
        excused = await _until_ready(agent, uid, returning, deadline)
    return excused


async def until_ready(agent: Agent, record: ClaimRecord, _: Sequence[DeviceRecord]) -> str:
    deadline = time.monotonic() + agent.settings.link_ready_timeout
    return await _until_ready(agent, record.claim.uid, None, deadline)


async def _until_ready(agent: Agent, uid: str, returning: int | None, deadline: float) -> str:
    looks, reported = 0, ""
    while lacks := await _lacks(agent, uid, returning):
        looks += 1
        if time.monotonic() <= deadline:
            await asyncio.sleep(_POLL.pause_s(looks))
            continue
        required = [lack for lack in lacks if carrier.is_required(lack[0].allocation)]
        if not required:
            return f"{agent.settings.link_ready_timeout:g} s after the move {_in_words(lacks)}"
        if (words := _in_words(required)) != reported:
            reported, whose = words, "The pod's" if returning is None else "New"
            message = (
                f"{words}. {whose} containers wait until the link works: check its cable and its "
                f"switch port. {carrier.WAY_OUT}"
            )
            agent.emit_event(Reason.NOT_READY, agent.store[uid], message)
        await asyncio.sleep(_OVERDUE_POLL_S)
    return ""


def _in_words(lacks: Iterable[tuple[DeviceRecord, str]]) -> str:
    return "; ".join(dict.fromkeys(f"device {device.name}: {why}" for device, why in lacks))


async def _lacks(agent: Agent, uid: str, returning: int | None) -> list[tuple[DeviceRecord, str]]:
    """The awaited devices that are not ready, and why. A bond's ports may be in several claims."""
    store, pod = agent.store, netns_of(agent.store[uid])
    in_pod = (
        device for other in store.in_sandbox(pod.sandbox.id) for device in store[other].devices
    )
    awaited = devices = [device for device in in_pod if not device.is_missing]
    if returning is not None:
        awaited = [store[uid].devices[returning]]
        devices = [*devices, *awaited]
    try:
        why_by_name = await asyncio.to_thread(agent.kernel.not_ready, pod, devices)
    except StepFailed as failure:
        why_by_name = {device.name: f"nicbus {failure}" for device in devices}
    why_by_name = dead_parents(agent, devices) | why_by_name
    live_bonds = carrier.bonds(one.allocation for one in devices if one.name not in why_by_name)
    return [
        (device, why_by_name[device.name])
        for device in awaited
        if device.name in why_by_name and not carrier.is_port_of(device.allocation, live_bonds)
    ]


def dead_parents(agent: Agent, devices: Sequence[DeviceRecord]) -> dict[str, str]:
    """By device name. A veth into a bridge has carrier whether or not the bridge leads anywhere."""
    ports = (device for device in devices if kinds.of(device).outlives_parent)
    parents = filter(None, (agent.discovery.last_seen(port.name) for port in ports))
    return {parent.name: parent.unhealthy.message for parent in parents if parent.unhealthy}


def needs_gid_index(device: DeviceRecord) -> bool:
    texts = (device.allocation.config.env or {}).values()
    return bool(device.snapshot.rdma) and any("{gidIndex}" in text for text in texts)


async def read_gid_indexes(agent: Agent, uid: str, positions: Iterable[int]) -> None:
    """Once the GIDs have come. Raises OSError."""
    for position in positions:
        if needs_gid_index(device := agent.store[uid].devices[position]):
            index = await asyncio.to_thread(
                agent.kernel.gid_index, netns_of(agent.store[uid]), device
            )
            if interface := agent.store[uid].devices[position].interface:
                interface = replace(interface, gid_index=index)
                record = agent.store[uid].with_devices([position], interface=interface)
                agent.store.transition(record, required=False)


async def announce(agent: Agent, record: ClaimRecord) -> None:
    present = [device for device in record.devices if not device.is_missing]
    if addressed := [device for device in present if device.interface and device.interface.ips]:
        try:
            await asyncio.to_thread(agent.kernel.announce, netns_of(record), addressed)
        except OSError as error:
            log.warning("can't announce the pod's addresses: %s", error)


def hear_switches(agent: Agent, uid: str) -> None:
    """On the links that are in the pod now. A child's parent is heard on the host."""

    async def listen() -> None:
        await asyncio.sleep(_AFTER_START_S)
        await agent.discovery.gate.wait()
        await agent.kernel.hear_switches(netns_of(record), moved)

    record, tasks = agent.store[uid], agent.tasks[uid]
    tasks.cancel("LLDP listener")
    if moved := [one for one in record.devices if kinds.of(one).moves_link and not one.is_missing]:
        tasks.start("LLDP listener", listen)
