"""How a service finds that the bus is frozen, and shows that it is not frozen itself."""

import asyncio
import os

import pytest
from nats.aio.client import Client

from nicbus.bus import claim_subjects, client
from nicbus.bus.claim_messages import Sync
from nicbus.service import service
from tests.support.bus_peers import Services, eventually


@pytest.fixture
def pings(monkeypatch):
    """The name of the service behind each ping."""
    sent, ping = [], Client.rtt

    async def note_and_ping(self, timeout):
        sent.append(self.options["name"])
        return await ping(self, timeout)

    monkeypatch.setattr(Client, "rtt", note_and_ping)
    monkeypatch.setattr(client, "PING_INTERVAL_S", 1.0)
    return sent


async def test_only_a_silent_connection_is_pinged(loopback_bus, pings):
    async with Services(loopback_bus.dir).running() as services:
        await services.ask(claim_subjects.SYNC, Sync())
        pings.clear()
        while pings.count("publisher") < 2:
            await services.ask(claim_subjects.SYNC, Sync())
            await asyncio.sleep(0.05)
        assert not {"plugin", "netagent"} & set(pings)


async def test_every_service_gives_up_a_frozen_bus_and_returns_to_it(loopback_bus, pings):
    async with Services(loopback_bus.dir).running() as services:
        loopback_bus.server.freeze()
        await eventually(lambda: not any(s.bus.connected.is_set() for s in services.values()))
        assert set(pings) == set(services)
        loopback_bus.server.thaw()
        await services.connected()


async def test_a_status_file_is_kept_young_and_comes_back_if_deleted(loopback_bus, monkeypatch):
    monkeypatch.setattr(service, "HEARTBEAT_S", 0.05)
    async with Services(loopback_bus.dir).running() as services:
        path = services.settings.run_dir / "status" / "events.json"
        await eventually(lambda: path.exists() and b'"ok":true' in path.read_bytes())
        status = path.read_bytes()
        os.utime(path, (0, 0))
        await eventually(lambda: path.stat().st_mtime > 0)
        path.unlink()
        await eventually(path.exists)
        assert path.read_bytes() == status
