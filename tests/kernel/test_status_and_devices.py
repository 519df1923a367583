"""`nicbus status` and `nicbus devices` on a real bus."""

import asyncio
import json
import os
import re
import subprocess

import pytest

from nicbus.bus import messages as m
from nicbus.bus.claim_messages import ClaimState, Condition, DeviceStatus
from tests.support import NICBUS
from tests.support.bus_peers import ALLOCATION, CLAIM, IN_POD, SANDBOX, Services, eventually

ATTACHED = ClaimState(
    claim=CLAIM, phase="attached", allocations=(ALLOCATION,), sandbox=SANDBOX, devices=(IN_POD,)
)
CLAIM_ROW = r"ml/train-nic +attached +ml/train +pci-0 +net1 +192.0.2.7/24"
FREE = m.Device(name="pci-0", if_name="eth1", attributes={"dra.net/type": "device"})
UPLINK = m.Device(name="pci-1", if_name="eth0", use="none", why_not="it has the default route")
VETH = m.Device(name="veth", if_name="v\x1b[2J")


@pytest.fixture
async def services(loopback_bus):
    services = Services(loopback_bus.dir)
    services["plugin"].check("nri", True)
    services["netagent"].claims = lambda: [ATTACHED]
    services["netagent"].devices = lambda: [
        m.Verdict(device=device, published=False) for device in (FREE, UPLINK)
    ]
    services["publisher"].devices = lambda: [
        m.Verdict(device=UPLINK, published=False, why_not=UPLINK.why_not),
        m.Verdict(device=VETH, published=False, why_not="--filter drops it"),
        m.Verdict(device=FREE, published=True, notes=("alias was cut",)),
    ]
    async with services.running():
        yield services


@pytest.fixture
def nicbus(loopback_bus):
    async def run(*args):
        argv = [*NICBUS, *args, f"--bus-dir={loopback_bus.dir}"]
        argv.append(f"--run-dir={loopback_bus.dir.parent}")
        return await asyncio.to_thread(subprocess.run, argv, capture_output=True, text=True)

    return run


async def test_status_shows_each_part_then_the_claims(services, nicbus):
    away = Condition("Ready", False, "NotAttached", "the device is in no pod")
    waiting = DeviceStatus(request="nic", pool="node1", device="pci-2", conditions=(away,))
    prepared = ClaimState(claim=CLAIM, phase="prepared", devices=(waiting,))
    services["netagent"].claims = lambda: [ATTACHED, prepared]
    done = await nicbus("status")
    assert done.returncode == 0
    assert re.search("prepared +- +pci-2 +- +- *$", done.stdout, re.M), "waiting is no fault"
    assert re.findall(r"^ *(\S+) +ok\b", done.stdout, re.M) == [
        *("bus", "plugin", "nri", "netagent", "publisher", "events")
    ]
    assert re.search(CLAIM_ROW, done.stdout)


async def test_status_names_the_failing_check_and_exits_1(services, nicbus):
    services["plugin"].check("nri", False, "enable NRI\x1b[2J")
    services["publisher"].check("filter", False, "it failed on eth3", required=False)
    done = await nicbus("status")
    assert done.returncode == 1
    assert re.search(r"nri +failing +enable NRI\\x1b\[2J", done.stdout)
    assert re.search("filter +warning +it failed on eth3", done.stdout)

    report = json.loads((await nicbus("status", "--json")).stdout)
    assert not report["ok"]
    assert [part["state"] for part in report["parts"]] == ["ok", "failing", "ok", "warning", "ok"]
    assert report["claims"][0]["devices"][0]["ips"] == ["192.0.2.7/24"]


async def test_with_the_bus_down_status_tells_the_living_from_the_dead(
    loopback_bus, services, nicbus
):
    folder = loopback_bus.dir.parent / "status"
    loopback_bus.stop()
    await eventually(lambda: '"ok":false' in (folder / "plugin.json").read_text(), timeout_s=5)
    frozen = (folder / "publisher.json").read_bytes()
    await services.stop("events", "publisher")
    (folder / "publisher.json").write_bytes(frozen)
    os.utime(folder / "publisher.json", (0, 0))

    done = await nicbus("status")
    assert done.returncode == 1
    for row in ("^bus +down", "nri +ok", "publisher +down .*frozen", "events +down +not running"):
        assert re.search(row, done.stdout, re.M)
    assert re.search(CLAIM_ROW, done.stdout)


async def test_a_frozen_bus_does_not_hang_status(loopback_bus, services, nicbus):
    loopback_bus.server.freeze()
    assert re.search("bus +down +it does not answer", (await nicbus("status")).stdout)


async def test_devices_shows_every_link_and_why_not(services, nicbus):
    done = await nicbus("devices")
    assert done.returncode == 0
    assert [re.split("  +", line) for line in done.stdout.splitlines()[1:]] == [
        ["eth1", "pci-0", "device", "yes", "ml/train-nic", "alias was cut"],
        ["eth0", "pci-1", "-", "no", "-", "it has the default route"],
        [r"v\x1b[2J", "veth", "-", "no", "-", "--filter drops it"],
    ]


async def test_without_the_publisher_devices_shows_what_netagent_knows(
    loopback_bus, services, nicbus
):
    await services.stop("publisher")
    done = await nicbus("devices", "--json")
    assert [(d["link"], d["published"], d["why_not"]) for d in json.loads(done.stdout)] == [
        ("eth1", None, ""),
        ("eth0", False, "it has the default route"),
    ]
    assert (done.returncode, "the publisher is not answering" in done.stderr) == (1, True)

    loopback_bus.stop()
    assert (await nicbus("devices")).stderr.startswith("nicbus devices: can't reach the bus")
