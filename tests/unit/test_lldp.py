import pytest
from hypothesis import given
from hypothesis import strategies as st

from nicbus_netagent.switches.table import Table
from nicbus_netagent.wire.lldp import Neighbour, parse
from tests.support.lldp import frame, frame_size, tlv

MAC_PORT = b"\x03" + bytes.fromhex("02005e005302")
A, B = Neighbour("leaf1", "swp1", 0, 120), Neighbour("leaf2", "swp1", 0, 120)


@pytest.mark.parametrize(
    ("sent", "read"),
    [
        (frame(more=frame_size(9216)), ("leaf1", "Ethernet1/1", 9216, 120)),
        (frame(more=tlv(4, b"to node7")), ("leaf1", "Ethernet1/1", 0, 120)),
        (frame(port=MAC_PORT, more=tlv(4, b"swp1")), ("leaf1", "swp1", 0, 120)),
        (frame(b"", MAC_PORT, 0), ("02:00:5e:00:53:01", "02:00:5e:00:53:02", 0, 0)),
        (frame(b"a\x1b[2J\0")[:-2], ("a\\x1b[2J", "Ethernet1/1", 0, 120)),
        (frame(more=tlv(6, bytes(500)) * 9), ("leaf1", "Ethernet1/1", 0, 120)),
        (frame()[:-4], None),
        (frame(port=b"\x05"), None),
        (frame()[:14] + frame()[23:], None),
    ],
)
def test_a_frame_is_read_or_dropped_whole(sent, read):
    assert parse(sent) == read


TLVS = st.lists(st.builds(tlv, st.integers(0, 127), st.binary(max_size=80)), max_size=8).map(
    b"".join
)
TEXT = st.binary(max_size=200)


@given(st.builds(frame, TEXT, TEXT, st.integers(0, 65535), TLVS), st.integers(0, 900), st.binary())
def test_whatever_is_sent_gives_nothing_or_values_that_the_api_takes(sent, cut, tail):
    for found in filter(None, map(parse, (sent, sent[:cut] + tail))):
        assert 0 <= found.frame_size < 2**16
        for text in (found.switch, found.port):
            assert text.isprintable()
            assert 0 < len(text.encode()) <= 64


class Timeline:
    """A table on a clock that the test moves."""

    def __init__(self, monkeypatch, *, is_claimed=False):
        self.now, self.timers, self.changes = 0.0, [], []
        monkeypatch.setattr("asyncio.get_running_loop", lambda: self)
        self.table = Table({}, lambda _, one: self.changes.append(one), lambda _: is_claimed)

    def time(self):
        return self.now

    def call_later(self, delay_s, *call):
        self.timers[:] = [(self.now + delay_s, call)]
        return self

    def cancel(self):
        self.timers.clear()

    def play(self, neighbours, gap_s):
        for one in neighbours:
            if one:
                self.table.hear("data0", one)
            until = self.now + gap_s
            while self.timers and self.timers[0][0] <= until:
                self.now, (function, *args) = self.timers.pop()
                function(*args)
            self.now = until
        return self.changes


@pytest.mark.parametrize(
    ("heard", "gap_s", "changes"),
    [
        ([A] * 20, 30, [A]),
        ([A, B] * 20, 15, [A]),  # A bond's two ports.
        ([A, B, B], 30, [A, B]),  # The cable was moved.
        ([A, None], 100, [A, None]),
        ([A, A._replace(ttl_s=0), A], 10, [A]),  # The switch's agent restarted.
        ([A, A._replace(ttl_s=0)], 40, [A, None]),
        ([A, A._replace(frame_size=1518)], 30, [A, A._replace(frame_size=1518)]),
    ],
)
def test_the_published_neighbour_changes_only_for_a_reason(monkeypatch, heard, gap_s, changes):
    assert Timeline(monkeypatch).play(heard, gap_s) == changes


def test_a_claimed_device_that_hears_nothing_keeps_its_neighbour(monkeypatch):
    assert Timeline(monkeypatch, is_claimed=True).play([A, None], 1000) == [A]


@pytest.mark.parametrize("repeats", [1, 2, 5, 50])
@pytest.mark.parametrize("gap_s", [0.2, 2, 7])
def test_a_patient_sender_gets_few_changes_in_an_hour(monkeypatch, repeats, gap_s):
    heard = [A._replace(port=str(n // repeats)) for n in range(int(3600 / gap_s))]
    assert len(Timeline(monkeypatch).play(heard, gap_s)) <= 25
