"""Runs the checks on the real network. They are loaded once a claim asks for one."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from nicbus_netagent.claims.seams import PodNetns
from nicbus_netagent.device import host_port
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import links
from nicbus_netagent.linux.namespaces import LinuxNamespaces

if TYPE_CHECKING:
    from nicbus_netagent.verify.checks import Finding


class LinuxPinger:
    """Implements `verify.seams.Pinger`."""

    def __init__(self, namespaces: LinuxNamespaces) -> None:
        self._namespaces = namespaces

    async def verify(
        self, pod: PodNetns, devices: Sequence[DeviceRecord], beside: Sequence[DeviceRecord]
    ) -> "list[Finding | None]":
        from nicbus_netagent.verify import checks

        with self._namespaces.open(pod) as inside:
            return await checks.in_pod(inside, devices, beside)

    async def passes_on_host(self, device: DeviceRecord, check: str) -> bool:
        from nicbus_netagent.verify import checks

        async with host_port.opened(device) as port:
            mtu = device.allocation.config.interface.mtu or 0
            if check == "mtu" and mtu > device.link.mtu:
                await asyncio.to_thread(links.change, port.ns.route, port.index, mtu=mtu)
            return await checks.on_host(port, device, check)
