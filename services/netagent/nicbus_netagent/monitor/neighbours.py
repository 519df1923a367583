"""Meeting the neighbours on a pod's links: announcing its addresses, and hearing its switches."""

import asyncio
import logging

from nicbus_netagent.device import kinds
from nicbus_netagent.monitor.watch import ClaimWatch

log = logging.getLogger(__name__)

_ANNOUNCE_PAUSES_S = (0.02, 1.0)  # The first lets the runtime's answer get on its way.
_AFTER_START_S = 1.0  # What a pod's start does not need comes after it.


async def announce_after_start(watch: ClaimWatch) -> None:
    await watch.until_link_wait_over()
    for pause_s in _ANNOUNCE_PAUSES_S:
        await asyncio.sleep(pause_s)
        await announce(watch)


async def announce(watch: ClaimWatch) -> None:
    """Neighbours may know these addresses by another MAC, or the MAC by another port."""
    present = [device for device in watch.record.devices if not device.is_missing]
    if addressed := [device for device in present if device.interface and device.interface.ips]:
        try:
            await asyncio.to_thread(watch.kernel.wire.announce, watch.pod, addressed)
        except OSError as error:
            log.warning("can't announce the pod's addresses: %s", error)


def hear_switches(watch: ClaimWatch) -> None:
    """Listen on the links that are in the pod now. A child's parent is heard on the host."""
    present = (device for device in watch.record.devices if not device.is_missing)
    moved = [device for device in present if kinds.of(device).moves_link]

    async def listen() -> None:
        await asyncio.sleep(_AFTER_START_S)
        await watch.kernel.wire.hear_switches(watch.pod, moved)

    watch.cancel_task("LLDP listener")
    if moved:
        watch.start_task("LLDP listener", listen)
