"""Keeps the node's ResourceSlices equal to what is on offer."""

import asyncio
import functools
import logging
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from nicbus import DRIVER
from nicbus.base import cel
from nicbus.base.metrics import Gauge
from nicbus.base.reasons import Reason
from nicbus.base.text import some
from nicbus.bus.messages import Device, Verdict
from nicbus.kube.client import Api
from nicbus.kube.errors import ApiError
from nicbus.kube.reconciler import Again, Reconciler
from nicbus.kube.resource_slice import Entry
from nicbus.service.service import Job, Service
from nicbus_publisher.features import Prober
from nicbus_publisher.inventory import Follower
from nicbus_publisher.node import NodeReader
from nicbus_publisher.offers import NOT_READY, Offer, Offers, Provided, restrict
from nicbus_publisher.pace import FIRST_REST_S, Pace
from nicbus_publisher.pool import SlicePool
from nicbus_publisher.readiness import Phase
from nicbus_publisher.readiness_monitor import Ask, Monitor, ask_services

if TYPE_CHECKING:
    from nicbus_publisher.eviction import Evictions

log = logging.getLogger(__name__)

#: @metric dranet_driver_published_devices_total: `feature` is `total` or `rdma`.
#: @metric dranet_driver_last_published_time_seconds: It is set after each write, and each minute.
PUBLISHED = Gauge(
    "dranet_driver_published_devices_total", "Devices in the node's slices.", ["feature"]
)
LAST_PUBLISHED = Gauge(
    "dranet_driver_last_published_time_seconds", "When the stored slices were last right."
)

# DraNet's timestamp moves with each scan, and alerts on its age count on that.
CONFIRM_EVERY_S = 60.0
# Past this many disturbances in a row, somebody is fighting over the slices: slow down.
QUICK_REPAIRS, FIGHT_REST_S = 5, 2.0


class Publisher:
    def __init__(
        self,
        service: Service,
        api: Api,
        keep: cel.Predicate | None = None,
        provide: Callable[[Device], Provided] = lambda device: {},
        on_devices: Callable[[tuple[Device, ...]], object] = lambda devices: None,
        ask: Ask = ask_services,
    ) -> None:
        settings = service.settings
        self._service, self._provide, self._on_devices = service, provide, on_devices
        # Its one key is the node, as each pass plans the whole pool.
        self._reconciler: Reconciler[str, None] = Reconciler(
            "slices", update=self._update, least_pause_s=FIRST_REST_S
        )
        self._failures = 0  # In a row.
        self._follower = Follower(service, self.take)
        self._node = NodeReader(service, api)
        self._pool = SlicePool(api, settings.node_name, self._node, self.refresh)
        lists = settings.feature_gates.get("DRAListTypeAttributes", False)
        self._prober = Prober(api, settings.node_name, lists=lists)
        self._maker = Offers(keep, settings.share_max_interfaces)
        self._monitor, self._pace = Monitor(service, ask, self.refresh), Pace()
        self._readiness = self._monitor.readiness
        self._has_served = self._outage_is_reported = False
        self._devices: tuple[Device, ...] | None = None
        self._offers: list[Offer] = []
        self._api = api
        self._evictions: Evictions | None = None
        self._lists = 0
        self._repairs, self._repaired_at = 0, 0.0
        self._faults: dict[str, str] = {}
        service.devices = self._verdicts
        service.check("api-server", False, self._pool.watch.last_error)
        service.check("slices", False, "they have not been written yet")
        for feature in ("total", "rdma"):
            PUBLISHED.labels(feature)

    def jobs(self) -> dict[str, Job]:
        return {
            "node": functools.partial(self._node.follow, self._follower.ask_with),
            "inventory": self._follower.run,
            "readiness": self._monitor.run,
            "watch": self._pool.watch.run,
            "slices": self._reconciler.run,
        }

    def refresh(self) -> None:
        """Compare the slices with the offers again."""
        self._reconciler.update(self._service.settings.node_name, None)

    def take(self, devices: tuple[Device, ...]) -> None:
        self._pace.note_change()
        self._devices = devices
        self._on_devices(devices)
        if not self._evictions and any(device.overdue_pods for device in devices):
            from nicbus_publisher.eviction import Evictions  # Few nodes ever need it.

            self._evictions = Evictions(self._service, self._api, self._if_tainting, self.refresh)
        if self._evictions:
            self._evictions.take(devices)
        self.refresh()

    def _if_tainting(self) -> dict[str, Entry] | None:
        """The stored devices, or None if the cluster drops taints."""
        return self._pool.entries() if self._prober.features.taints else None

    @property
    def _why_withheld(self) -> str:
        return f"the node can't serve a pod now: {self._readiness.obstacle}"

    def _verdicts(self) -> list[Verdict]:
        stored = self._pool.entries()
        verdicts = []
        for device, entry, why_not, notes, _ in self._make_offers():
            published = stored.get(device.name) if entry else None
            if entry and not published:
                why_not = "the API server has not accepted it yet"
                why_not = self._why_withheld if self._readiness.obstacle else why_not
            elif published and self._readiness.phase is Phase.BROKEN:
                notes = (*notes, f"it is tainted {NOT_READY.key}, as {self._why_withheld}")
            verdicts.append(
                Verdict(device=device, published=bool(published), why_not=why_not, notes=notes)
            )
        return verdicts

    def _make_offers(self) -> list[Offer]:
        stored: dict[str, Entry] | None = None

        def provide(device: Device) -> Provided:
            nonlocal stored
            if (provided := self._provide(device)) is not None:
                return provided
            stored = self._pool.entries() if stored is None else stored
            return _provided_earlier(device, stored.get(device.name))

        return self._maker.make(self._devices or (), provide, self._prober.features)

    async def _update(self, _node: str, _: None) -> Again:
        watch = self._pool.watch
        self._service.check("api-server", not watch.last_error, watch.last_error)
        if self._readiness.obstacle and self._has_served:
            self._service.check("slices", False, self._why_withheld)
        if watch.current.is_set() and self._may_publish():
            try:
                wrote = await self._publish()
            except ApiError as error:
                self._failures += 1
                self._report_failure(error, self._failures)
                raise
            self._failures = 0
            if wrote:
                await self._pace.rest()
                return Again(0.0)
        self._pace.reset()
        return Again(CONFIRM_EVERY_S)

    def _may_publish(self) -> bool:
        # With no inventory the stored slices stand, until they must be tainted.
        has_news = self._devices is not None or self._readiness.phase is Phase.BROKEN
        foreign = self._pool.has_foreign_slices
        return has_news and self._readiness.may_write(has_foreign_slices=foreign)

    async def _publish(self) -> bool:
        """Make one pass. True if it wrote or waited, so that another pass is due."""
        pool, phase = self._pool, self._readiness.phase
        wanted = await self._wanted(phase)
        plan = pool.plan(wanted)
        disturbed, pool.disturbed = pool.disturbed, False
        work = bool(plan.writes or plan.deletes)
        if work and disturbed and await self._rest_from_fight():
            return True
        # The slices may have been deleted by a new kubelet, which does not know the plugin yet.
        if work and phase is Phase.SERVING and not await self._monitor.still_serves():
            return True
        had_offers = bool(pool.slices)
        await pool.carry_out(plan)
        PUBLISHED.labels("total").set(len(wanted))
        if self._devices is not None:
            offered = [o.device for o in self._offers if o.entry and o.entry.name in wanted]
            with_rdma = sum(device.attributes.get(f"{DRIVER}/rdma") is True for device in offered)
            PUBLISHED.labels("rdma").set(with_rdma)
            self._report_offers()
        if phase is Phase.SERVING:
            LAST_PUBLISHED.set_to_current_time()
            self._service.check("slices", True)
            self._has_served, self._outage_is_reported = True, False
        elif phase is Phase.BROKEN and (had_offers or any(o.entry for o in self._offers)):
            self._report_outage()
        return work

    async def _wanted(self, phase: Phase) -> dict[str, Entry]:
        pool = self._pool
        if pool.altered or pool.lists != self._lists:  # The cluster's gates may have changed.
            self._prober.forget()
            pool.altered, self._lists = False, pool.lists
        self._prober.forget_if_old()
        while True:
            self._offers = self._make_offers()
            wanted = {offer.entry.name: offer.entry for offer in self._offers if offer.entry}
            if self._evictions and self._prober.features.taints:
                wanted = {name: self._evictions.tainted(entry) for name, entry in wanted.items()}
            if phase is not Phase.SERVING:
                stored, can_taint = pool.entries(), self._prober.features.taints
                wanted = {
                    name: allowed
                    for name, entry in (stored if self._devices is None else wanted).items()
                    if (allowed := restrict(entry, stored.get(name), phase, can_taint=can_taint))
                }
            if await self._prober.confirm(wanted.values()):
                return wanted

    async def _rest_from_fight(self) -> bool:
        """Pause before undoing yet another foreign write. True if it did, so the plan is old."""
        now = time.monotonic()
        self._repairs = self._repairs + 1 if now - self._repaired_at < 2 * FIGHT_REST_S else 1
        self._repaired_at = now
        if self._repairs <= QUICK_REPAIRS:
            return False
        log.warning("something else keeps changing this node's %s slices", DRIVER)
        await asyncio.sleep(FIGHT_REST_S)
        return True

    def _report_failure(self, error: ApiError, failures: int) -> None:
        # A first failure is mostly a race with another writer, which the watch is about to show.
        if failures < (5 if error.status in (404, 409) else 2):
            log.debug("writing the slices failed: %s", error)
            return
        self._service.check("slices", False, error.message)
        if not error.transient and failures.bit_count() == 1:  # At the 2nd, 4th, 8th...
            self._service.failures.on_node(
                Reason.PUBLISH_FAILED,
                f"This node's devices can't be published: {error}. Check nicbus's RBAC rules and "
                "the cluster's admission policies; the write is retried",
            )

    def _report_outage(self) -> None:
        if self._readiness.phase is Phase.BROKEN and not self._outage_is_reported:
            self._outage_is_reported = True
            self._service.failures.on_node(
                Reason.DEVICES_UNAVAILABLE,
                f"No pod is given this node's devices, as {self._why_withheld}. They are offered "
                "again once it can: see `nicbus status` on the node",
            )

    def _report_offers(self) -> None:
        fault = ""
        shared = [o.device for o in self._offers if o.entry and o.device.use == "share"]
        if shared and not self._prober.features.sharing:
            fault = (
                f"The cluster drops allowMultipleAllocations, so each of {_names(shared)} serves "
                "one claim at a time. Turn on the feature gate DRAConsumableCapacity"
            )
        self._warn("sharing", Reason.SHARING_UNAVAILABLE, fault)
        fault = ""
        if failed := [offer for offer in self._offers if offer.filter_error]:
            fault = (
                f"--filter fails on {_names([offer.device for offer in failed])}, which it "
                f"therefore withholds: {failed[0].filter_error}. Test for an attribute before "
                'reading it, as in "NAME" in attributes'
            )
        self._warn("filter", Reason.PUBLISH_FAILED, fault)

    def _warn(self, check: str, reason: Reason, fault: str) -> None:
        """Raise an Event when a fault begins, and keep the check's message up to date."""
        if fault or check in self._faults:
            self._service.check(check, not fault, fault, required=False)
            if fault and not self._faults.get(check):
                self._service.failures.on_node(reason, fault)
            self._faults[check] = fault


def _names(devices: list[Device]) -> str:
    return some([device.if_name or device.name for device in devices])


def _provided_earlier(device: Device, stored: Entry | None) -> Provided:
    """After a restart, a published device stays on offer while its provider is being asked."""
    if stored is None:
        return None
    mac = stored.attributes.get(f"{DRIVER}/mac")
    if mac and mac.text != device.attributes.get(f"{DRIVER}/mac"):
        return None  # Another device has taken the name.
    return {n: v.plain() for n, v in stored.attributes.items() if n not in device.attributes}
