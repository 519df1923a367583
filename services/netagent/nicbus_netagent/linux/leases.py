"""DHCP from inside a pod."""

import contextlib
import errno
from collections.abc import (
    Awaitable,
    Callable,
    Iterator,
)

from nicbus.settings.model import Settings
from nicbus_netagent.claims.seams import PodNetns
from nicbus_netagent.device import (
    lease_change,
    planner,
)
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.linux.namespaces import LinuxNamespaces
from nicbus_netagent.linux.ports import pod_port
from nicbus_netagent.wire.dhcp_codec import Lease
from nicbus_netagent.wire.port import Port


class LinuxLeases:
    """Implements `monitor.seams.Leases`, which documents each method."""

    def __init__(self, settings: Settings, namespaces: LinuxNamespaces) -> None:
        self._settings, self._namespaces = settings, namespaces

    async def keep_lease(
        self,
        pod: PodNetns,
        device: DeviceRecord,
        on_lease: Callable[[Lease], Awaitable[None]],
        on_lost: Callable[[str], Awaitable[None]],
        on_unusable: Callable[[str], None],
    ) -> None:
        from nicbus_netagent.wire import dhcp  # A node without leases is spared the client.

        @contextlib.contextmanager
        def open_port() -> Iterator[Port]:
            assert device.interface is not None
            if self._namespaces.netns_inode(pod.sandbox.netns) != pod.inode:
                raise OSError(errno.ENOENT, "the pod has ended")
            with self._namespaces.open(pod) as inside:
                yield pod_port(inside, device.interface)

        assert device.lease is not None
        use = planner.lease_use(device)
        await dhcp.keep(
            open_port, device.lease, on_lease, on_lost, use=use, on_unusable=on_unusable
        )

    def change_lease(self, pod: PodNetns, before: DeviceRecord, after: DeviceRecord) -> None:
        lease_change.follow(lambda: self._namespaces.open(pod), before, after, self._settings)
