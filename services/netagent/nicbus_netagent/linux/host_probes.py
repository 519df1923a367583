"""Asking a device's network from the host."""

import asyncio
import time
from collections.abc import (
    Callable,
    Collection,
    Sequence,
)

from nicbus.bus.claim_messages import Allocation
from nicbus.bus.messages import Device
from nicbus.settings.model import Settings
from nicbus_netagent.device import (
    conflicts,
    host_port,
    kinds,
    planner,
)
from nicbus_netagent.device.early_probes import EarlyProbes
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.wire.dhcp_codec import Lease

DHCP_TIMEOUT_S = 20.0
# Spanning tree blocks a port that is no edge for 30 s after it comes up.
_SPANNING_TREE_S = 30.0
_CARRIER_POLL_S = 0.02


class LinuxHostProbes:
    """Implements `claims.seams.HostProbes`, which documents each method."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._early = settings, EarlyProbes()

    async def wake(self, device: DeviceRecord) -> None:
        with Namespace() as host:
            await asyncio.to_thread(kinds.of(device).wake, host, device)
        async with host_port.opened(device) as port:
            # No thread waits: hardware takes seconds to find its carrier, and many may at once.
            deadline = time.monotonic() + self._settings.link_ready_timeout
            while not (await port.link()).flags & links.IFF_RUNNING:
                if time.monotonic() > deadline:
                    return
                await asyncio.sleep(_CARRIER_POLL_S)

    async def acquire_lease(self, device: DeviceRecord, client_id: str) -> Lease:
        from nicbus_netagent.wire import dhcp  # A node without leases is spared the client.

        # A woken link is set down after each try, so one try must outlast the blocking.
        timeout_s = DHCP_TIMEOUT_S + _SPANNING_TREE_S * kinds.of(device).needs_waking(device)
        async with host_port.for_dhcp(device) as port:
            return await dhcp.acquire(port, client_id, timeout_s, use=planner.lease_use(device))

    async def release_lease(self, device: DeviceRecord) -> None:
        from nicbus_netagent.wire import dhcp

        assert device.lease is not None
        async with host_port.for_dhcp(device, device.lease.server_mac) as port:
            await dhcp.release(port, device.lease)

    async def decline_lease(self, device: DeviceRecord, lease: Lease) -> None:
        from nicbus_netagent.wire import dhcp

        async with host_port.for_dhcp(device, lease.server_mac) as port:
            dhcp.decline(port, lease)

    def begin_early(
        self, claim_uid: str, allocation: Allocation, device: Device, addresses: Sequence[str]
    ) -> None:
        self._early.begin(claim_uid, allocation, device, addresses)

    async def find_owners(
        self,
        device: DeviceRecord,
        addresses: Sequence[str],
        own_macs: Collection[str],
        on_silence: Callable[[], object],
    ) -> dict[str, str]:
        async with host_port.opened(device) as port:
            return await conflicts.of_addresses(
                port, device, addresses, own_macs, on_silence, self._early
            )

    async def find_mac_owner(self, device: DeviceRecord) -> str:
        async with host_port.opened(device) as port:
            return await conflicts.of_mac(port, device)
