"""The real kernel behind the claim logic's `Kernel` protocol, which documents each method."""

import asyncio
import contextlib
import errno
import logging
import time
from collections.abc import (
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Sequence,
)
from pathlib import Path

from msgspec.structs import replace

from nicbus.bus.messages import Allocation, Device, Unhealthy
from nicbus.config.faults import Fault
from nicbus.dranet import Moved, read_devices
from nicbus.settings.model import Settings
from nicbus_netagent import pins
from nicbus_netagent.claims.host_probe import client_id
from nicbus_netagent.claims.seams import Outcome, PodNetns
from nicbus_netagent.device import (
    attach,
    conflicts,
    health,
    host_port,
    kinds,
    lease_change,
    outcome,
    planner,
    restore,
)
from nicbus_netagent.device.adopt import infer_snapshot, takeover
from nicbus_netagent.device.examine import examine
from nicbus_netagent.device.plan import Plan
from nicbus_netagent.device.steps import step
from nicbus_netagent.journal.records import DeviceRecord, PodInterface, Snapshot
from nicbus_netagent.kernel import links, rdma
from nicbus_netagent.kernel.addresses import read as read_addresses
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.switches.follow import Switches
from nicbus_netagent.verify import checks
from nicbus_netagent.wire import dhcp, probe
from nicbus_netagent.wire.announce import announce
from nicbus_netagent.wire.dhcp_codec import Lease
from nicbus_netagent.wire.port import Port

log = logging.getLogger(__name__)

DHCP_TIMEOUT_S = 20.0
# Spanning tree blocks a port that is no edge for 30 s after it comes up.
_SPANNING_TREE_S = 30.0
_CARRIER_POLL_S = 0.02
_LINKS_AND_ADDRESSES, _RTM_DELLINK = 0x1 | 0x10 | 0x100, 17


class LinuxKernel:
    def __init__(
        self,
        settings: Settings,
        on_restored: Callable[[DeviceRecord], None] = lambda _: None,
        switches: Switches | None = None,
    ) -> None:
        """Raises OSError. `on_restored` is called in a worker thread."""
        self._on_restored, self._switches = on_restored, switches
        self._settings, self._pins = settings, pins.Pins(settings.run_dir)
        self.boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        self.host_netns_inode = pins.netns_inode("/proc/self/ns/net")

    def netns_inode(self, path: str) -> int:
        return pins.netns_inode(path)

    def pin(self, pod: PodNetns) -> None:
        with self._open(pod) as inside:
            self._pins.pin(pod.sandbox.id, inside)

    def unpin(self, sandbox_id: str) -> None:
        self._pins.unpin(sandbox_id)

    def keep_only_pins(self, sandbox_ids: Iterable[str]) -> None:
        self._pins.keep_only(sandbox_ids)

    def _open(self, pod: PodNetns) -> Namespace:
        if (inside := self._pins.open(*pod)) is None:
            raise OSError(errno.ENOENT, "the pod's network namespace has gone")
        return inside

    def _open_if_any(
        self, pod: PodNetns | None
    ) -> contextlib.AbstractContextManager[Namespace | None]:
        return (pod and self._pins.open(*pod)) or contextlib.nullcontext()

    def examine(
        self,
        claim_uid: str,
        found: Sequence[tuple[Allocation, Device]],
        away: Sequence[Snapshot],
        *,
        outline: bool,
    ) -> list[tuple[DeviceRecord, list[Fault]]]:
        with step("open the node's namespace"), Namespace() as host:
            examined = [
                examine(host, claim_uid, allocation, device, away, self._settings, outline=outline)
                for allocation, device in found
            ]
        return [(record, faults or list(checks.faults(record))) for record, faults in examined]

    def recognise(
        self, pod: PodNetns, claim_uid: str, wanted: Sequence[tuple[Allocation, Device | None]]
    ) -> list[DeviceRecord | None]:
        by_dranet, found = self._left_by_dranet(pod), list[DeviceRecord | None]()
        with (
            step("look for devices in the running pod"),
            Namespace() as host,
            self._open(pod) as inside,
        ):
            for one, seen in wanted:
                moved = by_dranet.get(one.device)
                ours = takeover.recognise(host, inside, one, seen, moved, self._settings, claim_uid)
                lease = (
                    infer_snapshot.lease(ours, moved, client_id(claim_uid, one)) if ours else None
                )
                found.append(ours and replace(ours, lease=lease))
        return found

    def _left_by_dranet(self, pod: PodNetns) -> dict[str, Moved]:
        path = self._settings.db_path
        try:
            return read_devices(path, pod.sandbox.pod.uid) if path else {}
        except ValueError as error:
            log.warning("%s; the pod's devices are found by their names instead", error)
            return {}

    def plan(self, devices: Sequence[DeviceRecord]) -> list[Plan | None]:
        return [planner.make(one) if kinds.of(one).has_link else None for one in devices]

    def choose_interfaces(
        self, pod: PodNetns, devices: Sequence[DeviceRecord], kept: Sequence[PodInterface] = ()
    ) -> list[PodInterface] | None:
        with step("read the pod's interfaces"), Namespace() as host, self._open(pod) as inside:
            return attach.choose_interfaces(host, inside, devices, kept)

    def attach(
        self, pod: PodNetns, devices: Sequence[DeviceRecord], plans: Sequence[Plan | None]
    ) -> list[PodInterface]:
        with step("open the pod's namespace"), Namespace() as host, self._open(pod) as inside:
            return attach.attach(host, inside, devices, plans, self._settings)

    def restore(self, pod: PodNetns | None, device: DeviceRecord) -> Outcome:
        with step("open its namespaces"), Namespace() as host, self._open_if_any(pod) as inside:
            ended = restore.restore(host, inside, device, self._settings.sysfs_root)
        if ended.outcome is not outcome.Outcome.LOST:
            self._on_restored(device)
        is_lost = ended.outcome is outcome.Outcome.LOST
        return Outcome(is_lost, ended.name, ended.why, ended.left_out)

    def faults(self, pod: PodNetns, devices: Sequence[DeviceRecord]) -> list[Unhealthy | None]:
        with self._open_if_any(pod) as inside:
            return [health.fault(inside, device) for device in devices] if inside else []

    def not_ready(self, pod: PodNetns, devices: Sequence[DeviceRecord]) -> dict[str, str]:
        with step("read the pod's devices"), self._open(pod) as inside:
            return {one.name: why for one in devices if (why := health.not_ready(inside, one))}

    def addresses_in_pod(self, pod: PodNetns, devices: Sequence[DeviceRecord]) -> list[list[str]]:
        with self._open(pod) as inside:
            indexes = (one.interface.addressed.index for one in devices if one.interface)
            found = (read_addresses(inside.route, index) for index in indexes)
            return [[str(one) for one in own if one.is_global] for own in found]

    async def find_duplicates(
        self, pod: PodNetns, device: DeviceRecord, cidrs: Sequence[str]
    ) -> dict[str, str]:
        assert device.interface is not None
        with self._open(pod) as inside:
            own_macs = {link.mac for link in links.dump(inside.route)}
            return await probe.find_conflicts(_pod_port(inside, device.interface), cidrs, own_macs)

    def gid_index(self, pod: PodNetns, device: DeviceRecord) -> int | None:
        if not (device.snapshot.rdma and (interface := device.interface)):
            return None
        with self._open(pod) as inside:
            return rdma.gid_index(inside, device.snapshot.rdma.name, interface.name, interface.ips)

    async def verify(
        self, pod: PodNetns, devices: Sequence[DeviceRecord], beside: Sequence[DeviceRecord]
    ) -> list[checks.Finding | None]:
        with self._open(pod) as inside:
            return await checks.in_pod(inside, devices, beside)

    async def hear_switches(self, pod: PodNetns, devices: Sequence[DeviceRecord]) -> None:
        if self._switches:
            names = {one.interface.index: one.name for one in devices if one.interface}
            await self._switches.hear_in_pod(lambda: self._open(pod), names)

    @contextlib.contextmanager
    def follow_links(self, pod: PodNetns, on_change: Callable[[bool], None]) -> Iterator[None]:
        def read() -> None:
            try:
                went = any(kind == _RTM_DELLINK for kind, _ in events.events())
            except OSError:  # Events were lost.
                went = True
            on_change(went)

        with self._open(pod) as inside:
            events = inside.netlink(groups=_LINKS_AND_ADDRESSES)
        loop = asyncio.get_running_loop()
        with contextlib.closing(events):
            loop.add_reader(events.fileno(), read)
            try:
                yield
            finally:
                loop.remove_reader(events.fileno())

    def announce(self, pod: PodNetns, devices: Sequence[DeviceRecord]) -> None:
        with self._open(pod) as inside:
            for interface in filter(None, (device.interface for device in devices)):
                announce(_pod_port(inside, interface), interface.ips)

    async def keep_lease(
        self,
        pod: PodNetns,
        device: DeviceRecord,
        on_lease: Callable[[Lease], Awaitable[None]],
        on_lost: Callable[[str], Awaitable[None]],
        on_unusable: Callable[[str], None],
    ) -> None:
        @contextlib.contextmanager
        def open_port() -> Iterator[Port]:
            assert device.interface is not None
            if pins.netns_inode(pod.sandbox.netns) != pod.inode:
                raise OSError(errno.ENOENT, "the pod has ended")
            with self._open(pod) as inside:
                yield _pod_port(inside, device.interface)

        assert device.lease is not None
        use = planner.lease_use(device)
        await dhcp.keep(
            open_port, device.lease, on_lease, on_lost, use=use, on_unusable=on_unusable
        )

    def change_lease(self, pod: PodNetns, before: DeviceRecord, after: DeviceRecord) -> None:
        lease_change.follow(lambda: self._open(pod), before, after, self._settings)

    def needs_waking(self, device: DeviceRecord) -> bool:
        return kinds.of(device).needs_waking(device)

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

    async def passes_on_host(self, device: DeviceRecord, check: str) -> bool:
        async with host_port.opened(device) as port:
            mtu = device.allocation.config.interface.mtu or 0
            if check == "mtu" and mtu > device.link.mtu:
                await asyncio.to_thread(links.change, port.ns.route, port.index, mtu=mtu)
            return await checks.on_host(port, device, check)

    async def acquire_lease(self, device: DeviceRecord, client_id: str) -> Lease:
        # A woken link is set down after each try, so one try must outlast the blocking.
        timeout_s = DHCP_TIMEOUT_S + _SPANNING_TREE_S * self.needs_waking(device)
        async with host_port.opened(device) as port:
            return await dhcp.acquire(port, client_id, timeout_s, use=planner.lease_use(device))

    async def release_lease(self, device: DeviceRecord) -> None:
        assert device.lease is not None
        async with host_port.opened(device) as port:
            await dhcp.release(port, device.lease)

    async def find_owners(
        self, device: DeviceRecord, addresses: Sequence[str], own_macs: Collection[str]
    ) -> dict[str, str]:
        async with host_port.opened(device) as port:
            return await conflicts.of_addresses(port, device, addresses, own_macs)

    async def find_mac_owner(self, device: DeviceRecord) -> str:
        async with host_port.opened(device) as port:
            return await conflicts.of_mac(port, device)


def _pod_port(pod: Namespace, interface: PodInterface) -> Port:
    return Port(pod, interface.addressed.index, interface.mac)
