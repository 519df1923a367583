"""The metrics that every service has. Each keeps its own beside its code, with these types."""

# Each collector registers its series as it is imported. The package's `__init__` may be put off.
import prometheus_client.gc_collector
import prometheus_client.platform_collector
import prometheus_client.process_collector
from prometheus_client.metrics import Counter as Counter
from prometheus_client.metrics import Gauge as Gauge
from prometheus_client.metrics import Histogram as Histogram
from prometheus_client.registry import REGISTRY, CollectorRegistry
from prometheus_client.utils import floatToGoString

from nicbus.base.reasons import Reason

# DraNet's buckets, so that its dashboards keep their quantiles.
DRANET_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)

BUS_ROUND_TRIP = Histogram(
    "nicbus_bus_round_trip_seconds",
    "Time from a request on the bus to its answer, or to giving up.",
    ["subject", "outcome"],
    buckets=(0.001, 0.0025, *DRANET_BUCKETS),
)
#: @metric nicbus_bus_messages_dropped_total: `cause` is `misrouted`, `malformed` or `expired`.
BUS_DROPPED = Counter(
    "nicbus_bus_messages_dropped_total", "Messages dropped unread, by cause.", ["cause"]
)
FAILURES = Counter("nicbus_failures_total", "Failures raised, by Event reason.", ["reason"])
#: @metric nicbus_failures_dropped_total: Each service holds 1,000.
FAILURES_DROPPED = Counter(
    "nicbus_failures_dropped_total", "Failures lost because too many waited for the bus."
)

# A series that appears with its first failure shows no increase.
for _reason in Reason:
    FAILURES.labels(_reason)
for _cause in ("misrouted", "malformed", "expired"):
    BUS_DROPPED.labels(_cause)


_HELP_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n"})
_VALUE_ESCAPES = _HELP_ESCAPES | {ord('"'): r"\""}


def render(registry: CollectorRegistry = REGISTRY) -> str:
    """Counters, gauges and histograms, in Prometheus's text format.

    The library's function for this brings an HTTP server and client into each service.
    """
    prometheus_client.metrics.disable_created_metrics()  # type: ignore[no-untyped-call]
    lines = []
    for family in registry.collect():
        name = f"{family.name}_total" if family.type == "counter" else family.name
        lines.append(f"# HELP {name} {family.documentation.translate(_HELP_ESCAPES)}\n")
        lines.append(f"# TYPE {name} {family.type}\n")
        for sample in family.samples:
            pairs = sorted(sample.labels.items())
            labels = ",".join(f'{key}="{text.translate(_VALUE_ESCAPES)}"' for key, text in pairs)
            value = floatToGoString(sample.value)  # type: ignore[no-untyped-call]
            lines.append(f"{sample.name}{labels and f'{{{labels}}}'} {value}\n")
    return "".join(lines)
