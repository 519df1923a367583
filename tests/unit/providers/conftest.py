import asyncio
import contextlib
import socket

import pytest

from nicbus.providers import cloud_source, clouds, notifications
from nicbus.providers.cloud import Cloud
from nicbus.settings.model import Settings
from tests.support.provider_servers import endpoints
from tests.support.providers import Running


@pytest.fixture(autouse=True)
def nowhere(monkeypatch):
    """A loopback URL that refuses connections. It replaces every cloud's real address."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        for cloud in (Cloud, *map(clouds.load, clouds.NAMES)):
            monkeypatch.setattr(cloud, "endpoint", url)
            monkeypatch.delenv(cloud.endpoint_variable, raising=False)
        yield url


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(notifications, "FIRST_RETRY_S", 0.01)
    monkeypatch.setattr(notifications, "LAST_RETRY_S", 0.05)
    monkeypatch.setattr(cloud_source, "MIN_GAP_S", 0.02)


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def sysfs(tmp_path):
    (tmp_path / "sys/class/dmi/id").mkdir(parents=True)
    return tmp_path / "sys"


@pytest.fixture
async def start(nowhere, sysfs, serve):
    """Run providers on a node that sees `devices`, on the stand-in `cloud` or on none."""
    jobs = []

    def start(*devices, cloud=None, **flags):
        urls = endpoints(nowhere, **({cloud.name: cloud.url} if cloud else {}))
        providers = Running(Settings(**{"metadata_endpoints": urls, "sysfs_root": sysfs} | flags))
        jobs.append(asyncio.create_task(providers.run()))
        providers.see(*devices)
        return providers

    yield start
    for job in jobs:
        job.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await job
