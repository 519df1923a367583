"""Nodes that have only the plugin's IPAM, on a real API server. Tests import the fixtures."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from ipaddress import ip_interface

import msgspec
import pytest

from nicbus.bus.claim_messages import Allocation, ClaimState
from nicbus.bus.messages import Ref, Sandbox
from nicbus.config.parse import parse
from nicbus.kube import locks
from nicbus.kube.client import REQUESTS, connect
from nicbus.settings.model import Settings
from nicbus_plugin.ipam import Allocator, Ask
from nicbus_plugin.ipam.comparison import Comparison
from nicbus_plugin.ipam.node_index import ThisNode
from tests.support import request


class Node:
    """An allocator, with a journal that keeps holds as netagent's does."""

    def __init__(self, api, name):
        self.name, self.allocator = name, Allocator(api, name)
        self.journal = defaultdict(dict)
        self.attached, self.events = {}, []
        self.this_node = ThisNode(api, name, self.allocator.locks, self.allocator.classes)
        self.comparison = Comparison(api, self.allocator, self.this_node, self._entries, self)

    async def ask(self, claim, *ranges, slot="nic/data0", ipam=None, **more):
        holds = self.journal[claim]

        async def intend(hold):
            holds[hold.key] = hold

        config = parse({"ipam": {"ranges": ranges, **(ipam or {})}}).ipam
        ask = Ask(claim, slot, config, list(holds.values()), intend, **more)
        return await self.allocator.allocate(ask)

    async def take(self, claim, *ranges, **more):
        return list((await self.ask(claim, *ranges, **more)).addresses)

    async def free(self, claim):
        self.attached.pop(claim, None)
        for hold in self.journal[claim].values():
            await self.allocator.release(claim, hold)

    def attach(self, claim, addresses, pod, **ipam):
        """From now on the journal says that the pod has the addresses."""
        config = parse({"interface": {"addresses": addresses}, "ipam": ipam})
        self.attached[claim] = Allocation("nic", self.name, "data0", config=config), pod

    @contextlib.asynccontextmanager
    async def comparing(self, interval_s=3600):
        async with asyncio.TaskGroup() as group:
            task = group.create_task(self.comparison.run(interval_s))
            yield
            task.cancel()

    def on_pod(self, reason, pod, message):
        self.events.append((reason, pod.name, message))

    async def _entries(self, uid):
        return [self._entry(claim) for claim in self.journal if uid in ("", claim.uid)]

    def _entry(self, claim):
        holds = tuple(self.journal[claim].values())
        if claim not in self.attached:
            return ClaimState(claim, "intended", holds=holds)
        allocation, pod = self.attached[claim]
        return ClaimState(
            claim, "attached", (allocation,), holds, Sandbox(id="s", pod=pod, netns="")
        )


@pytest.fixture
async def api(control_plane):
    with control_plane.control_plane.entered():
        api = await connect(Settings(kubeconfig=str(control_plane.kubeconfig)))
        yield api
        await api.close()


@pytest.fixture
def a(api):
    return Node(api, "node-a")


@pytest.fixture
def b(api):
    return Node(api, "node-b")


@pytest.fixture
def claim(control_plane):
    def make(name, class_name="dra.net"):
        spec = {"devices": {"requests": [request("data0", "nic", class_name)]}}
        manifest = {"kind": "ResourceClaim", "metadata": {"name": str(name)}, "spec": spec}
        return msgspec.convert(control_plane.api.create(manifest)["metadata"], Ref)

    return make


@pytest.fixture
def replica(control_plane):
    labels = {"app": "db"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a"}]}}
    spec = {"replicas": 1, "selector": {"matchLabels": labels}, "template": pod}
    manifest = {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}}
    control_plane.api.create(manifest | {"spec": spec})
    return locks.Replica(control_plane.api.namespace, "db-0", "nic")


def stored_locks(cluster):
    listed = cluster.api.list("IPAddress", labels=locks.OUR_LOCKS)
    return [msgspec.convert(item, locks.IPAddress).as_lock() for item in listed]


@pytest.fixture
def locked(control_plane):
    """The uid of each address's claim. In a named network the address follows the name."""

    def read():
        return {
            f"{lock.space} {lock.address}".strip(): lock.owner and lock.owner.claim.uid
            for lock in stored_locks(control_plane)
            if not lock.node_index
        }

    return read


def requests_made():
    samples = (item for item in REQUESTS.collect()[0].samples if item.name.endswith("_total"))
    return sum((Counter({item.labels["method"]: item.value}) for item in samples), Counter())


def bare(address):
    return str(ip_interface(address).ip)


async def until(condition, timeout_s=60):
    async with asyncio.timeout(timeout_s):
        while not condition():
            await asyncio.sleep(0.05)
