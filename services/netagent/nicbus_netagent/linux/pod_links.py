"""Reading the state of a pod's links."""

import contextlib
from collections.abc import (
    Callable,
    Sequence,
)

from nicbus.bus.messages import Unhealthy
from nicbus_netagent.claims.seams import PodNetns
from nicbus_netagent.device import (
    health,
)
from nicbus_netagent.device.steps import step
from nicbus_netagent.journal.records import DeviceRecord, PodInterface
from nicbus_netagent.kernel import addresses, rdma
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.linux.namespaces import Events, LinuxNamespaces

_LINKS_AND_ADDRESSES = 0x1 | 0x10 | 0x100  # RTMGRP_LINK, _IPV4_IFADDR and _IPV6_IFADDR.
_RTM_DELLINK = 17


class LinuxPodLinks:
    """Implements `monitor.seams.PodLinks`, which documents each method."""

    def __init__(self, namespaces: LinuxNamespaces) -> None:
        self._namespaces = namespaces

    def faults(self, pod: PodNetns, devices: Sequence[DeviceRecord]) -> list[Unhealthy | None]:
        with self._namespaces.open_if_any(pod) as inside:
            return [health.fault(inside, device) for device in devices] if inside else []

    def not_ready(self, pod: PodNetns, devices: Sequence[DeviceRecord]) -> dict[str, str]:
        with step("read the pod's devices"), self._namespaces.open(pod) as inside:
            lacking = {device.name: health.not_ready(inside, device) for device in devices}
        return {name: why for name, why in lacking.items() if why}

    def addresses_in_pod(
        self, pod: PodNetns, devices: Sequence[DeviceRecord]
    ) -> list[dict[str, bool]]:
        with self._namespaces.open(pod) as inside:
            interfaces = filter(None, (device.interface for device in devices))
            return [_global_addresses(inside, interface) for interface in interfaces]

    def gid_index(self, pod: PodNetns, device: DeviceRecord) -> int | None:
        if not (device.snapshot.rdma and (interface := device.interface)):
            return None
        with self._namespaces.open(pod) as inside:
            return rdma.gid_index(inside, device.snapshot.rdma.name, interface.name, interface.ips)

    def follow_links(
        self, pod: PodNetns, on_change: Callable[[bool], None]
    ) -> contextlib.AbstractContextManager[None]:
        def on_events(events: Events | None) -> None:
            on_change(events is None or any(kind == _RTM_DELLINK for kind, _ in events))

        return self._namespaces.follow(pod, _LINKS_AND_ADDRESSES, on_events)


def _global_addresses(pod: Namespace, interface: PodInterface) -> dict[str, bool]:
    on_link = addresses.read(pod.route, interface.addressed.index)
    return {str(address): address.is_advertised for address in on_link if address.is_global}
