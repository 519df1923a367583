"""A node's journal against its locks on a real API server: lost locks, strays and old ones."""

import asyncio

import msgspec
import pytest

from nicbus.bus.claim_messages import Hold
from nicbus.bus.messages import Ref, Refused
from nicbus.config.sections.ranges import Range
from nicbus.kube import locks
from nicbus.kube.locks import Replica
from nicbus_lab.workloads import device_class
from nicbus_plugin.ipam import comparison
from tests.support.ipam import (  # noqa: F401
    a,
    api,
    b,
    claim,
    locked,
    replica,
    requests_made,
    stored_locks,
    until,
)

# ruff: noqa: F811 (the fixtures)
ONE = {"subnet": "192.0.2.7/32"}


@pytest.fixture(autouse=True)
def _hurried(monkeypatch):
    monkeypatch.setattr(comparison, "LEAST_GAP_S", 0.02)
    monkeypatch.setattr(comparison, "SOON_S", 0.1)


@pytest.fixture
def run_pod(control_plane):
    """Makes the claim's pod, and has the node's journal and the claim's status say that it runs."""

    def run(node, claim, addresses, name="", owners=(), **ipam):
        metadata = {"name": name or f"pod-{claim.name}", "ownerReferences": list(owners)}
        spec = {"containers": [{"name": "a", "image": "a"}]}
        made = control_plane.api.create({"kind": "Pod", "metadata": metadata, "spec": spec})
        pod = msgspec.convert(made["metadata"], Ref)
        device = {"driver": "dra.net", "pool": node.name, "device": "data0"}
        status = {
            "allocation": {"devices": {"results": [device | {"request": "nic"}]}},
            "reservedFor": [{"resource": "pods", "name": pod.name, "uid": pod.uid}],
            "devices": [device | {"networkData": {"ips": addresses}}],
        }
        control_plane.api.patch("ResourceClaim", claim.name, {"status": status}, part="status")
        node.attach(claim, addresses, pod, **ipam)

    return run


def delete_locks(cluster):
    for lock in stored_locks(cluster):
        cluster.api.delete("IPAddress", lock.name)


def meanings(cluster):
    return {lock._replace(uid="", version="") for lock in stored_locks(cluster)}


async def test_deleted_locks_are_made_again_as_they_were(control_plane, a, claim, run_pod, replica):
    control_plane.api.create({"kind": "Node", "metadata": {"name": "node-a"}})
    plain, sticky = claim("plain"), claim("sticky")
    blocks = Range(subnet="198.51.100.0/24", per_node_prefix=25)
    asked = {"device_class": "dra.net", "space": "red"}
    index = await a.this_node.index(blocks, **asked)
    run_pod(a, plain, await a.take(plain, {"subnet": "198.51.100.0/25"}, node_index=index, **asked))
    of_device = Replica(replica.namespace, "db-0", "sticky").part("nic 0")
    addresses = await a.take(sticky, ONE, replica=of_device, device_class="dra.net")
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "uid"}
    run_pod(a, sticky, addresses, "db-0", [owner], sticky=True)
    before = meanings(control_plane)

    async with a.comparing():
        for _ in ("before the watch, perhaps", "under it"):
            delete_locks(control_plane)
            await until(lambda: meanings(control_plane) == before)
    assert (len(before), a.events) == (3, [])


async def test_a_round_that_finds_nothing_makes_no_request(a, claim, run_pod):
    data, rounds, read = claim("data"), [], a.comparison._read_journal
    run_pod(a, data, await a.take(data, ONE))
    a.comparison._read_journal = lambda uid: (rounds.append(requests_made()), read(uid))[1]

    async with a.comparing(interval_s=0.05):
        await until(lambda: len(rounds) > 5 and rounds[-1] == rounds[-5])


async def test_a_clash_is_told_to_both_pods_once(control_plane, a, b, claim, locked, run_pod):
    first, second = claim("first"), claim("second")
    run_pod(a, first, await a.take(first, ONE))
    delete_locks(control_plane)
    run_pod(b, second, await b.take(second, ONE))

    async with a.comparing():
        await until(lambda: len(a.events) == 2)
        before = requests_made()["GET"]
        await until(lambda: requests_made()["GET"] > before + 20)
        await b.free(second)
        await until(lambda: locked() == {"192.0.2.7": first.uid})

    [(reason, pod, message), (_, other_pod, other_message)] = a.events
    assert (reason, pod, other_pod) == ("DuplicateAddress", "pod-first", "pod-second")
    assert f"192.0.2.7 is also given to pod {second.namespace}/pod-second" in message
    assert f"also given to pod {first.namespace}/pod-first on node node-a" in other_message


async def test_a_waiting_node_leaves_an_address_whose_lock_was_deleted_under_its_pod(
    control_plane, a, b, claim, run_pod
):
    first, second, freed = claim("first"), claim("second"), asyncio.Event()
    run_pod(a, first, await a.take(first, ONE))
    with pytest.raises(Refused, match="exhausted"):
        await b.take(second, ONE)
    listening = asyncio.create_task(b.allocator.releases.run(freed.set))
    async with asyncio.timeout(60):
        while not freed.is_set():  # Its watch may open after any one deletion.
            await a.take(first, ONE)
            delete_locks(control_plane)
            await asyncio.sleep(0.1)

    with pytest.raises(Refused, match="1 in use by other hosts"):
        await b.take(second, ONE)
    control_plane.api.delete("Pod", "pod-first", force=True)
    assert await b.take(second, ONE) == ["192.0.2.7/32"]
    listening.cancel()


async def test_a_node_frees_the_locks_that_its_journal_lost_unless_a_pod_may_have_them(
    control_plane, a, b, claim, locked, run_pod
):
    running, gone, others = claim("running"), claim("gone"), claim("others")
    pool = {"subnet": "192.0.2.0/24"}
    run_pod(a, running, await a.take(running, pool))
    await a.take(gone, pool)
    await b.take(others, pool)
    control_plane.api.delete("ResourceClaim", "gone")
    a.journal.clear()

    async with a.comparing(interval_s=0.05):
        await until(lambda: gone.uid not in locked().values())
        before = requests_made()["GET"]
        await until(lambda: requests_made()["GET"] > before + 3)
    assert set(locked().values()) == {running.uid, others.uid}


def as_release_0_1_made_it(name, parent, labels, annotations):
    family = "IPv6" if ":" in name else "IPv4"
    labels |= {locks.MANAGED_BY: "dra.net", "ipaddress.kubernetes.io/ip-family": family}
    metadata = {"name": name, "labels": labels, "annotations": annotations}
    return {"kind": "IPAddress", "metadata": metadata, "spec": {"parentRef": parent}}


async def test_locks_of_the_last_release_keep_their_holders(
    control_plane, a, b, claim, locked, run_pod, replica
):
    create, namespace = control_plane.api.create, replica.namespace
    create(device_class("storage", {"network": "red"}))
    create({"kind": "Node", "metadata": {"name": "node-a"}})
    running, pool = claim("running", "storage"), {"subnet": "192.0.2.0/30"}
    in_subnet, on_node = {"dra.net/subnet": "192.0.2.0_30"}, {"dra.net/node": "node-a"}
    of_claim = {"group": "resource.k8s.io", "resource": "resourceclaims", "name": "running"}
    key = locks.digest(f"{namespace}/db-0 nic 0 192.0.2.0/30")
    for old in (
        (
            "192.0.2.1",
            of_claim | {"namespace": namespace},
            in_subnet | {"dra.net/claim-uid": running.uid},
            on_node | {"dra.net/slot": "nic/data0#0"},
        ),
        (
            "192.0.2.2",
            {"resource": "pods", "namespace": namespace, "name": "db-0"},
            in_subnet | {"dra.net/sticky": key, "dra.net/kept-by": locks.digest("node-a")},
            on_node,
        ),
        ("100::1", {"resource": "nodes", "name": "node-a"}, {"dra.net/node-index": "1"}, {}),
    ):
        create(as_release_0_1_made_it(*old))
    hold = Hold("address", "nic/data0#0", {"address": "192.0.2.1", "node": "node-a"})
    a.journal[running][hold.key] = hold
    run_pod(a, running, ["192.0.2.1/30"])
    uids = {lock.name: lock.uid for lock in stored_locks(control_plane)}
    named = {"device_class": "storage", "space": "red"}

    with pytest.raises(Refused, match="1 held by claims, 1 kept for"):
        await b.take(claim("newcomer"), pool, **named)
    async with a.comparing():
        await until(lambda: sum(lock.is_labelled for lock in stored_locks(control_plane)) == 2)
    successor = claim("successor")
    assert await b.take(successor, {"subnet": "192.0.2.0/24"}, replica=replica) == ["192.0.2.2/24"]
    assert await a.this_node.index(Range(subnet="10.0.0.0/8", per_node_prefix=24), "", "") == 1

    now = {lock.name: lock for lock in stored_locks(control_plane)}
    assert {name: lock.uid for name, lock in now.items()} == uids
    assert now["192.0.2.1"].device_class == "storage"
    await a.free(running)
    assert locked() == {"192.0.2.2": successor.uid}
