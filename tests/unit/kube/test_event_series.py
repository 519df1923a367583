"""The events service's pure parts: folding and ordering failures, health and the merged scrape."""

import itertools

import pytest

from nicbus.base.errors import Fatal
from nicbus.bus.messages import Check, Failure, Ref, Status
from nicbus_events import health, port, scrape
from nicbus_events.series import FORGET_S, MAX_WAITING, SeriesTable

_serials = itertools.count()


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now


def failure(pod="pod", reason="A", message="cause", **fields):
    target = Ref(namespace="n", name=pod, uid=pod)
    named = {"id": str(next(_serials)), "at": 1, "service": "plugin", "kind": "Pod"}
    return Failure(**named, reason=reason, object=target, message=message, **fields)


def write(series, clock):
    series.count += len(series.waiting)
    series.waiting.clear()
    series.rest(clock())
    clock.now += 0.01


def test_repeats_are_written_ever_more_seldom_and_at_once_after_a_quiet_time():
    table = SeriesTable("node", clock := Clock())
    gaps = []
    series = table.add(failure(), None)
    for _ in range(7):
        assert table.next() is series
        write(series, clock)
        table.add(failure(), None)
        gaps.append(round(table.next()))
        clock.now = series.due_at
    assert gaps == [1, 2, 4, 8, 16, 30, 30]
    write(series, clock)
    clock.now += FORGET_S + 1
    again = table.add(failure(), None)
    assert table.next() is again is not series
    assert again.name == series.name


def test_a_failure_delivered_twice_counts_once_and_names_its_device():
    table, twice = SeriesTable("node"), failure(device="data0")
    table.add(twice, None)
    assert table.add(twice, None).message == "device data0: cause"
    assert table.waiting == 1


def test_a_new_reason_does_not_wait_behind_a_flood_of_another():
    table = SeriesTable("node", clock := Clock())
    for number in range(200):
        table.add(failure(f"pod{number}"), None)
    write(table.next(), clock)
    new = table.add(failure(reason="B"), None)
    assert table.next() is new


def test_a_flood_is_written_early_rather_than_fill_the_bus():
    table = SeriesTable("node", clock := Clock())
    write(series := table.add(failure(), None), clock)
    for _ in range(MAX_WAITING):
        assert table.next() is not series
        table.add(failure(), None)
    assert table.next() is series


def test_a_cause_is_told_once_after_its_grace_and_again_only_if_it_came_back():
    episodes, told = health.Episodes(clock := Clock()), []
    for causes in ("nri", "", "nri", "nri", "nri", "bus", "nri", "nri", "", "nri", "nri"):
        told.append("".join(episodes.newly_due({causes: causes} if causes else {})))
        clock.now += health.GRACE_S
    assert told == ["", "", "", "nri", "", "", "", "", "", "", "nri"]


def test_one_fault_that_several_services_see_is_one_cause():
    def status(*names):
        checks = tuple(Check(name=name, ok=False) for name in names)
        return Status(service="", version="", pid=1, started_at=0, checks=checks)

    statuses = {
        "plugin": status("api-server", "netagent"),
        "publisher": status("api-server", "slices"),
    }
    assert len(health.explain(statuses | {"netagent": None})) == 2


def test_families_are_merged_and_only_dranets_keep_their_labels():
    shared = '# HELP a_total Help.\n# TYPE a_total counter\na_total{x="} 1"} 2.0\n'
    own = "# TYPE dranet_driver_b_total gauge\ndranet_driver_b_total 3.0\n"
    texts = {"plugin": shared + own, "netagent": None, "events": shared + "junk\n"}
    text = scrape.merge(texts, with_pods=True)
    assert text.splitlines()[2:] == [
        'nicbus_service_up{service="plugin"} 1',
        'nicbus_service_up{service="netagent"} 0',
        'nicbus_service_up{service="events"} 1',
        "# HELP nicbus_pod_series_withheld 1 if pods' series were left out, for want of the token.",
        "# TYPE nicbus_pod_series_withheld gauge",
        'nicbus_pod_series_withheld{service="events"} 0',
        "# HELP a_total Help.",
        "# TYPE a_total counter",
        'a_total{service="plugin",x="} 1"} 2.0',
        'a_total{service="events",x="} 1"} 2.0',
        *own.splitlines(),
    ]


def test_bind_addresses_are_read_as_go_reads_them():
    assert port.parse_address(":9177") == (None, 9177)
    assert port.parse_address("[::1]:80") == ("::1", 80)
    for text in ("", "9177", "host:", ":65536", ":-1"):
        with pytest.raises(Fatal, match="write it like :9177"):
            port.parse_address(text)
