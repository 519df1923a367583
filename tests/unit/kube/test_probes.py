"""One round of questions serves the kubelet's probe, events' look and the publisher's."""

import asyncio
from types import SimpleNamespace

import pytest

from nicbus.base.tasks import do_nothing
from nicbus.bus.messages import Code, Refused
from nicbus.service.service import Service
from nicbus.settings.model import Settings
from nicbus_events import health
from nicbus_publisher import readiness_monitor
from nicbus_publisher.readiness import Look


@pytest.fixture
def causes(monkeypatch):
    causes = {}

    async def find_causes(service, timeout_s):
        return causes

    monkeypatch.setattr(health, "find_causes", find_causes)
    return causes


async def settle():
    for _ in range(10):
        await asyncio.sleep(0)


async def test_no_look_is_due_until_a_probe_fails(causes, monkeypatch):
    monkeypatch.setattr(health, "LOOK_EVERY_S", 1e6)
    probes = health.Probes(None)
    due = asyncio.create_task(probes.until_look_is_due())
    for _ in range(3):
        await probes.look()
        await settle()
    assert not due.done()
    causes["plugin"] = "it is not answering"
    assert await probes.look() == causes
    await asyncio.wait_for(due, 20)


async def test_a_look_is_due_once_the_probes_have_stopped(causes, monkeypatch):
    monkeypatch.setattr(health, "LOOK_EVERY_S", 1e6)
    probes = health.Probes(None)
    due = asyncio.create_task(probes.until_look_is_due())
    await settle()
    monkeypatch.setattr(health, "LOOK_EVERY_S", 0.01)
    await probes.look()
    await asyncio.wait([due], timeout=20)
    assert due.done()


async def test_the_publisher_looks_when_it_is_asked_but_not_for_every_question(monkeypatch):
    clock, looks = SimpleNamespace(now=0.0), []
    monkeypatch.setattr(readiness_monitor, "time", SimpleNamespace(monotonic=lambda: clock.now))

    async def ask(bus):
        looks.append(clock.now)
        return Look()

    service = Service("publisher", Settings(not_ready_grace=3000))
    running = asyncio.create_task(readiness_monitor.Monitor(service, ask, do_nothing).run())
    await settle()
    for clock.now in (100, 990, 991, 2000):
        service.on_asked()
        await settle()
    running.cancel()
    assert looks == [0, 990, 2000]


@pytest.mark.parametrize(
    ("refused_after_s", "expected"),
    [
        ((1, 1, 1), {"bus"}),
        ((0, 0, 0), set(health.OTHERS)),
        ((0, 0, 1), set(health.OTHERS)),
    ],
    ids=["frozen bus", "dead services", "one frozen service"],
)
async def test_the_bus_is_blamed_if_no_question_gets_any_reply(
    monkeypatch, refused_after_s, expected
):
    clock, delays = SimpleNamespace(now=0.0), iter(refused_after_s)
    monkeypatch.setattr(health, "time", SimpleNamespace(monotonic=lambda: clock.now))

    async def request(call, message, timeout_s):
        clock.now = next(delays)
        raise Refused(Code.UNREACHABLE, "it is not answering")

    service = Service("events", Settings())
    service.bus.connected.set()
    monkeypatch.setattr(service.bus, "request", request)
    assert set(await health.find_causes(service, timeout_s=1)) == expected
