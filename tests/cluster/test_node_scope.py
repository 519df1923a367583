"""What one node's token may change with the chart's defaults, asked of the real API server."""

import asyncio
import itertools
from ipaddress import ip_address

from nicbus.bus.messages import Ref
from nicbus.kube.client import connect
from nicbus.kube.errors import ApiError
from nicbus.kube.lock_store import LockStore
from nicbus.kube.locks import Owner, Replica, address_lock
from nicbus.settings.model import Settings
from tests.support import wait_for
from tests.support.account import make_account  # noqa: F401

# ruff: noqa: F811 (the fixture)
RECLAIM = {"dra.net/reclaim": "true"}
OTHERS = "may not take a lock from another node"


def slice_of(node, name, driver="dra.net"):
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": driver, "nodeName": node, "pool": pool}
    return {"kind": "ResourceSlice", "metadata": {"name": name}, "spec": spec}


def lock(address, node, **labels):
    parent = {"group": "resource.k8s.io", "resource": "resourceclaims", "name": "a"}
    labels = {"ipaddress.kubernetes.io/managed-by": "dra.net", **labels}
    metadata = {"name": address, "labels": labels, "annotations": {"dra.net/node": node}}
    return {"kind": "IPAddress", "metadata": metadata, "spec": {"parentRef": parent}}


def until_refused(account, words, *call):
    """For the API server to take up a policy or its parameter. The call must be repeatable."""
    wait_for(lambda: account.attempt(*call), until=lambda said: words in said)


def test_a_nodes_token_changes_only_that_nodes_slices_and_statuses(control_plane, make_account):
    account = make_account()
    api, here, there = account.api, account.token("here"), account.token("there")
    until_refused(account, "only the dra.net slices", here, "create", slice_of("there", "probe"))
    assert account.attempt(there, "create", slice_of("there", "theirs")) == ""
    assert "only the dra.net slices" in account.attempt(here, "delete", "ResourceSlice", "theirs")
    for token, foreign in (
        (here, slice_of("here", "x", "gpu.example.com")),
        (account.token(), slice_of("here", "x")),
    ):
        assert "only the dra.net slices" in account.attempt(token, "create", foreign)
    assert account.attempt(there, "delete", "ResourceSlice", "theirs") == ""

    claim, device = control_plane.claim(), {"driver": "dra.net", "pool": "there", "device": "a"}
    allocated = {"allocation": {"devices": {"results": [{"request": "nic", **device}]}}}
    api.patch("ResourceClaim", claim.name, {"status": allocated}, part="status")

    def write(token, **status):
        patch = {"status": status}
        return account.attempt(token, "patch", "ResourceClaim", claim.name, patch, part="status")

    assert write(there, devices=[device]) == ""
    forged = [device | {"networkData": {"interfaceName": "forged"}}]
    for devices in (forged, None):
        assert "only the status of devices on the node" in write(here, devices=devices)
    assert "allocation" in write(there, allocation=None, devices=None)
    assert write(there, devices=None) == ""
    marked = {"metadata": {"labels": {"a": "b"}, "finalizers": ["example.com/stay"]}}
    account.attempt(here, "patch", "ResourceClaim", claim.name, marked, part="status")
    assert not claim.get()["metadata"].keys() & {"labels", "finalizers"}


def test_a_nodes_token_keeps_off_other_nodes_locks_and_services_addresses(make_account):
    account = make_account()
    here, there = account.token("here"), account.token("there")
    until_refused(account, "ServiceCIDR", here, "create", lock("198.18.0.1", "here"))
    named = lock("100::8000:0:0:1", "here", **{"dra.net/address": "198.18.0.2"})
    assert "ServiceCIDR" in account.attempt(here, "create", named)
    named["metadata"]["labels"]["dra.net/address"] = "2001-0db8-0000-0000-0000-0000-0000-0001"
    assert account.attempt(here, "create", named) == ""
    for labels in ({}, RECLAIM):
        forged = lock("192.0.2.9", "there", **labels)
        assert "only for the node" in account.attempt(here, "create", forged)
    assert "none of a Service's" in account.attempt(here, "delete", "IPAddress", "198.18.0.1")
    assert account.attempt(there, "create", lock("192.0.2.1", "there")) == ""
    assert account.attempt(there, "create", lock("192.0.2.2", "there", **RECLAIM)) == ""
    until_refused(account, OTHERS, here, "patch", "IPAddress", "192.0.2.2", {})

    taken = {"annotations": {"dra.net/node": "here"}}
    kept = {"labels": {"dra.net/kept-by": "here"}}
    for address in ("192.0.2.1", "192.0.2.2"):
        for change in (taken, kept, taken | kept, {"labels": RECLAIM}, taken | {"labels": RECLAIM}):
            refusal = account.attempt(here, "patch", "IPAddress", address, {"metadata": change})
            assert "admissionPolicy.nodeScope" in refusal, change
        assert "admissionPolicy.nodeScope" in account.attempt(here, "delete", "IPAddress", address)
        assert account.attempt(there, "delete", "IPAddress", address) == ""


def test_the_plugin_takes_a_lock_only_from_a_node_that_is_down_or_gone(control_plane, make_account):
    account = make_account()
    api, here = account.api, account.token("here")
    for name, ready in (("ready", "True"), ("down", "Unknown")):
        status = {"conditions": [{"type": "Ready", "status": ready}]}
        api.create({"kind": "Node", "metadata": {"name": name}, "status": status})
    api.create(lock("192.0.2.99", "ready", **RECLAIM))
    until_refused(account, OTHERS, here, "patch", "IPAddress", "192.0.2.99", {})
    addresses = map(ip_address("192.0.2.1").__add__, itertools.count())
    replica, claim = Replica("default", "db-0", "key"), Ref("default", "claim", "uid")

    async def is_taken(mine, admins, node, way):
        address, sticky = next(addresses), None if way == "remove" else replica
        await admins.create(
            address_lock(address, "192.0.2.0/24", Owner(claim, "nic#0", node), sticky)
        )
        api.created.append(("IPAddress", str(address), None))
        if way == "kept":
            await admins.keep(await admins.find(address), node)
        held = await mine.find(address)
        try:
            if way in ("hand over", "kept"):
                heir = Owner(claim, "nic#0", "here")
                assert await mine.hand_to(
                    held, address_lock(address, "192.0.2.0/24", heir, replica)
                )
                assert await mine.keep(await mine.find(address), "here")
                held = await mine.find(address)
            return await mine.remove(held) and not await mine.find(address)
        except ApiError as error:
            assert OTHERS in error.message  # noqa: PT017
            return False

    async def try_each():
        limited = Settings(kubeconfig=str(kubeconfig))
        whole = Settings(kubeconfig=str(control_plane.kubeconfig))
        async with await connect(limited) as own_api, await connect(whole) as admins_api:
            return {
                (node, way)
                for node in ("here", "ready", "down", "gone")
                for way in ("remove", "remove sticky", "hand over", "kept")
                if not await is_taken(LockStore(own_api), LockStore(admins_api), node, way)
            }

    kubeconfig = account.kubeconfig("here")
    with control_plane.control_plane.entered():
        refused = asyncio.run(try_each())
    assert refused == {("ready", way) for way in ("remove", "remove sticky", "hand over")}


def event(name, node, kind="Pod", about="a", component="dra.net"):
    return {
        "kind": "Event",
        "metadata": {"name": name, "namespace": "default"},
        "involvedObject": {"kind": kind, "name": about, "namespace": "default"},
        "source": {"component": component, "host": node},
        "reportingComponent": component,
        "reportingInstance": node,
    }


def test_a_nodes_token_writes_only_that_nodes_events(make_account):
    account = make_account()
    here, there = account.token("here"), account.token("there")
    others, subjects = "only Events that come from dra.net on the node", "its own Node"
    assert account.attempt(there, "create", event("theirs", "there")) == ""
    assert account.attempt(here, "create", event("mine", "here", "Node", "here")) == ""
    change = {"message": "changed"}
    until_refused(account, others, here, "patch", "Event", "theirs", change, "default")

    assert account.attempt(here, "patch", "Event", "mine", change, "default") == ""
    taken_over = event("theirs", "here")
    assert others in account.attempt(here, "patch", "Event", "theirs", taken_over, "default")
    for forged, rule in (
        (event("a", "there"), others),
        (event("b", "here", component="kubelet"), others),
        (event("c", "here", "Node", "there"), subjects),
        (event("d", "here", "Deployment"), subjects),
    ):
        refusal = account.attempt(here, "create", forged)
        assert rule in refusal
        assert "admissionPolicy.nodeScope" in refusal
