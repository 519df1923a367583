"""Many publishers with invented inventories against a real API server: the load of one node.

Each runs the publisher's own code with its own connections. They share one process, and are handed
their inventories directly rather than over a bus. The plugin's requests and watches are not in it.
"""

import argparse
import asyncio
import collections
import logging
import re
import resource
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

import uvloop

from nicbus.base.attributes import Attribute
from nicbus.bus.messages import Device
from nicbus.kube.client import REQUESTS, connect
from nicbus.service.service import Service
from nicbus.settings.model import Settings
from nicbus_lab.cluster import Cluster
from nicbus_publisher.node import READ_EVERY_S
from nicbus_publisher.publisher import Publisher
from nicbus_publisher.readiness import Look

FLEET = 5000
MEAN_WATCH_S = 450
TIMEOUT_S = 300
Counts = collections.Counter[str]


def invent(node: int, count: int, mtu: int = 1500) -> tuple[Device, ...]:
    def nic(index: int) -> Device:
        address = f"0000:{index % 256:02x}:{index // 256:02x}.0"
        own: dict[str, Attribute] = {
            "ifName": f"data{index}",
            "mac": "02:" + (node << 16 | index).to_bytes(5).hex(":"),
            "mtu": mtu if index == 0 else 1500,
            "encapsulation": "ether",
            "alias": "",
            "state": "up",
            "type": "device",
            "ipv6": f"2001:db8:{index:x}::{node:x}/64",
            "ebpf": False,
            "sriov": False,
            "virtual": False,
            "pciAddress": address,
            "pciVendor": "Example Networks",
            "pciDevice": "Example 400G Ethernet Adapter",
            "pciSubsystem": "0001",
            "numaNode": index % 2,
            "rdma": True,
            "rdmaDevice": f"rdma{index}",
        }
        return Device(
            name="pci-" + re.sub("[:.]", "-", address),
            attributes={f"dra.net/{name}": value for name, value in own.items()},
        )

    return tuple(map(nic, range(count)))


async def always_serving(_: object) -> Look:
    return Look()


class Fleet:
    def __init__(self, cluster: Cluster, nodes: int, devices: int) -> None:
        self.cluster, self.devices = cluster, devices
        self.names = [f"node{number}" for number in range(nodes)]
        self.services: list[Service] = []
        self.publishers: list[Publisher] = []
        self.running = AsyncExitStack()

    async def start(self) -> None:
        """All at once: none sends a request before all are built."""
        await self.running.aclose()
        self.services, self.publishers = [], []
        for name in self.names:
            settings = Settings(kubeconfig=str(self.cluster.kubeconfig), hostname_override=name)
            api = await self.running.enter_async_context(await connect(settings))
            self.services.append(Service("publisher", settings))
            self.publishers.append(Publisher(self.services[-1], api, ask=always_serving))
        for publisher in self.publishers:
            for job in publisher.jobs().values():
                self.running.callback(asyncio.ensure_future(job()).cancel)

    async def offer(self, mtu: int = 1500) -> None:
        """As on a node, the inventory comes once the Node has been read."""

        async def one(number: int) -> None:
            await until(lambda: is_ok(self.services[number], "node"))
            self.publishers[number].take(invent(number, self.devices, mtu))

        await asyncio.gather(*map(one, range(len(self.names))))

    async def settle(self, mtu: int) -> None:
        def stored() -> bool:
            devices = [d for piece in self.cluster.slices() for d in piece["spec"]["devices"]]
            first = [d for d in devices if d["name"] == "pci-0000-00-00-0"]
            return len(devices) == len(self.names) * self.devices and all(
                d["attributes"]["dra.net/mtu"]["int"] == mtu for d in first
            )

        await until(
            lambda: all(is_ok(s, "slices") and is_ok(s, "api-server") for s in self.services)
        )
        async with asyncio.timeout(TIMEOUT_S):
            while not await asyncio.to_thread(stored):  # noqa: ASYNC110
                await asyncio.sleep(0.25)


def is_ok(service: Service, name: str) -> bool:
    return any(check.ok for check in service.status().checks if check.name == name)


async def until(condition: Callable[[], bool]) -> None:
    async with asyncio.timeout(TIMEOUT_S):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.05)


def requests() -> Counts:
    counts: Counts = collections.Counter()
    for family in REQUESTS.collect():
        for sample in family.samples:
            code, method = sample.labels["code"], sample.labels["method"]
            kind = "read" if method == "GET" else "write"
            counts[kind if code.startswith("2") else "failed"] += int(sample.value)
    return counts


async def measure(cluster: Cluster, nodes: int, devices: int, idle_s: float) -> None:
    fleet = Fleet(cluster, nodes, devices)
    for name in fleet.names:
        status = {"addresses": [{"type": "InternalIP", "address": "192.0.2.1"}]}
        cluster.api.create({"kind": "Node", "metadata": {"name": name}, "status": status})

    async def start(mtu: int) -> None:
        await fleet.start()
        await fleet.offer(mtu)

    scenarios: list[tuple[str, Callable[[], Awaitable[object]], int]] = [
        ("All start at once", lambda: start(1500), 1500),
        ("One device changes on each", lambda: fleet.offer(9000), 9000),
        ("All restart at once", lambda: start(9000), 9000),
        (
            "All slices are wiped",
            lambda: asyncio.to_thread(cluster.api.delete, "ResourceSlice"),
            9000,
        ),
        (f"Idle for {idle_s:g} s", lambda: asyncio.sleep(idle_s), 9000),
    ]
    print(f"{nodes} publishers with {devices} devices each\n")
    print(
        f"| Scenario | Seconds | Reads per node | Writes per node | Failed per node "
        f"| Requests at {FLEET:,} nodes |"
    )
    print("|---|---|---|---|---|---|")
    async with fleet.running:
        for title, act, mtu in scenarios:
            before, started = requests(), time.monotonic()
            await act()
            await fleet.settle(mtu)
            took_s, made = time.monotonic() - started, requests() - before
            each = " | ".join(f"{made[kind] / nodes:.2f}" for kind in ("read", "write", "failed"))
            print(
                f"| {title} | {took_s:.1f} | {each} | {made.total() / nodes * FLEET:,.0f} |",
                flush=True,
            )
    steady = 1 / MEAN_WATCH_S + 2 / READ_EVERY_S
    print(
        f"\nFrom the timers, an idle publisher makes {steady * 3600:.0f} requests an hour, "
        f"all reads: {steady * FLEET:.0f} a second at {FLEET:,} nodes."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=200)
    parser.add_argument("--devices", type=int, default=16, help="on each node")
    parser.add_argument("--idle", type=float, default=30, help="seconds")
    options = parser.parse_args()
    logging.basicConfig(level=logging.ERROR)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with Cluster(nodes=0) as cluster, cluster.control_plane.entered():
        uvloop.run(measure(cluster, options.nodes, options.devices, options.idle))


if __name__ == "__main__":
    main()
