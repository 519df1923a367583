"""Which of the node's links have their error counters read, and when."""

import asyncio
from types import SimpleNamespace

from nicbus.bus.messages import Device
from nicbus.settings.model import Settings
from nicbus_netagent.monitor import degradation


async def test_one_links_event_has_only_that_links_counters_read(monkeypatch):
    devices = {name: Device(name=name) for name in ("data0", "data1", "data2")}
    pauses, reads = asyncio.Queue(), asyncio.Queue()
    loop = asyncio.get_running_loop()

    def on_host(wanted, *, with_rdma):
        loop.call_soon_threadsafe(reads.put_nowait, [device.name for device in wanted])
        return [None] * len(wanted)

    monkeypatch.setattr(degradation, "_pause", lambda *_: pauses.get())
    discovery = SimpleNamespace(
        on_reading=[], devices=devices.values, offered=devices.values, last_handled=lambda _: 0
    )
    watcher = degradation.Degradation(
        SimpleNamespace(settings=Settings()),
        SimpleNamespace(note=lambda *_: None),
        discovery,
        SimpleNamespace(on_host=on_host),
    )
    job = asyncio.create_task(watcher.run())
    async with asyncio.timeout(30):
        assert await reads.get() == list(devices)

        devices["data1"] = Device(name="data1")  # As after a flap: read anew, and the same.
        pauses.put_nowait(False)
        assert await reads.get() == ["data1"]

        pauses.put_nowait(True)
        assert await reads.get() == list(devices)
    job.cancel()
