"""Claimed devices stay published, and health is judged on the host and in the pod."""

import pytest
from msgspec.structs import replace

from nicbus.base.cel import DEFAULT_FILTER
from nicbus.bus.messages import Unhealthy
from nicbus.settings.model import Settings
from nicbus_netagent.discovery.describe import Reading
from nicbus_netagent.discovery.view import View

LOST = Unhealthy(reason="NoCarrier", message="net1 has no carrier")
UP = {"up", "unknown"}
HOME = "link set data0 up", "address add 192.0.2.10/24 dev data0"


@pytest.fixture
def nic(host):
    return host.add_nic("data0", "192.0.2.10/24")


@pytest.fixture
async def found(nic, discover):
    found = await discover()
    await found.until(lambda: {d.attributes["dra.net/state"] for d in found.devices()} <= UP)
    await found.until(lambda: found.inventories[-1] == found.by_name())
    found.inventories.clear()
    return found


async def test_a_pods_start_and_end_change_nothing(host, nic, found):
    before, pod = found.devices(), host.add_netns("pod")
    found.hold(await found.lookup("data0"))

    host.ip("link set data0 netns pod name net1")
    assert await found.lookup("data0") is None
    assert found.devices() == before
    pod.ip("link set net1 netns 1")
    assert (await found.lookup("data0")).if_name == "net1"
    assert found.devices() == before

    nic.set_carrier(False)
    host.ip("link set net1 name data0", *HOME)
    found.release("data0")
    for _ in range(5):
        assert (await found.lookup("data0")).unhealthy.reason == "NoCarrier"
    assert found.devices() == before
    nic.set_carrier(True)

    host.ip("link set uplink alias last")
    await found.until(lambda: found.inventories)
    assert all(seen["data0"] == before[0] and len(seen) == 3 for seen in found.inventories)
    assert found.health == []


async def test_a_reading_from_before_a_release_does_not_offer_the_link_by_its_pods_name(found):
    device, view = found["data0"], View(Settings(), tuple, lambda *_: None)
    as_net1 = Reading(replace(device, name="net1", if_name="net1"))
    view.go_live()
    view.hold(device)
    view.release("data0")

    view.apply({"net1": as_net1})

    assert view.devices() == (device,)
    view.apply({"data0": None})  # It has kept that name after all.
    assert view.devices() == (as_net1.device,)
    view.close()


async def test_after_a_release_the_hosts_state_takes_over(host, found):
    found.hold(found["data0"])
    host.ip("link set data0 mtu 1400")
    assert (await found.lookup("data0")).attributes["dra.net/mtu"] == 1400
    assert found["data0"].attributes["dra.net/mtu"] == 1500
    found.release("data0")
    await found.until(lambda: found["data0"].attributes["dra.net/mtu"] == 1400)


async def test_an_address_that_does_not_come_back_is_withdrawn_after_the_grace(host, nic, discover):
    found = await discover(link_ready_timeout=0.2)
    found.hold(found["data0"])
    host.ip("address flush dev data0")
    found.release("data0")
    await found.until(lambda: "dra.net/ipv4" not in found["data0"].attributes)


async def test_a_device_that_was_destroyed_is_withdrawn_at_its_release(host, found):
    found.hold(found["data0"])
    host.remove_nic("data0")
    assert await found.lookup("data0") is None
    assert "data0" in found.offered()
    found.release("data0")
    await found.until(lambda: not found.offered())
    assert found.health == []


async def test_a_hold_from_before_the_start_hides_the_link_under_its_pod_name(
    host, found, discover
):
    device = found["data0"]
    host.ip("link set data0 down", "link set data0 name net1")
    restarted = await discover(device)
    assert restarted.offered() == {"data0"}
    restarted.release("data0")
    await restarted.until(lambda: restarted.offered() == {"net1"})


async def test_a_lost_carrier_and_its_return_are_reported(nic, found):
    nic.set_carrier(False)
    await found.until(lambda: found["data0"].unhealthy)
    assert found["data0"].unhealthy.message == "data0 has no carrier"
    nic.set_carrier(True)
    await found.until(lambda: not found["data0"].unhealthy)
    assert found.health == [("data0", "NoCarrier"), ("data0", None)]


async def test_a_link_is_healthy_while_down_and_while_it_negotiates(host, nic, discover):
    nic.set_carrier(False)
    found = await discover(link_ready_timeout=3600)
    assert found["data0"].unhealthy.reason == "NoCarrier"
    host.ip("link set data0 down")
    await found.until(lambda: not found["data0"].unhealthy)

    witness = host.add_nic("data1")
    await found.until(lambda: found["data1"].attributes["dra.net/state"] == "up")
    host.ip("link set data0 up")
    assert (await found.lookup("data0")).unhealthy.reason == "NoCarrier"
    witness.set_carrier(False)
    await found.until(lambda: found["data1"].unhealthy)
    assert found.health == [("data0", "NoCarrier"), ("data0", None), ("data1", "NoCarrier")]


async def test_the_veths_of_pods_raise_no_alarm(nic, discover):
    found = await discover(filter=DEFAULT_FILTER)
    nic.set_carrier(False)
    await found.until(lambda: found["data0"].unhealthy)
    assert found.health == []


async def test_a_device_that_comes_back_well_is_reported_so(host, nic, found):
    nic.set_carrier(False)
    await found.until(lambda: found.health)
    host.remove_nic("data0")
    await found.until(lambda: not found.offered())
    host.add_nic("data0")
    await found.until(lambda: found.health == [("data0", "NoCarrier"), ("data0", None)])


async def test_a_link_gets_time_to_negotiate_in_its_pod(host, nic, discover):
    host.add_nic("data1")
    found = await discover(link_ready_timeout=3600)
    host.add_netns("pod")
    for name in ("data0", "data1"):
        found.hold(found[name])
        host.ip(f"link set {name} netns pod")
        assert await found.lookup(name) is None
    found.observe("data0", LOST)
    found.observe("data1", None)
    found.observe("data1", LOST)
    await found.until(lambda: found.health)
    assert found.health == [("data1", "NoCarrier")]


async def test_a_held_device_has_the_health_that_is_observed(host, found):
    failed = Unhealthy(reason="RestoreFailed", message="its MTU was refused")
    found.observe("data0", failed)
    assert found["data0"].unhealthy is None

    found.hold(found["data0"])
    pod = host.add_netns("pod")
    host.ip("link set data0 netns pod")
    assert await found.lookup("data0") is None
    found.observe("data0", None)
    found.observe("data0", LOST)
    await found.until(lambda: found["data0"].unhealthy)
    found.observe("data0", failed)
    assert found["data0"].unhealthy == failed
    pod.ip("link set data0 netns 1")
    found.release("data0")
    await found.until(lambda: not found["data0"].unhealthy)
    assert [reason for _, reason in found.health] == ["NoCarrier", "RestoreFailed", None]
