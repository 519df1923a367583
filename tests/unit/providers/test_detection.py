"""Which provider a node gets, and when its devices stop waiting for one."""

import socket
import subprocess
import sys
import threading
import time

import pytest

from nicbus.config.model import Config
from nicbus.providers import detect
from nicbus.settings import flags
from tests.support.provider_servers import (
    Alibaba,
    Aws,
    Azure,
    Gce,
    Oke,
    Reply,
    StandIn,
    Webhook,
    endpoints,
)
from tests.support.providers import Running, nic

ONE = nic(driver="efa")
MACHINE_TYPE = "gce.dra.net/machineType"


@pytest.fixture
def black_hole():
    """A listener whose queue is full drops packets, as a network with no metadata service does."""
    server = socket.create_server(("127.0.0.1", 0), backlog=0)
    with server, socket.create_connection(server.getsockname()):
        yield f"http://127.0.0.1:{server.getsockname()[1]}"


@pytest.fixture
def endless_probes(monkeypatch):
    """Devices that wait for a probe's end now wait for ever."""
    for limit in ("KNOCK_S", "PATIENCE_S"):
        monkeypatch.setattr(detect, limit, 3600)


@pytest.mark.parametrize("kind", [Gce, Aws, Azure, Oke, Alibaba])
async def test_each_cloud_is_told_from_the_others_at_one_address(start, serve, kind):
    providers = start(ONE, metadata_endpoints=endpoints(serve(kind()).url))
    await providers.first_offer(ONE)
    assert (providers.status().message, providers.events) == (kind.name, [])


@pytest.mark.usefixtures("endless_probes")
async def test_silent_probes_do_not_delay_the_cloud_that_answers(start, serve, black_hole):
    urls = endpoints(black_hole, ALIBABA=serve(Alibaba()).url)
    offer = await start(ONE, metadata_endpoints=urls).first_offer(ONE)
    assert "alibaba.dra.net/instanceType" in offer


@pytest.mark.usefixtures("endless_probes")
@pytest.mark.parametrize("network", ["drops", "refuses", "has another service"])
async def test_a_node_on_no_cloud_is_not_held_up(start, serve, black_hole, nowhere, network):
    url = {"drops": black_hole, "refuses": nowhere}.get(network) or serve(StandIn()).url
    providers = start(ONE, metadata_endpoints=endpoints(url))

    assert await providers.first_offer(ONE) == {}
    assert await providers.config_for(ONE) == Config()
    assert (providers.status().ok, providers.events) == (True, [])


async def test_a_slow_metadata_service_is_waited_for(start, serve):
    gce = serve(Gce())
    gce.faults[Gce.MACHINE] = lambda _: time.sleep(2 * detect.GRACE_S)
    assert MACHINE_TYPE in await start(ONE, cloud=gce).first_offer(ONE)


async def test_a_node_that_stalls_while_it_connects_still_waits_for_its_cloud(
    start, serve, monkeypatch
):
    listens = detect._listens

    async def stall_first(address):
        time.sleep(detect.GRACE_S)
        return await listens(address)

    monkeypatch.setattr(detect, "_listens", stall_first)
    assert MACHINE_TYPE in await start(ONE, cloud=serve(Gce())).first_offer(ONE)


async def test_a_busy_metadata_service_is_waited_for(start, serve):
    gce = serve(Gce())
    gce.faults[Gce.MACHINE] = lambda _: Reply(503) if len(gce.calls) <= 3 else None
    assert MACHINE_TYPE in await start(ONE, cloud=gce).first_offer(ONE)


async def test_a_service_that_never_answers_does_not_hold_devices_for_ever(
    start, serve, monkeypatch
):
    monkeypatch.setattr(detect, "PATIENCE_S", 0.1)
    gce, mended = serve(Gce()), threading.Event()
    gce.faults[Gce.MACHINE] = lambda _: mended.wait(20) and None
    providers = start(ONE, cloud=gce)
    assert await providers.first_offer(ONE) == {}

    mended.set()
    await providers.offer_with(ONE, MACHINE_TYPE, "x9-demo-8g")


async def test_a_cloud_that_was_away_at_start_is_found_later(start, serve, monkeypatch):
    monkeypatch.setattr(detect, "ROUNDS", 1000)
    gce = serve(Gce())
    gce.stop()
    providers = start(ONE, cloud=gce)
    assert await providers.first_offer(ONE) == {}

    gce.start()
    await providers.offer_with(ONE, MACHINE_TYPE, "x9-demo-8g")


@pytest.mark.parametrize(
    ("kind", "file", "text"),
    [
        (Gce, "product_name", "Google Compute Engine"),
        (Aws, "sys_vendor", "Amazon EC2"),
        (Aws, "bios_version", "4.11.amazon"),
        (Azure, "chassis_asset_tag", "7783-7084-3265-9085-8269-3286-77"),
        (Oke, "chassis_asset_tag", "OracleCloud.com"),
        (Alibaba, "product_name", "Alibaba Cloud ECS"),
    ],
)
async def test_where_firmware_names_a_cloud_devices_wait_out_its_outage(
    start, serve, sysfs, kind, file, text
):
    (sysfs / "class/dmi/id" / file).write_text(f"{text}\n")
    cloud = serve(kind())
    cloud.stop()
    providers = start(ONE, cloud=cloud)

    event = await providers.event()
    assert event.startswith(f"provider {kind.name} at {cloud.url}: ")
    assert "connection refused; its devices are not offered until it answers" in event
    assert (providers.offers, providers.status().ok) == ({}, False)

    cloud.start()
    await providers.first_offer(ONE)
    assert (providers.events, providers.status().ok) == ([event], True)


async def test_a_hint_in_any_case_asks_only_its_cloud(start, serve):
    oke, other = serve(Oke()), serve(Gce())
    hint = flags.read(["--cloud-provider-hint=oKe"], {}).cloud_provider_hint
    urls = endpoints(other.url, OKE=oke.url)
    providers = start(ONE, metadata_endpoints=urls, cloud_provider_hint=hint)

    assert "oke.dra.net/rackId" in await providers.first_offer(ONE)
    assert other.calls == []


async def test_the_hint_none_offers_at_once_and_asks_nobody(start, serve):
    gce, webhook = serve(Gce()), serve(Webhook())
    providers = start(ONE, cloud=gce, cloud_provider_hint="NONE", webhook_url=webhook.url)

    assert providers.offers == {ONE.name: [{}]}
    assert await providers.config_for(ONE) == Config()
    assert gce.calls == webhook.calls == []


def test_the_hint_none_loads_no_http_client():
    code = """
import sys
from nicbus.providers.facade import Providers
from nicbus.settings.model import Settings
Providers(Settings(cloud_provider_hint="NONE"), print, print)
print("aiohttp" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


async def test_a_cloud_goes_before_the_webhook_and_the_webhook_before_none(start, serve):
    url = serve(Webhook()).url
    assert MACHINE_TYPE in await start(ONE, cloud=serve(Gce()), webhook_url=url).first_offer(ONE)
    assert await start(ONE, webhook_url=url).first_offer(ONE) == {"example.com/rail": 3}


async def test_the_clouds_own_variable_gives_an_endpoint(start, serve, monkeypatch):
    gce = serve(Gce())
    monkeypatch.setenv("GCE_METADATA_HOST", f"127.0.0.1:{gce.port}")
    providers = start(ONE, cloud_provider_hint="GCE", metadata_endpoints={})
    assert MACHINE_TYPE in await providers.first_offer(ONE)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--cloud-provider-hint=webhook", "--cloud-provider-hint=webhook needs --webhook-url"),
        ("--profile-provider=webhook", "--profile-provider=webhook needs --webhook-url"),
        ("--webhook-url=localhost:8080", "--webhook-url is .*: use http://"),
        ("--webhook-url=unix://relative.sock", "--webhook-url is .*unix:///path"),
        ("--webhook-url=unix:///" + "a" * 108, "at most 107 bytes"),
        ("--webhook-url=http://localhost:x", "--webhook-url is not a URL"),
        ("--webhook-url=http://localhost/?a=b", "--webhook-url has a query"),
        ("--metadata-endpoints=GCP=http://localhost", "has 'GCP': use GCE, AWS"),
        ("--metadata-endpoints=gce=unix:///a", "gce in --metadata-endpoints is"),
    ],
)
def test_flags_that_cannot_work_are_refused_by_name(flag, message):
    with pytest.raises(ValueError, match=message):
        Running(flags.read(["--cloud-provider-hint=NONE", flag], {}))
