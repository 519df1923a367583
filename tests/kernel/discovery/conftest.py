import asyncio
import contextlib

import pytest

from nicbus.settings.model import Settings
from nicbus_netagent.discovery import Discovery


class Watcher(Discovery):
    """A running Discovery that keeps what it has said."""

    def __init__(self, settings):
        self.inventories, self.health = [], []
        super().__init__(
            settings,
            lambda: self.inventories.append(self.by_name()),
            lambda name, state: self.health.append((name, state and state.reason)),
        )

    def by_name(self):
        return {device.name: device for device in self.devices()}

    def __getitem__(self, name):
        return self.by_name()[name]

    def offered(self, use="move"):
        return {device.name for device in self.devices() if device.use == use}

    async def until(self, condition):
        async with asyncio.timeout(30):
            while True:
                assert not self.job.done(), self.job.exception()
                with contextlib.suppress(KeyError):
                    if condition():
                        return
                await asyncio.sleep(0.01)


@pytest.fixture
async def discover(host, tmp_path, monkeypatch):
    """Starts a Watcher on `host`, which has no PCI function unless `sysfs_root` gives it some."""
    for name in ("NODE_IP", "NODE_IPS", "KUBERNETES_SERVICE_HOST", "PCIDB_PATH"):
        monkeypatch.delenv(name, raising=False)
    links_only = tmp_path / "links-only"
    (links_only / "class").mkdir(parents=True)
    (links_only / "class/net").symlink_to(host.path("/sys/class/net"))
    jobs = []

    async def start(*held, **settings):
        watcher = Watcher(Settings(**{"filter": "", "sysfs_root": links_only} | settings))
        for device in held:
            watcher.hold(device)
        with host.entered():
            await watcher.start()
        watcher.job = asyncio.create_task(watcher.run())
        jobs.append(watcher.job)
        return watcher

    yield start
    await asyncio.sleep(0)
    for job in jobs:
        job.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await job
