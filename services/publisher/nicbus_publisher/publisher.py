"""Keeps the node's ResourceSlices equal to what is on offer."""

import asyncio
import functools
import logging
import time
from collections.abc import Callable
from typing import NoReturn

from prometheus_client import Gauge

from nicbus import cel
from nicbus.kube.client import Api
from nicbus.kube.errors import ApiError, Backoff
from nicbus.kube.objects import DRIVER
from nicbus.messages import Device, Verdict
from nicbus.reasons import Reason
from nicbus.service import Job, Service
from nicbus.tasks import wait_until_set
from nicbus_publisher.features import Prober
from nicbus_publisher.home import Home
from nicbus_publisher.inventory import Follower
from nicbus_publisher.offers import Offer, Offers, Provided
from nicbus_publisher.pace import FIRST_REST_S, Pace
from nicbus_publisher.pool import Pool
from nicbus_publisher.rival import Rival
from nicbus_publisher.shapes import Entry

log = logging.getLogger(__name__)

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
    ) -> None:
        settings = service.settings
        self._service, self._provide, self._on_devices = service, provide, on_devices
        self._due = asyncio.Event()
        self._follower = Follower(service, self.take)
        self._home = Home(service, api)
        self._pool = Pool(api, settings.node_name, self._home, self._due.set)
        lists = settings.feature_gates.get("DRAListTypeAttributes", False)
        self._prober = Prober(api, settings.node_name, lists=lists)
        self._maker = Offers(keep, settings.share_max_interfaces)
        self._rival, self._pace = Rival(service), Pace()
        self._devices: tuple[Device, ...] | None = None
        self._offers: list[Offer] = []
        self._lists = 0
        self._repairs, self._repaired_at = 0, 0.0
        self._faults: dict[str, str] = {}
        service.devices = self._verdicts
        service.check("api-server", False, self._pool.watch.trouble)
        service.check("slices", False, "they have not been written yet")
        for feature in ("total", "rdma"):
            PUBLISHED.labels(feature)

    def jobs(self) -> dict[str, Job]:
        return {
            "node": functools.partial(self._home.follow, self._follower.ask_with),
            "inventory": self._follower.run,
            "watch": self._pool.watch.run,
            "slices": self._run,
        }

    def refresh(self) -> None:
        self._due.set()

    def take(self, devices: tuple[Device, ...]) -> None:
        self._pace.note_change()
        self._devices = devices
        self._on_devices(devices)
        self._due.set()

    def _verdicts(self) -> list[Verdict]:
        stored = self._pool.entries()
        verdicts = []
        for device, entry, why_not, notes, _ in self._make_offers():
            published = entry is not None and device.name in stored
            if entry and not published:
                why_not = "the API server has not accepted it yet"
            verdicts.append(
                Verdict(device=device, published=published, why_not=why_not, notes=notes)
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

    async def _run(self) -> NoReturn:
        backoff, failures = Backoff(), 0
        watch = self._pool.watch
        while True:
            self._due.clear()
            self._service.check("api-server", not watch.trouble, watch.trouble)
            if watch.current.is_set() and self._devices is not None:
                try:
                    wrote = await self._publish()
                except ApiError as error:
                    failures += 1
                    self._report_failure(error, failures)
                    await asyncio.sleep(FIRST_REST_S)
                    await wait_until_set(self._due, backoff.next_s(error))
                    continue
                backoff.reset()
                failures = 0
                if wrote:
                    await self._pace.rest()
                    continue
            self._pace.reset()
            await wait_until_set(self._due, CONFIRM_EVERY_S)

    async def _publish(self) -> bool:
        """One pass. True if it wrote or waited, so that another is due."""
        pool = self._pool
        wanted = await self._wanted()
        plan = pool.plan(wanted)
        disturbed, pool.disturbed = pool.disturbed, False
        work = bool(plan.writes or plan.deletes)
        if work and (disturbed or pool.has_strangers) and await self._give_way(disturbed):
            return True
        await pool.carry_out(plan)
        LAST_PUBLISHED.set_to_current_time()
        PUBLISHED.labels("total").set(len(wanted))
        offered = (offer.device for offer in self._offers if offer.entry)
        PUBLISHED.labels("rdma").set(
            sum(d.attributes.get(f"{DRIVER}/rdma") is True for d in offered)
        )
        self._service.check("slices", True)
        self._report_offers()
        return work

    async def _wanted(self) -> dict[str, Entry]:
        pool = self._pool
        if pool.altered or pool.lists != self._lists:  # The cluster's gates may have changed.
            self._prober.forget()
            pool.altered, self._lists = False, pool.lists
        self._prober.forget_if_old()
        while True:
            self._offers = self._make_offers()
            wanted = {offer.entry.name: offer.entry for offer in self._offers if offer.entry}
            if await self._prober.confirm(wanted.values()):
                return wanted

    async def _give_way(self, disturbed: bool) -> bool:
        """Before undoing somebody else's write. True if time has passed and the plan is old."""
        if await self._rival.wait_until_gone(patient=self._pool.has_strangers):
            return True
        if not disturbed:
            return False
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
        if not error.transient and failures & (failures - 1) == 0:
            self._service.failures.on_node(
                Reason.PUBLISH_FAILED,
                f"This node's devices can't be published: {error}. Check nicbus's RBAC rules and "
                "the cluster's admission policies; the write is retried",
            )

    def _report_offers(self) -> None:
        fault = ""
        shared = [o.device for o in self._offers if o.entry and o.device.use == "share"]
        if shared and not self._prober.features.sharing:
            fault = (
                f"The cluster drops allowMultipleAllocations, so each of {_some(shared)} serves "
                "one claim at a time. Turn on the feature gate DRAConsumableCapacity"
            )
        self._warn("sharing", Reason.SHARING_UNAVAILABLE, fault)
        fault = ""
        if failed := [offer for offer in self._offers if offer.filter_error]:
            fault = (
                f"--filter fails on {_some([offer.device for offer in failed])}, which it "
                f"therefore withholds: {failed[0].filter_error}. Test for an attribute before "
                'reading it, as in "NAME" in attributes'
            )
        self._warn("filter", Reason.PUBLISH_FAILED, fault)

    def _warn(self, check: str, reason: Reason, fault: str) -> None:
        """One Event as a fault begins. The check follows its details."""
        if fault or check in self._faults:
            self._service.check(check, not fault, fault, required=False)
            if fault and not self._faults.get(check):
                self._service.failures.on_node(reason, fault)
            self._faults[check] = fault


def _some(devices: list[Device]) -> str:
    names = ", ".join(device.if_name or device.name for device in devices[:3])
    return names + (f" and {len(devices) - 3} more" if len(devices) > 3 else "")


def _provided_earlier(device: Device, stored: Entry | None) -> Provided:
    """After a restart, a published device stays on offer while its provider is being asked."""
    if stored is None:
        return None
    mac = stored.attributes.get(f"{DRIVER}/mac")
    if mac and mac.text != device.attributes.get(f"{DRIVER}/mac"):
        return None  # Another device has taken the name.
    return {n: v.plain() for n, v in stored.attributes.items() if n not in device.attributes}
