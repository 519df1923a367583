"""Waiting for links that have just entered a pod, and announcing their addresses.

Without a carrier or a GID at its start, NCCL falls back to TCP and says nothing.
"""

import asyncio
import logging
import time
from collections.abc import Sequence

from nicbus.backoff import Backoff
from nicbus_netagent.claims.agent import Agent, netns_of
from nicbus_netagent.device.steps import StepFailed
from nicbus_netagent.records import ClaimRecord, DeviceRecord

log = logging.getLogger(__name__)

_POLL = Backoff(0.002, 0.1)  # The kernel has no event for a GID.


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


async def announce(agent: Agent, record: ClaimRecord) -> None:
    present = [device for device in record.devices if not device.is_missing]
    if addressed := [device for device in present if device.interface and device.interface.ips]:
        try:
            await asyncio.to_thread(agent.kernel.announce, netns_of(record), addressed)
        except OSError as error:
            log.warning("can't announce the pod's addresses: %s", error)
