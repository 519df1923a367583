"""The metrics that every service has. Each keeps its own beside its code, with these types."""

# Each collector registers its series as it is imported. The package's `__init__` may be put off.
import prometheus_client.gc_collector
import prometheus_client.platform_collector
import prometheus_client.process_collector
from prometheus_client.metrics import Counter as Counter
from prometheus_client.metrics import Gauge as Gauge
from prometheus_client.metrics import Histogram as Histogram

from nicbus.base.reasons import Reason

# DraNet's buckets, so that its dashboards keep their quantiles.
DRANET_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)

BUS_ROUND_TRIP = Histogram(
    "nicbus_bus_round_trip_seconds",
    "Time from a request on the bus to its answer, or to giving up.",
    ["subject", "outcome"],
    buckets=(0.001, 0.0025, *DRANET_BUCKETS),
)
BUS_DROPPED = Counter(
    "nicbus_bus_messages_dropped_total", "Messages dropped unread, by cause.", ["cause"]
)
FAILURES = Counter("nicbus_failures_total", "Failures raised, by Event reason.", ["reason"])
FAILURES_DROPPED = Counter(
    "nicbus_failures_dropped_total", "Failures lost because too many waited for the bus."
)

# A series that appears with its first failure shows no increase.
for _reason in Reason:
    FAILURES.labels(_reason)
for _cause in ("misrouted", "malformed", "expired"):
    BUS_DROPPED.labels(_cause)


def render() -> str:
    prometheus_client.metrics.disable_created_metrics()  # type: ignore[no-untyped-call]
    return prometheus_client.generate_latest().decode()
