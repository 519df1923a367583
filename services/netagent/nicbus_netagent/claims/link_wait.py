"""Waiting for links that have just entered a pod, and what follows once they are ready.

Without a carrier or a GID at its start, NCCL falls back to TCP and says nothing.
"""

import asyncio
import logging
import time
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from nicbus.backoff import Backoff
from nicbus_netagent.claims.agent import Agent, netns_of
from nicbus_netagent.device import kinds
from nicbus_netagent.device.steps import StepFailed
from nicbus_netagent.records import ClaimRecord, DeviceRecord

log = logging.getLogger(__name__)

_POLL = Backoff(0.002, 0.1)  # The kernel has no event for a GID.
_AFTER_START_S = 1.0  # What a pod's start does not need comes after it.


async def until_ready(agent: Agent, record: ClaimRecord, devices: Sequence[DeviceRecord]) -> str:
    """Returns what is still lacking when the time is up, in words."""
    limit_s, looks = agent.settings.link_ready_timeout, 0
    deadline = time.monotonic() + limit_s
    while True:
        try:
            lacks = await asyncio.to_thread(agent.kernel.not_ready, netns_of(record), devices)
            text = "; ".join(f"device {name}: {why}" for name, why in lacks.items())
        except StepFailed as failure:
            text = f"nicbus {failure}"
        if not text or time.monotonic() > deadline:
            return text and f"{limit_s:g} s after the move {text}"
        looks += 1
        await asyncio.sleep(_POLL.pause_s(looks))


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
