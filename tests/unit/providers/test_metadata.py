"""A cloud's metadata over time, and when it goes wrong."""

import itertools

import pytest

from nicbus.base import context
from nicbus.bus.messages import Code, Refused
from nicbus.config.model import Config
from nicbus.providers import cloud, cloud_source
from tests.support.provider_servers import Azure, Gce, Reply, StandIn
from tests.support.providers import nic, until

ONE, TWO = nic(1), nic(2)
NETWORK = "gce.dra.net/networkName"


@pytest.fixture
def gce(serve):
    gce = serve(Gce())
    gce.add_nic(ONE.mac)
    return gce


async def test_a_new_nic_is_offered_only_once_the_metadata_lists_it(start, gce):
    providers = start(ONE, cloud=gce)
    await providers.first_offer(ONE)
    fetches = len(gce.calls_to(Gce.NICS))

    providers.see(ONE, TWO)
    await until(lambda: len(gce.calls_to(Gce.NICS)) >= fetches + 3)
    gce.add_nic(TWO.mac, "fast-b")

    assert (await providers.first_offer(TWO))[NETWORK] == "fast-b"


async def test_a_link_that_the_metadata_never_lists_is_offered_too(start, gce, monkeypatch):
    providers = start(ONE, cloud=gce)
    await providers.first_offer(ONE)

    monkeypatch.setattr(cloud_source, "LISTING_LAG_S", 3600)
    providers.see(ONE, dummy := nic(3, name="dummy0", pci_address=""))
    assert NETWORK not in await providers.first_offer(dummy)

    monkeypatch.setattr(cloud_source, "LISTING_LAG_S", 0.1)
    providers.see(ONE, TWO)
    assert NETWORK not in await providers.first_offer(TWO)

    providers.see(ONE, routed := nic(2, ipv6_gateway="fe80::1"))
    assert providers.attributes_for(routed) is not None


async def test_a_burst_of_links_and_unchanged_inventories_cost_one_fetch(start, gce):
    providers = start(ONE, cloud=gce)
    await providers.first_offer(ONE)
    links = [nic(2, name=f"link{n}", pci_address="") for n in range(100)]

    for count in range(100):
        providers.see(ONE, *links[: count + 1])
    await providers.first_offer(links[-1])
    providers.see(ONE, *links)

    assert providers.attributes_for(links[-1]) is not None
    assert len(gce.calls_to(Gce.NICS)) == 2


async def test_a_change_in_the_metadata_is_noticed(start, gce, monkeypatch):
    monkeypatch.setattr(cloud_source, "REFRESH_S", 0.02)
    gce.documents[Gce.PLACE] = f"/{'b' * 65}/sub2/host3"
    providers = start(ONE, cloud=gce)
    await providers.first_offer(ONE)
    assert not providers.status().ok

    gce.documents[Gce.PLACE] = "/blk9/sub2/host3"

    await providers.offer_with(ONE, "gce.dra.net/block", "blk9")
    assert (providers.status().ok, len(providers.events)) == (True, 1)


def trickle(server):
    while not server.stopped.wait(0.05):
        yield b" "


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda _: Reply(500, "out of\norder"), "answered 500: out of order"),
        (lambda _: Reply(200, "<html>"), 'answered "<html>": JSON is malformed'),
        (lambda _: Reply(200, {}), "Expected `array`"),
        (lambda _: Reply(200, "[" * 100_000), "recursion"),
        (lambda _: Reply(200, itertools.repeat(b" " * 65536)), "more than 1048576 bytes"),
        (lambda server: server.hang(None), "no answer in 0.3 s"),
        (lambda server: Reply(200, trickle(server)), "no answer in 0.3 s"),
    ],
    ids=["error", "not-json", "wrong-shape", "deep", "endless", "silent", "trickle"],
)
async def test_the_last_good_answer_outlives_a_bad_one(start, gce, monkeypatch, fault, cause):
    monkeypatch.setattr(cloud, "REQUEST_S", 0.3)
    providers = start(ONE, cloud=gce, cloud_provider_hint="GCE")
    before = await providers.first_offer(ONE)

    gce.faults[Gce.NICS] = lambda _: fault(gce)
    gce.documents[Gce.MACHINE] = "projects/1234/machineTypes/other"
    gce.add_nic(TWO.mac, "fast-b")
    providers.see(ONE, TWO)

    await until(lambda: any(cause in event for event in providers.events))
    assert providers.events[-1].startswith(f"provider GCE at {gce.url}: GET ")
    assert (providers.attributes_for(ONE), providers.attributes_for(TWO)) == (before, None)
    gce.faults.clear()
    assert (await providers.first_offer(TWO))[NETWORK] == "fast-b"


async def test_a_redirect_is_not_followed_and_no_proxy_is_used(start, serve, gce, monkeypatch):
    elsewhere = serve(StandIn())
    monkeypatch.setenv("http_proxy", elsewhere.url)
    monkeypatch.setenv("no_proxy", "")
    gce.faults[Gce.NICS] = Reply(302, headers=(("Location", elsewhere.url),))

    assert "answered 302" in await start(ONE, cloud=gce).event()
    assert elsewhere.calls == []


async def test_a_claim_waits_for_a_config_and_is_told_why_none_came(start, serve):
    azure = serve(Azure())
    azure.add_nic(ONE.mac)
    azure.faults[Azure.NETWORK] = Reply(503, "updating")
    providers = start(ONE, cloud=azure)
    await providers.event()

    with context.request(0.3), pytest.raises(Refused, match=r"AZURE.*503: updating") as refusal:
        await providers.config_for(ONE)
    assert (refusal.value.code, providers.offers) == (Code.UNAVAILABLE, {})

    azure.faults.clear()
    config = await providers.config_for(ONE)
    azure.stop()
    assert config.routes
    assert await providers.config_for(ONE) == config


async def test_a_claim_does_not_wait_for_a_cloud_that_gives_no_config(start, gce):
    gce.stop()
    assert await start(ONE, cloud=gce, cloud_provider_hint="GCE").config_for(ONE) == Config()
