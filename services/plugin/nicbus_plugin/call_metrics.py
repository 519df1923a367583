"""Counts and times the kubelet's and the runtime's calls, under DraNet's names and labels."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass

from nicbus.base.metrics import DRANET_BUCKETS, Counter, Histogram

_DRA_REQUESTS = Counter(
    "dranet_driver_dra_plugin_requests_total", "Calls from the kubelet.", ["method", "status"]
)
_DRA_LATENCY = Histogram(
    "dranet_driver_dra_plugin_requests_latency_seconds",
    "Time taken to answer the kubelet.",
    ["method"],
    buckets=DRANET_BUCKETS,
)
_NRI_REQUESTS = Counter(
    "dranet_driver_nri_plugin_requests_total",
    "Calls from the runtime; noop is for a pod that needs nothing.",
    ["method", "status"],
)
_NRI_LATENCY = Histogram(
    "dranet_driver_nri_plugin_requests_latency_seconds",
    "Time taken to answer the runtime.",
    ["method", "status"],
    buckets=DRANET_BUCKETS,
)
for _method in ("PrepareResourceClaims", "UnprepareResourceClaims"):
    _DRA_REQUESTS.labels(_method, "failed")
for _method in ("RunPodSandbox", "StopPodSandbox", "RemovePodSandbox", "CreateContainer"):
    _NRI_REQUESTS.labels(_method, "failed")


@dataclass(slots=True)
class Outcome:
    """The caller sets `status` unless the call fails."""

    status: str = "failed"


@contextlib.contextmanager
def kubelet_call(method: str) -> Iterator[Outcome]:
    outcome, started = Outcome(), time.monotonic()
    try:
        yield outcome
    finally:
        _DRA_REQUESTS.labels(method, outcome.status).inc()
        _DRA_LATENCY.labels(method).observe(time.monotonic() - started)


@contextlib.contextmanager
def runtime_call(method: str) -> Iterator[Outcome]:
    outcome, started = Outcome(), time.monotonic()
    try:
        yield outcome
    finally:
        _NRI_REQUESTS.labels(method, outcome.status).inc()
        _NRI_LATENCY.labels(method, outcome.status).observe(time.monotonic() - started)
