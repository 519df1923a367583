"""Reporting what another program does to a link that has just been restored.

A network manager takes it for a new NIC and runs DHCP on it. nicbus can't undo that for good.
"""

import asyncio
import contextlib
from typing import NoReturn

from msgspec.structs import replace

from nicbus.base import context
from nicbus.base.reasons import Reason
from nicbus.service.failures import Failures
from nicbus_netagent.device import kinds, locate
from nicbus_netagent.discovery import routing
from nicbus_netagent.journal.records import DeviceRecord, Snapshot
from nicbus_netagent.kernel import addresses, routes
from nicbus_netagent.kernel.netns import Namespace

_PAUSES_S = (2, 3, 10, 45)  # The last look comes after a lease that spanning tree has delayed.


class ForeignChanges:
    def __init__(self, failures: Failures) -> None:
        self._failures, self._loop = failures, asyncio.get_running_loop()
        self._restored: asyncio.Queue[DeviceRecord] = asyncio.Queue()

    def on_restored(self, device: DeviceRecord) -> None:
        """Any thread may call it."""
        saved = device.snapshot
        if saved.link and not saved.guessed and not kinds.of(device).shares_host_device:
            # It is kept for a minute, so it has only what `_added` reads.
            defaults = tuple(filter(routing.is_default, saved.routes))
            brief = Snapshot(saved.taken_at, saved.link, saved.addresses, routes=defaults)
            device = replace(device, snapshot=brief)
            self._loop.call_soon_threadsafe(self._restored.put_nowait, device)

    async def run(self) -> NoReturn:
        watches: dict[str, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as group:
            while True:
                device = await self._restored.get()
                watches = {name: task for name, task in watches.items() if not task.done()}
                if earlier := watches.get(device.name):
                    earlier.cancel()
                watches[device.name] = group.create_task(self._watch(device), name="restored link")

    async def _watch(self, device: DeviceRecord) -> None:
        if (index := await asyncio.to_thread(_index_of, device)) is None:
            return
        for pause_s in _PAUSES_S:
            await asyncio.sleep(pause_s)
            with contextlib.suppress(OSError), context.about(device=device.name):
                if added := await asyncio.to_thread(_added, device, index):
                    self._failures.on_node(
                        Reason.DEVICE_CHANGED,
                        f"device {device.name} was restored, and then another program gave "
                        f"{device.link.name} {' and '.join(added)}. If that was NetworkManager or "
                        "systemd-networkd, make the link unmanaged",
                    )
                    return


def _index_of(device: DeviceRecord) -> int | None:
    with contextlib.suppress(OSError), Namespace() as host:
        if link := locate.on_host(host, device):
            return link.index
    return None


def _added(device: DeviceRecord, index: int) -> list[str]:
    """What the link has on the host and its snapshot lacks, but for what routers advertise."""
    saved = device.snapshot
    had = {str(addresses.Address(payload)) for payload in saved.addresses}
    with Namespace() as host:
        link = locate.on_host(host, device)
        if link is None or link.index != index:  # It may be a new link of the same name.
            return []
        added = [
            f"the address {address}"
            for address in addresses.read(host.route, link.index)
            if str(address) not in had
            and not address.ip.is_link_local
            and not address.is_advertised
        ]
        # Reading routes costs a walk of the node's tables.
        if added and not any(map(routing.is_default, saved.routes)):
            now = routes.read(host.route, link.index)
            if any(route.is_default for route in now):
                added.append("a default route")
    return added
