"""Address spaces, limits and edited classes: the allocator against a real API server."""

import asyncio
from ipaddress import ip_interface

import pytest

from nicbus.bus.claim_messages import AskHolder
from nicbus.bus.messages import Ref, Refused
from nicbus.config.sections.ranges import Range
from nicbus.kube import locks
from nicbus.kube.paths import IP_ADDRESSES
from nicbus_lab.workloads import device_class
from nicbus_plugin.ipam.lock_reading import LockReading
from tests.support import ipam
from tests.support.ipam import Node, a, api, b, bare, claim, locked, replica, stored_locks  # noqa: F401

# ruff: noqa: F811 (the fixtures)
ONE = {"subnet": "192.0.2.7/32"}
TWO = {"subnet": "192.0.2.0/30"}
BLOCKS = Range(subnet="192.0.2.0/24", per_node_prefix=25)


@pytest.fixture
def named(control_plane):
    """Gives a class that network, and returns what a claim of it asks with."""

    def name(class_name, network):
        control_plane.api.apply(device_class(class_name, {"network": network} if network else {}))
        return {"device_class": class_name, "space": network}

    return name


async def test_each_named_network_has_the_whole_subnet(a, b, claim, locked, named):
    networks = [named("plain", ""), named("red", "red"), named("blue", "blue")]
    claims = [claim(name) for name in "xyz"]
    for ref, network in zip(claims, networks, strict=True):
        assert await a.take(ref, ONE, **network) == ["192.0.2.7/32"]
    assert set(locked()) == {"192.0.2.7", "red 192.0.2.7", "blue 192.0.2.7"}

    with pytest.raises(Refused, match=r"in network red, .* 192\.0\.2\.7/32 is exhausted"):
        await b.take(claim("late"), ONE, **named("red-too", "red"))
    await a.free(claims[1])
    assert set(locked()) == {"192.0.2.7", "blue 192.0.2.7"}


@pytest.mark.parametrize(("before", "after"), [("", "red"), ("red", "blue"), ("red", "")])
async def test_a_new_name_gives_no_running_pods_address_to_another(
    a, b, claim, locked, named, before, after
):
    old, new, late = claim("old"), claim("new"), claim("late")
    first = await a.take(old, TWO, **named("storage", before))
    network, sibling = named("storage", after), named("storage-too", after)

    assert await b.take(new, TWO, **network) != first
    with pytest.raises(Refused, match="2 held by claims"):
        await b.take(late, TWO, **sibling)
    assert len(locked()) == 2
    await a.free(old)
    assert await b.take(late, TWO, **sibling) == first


async def test_a_deleted_class_may_have_been_the_same_network(control_plane, a, b, claim, named):
    await a.take(claim("old"), ONE, **named("storage", ""))
    control_plane.api.delete("DeviceClass", "storage")
    with pytest.raises(Refused, match="exhausted"):
        await b.take(claim("new"), ONE, **named("storage-2", "storage"))


async def test_claims_from_before_and_after_the_naming_race_for_a_pool(a, b, claim, named):
    pool, before, after = {"subnet": "192.0.2.0/28"}, named("storage", ""), named("storage", "red")

    async def take(node, ref, network):
        while True:  # As the plugin tries again.
            try:
                return (await node.take(ref, pool, **network))[0]
            except Refused:
                await asyncio.sleep(0.05)

    claims = [claim(n) for n in range(14)]
    taking = (
        (take(a, ref, before) for ref in claims[:7]),
        (take(b, ref, after) for ref in claims[7:]),
    )
    async with asyncio.timeout(60):
        assert len(set(await asyncio.gather(*taking[0], *taking[1]))) == 14


async def test_a_fixed_or_leased_address_meets_only_its_own_networks_pools(
    a, b, claim, named, replica
):
    red, blue, pooled = named("red", "red"), named("blue", "blue"), claim("pooled")
    await a.take(pooled, ONE, **red, replica=replica)
    await a.free(pooled)
    a_claim = Ref("other", "fixed", "uid")

    assert await b.allocator.holder_of(a_claim, ["192.0.2.7/24"], **blue) is None
    assert await b.allocator.holder_of(a_claim, ["192.0.2.7/24"], "dra.net") is None
    answer = await b.allocator.answer(AskHolder(a_claim, "192.0.2.7/24", **red))
    assert answer.holder == f"pod {replica}, as its sticky address"


async def test_two_requests_find_the_locks_on_all_of_a_claims_fixed_addresses(api, a, b, claim):
    await a.take(claim("new"), {"subnet": "192.0.2.3/32"})
    await a.take(claim("old"), {"subnet": "192.0.2.5/32"})
    as_in_release_0_1 = {"metadata": {"labels": {locks.ADDRESS: None}}}
    await api.patch(f"{IP_ADDRESSES}/192.0.2.5", as_in_release_0_1, type=locks.IPAddress)
    cidrs = [f"192.0.2.{number}/24" for number in range(1, 9)]
    reading, before = LockReading(cidrs), ipam.requests_made()

    found = [await reading.locks_on(b.allocator.locks, [cidr]) for cidr in cidrs]

    holders = [[lock.owner.claim.name for lock in on_one] for on_one in found]
    assert holders == [[], [], ["new"], [], ["old"], [], [], []]
    assert ipam.requests_made() - before == {"GET": 2}


async def test_a_namespaces_limit_holds_when_nodes_allocate_at_once(api, claim, locked, named):
    nodes, claims = [Node(api, f"node{n}") for n in range(8)], [claim(n) for n in range(8)]
    pool, limited = (
        {"subnet": "192.0.2.0/24"},
        {"ipam": {"perNamespace": 3}, **named("storage", "")},
    )

    taking = (node.take(ref, pool, **limited) for node, ref in zip(nodes, claims, strict=True))
    results = await asyncio.gather(*taking, return_exceptions=True)

    refused = [at for at, result in enumerate(results) if isinstance(result, Refused)]
    assert (len(refused), len(locked())) == (5, 3)
    assert "DeviceClass storage, and ipam.perNamespace allows 3" in str(results[refused[0]])
    assert await nodes[0].take(Ref("other", "claim", "uid"), pool, **limited)
    winner, waiting = min(set(range(8)) - set(refused)), refused[0]
    assert await nodes[winner].take(claims[winner], pool, **limited) == results[winner]
    with pytest.raises(Refused, match="holds 3 of the addresses"):
        await nodes[waiting].take(claims[waiting], pool, **limited)
    await nodes[winner].free(claims[winner])
    assert await nodes[waiting].take(claims[waiting], pool, **limited)


async def test_a_replica_does_not_pass_a_limit_by_changing_its_class(a, claim, named, replica):
    first, pool = claim("first"), {"subnet": "192.0.2.0/24"}
    limited = {"ipam": {"perNamespace": 1}, **named("limited", "")}
    await a.take(first, pool, replica=replica, **named("open", ""))
    await a.free(first)
    await a.take(claim("other"), pool, **limited)
    with pytest.raises(Refused, match="holds 1 of the addresses"):
        await a.take(claim("second"), pool, replica=replica, **limited)


async def test_a_pool_of_several_subnets_gives_from_the_first_with_room(a, b, claim):
    pool = [ONE | {"pool": "v4"}, {"subnet": "2001:db8::/64"}, TWO | {"pool": "v4"}]
    claims = [claim(n) for n in range(5)]

    given = [await a.take(ref, *pool) for ref in claims[:3]]

    assert [[cidr[cidr.index("/") :] for cidr in pair] for pair in given] == [
        ["/32", "/64"],
        *[["/30", "/64"]] * 2,
    ]
    with pytest.raises(Refused, match=r"7/32 is exhausted.*0/30 is exhausted"):
        await b.take(claims[3], *pool)
    await a.free(claims[0])
    assert await a.take(claims[1], *pool) == given[1]
    await a.free(claims[1])
    assert (await b.take(claims[4], *pool))[0] == "192.0.2.7/32"


async def test_a_replica_keeps_its_mac_and_what_is_still_in_range_through_edits(
    a, b, claim, locked, named, replica
):
    serials = iter(range(10, 99))

    async def next_pod(node, *ranges, network=""):
        ref, mac = claim(serial := next(serials)), f"02:00:00:00:00:{serial}"
        given = await node.ask(ref, *ranges, replica=replica, mac=mac, **named("db", network))
        assert given.mac == "02:00:00:00:00:10"
        await node.free(ref)
        assert locked() == {f"{network} {bare(cidr)}".strip(): None for cidr in given.addresses}
        return list(given.addresses)

    six = {"subnet": "2001:db8::/64"}
    four, of_six = await next_pod(a, {"subnet": "192.0.2.0/25"}, six)
    wide, kept = {"subnet": "192.0.2.0/24"}, f"{bare(four)}/24"
    assert await next_pod(b, six, wide) == [of_six, kept]
    assert await next_pod(a, wide) == [kept]
    for network in ("red", "blue", ""):
        assert await next_pod(b, wide, network=network) == [kept]
    (moved,) = await next_pod(a, {"subnet": "198.51.100.0/24"})
    assert str(ip_interface(moved).network) == "198.51.100.0/24"


async def test_a_ready_node_keeps_the_lock_of_a_claim_that_has_gone(
    control_plane, a, b, claim, replica
):
    def set_ready(status):
        conditions = {"conditions": [{"type": "Ready", "status": status}]}
        control_plane.api.patch("Node", "node-a", {"status": conditions}, part="status")

    control_plane.api.create({"kind": "Node", "metadata": {"name": "node-a"}})
    set_ready("True")
    plain, sticky, waiting, successor = map(claim, "wxyz")
    await a.take(plain, ONE)
    kept = await a.take(sticky, TWO, replica=replica)
    for ref in (plain, sticky):
        control_plane.api.delete("ResourceClaim", ref.name)

    with pytest.raises(Refused, match="exhausted"):
        await b.take(waiting, ONE)
    with pytest.raises(Refused, match=r"still held by claim .*/x on node node-a"):
        await b.take(successor, TWO, replica=replica)
    set_ready("Unknown")
    assert await b.take(waiting, ONE)
    assert await b.take(successor, TWO, replica=replica) == kept


async def test_each_network_counts_its_nodes_and_a_new_name_moves_no_block(
    control_plane, api, a, b, claim, named
):
    for name in ("node-a", "node-b", "node-c"):
        control_plane.api.create({"kind": "Node", "metadata": {"name": name}})
    plain, red = named("rail", ""), named("red", "red")
    assert await a.this_node.index(BLOCKS, **plain) == 0
    assert await b.this_node.index(BLOCKS, **red) == 0
    await a.take(claim("running"), {"subnet": "192.0.2.0/25"}, **plain)

    blue = named("rail", "blue")

    assert await Node(api, "node-c").this_node.index(BLOCKS, **blue) == 1
    with pytest.raises(Refused, match="all 2 blocks of"):
        await b.this_node.index(BLOCKS, **blue)
    assert await a.this_node.index(BLOCKS, **blue) == 0
    assert sum(bool(lock.node_index) for lock in stored_locks(control_plane)) == 4
