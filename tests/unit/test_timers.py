"""The timers of a node's services fire together."""

from types import SimpleNamespace

import pytest

from nicbus.base import tasks


@pytest.mark.parametrize(
    ("now", "fires_at"),
    [(100.5, 110), (107, 110), (110, 120), (109.999, 120)],
    ids=["early in a period", "late in one", "on time", "a millisecond early"],
)
def test_a_timer_is_set_for_the_next_multiple_of_its_period(monkeypatch, now, fires_at):
    monkeypatch.setattr(tasks, "time", SimpleNamespace(monotonic=lambda: now))

    assert now + tasks.until_next_s(10) == pytest.approx(fires_at)
