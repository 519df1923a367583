"""Speaking on a device's wire while it is in no pod, without the host taking part.

DHCP and the probes for an address's owner happen here.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import TypeVar

from nicbus import context
from nicbus.messages import Code, Refused
from nicbus_netagent.claims import homing
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.device.steps import StepFailed, step
from nicbus_netagent.kernel import links, sysctls
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.records import DeviceRecord
from nicbus_netagent.wire.port import Port

T = TypeVar("T")


async def on_the_wire(
    agent: Agent,
    uid: str,
    positions: Sequence[int],
    work: Callable[[DeviceRecord, Port], Awaitable[T]],
) -> list[T | Refused]:
    """Do `work` for these devices of a claim, all at once. Hold the claim's lock."""
    record = agent.ledger[uid]
    asleep = [
        at
        for at in positions
        if record.devices[at].mode == "move" and not record.devices[at].link.up
    ]
    if asleep:
        agent.ledger.save(record.with_devices(asleep, away=True))

    async def one(device: DeviceRecord) -> T | Refused:
        try:
            with context.about(device=device.name), step("use its link"):
                async with open_port(device, agent.settings.link_ready_timeout) as port:
                    return await work(device, port)
        except StepFailed as failure:
            return Refused(Code.UNAVAILABLE, f"device {device.name}: {failure}")
        except Refused as no:
            return Refused(no.code, f"device {device.name}: {no}", subjects=no.subjects)

    try:
        return await asyncio.gather(*(one(record.devices[at]) for at in positions))
    finally:
        await homing.bring_home(agent, uid)


@contextlib.asynccontextmanager
async def open_port(device: DeviceRecord, carrier_timeout_s: float) -> AsyncIterator[Port]:
    """A link that was down is left up: the caller restores it."""
    with Namespace() as host:
        if device.mode == "move" and not device.link.up:
            await asyncio.to_thread(_wake, host, device, carrier_timeout_s)
        yield Port(host, device.link.index, device.mac)


def _wake(host: Namespace, device: DeviceRecord, timeout_s: float) -> None:
    name, index = device.link.name, device.link.index
    sysctls.write(name, "ipv6/conf/accept_ra", 0)
    sysctls.write(name, "ipv6/conf/addr_gen_mode", 1)  # No link-local address.
    links.set_up(host.route, index, True)
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        if (link := links.get(host.route, index)) is None or link.flags & links.IFF_RUNNING:
            return
        time.sleep(0.02)
