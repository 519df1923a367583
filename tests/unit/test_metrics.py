from prometheus_client.exposition import generate_latest
from prometheus_client.registry import REGISTRY, CollectorRegistry

from nicbus.base import metrics

ODD = 'a "quote", a \\ and a\nnew line: é {}'


def test_the_page_is_what_the_library_would_write():
    registry = CollectorRegistry()
    metrics.Counter("calls_total", ODD, ["z", "a"], registry=registry).labels(ODD, "").inc(3e21)
    metrics.Counter("unused_total", "No series yet.", ["a"], registry=registry)
    metrics.Gauge("level", "No labels.", registry=registry).set(float("-inf"))
    metrics.Histogram("wait_seconds", "Buckets.", ["a"], registry=registry).labels("b").observe(0.3)
    assert metrics.render(registry) == generate_latest(registry).decode()


def test_the_collectors_have_only_types_that_the_page_is_written_for():
    assert {family.type for family in REGISTRY.collect()} <= {"counter", "gauge", "histogram"}
