"""The publisher's pure parts: limits, offers and the pool's layout."""

import asyncio
import itertools
import random
from types import SimpleNamespace

import msgspec
import pytest

from nicbus.base import cel
from nicbus.base.attributes import Version
from nicbus.bus.messages import Device
from nicbus.kube.objects import FullMeta
from nicbus.kube.resource_slice import Entry, Slice, Value
from nicbus_publisher import layout, limits
from nicbus_publisher.features import Features
from nicbus_publisher.offers import Offers
from nicbus_publisher.pool import SlicePool
from tests.support.stand_ins import device

_serials = itertools.count()


def carry_out(plan, slices, steps=None):
    by_uid = {piece.metadata.uid: piece for piece in slices}
    for old, spec in plan.writes[:steps]:
        name = old.metadata.uid if old else f"s{next(_serials)}"
        by_uid[name] = Slice(metadata=FullMeta(name=name, uid=name), spec=spec)
    for piece in plan.deletes if steps is None else ():
        del by_uid[piece.metadata.uid]
    return list(by_uid.values())


def entries(numbers, mtu=1500):
    return {f"d{n}": Entry(name=f"d{n}", attributes={"mtu": Value(number=mtu)}) for n in numbers}


@pytest.mark.parametrize("seed", range(10))
def test_any_history_with_cut_off_writes_ends_in_a_sound_pool_that_needs_no_more(seed):
    chance, slices = random.Random(seed), []
    for _ in range(30):
        wanted = entries(chance.sample(range(330), chance.choice([0, 1, 64, 65, 129, 300, 320])))
        slices = [piece for piece in slices if chance.random() > 0.05]
        slices = carry_out(layout.plan("n", wanted, slices), slices, chance.randrange(5))
        top = max((piece.spec.pool.generation for piece in slices), default=0)
        seen = [e.name for s in slices if s.spec.pool.generation == top for e in s.spec.devices]
        assert len(seen) == len(set(seen))
        if chance.random() < 0.3:
            continue
        slices = carry_out(layout.plan("n", wanted, slices), slices)

        assert sorted(e.name for s in slices for e in s.spec.devices) == sorted(wanted)
        assert len({piece.spec.pool.generation for piece in slices}) <= 1
        for piece in slices:
            assert piece.spec.pool.resource_slice_count == len(slices)
            assert 0 < len(piece.spec.devices) <= 64
        assert layout.plan("n", wanted, slices) == ([], [])


@pytest.mark.parametrize(
    ("wanted", "writes"),
    [
        (entries(range(1001)), 1),
        (entries(range(1, 1000)), 1),
        (entries(range(1, 1001)), 1),
        (entries(range(1000)) | entries([500], mtu=9000), 1),
        (entries(range(1000)) | entries([1, 999], mtu=9000), 2),
        (entries(range(1025)), 17),
    ],
)
def test_only_a_new_slice_count_rewrites_the_whole_pool(wanted, writes):
    slices = carry_out(layout.plan("n", entries(range(1000)), []), [])
    plan = layout.plan("n", wanted, slices)
    assert len(plan.writes) == writes
    assert {write.spec.pool.generation for write in plan.writes} == {2 if writes == 17 else 1}


def test_one_lost_slice_is_one_write_and_a_wiped_pool_gets_a_new_generation():
    wanted = entries(range(200))
    slices = carry_out(layout.plan("n", wanted, []), [])
    assert layout.plan("n", wanted, slices[1:], 1).writes == [(None, slices[0].spec)]
    assert layout.plan("n", wanted, [], 1).writes[0].spec.pool.generation == 2


def test_the_fastest_shared_link_leads_its_slice_and_one_of_unknown_speed_ends_it():
    speeds = {"a": 0, "c": 1000, "d": 25000}
    offered = [device("b"), *(device(n, use="share", speed_mbps=s) for n, s in speeds.items())]
    wanted = {
        o.entry.name: o.entry for o in Offers(None, 4).make(offered, lambda _: {}, Features())
    }
    for before in ([], carry_out(layout.plan("n", {"b": wanted["b"]}, []), [])):
        (write,) = layout.plan("n", wanted, before).writes
        assert [entry.name for entry in write.spec.devices] == ["d", "c", "b", "a"]


async def test_a_slice_that_the_server_alters_is_not_sent_again():
    async def create(_, body, **__):
        spec = msgspec.structs.replace(body["spec"], devices=(Entry(name="d1"),))
        return Slice(metadata=msgspec.structs.replace(body["metadata"], uid="1"), spec=spec)

    home = SimpleNamespace(uid=lambda: asyncio.sleep(0, "node-uid"))
    pool = SlicePool(SimpleNamespace(create=create), "n", home, lambda: None)
    await pool.carry_out(pool.plan(entries([1])))
    assert pool.altered
    assert pool.plan(entries([1])) == ([], [])
    assert len(pool.plan(entries([1], mtu=9000)).writes) == 1


def test_surplus_attributes_go_in_the_documented_order():
    own = dict.fromkeys((*limits.DROP_ORDER, "dra.net/mac", "resource.kubernetes.io/pcieRoot"), "")
    provided = {f"example.com/a{number:02}": 1 for number in range(30)}
    values, notes = limits.fit(own | provided, own, capacities=2, lists=False)
    dropped = [note.split()[0] for note in notes]
    assert dropped == [*limits.DROP_ORDER, "example.com/a29", "example.com/a28"]
    assert len(values) == 30


@pytest.mark.parametrize(
    ("name", "given", "value"),
    [
        ("a.b/c", "x" * 64, Value(text="x" * 64)),
        ("a.b/c", "x" * 65, Value(text="x" * 64)),
        ("a.b/c", "x" * 60 + ",abc,d", Value(text="x" * 60 + ",abc")),
        ("dra.net/pciVendor", "a, " + "x" * 70, Value(text="a, " + "x" * 61)),
        ("a.b/c", False, Value(flag=False)),
        ("a.b/c", Version(version="1.2.3"), Value(version="1.2.3")),
        ("a.b/c", list(range(60)), Value(numbers=tuple(range(48)))),
        ("a.b/c", 2**63, None),
        ("a.b/c", [], None),
        ("a.b/c-d", 1, None),
        ("A/c", 1, None),
        ("a/" + "c" * 33, 1, None),
    ],
)
def test_a_value_is_kept_cut_or_dropped_and_each_change_is_noted(name, given, value):
    values, notes = limits.fit({name: given}, {}, capacities=0, lists=True)
    assert values.get(name) == value
    assert bool(notes) == (value is None or value.plain() != given)


def test_providers_come_last_and_before_the_filter_and_an_unknown_answer_withholds():
    offers = Offers(cel.compile('attributes["dra.net/mtu"].IntValue == 9000'), 1)
    answers = {"a": {"mtu": 9000}, "b": {}, "c": None}
    found = offers.make([*map(device, "abca")], lambda each: answers[each.name], Features())
    assert found[0].entry.attributes["dra.net/mtu"] == Value(number=9000)
    assert [offer.why_not for offer in found[1:]] == [
        "--filter rejects it",
        "its provider's attributes are not known yet",
        "another device has the same name",
    ]


@pytest.mark.parametrize(
    ("expression", "kept", "fails"),
    [
        ('attributes["dra.net/type"].StringValue != "veth"', True, False),
        ('attributes["dra.net/type"].StringValue == "device"', False, False),
        ('"dra.net/type" in attributes', False, False),
        ('attributes["dra.net/tpye"].StringValue != "veth"', False, True),
    ],
)
def test_a_device_with_no_link_reads_link_attributes_as_zero(expression, kept, fails):
    (offer,) = Offers(cel.compile(expression), 1).make(
        [Device(name="ib")], lambda _: {}, Features()
    )
    assert (offer.entry is not None, bool(offer.filter_error)) == (kept, fails)
