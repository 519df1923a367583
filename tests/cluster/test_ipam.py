"""The allocator against a real API server. Results are judged by the IPAddress objects."""

import asyncio
import re
import sys
from ipaddress import ip_address, ip_interface, ip_network
from pathlib import Path

import msgspec
import pytest

from nicbus.bus.claim_messages import ClaimState
from nicbus.bus.messages import Refused
from nicbus.config.parse import parse
from nicbus.kube.lock_store import LockStore
from nicbus_plugin.ipam import Allocator, Ask
from tests.support.ipam import Node, a, api, b, bare, claim, locked, requests_made  # noqa: F401
from tests.support.resolver import netagent, resolved

# ruff: noqa: F811 (the fixtures)
ONE = {"subnet": "192.0.2.7/32"}
TWO = {"subnet": "192.0.2.0/30"}


async def test_each_range_gives_one_address_with_two_requests(a, claim, locked):
    data = claim("data")
    ranges = [{"subnet": "192.0.2.0/24"}, {"subnet": "2001:db8::/64"}]
    before = requests_made()
    addresses = await a.take(data, *ranges)
    assert requests_made() - before == {"POST": 2, "GET": 2}
    assert [ip_interface(one).network for one in addresses] == [
        ip_network(one["subnet"]) for one in ranges
    ]
    assert locked() == dict.fromkeys(map(bare, addresses), data.uid)

    await a.free(data)
    await a.free(data)
    assert locked() == {}


async def test_a_claim_keeps_its_addresses_even_if_the_journal_is_lost(api, a, claim, locked):
    data, pool = claim("data"), {"subnet": "192.0.2.0/29"}
    first = [await a.take(data, pool, slot=f"nic{n}") for n in range(6)]
    for node in (a, Node(api, "node-a")):
        assert [await node.take(data, pool, slot=f"nic{n}") for n in range(6)] == first
    assert len(locked()) == 6


async def test_nothing_is_locked_unless_the_journal_took_it(a, claim, locked):
    async def refuse(hold):
        raise Refused("unreachable", "netagent is away")

    ipam = parse({"ipam": {"ranges": [ONE]}}).ipam
    with pytest.raises(Refused, match="netagent is away"):
        await a.allocator.allocate(Ask(claim("data"), "nic", ipam, [], refuse))
    assert locked() == {}


async def test_an_empty_pool_is_refused_clearly_until_an_address_is_freed(a, b, claim, locked):
    pool = {"subnet": "192.0.2.0/29", "gateway": "192.0.2.1", "exclude": ["192.0.2.3-192.0.2.5"]}
    first, second, third = map(claim, "xyz")
    taken = await a.take(first, pool) + await a.take(second, pool)
    assert sorted(taken) == ["192.0.2.2/29", "192.0.2.6/29"]
    with pytest.raises(Refused, match=r"192\.0\.2\.0/29 is exhausted.*2 held by claims.*widen"):
        await b.take(third, pool)
    await b.free(third)
    assert len(locked()) == 2

    await a.free(first)
    assert await b.take(third, pool) == taken[:1]


async def test_a_dead_nodes_addresses_are_reclaimed_and_its_late_release_frees_nothing(
    control_plane, a, b, claim, locked
):
    old = [claim("x"), claim("y")]
    for one in old:
        await a.take(one, TWO)
        control_plane.api.delete("ResourceClaim", one.name)
    new = [claim("x"), claim("y")]
    taken = await asyncio.gather(*(b.take(one, TWO) for one in new))

    for one in old:
        await a.free(one)
    assert locked() == {bare(address): one.uid for (address,), one in zip(taken, new, strict=True)}


async def test_an_address_follows_a_claim_to_another_node_and_the_old_node_cannot_touch_it(
    control_plane, a, b, claim, locked
):
    data = claim("data")
    await a.take(data, ONE)
    result = {"request": "nic", "driver": "dra.net", "pool": "node-b", "device": "data0"}
    status = {"status": {"allocation": {"devices": {"results": [result]}}}}
    control_plane.api.patch("ResourceClaim", data.name, status, part="status")
    assert await b.take(data, ONE) == ["192.0.2.7/32"]

    with pytest.raises(Refused, match="now allocated to node node-b"):
        await a.take(data, ONE)
    await a.free(data)
    assert locked() == {"192.0.2.7": data.uid}
    await b.free(data)
    assert locked() == {}


async def test_a_lock_that_was_replaced_after_it_was_read_is_not_deleted(api, a, b, claim, locked):
    first, second = claim("x"), claim("y")
    (address,) = await a.take(first, ONE)
    read = await LockStore(api).find(ip_interface(address).ip)
    await a.free(first)
    await b.take(second, ONE)
    assert not await LockStore(api).remove(read)
    assert locked() == {"192.0.2.7": second.uid}


async def test_a_services_address_is_neither_given_out_nor_freed(control_plane, a, claim):
    address = control_plane.api.get("Service", "kubernetes", "default")["spec"]["clusterIP"]
    lock = control_plane.api.get("IPAddress", address)
    data = claim("data")
    with pytest.raises(Refused, match="1 by Services"):
        await a.take(data, {"subnet": f"{address}/32"})
    await a.free(data)
    assert control_plane.api.get("IPAddress", address) == lock


async def test_an_address_in_use_on_the_wire_is_given_up_for_another(a, claim, locked):
    data = claim("data")
    first = await a.take(data, TWO)
    second = await a.take(data, TWO, avoid=first)
    assert second != first
    assert list(locked()) == [bare(second[0])]
    assert await a.take(data, TWO) == second

    with pytest.raises(Refused, match="2 in use by other hosts"):
        await a.take(data, TWO, avoid=[*first, bare(second[0])])
    assert locked() == {}


async def test_an_address_outside_a_changed_range_is_freed(a, claim, locked):
    data = claim("data")
    await a.take(data, TWO)
    await a.take(data, ONE)
    assert list(locked()) == ["192.0.2.7"]


@pytest.mark.parametrize("subnet", ["192.0.2.0/25", "192.0.2.0/24"], ids=["same", "overlapping"])
async def test_the_last_addresses_of_a_pool_take_few_requests(
    a, b, claim, locked, monkeypatch, subnet
):
    monkeypatch.setattr("nicbus.kube.pages.PAGE", 50)
    filler, last = claim("filler"), claim("last")
    for n in range(120):
        await a.take(filler, {"subnet": "192.0.2.0/25"}, slot=str(n))
    pool = {"subnet": subnet, "rangeEnd": "192.0.2.126"}

    before = requests_made()
    await b.take(last, pool)
    # Three misses, the claim's locks, three pages, the create and its check. A pool that others
    # share costs an empty listing, two misses and that listing again.
    assert (requests_made() - before).total() <= (9 if subnet.endswith("/25") else 13)

    before = requests_made()
    await asyncio.gather(*(b.take(last, pool, slot=str(n)) for n in range(5)))
    assert (requests_made() - before).total() <= 5 * 7 + 20
    assert len(locked()) == 126


def test_three_nodes_race_and_one_is_killed_midway(control_plane, claim, locked, tmp_path):
    claims = [claim(f"pod{n}") for n in range(100)]
    nodes = ["node-a", "node-b", "node-c"]
    for index, node in enumerate(nodes):
        (tmp_path / f"{node}.claims").write_bytes(msgspec.json.encode(claims[index::3]))

    def start(verb, node, *rest):
        script, kubeconfig = Path(__file__).with_name("ipam_node.py"), control_plane.kubeconfig
        argv = [sys.executable, script, verb, kubeconfig, node, tmp_path, *rest]
        return control_plane.control_plane.spawn(*argv, name=f"{verb}-{node}-{len(rest)}")

    doomed = start("take", "node-a", "20")
    runs = [start("take", node) for node in nodes[1:]]
    assert doomed.wait() != 0
    runs.append(start("take", "node-a"))
    assert [run.wait() for run in runs] == [0, 0, 0]

    printed = "".join(run.output() for run in [doomed, *runs])
    given = set(re.findall(r"address (\S+) (\S+)/24", printed))
    assert len(given) == 100
    assert locked() == {address: uid for uid, address in given}
    assert len(locked()) == 100

    assert [run.wait() for run in [start("free", node) for node in nodes]] == [0, 0, 0]
    assert locked() == {}


async def test_a_node_that_was_refused_hears_when_another_frees_an_address(a, b, claim):
    first, second, freed = claim("x"), claim("y"), asyncio.Event()
    await a.take(first, ONE)
    with pytest.raises(Refused, match="exhausted"):
        await b.take(second, ONE)

    listening = asyncio.create_task(b.allocator.releases.run(freed.set))

    async with asyncio.timeout(60):
        while not freed.is_set():  # Its watch may open after any one release.
            await a.free(first)
            await a.take(first, ONE)
    listening.cancel()


async def test_an_earlier_plugins_late_delete_does_not_free_the_address_of_a_new_prepare(
    api, a, claim, locked
):
    ref, earlier = claim("reused"), LockStore(api)
    await a.take(ref, ONE)
    being_deleted = await earlier.find(ip_address("192.0.2.7"))
    row = ClaimState(claim=ref, phase="released", holds=tuple(a.journal[ref].values()))

    config = await resolved(
        {"ipam": {"ranges": [ONE]}},
        claim=ref,
        bus=netagent(row),
        ipam=Allocator(api, "node-a"),
    )
    await earlier.remove(being_deleted)

    assert config.interface.addresses == ("192.0.2.7/32",)
    assert locked() == {"192.0.2.7": ref.uid}
