"""The publisher's rest after a write, on a clock that only its own sleeps advance."""

from types import SimpleNamespace

import pytest

from nicbus_publisher import pace


@pytest.fixture
def rest_ms(monkeypatch):
    """Rests once, while changes come so many ms into the rest. Returns how long that took."""
    pacer, clock, changes = pace.Pace(), SimpleNamespace(now=100.0), []

    async def sleep(seconds):
        until = clock.now + seconds
        while changes and changes[0] <= until:
            clock.now = changes.pop(0)
            pacer.note_change()
        clock.now = until

    async def rest(*at_ms):
        began = clock.now
        changes[:] = (began + ms / 1000 for ms in at_ms)
        await pacer.rest()
        return round((clock.now - began) * 1000)

    monkeypatch.setattr(pace, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(pace, "asyncio", SimpleNamespace(sleep=sleep))
    return rest


@pytest.mark.parametrize("changes", [(), range(10, 300, 10)], ids=["repairs", "changes"])
async def test_the_rest_doubles_while_there_is_more_to_write(rest_ms, changes):
    assert [await rest_ms(*changes) for _ in range(6)] == [20, 40, 80, 160, 250, 250]


async def test_a_long_rest_ends_soon_after_the_changes_do(rest_ms):
    for _ in range(5):
        await rest_ms()
    assert await rest_ms(10, 30, 40, 50) == 50 + 1.5 * 20
