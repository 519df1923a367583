"""The events service's process, between stand-ins on the real bus and the real API server."""

import fcntl
import socket
from contextlib import ExitStack

import msgspec
import pytest
from prometheus_client.parser import text_string_to_metric_families

from nicbus.base.reasons import Reason
from nicbus.bus.messages import Failure, Ref
from tests.support import Driver, wait_for
from tests.support.stand_ins import Netagent, StandIn


def ref(handle):
    return Ref(namespace=handle.namespace, name=handle.name, uid=handle.uid)


class Rig:
    def __init__(self, cluster, stack):
        self.cluster, self.api, self.stack = cluster, cluster.api, stack
        self.host = cluster.add_host()
        self.api.create({"kind": "Node", "metadata": {"name": self.host.name}})
        self.driver = Driver(self.host).start("nats")

    def start_plugin(self):
        self.plugin = self.stack.enter_context(StandIn(self.host, "plugin"))
        self.failures = self.plugin.service.failures

    def fail(self, pod, *messages, reason=Reason.ATTACH_FAILED):
        self.plugin.call(lambda: [self.failures.on_pod(reason, pod, text) for text in messages])

    def metric(self, series):
        lines = self.driver.http_get("/metrics")[1].splitlines()
        return sum(float(line.split()[-1]) for line in lines if line.startswith(series))

    def not_ready(self):
        events = self.api.events("Node", self.host.name, "DriverNotReady")
        return sorted((event["message"], event["count"]) for event in events)


@pytest.fixture
def rig(control_plane):
    with ExitStack() as stack:
        yield Rig(control_plane, stack)


def counts(handle):
    return {event["message"]: event["count"] for event in handle.events()}


def test_kubectl_describe_shows_failures_and_repeats_raise_a_count(rig):
    rig.driver.start("events", flags=["--log-events"])
    rig.driver["events"].wait_output("connected to the bus")  # Before the stream exists.
    rig.start_plugin()
    claim = rig.cluster.claim()
    pod = rig.cluster.pod(claim)
    rig.plugin.call(rig.failures.on_claim, Reason.CLAIM_PREPARE_FAILED, ref(claim), "data0 is gone")
    rig.plugin.call(rig.failures.on_node, Reason.JOURNAL_CORRUPT, "it was set aside")
    rig.fail(ref(pod), *["no room"] * 3)
    wait_for(lambda: counts(pod) == {"no room": 3})

    def row(text):
        return " ".join(text.partition("Events:")[2].split())

    assert "Warning NetworkDeviceAttachFailed" in row(pod.describe())
    assert "(x3 over" in row(pod.describe())
    assert row(claim.describe()).endswith("dra.net data0 is gone")
    assert "Warning JournalCorrupt" in row(rig.cluster.kubectl("describe", "node", rig.host.name))
    assert (
        f"Event ClaimPrepareFailed on ResourceClaim {claim.name}" in rig.driver["events"].output()
    )

    rig.api.delete("Event")  # As when they expire.
    rig.fail(ref(pod), "no room")
    wait_for(lambda: counts(pod) == {"no room": 1})


def test_a_failure_outlasts_the_absence_of_the_service_the_bus_and_the_api_server(rig):
    rig.start_plugin()
    pod = rig.cluster.pod()
    rig.fail(ref(pod), "early")
    rig.driver.start("events")
    wait_for(lambda: counts(pod) == {"early": 1})

    rig.cluster.control_plane.stop("kube-apiserver")
    rig.fail(ref(pod), "early", "late")
    rig.driver["events"].wait_output("can't be reached")
    rig.driver.restart("events", "nats")
    rig.cluster.control_plane.start("kube-apiserver")
    wait_for(lambda: counts(pod) == {"early": 2, "late": 1})


def test_a_flood_takes_few_writes_keeps_its_count_and_hides_no_new_cause(rig):
    rig.start_plugin()
    rig.driver.start("events")
    pod = rig.cluster.pod()
    rig.fail(ref(pod), *["again"] * 900)
    wait_for(lambda: sum(counts(pod).values()) > 1)
    rig.fail(ref(pod), *(f"try {number}" for number in range(400)))
    wait_for(lambda: len(counts(pod)) == 11)
    rig.fail(ref(pod), "a new cause")
    rig.fail(ref(pod), "another reason", reason=Reason.DETACH_FAILED)

    wait_for(lambda: sum(counts(pod).values()) == 1302)
    assert counts(pod)["again"] == 900
    assert counts(pod)["(combined from similar events): a new cause"] == 392
    assert counts(pod)["another reason"] == 1
    assert rig.metric('nicbus_api_requests_total{service="events"') < 40


def test_what_can_never_be_written_is_dropped_and_counted_and_the_rest_goes_on(rig):
    rig.start_plugin()
    rig.driver.start("events")
    pod = rig.cluster.pod()
    rig.fail(Ref(namespace="gone", name="pod", uid="1"), "its namespace is gone")
    rig.fail(Ref(namespace="a/b", name="pod", uid="1"), "no such name")
    wait_for(lambda: rig.metric("nicbus_events_dropped_total") == 2)
    other = Failure(
        id="1", at=1, service="plugin", reason="JournalCorrupt", kind="Node", message=""
    )
    for body in (b"{", b"", msgspec.json.encode(other)):
        rig.plugin.call(rig.plugin.service.bus.client.publish, "nicbus.failure.ReleaseFailed", body)
    rig.fail(ref(pod), "sound")

    wait_for(lambda: counts(pod) == {"sound": 1})
    assert rig.metric('nicbus_events_dropped_total{service="events",cause="malformed"}') == 4
    assert rig.metric('nicbus_events_dropped_total{service="events",cause="rejected"}') == 1
    assert not rig.api.events("Node", rig.host.name, "JournalCorrupt")


def test_one_port_gives_all_services_metrics_and_health_and_each_cause_is_one_event(rig):
    def health():
        return rig.driver.http_get("/healthz")

    rig.start_plugin()
    netagent = rig.stack.enter_context(Netagent(rig.host))
    rig.driver.start("events", "publisher")
    wait_for(lambda: health() == (200, "ok\n"))
    text = rig.driver.http_get("/metrics")[1]
    families = list(text_string_to_metric_families(text))
    by_name = {family.name: family.samples for family in families}
    assert len(by_name) == len(families)
    assert {s.labels["service"] for s in by_name["process_start_time_seconds"]} == {
        *("plugin", "netagent", "publisher", "events")
    }
    assert '\ndranet_driver_published_devices_total{feature="total"} 0.0\n' in text
    assert rig.driver.http_get("/other")[0] == 404

    rig.plugin.check("extra", False, "only a warning", required=False)
    assert health()[0] == 200
    rig.plugin.check("nri", False, "NRI is off")
    netagent.stop()
    assert rig.metric('nicbus_service_up{service="netagent"}') == 0
    code, body = health()
    assert code == 503
    assert "NRI is off" in body
    assert "netagent is not answering" in body
    wait_for(lambda: len(rig.not_ready()) == 2)

    rig.driver.stop("nats")
    wait_for(lambda: "bus is away" in health()[1])
    wait_for(lambda: len(rig.not_ready()) == 3)
    assert [count for _, count in rig.not_ready()] == [1, 1, 1]


def test_a_taken_port_is_a_clear_error_unless_dranet_is_still_there(rig):
    with rig.host.entered():
        holder = rig.stack.enter_context(socket.create_server(("127.0.0.1", 9177)))
    rig.driver.start("events")
    assert rig.driver["events"].wait() == 1
    assert ":9177 can't be bound: address already in use" in rig.driver["events"].output()
    assert "Traceback" not in rig.driver["events"].output()

    with rig.host.path("/run/dranet.db").open("w") as state:
        fcntl.flock(state, fcntl.LOCK_EX)
        rig.driver.start("events", flags=["--db-path=/run/dranet.db"])
        rig.driver["events"].wait_output("DraNet is still running")
        holder.close()
    assert wait_for(lambda: rig.driver.http_get("/metrics"))[0] == 200
