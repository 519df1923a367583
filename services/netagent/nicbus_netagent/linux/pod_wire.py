"""Sending and listening on a pod's links."""

import asyncio
import dataclasses
from collections.abc import Sequence

from nicbus_netagent.claims.seams import PodNetns
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import links
from nicbus_netagent.linux.namespaces import LinuxNamespaces
from nicbus_netagent.linux.ports import pod_port
from nicbus_netagent.switches.follow import Switches
from nicbus_netagent.wire import probe
from nicbus_netagent.wire.announce import announce


class LinuxPodWire:
    """Implements `monitor.seams.PodWire`, which documents each method."""

    def __init__(self, namespaces: LinuxNamespaces, switches: Switches) -> None:
        self._namespaces, self._switches = namespaces, switches

    def announce(self, pod: PodNetns, devices: Sequence[DeviceRecord]) -> None:
        with self._namespaces.open(pod) as inside:
            for interface in filter(None, (device.interface for device in devices)):
                announce(pod_port(inside, interface), interface.ips)

    async def find_duplicates(
        self, pod: PodNetns, device: DeviceRecord, cidrs: Sequence[str]
    ) -> dict[str, str]:
        assert device.interface is not None
        with self._namespaces.open(pod) as inside:
            in_pod = await asyncio.to_thread(links.dump, inside.route)
            port = pod_port(inside, device.interface)
            has_carrier = any(link.carrier for link in in_pod if link.index == port.index)
            port = dataclasses.replace(port, had_carrier=has_carrier)
            return await probe.find_conflicts(port, cidrs, {link.mac for link in in_pod})

    async def hear_switches(self, pod: PodNetns, devices: Sequence[DeviceRecord]) -> None:
        names = {device.interface.index: device.name for device in devices if device.interface}
        await self._switches.hear_in_pod(lambda: self._namespaces.open(pod), names)
