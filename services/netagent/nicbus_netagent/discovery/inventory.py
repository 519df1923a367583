"""Discovery as the rest of netagent calls it, on the event loop.

The kernel is read in a thread of its own.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn, TypeVar

from msgspec.structs import replace

from nicbus.base.attributes import Attribute
from nicbus.base.tasks import wait_until_set
from nicbus.bus.messages import Device, Ref, Unhealthy
from nicbus.settings.model import Settings
from nicbus_netagent.discovery import node, node_links
from nicbus_netagent.discovery.describe import Reading, share_selector
from nicbus_netagent.discovery.host import Changes, Host
from nicbus_netagent.discovery.kept_names import KeptNames
from nicbus_netagent.discovery.names import is_by_index
from nicbus_netagent.discovery.view import View
from nicbus_netagent.kernel.netlink import KernelError
from nicbus_netagent.kernel.netns import Namespace

log = logging.getLogger(__name__)

T = TypeVar("T")

# Between looks at the events: one link's change is several of them.
_GATHER_S, _GATHER_IN_FLOOD_S = 0.005, 0.001
# Between calls of on_change, each of which has every device sent and read.
_QUIET_S, _QUIET_EACH_S = 0.005, 0.00005
_FLOOD_S = 0.25  # How long a change waits for the end of a flood that it is part of.
_PORT_POLL_S = 2.0  # The kernel has no event for an RDMA port's state.
_RETRY_S = 1.0


class _Allowance:
    """A token bucket."""

    def __init__(self, interval_s: float, burst: int) -> None:
        self._interval_s, self._slack_s = interval_s, interval_s * (max(burst, 1) - 1)
        self._full_at = -math.inf

    @property
    def next_at(self) -> float:
        return self._full_at - self._slack_s

    def spend(self) -> None:
        self._full_at = max(self._full_at, time.monotonic()) + self._interval_s


def _just_now(host: Host, reading: Reading | None) -> Device | None:
    """The device, withheld also for a connection that is too young to change the inventory."""
    if not reading:
        return None
    device = reading.device
    if (
        reading.is_movable
        and not device.why_not
        and (why := host.usage.just_now.get(device.if_index))
    ):
        return replace(device, use="none", why_not=node_links.with_way_out(why, device.if_name))
    return device


class Discovery:
    """Watches the network namespace of the thread that calls `start`."""

    def __init__(
        self,
        settings: Settings,
        on_change: Callable[[], None],
        on_health: Callable[[str, Unhealthy | None], None],
    ) -> None:
        """Raises ValueError for a bad --share or --api-server-addresses."""
        self._settings, self._on_change = settings, on_change
        self._shares = share_selector(settings.share)
        self._addresses = self._configured = node.from_settings(settings)
        self._view = View(settings, self._changed, on_health)
        self._reader = ThreadPoolExecutor(1, "discovery")
        self._host: Host | None = None
        self._started, self._wake = asyncio.Event(), asyncio.Event()
        self.kept_names = KeptNames()  # Replace it before `start`, to take up an earlier run's.
        self.on_reading: list[Callable[[], object]] = []  # A device of the host's was read anew.
        # With the names of what has changed on the host, and the MTUs that parents were given.
        self.on_host_change: Callable[[set[str], dict[str, set[int]]], object] | None = None
        self._wanted: set[str] = set()  # For the next step to read.
        self._polled: set[str] = set()
        self._rescans = _Allowance(
            settings.inventory_min_poll_interval, settings.inventory_poll_burst
        )
        self._scanned_at = self._polled_at = self._reported_at = -math.inf
        self._reported: tuple[Device, ...] = ()
        self._report_timer: asyncio.TimerHandle | None = None
        self._unreported_since, self._in_flood = math.inf, False

    async def start(self) -> None:
        """The first full scan."""
        self._ns = Namespace()
        self._host = host = Host(
            self._ns, self._settings, self._shares, self._view.claimed, self.kept_names
        )
        await self._rescan(host)
        await self._step(host)
        while host.has_work:
            await self._step(host)
        for name in self._settings.uplinks:
            if host.table.named.first(name) is None:
                log.warning("--uplinks names %s, and the node has no such link", name)
        self._view.go_live()
        self._started.set()
        self._report()

    async def run(self) -> NoReturn:
        """Follow the host until cancelled. That closes everything, so it runs only once."""
        host = await self._ready()
        try:
            while True:
                await self._wait(host)
                try:
                    await self._catch_up(host)
                except KernelError as error:
                    log.warning("can't read the node's links, and will try again: %s", error)
                    self._scanned_at = -math.inf
                    await asyncio.sleep(_RETRY_S)
        finally:
            self._close(host)

    def devices(self) -> tuple[Device, ...]:
        """Every link and function, offered or not, by name, but for `pod_links`."""
        return self._view.devices()

    def pod_links(self) -> list[Device]:
        return self._view.pod_links()

    def last_seen(self, name: str) -> Device | None:
        """As `lookup`, but by the events that have been read so far."""
        reading = self._view.on_host.get(name)
        return reading.device if reading else None

    async def lookup(self, name: str) -> Device | None:
        """The device as it is on the host now, claimed or not, with nothing damped."""
        return (await self.lookup_all([name]))[0]

    async def lookup_all(self, names: Sequence[str]) -> list[Device | None]:
        host = await self._ready()
        changes = await self._step(host, *names, urgent=True)
        if host.has_work or host.needs_rescan or self._polled or host.usage.due_at < math.inf:
            self._wake.set()  # The step took the events that would have woken `run`.
        return [self._view.renamed(name) or _just_now(host, changes[name]) for name in names]

    def hold(self, device: Device) -> None:
        """Keep exactly this in `devices` until `release`, whatever happens on the host."""
        self._view.hold(device)

    def hold_parent(self, device: Device) -> None:
        """Keep the device's name and watch its link for its children, until `release`."""
        self._view.hold_parent(device)

    def is_set_down(self, name: str) -> bool:
        return self._view.is_set_down(name)

    def release(self, name: str) -> None:
        # A link with a name by index may now take its own name, for which other claims wait.
        if self._view.release(name) or is_by_index(name):
            self._wanted.add(name)
            self._wake.set()

    def observe(self, name: str, fault: Unhealthy | None) -> None:
        """Report a claimed device's health. It is ignored for any other."""
        self._view.observe(name, fault)

    def on_host(self) -> list[Device]:
        """The host's devices as last read, claimed or not. Each reading gives a new object."""
        return [reading.device for reading in self._view.on_host.values() if not reading.serves_pod]

    def is_claimed(self, name: str) -> bool:
        return name in self._view.claimed

    def annotate(self, name: str, extra: dict[str, Attribute]) -> None:
        """Attributes that no reading gives, in place of those of the last call."""
        self._view.annotate(name, extra)

    def annotations(self, device: Device) -> dict[str, Attribute]:
        return self._view.annotations(device)

    def set_failed_check(self, name: str, fault: Unhealthy | None) -> None:
        """A fault that no reading shows. It is left out of `lookup`."""
        self._view.set_failed_check(name, fault)

    def set_degraded(self, name: str, fault: Unhealthy | None) -> None:
        """As `set_failed_check`, and shown only while the device has no other fault."""
        self._view.set_degraded(name, fault)

    def set_overdue(self, name: str, pods: tuple[Ref, ...]) -> None:
        self._view.set_overdue(name, pods)

    def offered(self) -> list[Device]:
        """The devices on offer that are not claimed whole."""
        return self._view.offered()

    def last_handled(self, device: Device) -> object:
        """While this stays the same, nobody has claimed the device whole or set its link down."""
        set_down_at = self._host.events.set_down_at if self._host else {}
        times_held = self._view.times_held.get(device.name)
        return device.if_index, times_held, set_down_at.get(device.if_index), set_down_at.get(0)

    def protect(self, addresses: Sequence[str], peers: Sequence[str]) -> None:
        """The node's and the API server's addresses, in place of those of the last call."""
        self._addresses = self._configured.plus(addresses, peers)
        self._wake.set()

    async def settle(self) -> None:
        """Return once `devices` reflects the last `protect`."""
        await self._step(await self._ready(), urgent=True)
        self._wake.set()

    def owner_of(self, address_or_mac: str) -> str | None:
        """The name of a host link that has it; of several, one that no pod could take."""
        key = node.canonical(address_or_mac) or address_or_mac.lower()
        if not self._host:
            return None
        # A MAC of eight bytes reads as an IPv6 address too.
        names = self._host.table.owners.names(key) or self._host.table.owners.names(address_or_mac)
        return min(names, key=self.is_movable) if names[1:] else next(iter(names), None)

    def is_movable(self, link_name: str) -> bool:
        return any(
            device.if_name == link_name and device.use == "move" for device in self.on_host()
        )

    async def _ready(self) -> Host:
        await self._started.wait()
        assert self._host
        return self._host

    def _read(self, work: Callable[[], T]) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._reader, work)

    async def _step(self, host: Host, *wanted: str, urgent: bool = False) -> Changes:
        loop, asked_at = asyncio.get_running_loop(), time.monotonic() if urgent else None
        in_use, parents = self._view.in_use(), set(self._view.parents)

        def work() -> Changes:
            host.set_claims(in_use, parents)
            changes = host.step(self._addresses, wanted, asked_at)
            # Not left to the caller, who may be cancelled: no change may be lost or overtaken.
            in_flood = bool(changes) and host.is_behind
            loop.call_soon_threadsafe(self._apply, changes, host.take_mtu_changes(), in_flood)
            return changes

        return await self._read(work)

    def _apply(self, changes: Changes, mtus: dict[str, set[int]], in_flood: bool) -> None:
        self._in_flood = in_flood
        if self._report_timer:
            self._changed()
        for name, reading in changes.items():
            device = reading and not reading.is_down and reading.device
            # With a link, a port's loss shows as a loss of carrier, which does have an event.
            if device and device.rdma_device and device.use != "none":
                is_waiting = device.unhealthy and device.unhealthy.reason == "RDMAPortDown"
                if is_waiting or not device.if_name:
                    self._polled.add(name)
                    continue
            self._polled.discard(name)
        # A port's VLANs and qdiscs show in no reading, so each reading of a pod's link counts.
        changed = {
            name
            for name, reading in changes.items()
            if reading != self._view.on_host.get(name) or (reading and reading.serves_pod)
        }
        # A reading that was begun before its device's release may show it half restored.
        self._view.apply({name: changes[name] for name in changes if name not in self._wanted})
        if self.on_host_change and self._view.parents and (changed or mtus):
            self.on_host_change(changed, mtus)
        if any(not (reading and reading.serves_pod) for reading in changes.values()):
            for listener in self.on_reading:
                listener()

    async def _rescan(self, host: Host) -> None:
        self._rescans.spend()
        self._scanned_at = time.monotonic()
        await self._read(host.begin_rescan)
        indexes = await asyncio.to_thread(host.list_links)
        await self._read(lambda: host.rescan(indexes))

    def _rescan_at(self, host: Host) -> float:
        wait_s = _RETRY_S if host.needs_rescan else math.inf
        wait_s = min(wait_s, self._settings.inventory_max_poll_interval)
        return max(self._scanned_at + wait_s, self._rescans.next_at)

    def _poll_at(self) -> float:
        return self._polled_at + _PORT_POLL_S if self._polled else math.inf

    async def _wait(self, host: Host) -> None:
        if host.has_work:
            return
        await asyncio.sleep(_GATHER_IN_FLOOD_S if self._in_flood else _GATHER_S)
        loop = asyncio.get_running_loop()
        for fd in host.events.fds:
            loop.add_reader(fd, self._wake.set)
        try:
            due_at = min(self._rescan_at(host), self._poll_at(), host.usage.due_at)
            await wait_until_set(self._wake, max(due_at - time.monotonic(), 0))
        finally:
            for fd in host.events.fds:
                loop.remove_reader(fd)

    async def _catch_up(self, host: Host) -> None:
        self._wake.clear()
        now = time.monotonic()
        if now >= self._rescan_at(host) and not host.is_rescanning:
            await self._rescan(host)
        wanted, self._wanted = self._wanted, set()
        if now >= self._poll_at():
            self._polled_at = now
            wanted |= self._polled
        await self._step(host, *wanted)

    def _changed(self) -> None:
        """A slice that is written in a flood is outdated at once, and holds up the next."""
        if not self._started.is_set():
            return
        now = time.monotonic()
        self._unreported_since = min(self._unreported_since, now)
        due_at = self._reported_at + _QUIET_S + _QUIET_EACH_S * len(self._reported)
        if self._in_flood:
            due_at = max(due_at, self._unreported_since + _FLOOD_S)
        if self._report_timer:
            self._report_timer.cancel()
        self._report_timer = asyncio.get_running_loop().call_later(
            max(due_at - now, 0), self._report
        )

    def _report(self) -> None:
        self._report_timer, self._unreported_since = None, math.inf
        if (devices := self.devices()) != self._reported:
            self._reported, self._reported_at = devices, time.monotonic()
            self._on_change()

    def _close(self, host: Host) -> None:
        self._started.clear()
        if self._report_timer:
            self._report_timer.cancel()
        self._view.close()
        self._reader.shutdown(cancel_futures=True)
        host.events.close()
        host.usage.close()
        self._ns.close()
