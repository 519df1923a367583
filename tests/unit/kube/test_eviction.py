"""The publisher's guard on `evictAfter`, and the config's form of it."""

import asyncio
from types import SimpleNamespace

import msgspec
import pytest

from nicbus.bus.messages import Device, Ref, Unhealthy
from nicbus.config.faults import ConfigError
from nicbus.config.select import Entry as ConfigEntry
from nicbus.config.select import for_request
from nicbus.kube.errors import ApiError
from nicbus.kube.objects import Taint, timestamp
from nicbus.kube.resource_slice import Entry
from nicbus_publisher import eviction
from nicbus_publisher.eviction import Death, Evictions, sharing_the_fault

DIED_AT = 1_800_000_000
FAULT = Unhealthy("NoCarrier", "")
DEAD = Taint(key="dra.net/unhealthy", value="NoCarrier", effect="NoSchedule")
STORED = Entry(name="nic", taints=(msgspec.structs.replace(DEAD, time_added=timestamp(DIED_AT)),))


@pytest.mark.parametrize(
    ("nodes", "others", "sharing"),
    [
        (100, [("own", 0, "leaf1"), ("b", 5, "leaf2")], []),
        (100, [("b", 5, "leaf2"), ("c", -30, "leaf3")], ["b", "c"]),
        (100, [("b", -3600, "leaf1"), ("c", 600, "leaf1")], []),
        (100, [("b", 5, "leaf1")], ["b"]),
        (4, [("b", 5, "")], ["b"]),
        (1, [], []),
    ],
    ids=["two by chance", "three", "long apart", "one switch", "half of all", "alone"],
)
def test_which_faults_are_shared(nodes, others, sharing):
    deaths = [Death(*death) for death in others]
    assert sharing_the_fault(Death("own", 0, "leaf1"), deaths, nodes) == sharing


async def until_evicted(looks, stored):
    """Each look gives the number of nodes that have the fault, or fails."""
    reasons, decided = [], asyncio.Event()

    async def get(path, *, type, query):  # noqa: A002
        if isinstance(nodes := looks.pop(0), ApiError):
            raise nodes
        items = [{"spec": {"nodeName": f"n{n}", "devices": [STORED]}} for n in range(nodes)]
        return msgspec.json.decode(msgspec.json.encode({"metadata": {}, "items": items}), type=type)

    failures = SimpleNamespace(on_pod=lambda reason, *_: reasons.append(reason))
    service = SimpleNamespace(settings=SimpleNamespace(node_name="n0"), failures=failures)
    guard = Evictions(service, SimpleNamespace(get=get), stored, decided.set)
    guard.take([Device("nic", unhealthy=FAULT, overdue_pods=(Ref("ml", "rank0", "uid"),))])
    await decided.wait()
    return guard, reasons


@pytest.mark.parametrize("outage", ["no write", "no read"])
async def test_the_first_node_back_from_an_outage_waits_for_the_others(monkeypatch, outage):
    monkeypatch.setattr(eviction, "LOOK_AGAIN_S", 0.001)
    monkeypatch.setattr(eviction, "_RETRY_S", 0.001)
    looks = [ApiError(503, "away")] * (outage == "no read") + [1, 3, 1, 1]
    unstored = [{}] * (outage == "no write")
    # The outage ends at 0, and each look that follows it takes half of the wait.
    clock = SimpleNamespace(monotonic=lambda: max(4 - len(looks), 0) * 0.0005)
    monkeypatch.setattr(eviction, "time", clock)

    _, reasons = await until_evicted(looks, lambda: unstored.pop() if unstored else {"nic": STORED})

    assert (looks, reasons) == ([], ["NetworkDeviceEvictionWithheld", "NetworkDeviceEviction"])


async def test_the_last_port_of_a_switch_that_returns_gets_one_more_look(monkeypatch):
    monkeypatch.setattr(eviction, "LOOK_AGAIN_S", 0.001)
    looks = [3, 3, 1, 3, 1, 1]

    guard, reasons = await until_evicted(looks, lambda: {"nic": STORED})

    assert (looks, reasons) == ([], ["NetworkDeviceEvictionWithheld", "NetworkDeviceEviction"])
    assert [taint.effect for taint in guard.tainted(STORED).taints] == ["NoExecute", "NoSchedule"]
    guard.take([Device("nic", unhealthy=FAULT)])
    assert guard.tainted(STORED) == STORED


def test_a_taint_keeps_its_time_when_another_joins_it():
    wanted = Entry(name="nic", taints=(eviction.EVICTING, DEAD)).with_times_of(STORED)
    assert wanted.taints == (eviction.EVICTING, *STORED.taints)


def evict_after(value, source="FromClass"):
    return for_request([ConfigEntry(source, (), {"evictAfter": value})], "nic").config.evict_after


def test_evict_after_is_a_duration_that_only_a_class_gives():
    assert [evict_after(value) for value in ("30s", "1m30s", "2h", 45, "")] == [
        30,
        90,
        7200,
        45,
        None,
    ]
    for value in ("1s", "0", "soon", "-30s", True, "25h"):
        with pytest.raises(ConfigError, match="from 5s to 24h"):
            evict_after(value)
    with pytest.raises(ConfigError, match="for a DeviceClass"):
        evict_after("30s", "FromClaim")
