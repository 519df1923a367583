"""What the tap makes of messages."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nicbus.bus import messages as m
from nicbus.bus.claim_messages import Attachment, Attachments, Detach, Holds, Unprepare
from nicbus_cli.node import traffic, traffic_lines
from nicbus_cli.node.traffic import Filter, Traffic
from tests.support.bus_peers import ATTACH, CLAIM, POD, PREPARE, SANDBOX

OTHER = m.Ref(namespace="web", name="other", uid="c2")
DEVICE = m.Device(name="pci-0", if_name="eth1", pci_address="0000:01:00.0")
FAILURE = m.Failure(
    id="f", at=0, service="plugin", reason="X", kind="Pod", message="why", object=POD
)
STORY = [
    ("inventory", m.Inventory(epoch="e", serial=1, devices=(DEVICE,))),
    ("claim.prepare", PREPARE),
    ("claim.intend", Holds(claim=OTHER, holds=())),
    ("pod.attach", ATTACH),
    ("failure.X", FAILURE),
    ("pod.detach", Detach(sandbox=SANDBOX)),
    ("claim.unprepare", Unprepare(claim=CLAIM)),
]
OF_THE_POD = ["pod.attach", "failure.X", "pod.detach", "claim.unprepare"]


@pytest.mark.parametrize(
    ("wanted", "shown"),
    [
        (Filter(subject=["pod"]), ["pod.attach", "pod.detach"]),
        (Filter(subject=["nicbus.*.attach", "inventory"]), ["inventory", "pod.attach"]),
        (Filter(subject=["nicbus.>"], exclude=["claim.*", "pod"]), ["inventory", "failure.X"]),
        (Filter(pod=["train"]), OF_THE_POD),
        (Filter(pod=["ml/train"]), OF_THE_POD),
        (Filter(pod=["p1"], subject=["claim"]), ["claim.unprepare"]),
        (Filter(pod=["trai", "web/train"]), []),
        (Filter(claim=["other"]), ["claim.intend"]),
        (Filter(claim=["train-nic"]), ["claim.prepare", *OF_THE_POD]),
        (Filter(device=["eth1"]), ["inventory", "claim.prepare", *OF_THE_POD]),
        (Filter(device=["0000:01:00.0"], claim=["other"]), []),
    ],
)
def test_a_filter_follows_its_subject_through_messages_that_do_not_name_it(wanted, shown):
    tap = Traffic(wanted)
    records = [
        record
        for subject, body in STORY
        for record in tap.see(0, f"nicbus.{subject}", "", {}, msgspec.json.encode(body))
    ]
    assert [record.subject.removeprefix("nicbus.") for record in records] == shown


def test_a_reply_that_matches_brings_its_request_along():
    tap = Traffic(Filter(claim=["train-nic"]))
    assert tap.see(1, "nicbus.pod.sync", "_INBOX.plugin.1", {}, b"{}") == []
    reply = m.Reply(result=Attachments(attachments=(Attachment(claim=CLAIM),)))
    request, answer = tap.see(1.25, "_INBOX.plugin.1", "", {}, msgspec.json.encode(reply))
    assert (request.kind, answer.kind, answer.latency_ms) == ("request", "reply", 250)


def test_a_refusal_that_comes_late_is_shown_after_the_timeout():
    tap = Traffic(Filter())
    tap.see(10, "nicbus.pod.sync", "_INBOX.plugin.1", {"Nicbus-Deadline": "12"}, b"{}")
    assert tap.expire(11.9) == []
    assert [record.kind for record in tap.expire(12) + tap.expire(13)] == ["timeout"]
    reply = m.Reply(error=m.Problem(code="failed", message="eth1 is gone"))
    (late,) = tap.see(14, "_INBOX.plugin.1", "", {}, msgspec.json.encode(reply))
    assert traffic_lines.as_text(late).endswith("4000.0 ms      failed: eth1 is gone")


def test_unanswered_requests_are_forgotten():
    tap = Traffic(Filter())
    tap.see(0, "nicbus.pod.sync", "_INBOX.plugin.1", {"Nicbus-Deadline": "1e99"}, b"{}")
    tap.expire(traffic.MAX_WAIT_S)
    tap.expire(2 * traffic.MAX_WAIT_S)
    assert tap.next_deadline is None


KEYS = "claim claims pod sandbox device devices name if_name result error checks object kind ips"
ANY_JSON = st.recursive(
    st.none() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(KEYS.split()), inner),
    max_leaves=12,
)


@given(ANY_JSON.map(json.dumps).map(str.encode) | st.binary() | st.just(b"[" * 5000), st.text())
def test_any_message_makes_one_printable_line(data, text):
    tap = Traffic(Filter())
    headers = {"Nicbus-Request-Id": text, "Nicbus-Deadline": text}
    records = tap.see(0, f"nicbus.{text}", f"_INBOX.{text}", headers, data)
    records += tap.see(1, f"_INBOX.{text}", "", {}, data)
    assert len(records) == 2
    for record in records:
        assert traffic_lines.as_text(record).isprintable()
        assert json.loads(traffic_lines.as_json(record), parse_constant=pytest.fail)["kind"]
