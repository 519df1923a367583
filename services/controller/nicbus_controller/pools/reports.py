"""The pools' metrics, and Events on a DeviceClass that is invalid or whose pool is full."""

from collections.abc import Iterator
from typing import NoReturn

from prometheus_client.metrics_core import GaugeMetricFamily, Metric

from nicbus.kube.device_classes import DeviceClass
from nicbus.kube.reconciler import Reconciler
from nicbus.networks.class_faults import fault_of
from nicbus.networks.usage import FullPool, RangeUse, Usage
from nicbus_controller.pools.lock_view import LockView
from nicbus_controller.reasons import Reason
from nicbus_controller.term import Term

GATHER_S = 2.0  # A burst of changes takes one count.


class Reporter:
    def __init__(self, term: Term, locks: LockView) -> None:
        self._term, self._locks = term, locks
        self._classes, self._claims = term.caches.classes, term.caches.claims
        self._pool_gauges: list[Metric] = []
        self._is_valid: dict[str, bool] = {}  # For each class that has a config of nicbus's.
        self._reconciler: Reconciler[str, None] = Reconciler("pool reports", prune=self._count)
        for cache in (locks.cache, self._claims, self._classes):
            cache.subscribe(lambda *_: self._reconciler.prune(within_s=GATHER_S))
        self._classes.subscribe(self._check_class)
        term.collectors.append(self._collect)

    async def run(self) -> NoReturn:
        await self._reconciler.run()

    def _check_class(self, before: DeviceClass | None, after: DeviceClass | None) -> None:
        events, fault = self._term.events, fault_of(after) if after else ""
        if before:
            self._is_valid.pop(before.metadata.name, None)
            if not fault:
                events.clear(before, Reason.INVALID_CONFIG)
            if not after:
                events.clear(before, Reason.POOL_FULL)
        if after and any(entry.own_parameters is not None for entry in after.spec.config):
            self._is_valid[after.metadata.name] = not fault
        if after and fault:
            message = f"no new pod can start with this class until its config is mended: {fault}"
            events.warn("DeviceClass", after, Reason.INVALID_CONFIG, message)

    async def _count(self) -> None:
        await self._term.caches.wait_until_current()
        usage = Usage(list(self._classes), self._locks, self._claims)
        self._pool_gauges = _gauges(usage.ranges)
        full: dict[str, list[FullPool]] = {}
        for pool in usage.full_pools:
            full.setdefault(pool.device_class, []).append(pool)
        for device_class in self._classes:
            if pools := full.get(device_class.metadata.name):
                message = _why_pods_wait(pools)
                self._term.events.warn("DeviceClass", device_class, Reason.POOL_FULL, message)
            else:
                self._term.events.clear(device_class, Reason.POOL_FULL)

    def _collect(self) -> Iterator[Metric]:
        about = "1 if a DeviceClass's config is valid, and else 0."
        valid = GaugeMetricFamily("nicbus_class_valid", about, labels=["class"])
        for name, is_valid in self._is_valid.items():
            valid.add_metric([name], is_valid)
        yield valid
        yield from self._pool_gauges


def _why_pods_wait(pools: list[FullPool]) -> str:
    """With no counts, so that it is one Event for as long as the pools stay full."""
    where, remedy = ", nor in ".join(map(str, pools)), "Widen the range, or add another to its pool"
    if all(any(use.is_full_on_a_node for use in pool.ranges) for pool in pools):
        where, remedy = f"a node's block of {where}", "Lower perNodePrefix, for larger blocks"
    return (
        f"no address is free in {where}, so new pods wait. {remedy}. "
        "`nicbus get pools` shows its use"
    )


def _gauges(uses: list[RangeUse]) -> list[Metric]:
    labels = ["network", "range"]
    about = "Addresses that a class's range can give out."
    size = GaugeMetricFamily("nicbus_pool_size", about, labels=labels)
    about = "Locked addresses of a range: used, kept for a replica, or orphaned."
    addresses = GaugeMetricFamily("nicbus_pool_addresses", about, labels=[*labels, "state"])
    about = "Pods that wait for an address of a range."
    waiting = GaugeMetricFamily("nicbus_pool_waiting_pods", about, labels=labels)
    about = "Pods that wait for a range because their namespace is at its perNamespace limit."
    limited = GaugeMetricFamily("nicbus_pool_limited_pods", about, labels=labels)
    for use in uses:
        values = [use.network, use.name]
        if use.size is not None:
            size.add_metric(values, use.size)
        for state, locks in (("used", use.used), ("kept", use.kept), ("orphaned", use.orphaned)):
            addresses.add_metric([*values, state], len(locks))
        waiting.add_metric(values, len(use.waiting))
        limited.add_metric(values, len(use.limited))
    return [size, addresses, waiting, limited]
