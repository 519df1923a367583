"""Speaking on a device's wire while it is in no pod, without the host taking part.

DHCP and the probes for an address's owner happen here.
"""

import asyncio
import contextlib
import errno
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import TypeVar

from nicbus import context
from nicbus.messages import Code, Refused
from nicbus_netagent.claims import homing
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.device import vf_steps
from nicbus_netagent.device.restore import find_on_host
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
    if changed := [at for at in positions if needs_waking(record.devices[at])]:
        agent.ledger.save(record.with_devices(changed, needs_restore=True))

    async def one(device: DeviceRecord) -> T | Refused:
        try:
            with context.about(device=device.name), step("use its link"):
                async with open_port(device, agent.settings.link_ready_timeout) as port:
                    return await work(device, port)
        except StepFailed as failure:
            return Refused(Code.UNAVAILABLE, f"device {device.name}: {failure}")
        except Refused as no:
            return Refused(no.code, f"device {device.name}: {no}", obstacle=no.obstacle)

    try:
        return await asyncio.gather(*(one(record.devices[at]) for at in positions))
    finally:
        await homing.bring_home(agent, uid)


@contextlib.asynccontextmanager
async def open_port(device: DeviceRecord, carrier_timeout_s: float) -> AsyncIterator[Port]:
    """The caller restores a link that had to be changed."""
    with Namespace() as host:
        if (link := await asyncio.to_thread(find_on_host, host, device)) is None:
            raise OSError(errno.ENODEV, f"{device.link.name} has gone")
        if needs_waking(device):
            await asyncio.to_thread(_wake, host, link, device, carrier_timeout_s)
        yield Port(host, link.index, device.mac)


def needs_waking(device: DeviceRecord) -> bool:
    return device.mode == "move" and (not device.link.up or vf_steps.has_settings(device))


def _wake(host: Namespace, link: links.Link, device: DeviceRecord, timeout_s: float) -> None:
    name, index = link.name, link.index
    sysctls.write(name, "ipv6/conf/disable_ipv6", 1)  # No link-local address, and no router.
    if vf_steps.has_settings(device):
        # Only then is a VF on the pod's VLAN, and allowed to send under the pod's MAC.
        links.set_up(host.route, index, False)
        vf_steps.apply_settings(host, device)
        if mac := device.allocation.config.interface.hardware_addr:
            vf_steps.set_mac(host.route, index, mac, is_vf=True)
    links.set_up(host.route, index, True)
    links.wait_until_running(host.route, index, timeout_s)
