"""Many nodes take a whole pool at once from a real API server, down to its last address.

Each runs the plugin's own allocator and its comparison of the locks, with its own connections.
They share one process, and keep their journals in memory. The chart's admission policies are not
installed.
"""

import argparse
import asyncio
import logging
import resource
import statistics
import time
import uuid
from collections.abc import Sequence
from contextlib import AsyncExitStack
from ipaddress import ip_network
from pathlib import Path
from typing import NamedTuple

import uvloop

from nicbus.bus.claim_messages import ClaimState, Hold
from nicbus.bus.client import Bus
from nicbus.bus.messages import Ref, Refused
from nicbus.config.sections.ipam import Ipam
from nicbus.config.sections.ranges import Range
from nicbus.kube.client import REQUESTS, Api, connect
from nicbus.kube.errors import ApiError
from nicbus.service.failures import Failures
from nicbus.settings.model import Settings
from nicbus_lab.cluster import Cluster
from nicbus_lab.workloads import device_class
from nicbus_plugin.ipam import Allocator, Ask
from nicbus_plugin.ipam.comparison import Comparison
from nicbus_plugin.ipam.node_index import ThisNode
from nicbus_plugin.lifecycle.timing import COSTLY

SUBNET = ip_network("10.64.0.0/12")
CLASS = "bench"
MAX_REQUESTS = 5.0  # For each address, on average.
MAX_SLOWEST = 10.0  # Times the median.
MAX_GROWTH = 1.25  # In the requests for each address, from the smallest pool to any other.
ATTEMPTS = 10  # After these, a pod counts as left waiting.


class Taken(NamedTuple):
    address: str  # Empty for a pod that was left waiting.
    seconds: float
    ended_at: float


class Node:
    def __init__(self, api: Api, name: str, ipam: Ipam, network: str, at_once: int) -> None:
        self._ipam, self._network, self._room = ipam, network, asyncio.Semaphore(at_once)
        self._journal: dict[Ref, Hold] = {}
        self._allocator = allocator = Allocator(api, name, self._claim_uids)
        this_node = ThisNode(api, name, allocator.locks, allocator.classes)
        failures = Failures(Bus(Path(), "plugin"))  # It is never connected.
        self.comparison = Comparison(api, allocator, this_node, self._entries, failures)

    async def take(self) -> Taken:
        """One pod's address. A pod that is refused tries again, as the plugin's does."""
        claim = Ref("default", "claim", str(uuid.uuid4()))

        async def intend(hold: Hold) -> None:
            self._journal[claim] = hold

        async with self._room:
            began_at, address = time.monotonic(), ""
            for attempt in range(1, ATTEMPTS + 1):
                holds = [self._journal[claim]] if claim in self._journal else []
                ask = Ask(claim, "nic", self._ipam, holds, intend, self._network, CLASS)
                try:
                    (address,) = (await self._allocator.allocate(ask)).addresses
                    break
                except (Refused, ApiError):
                    await asyncio.sleep(COSTLY.pause_s(attempt))
            return Taken(address, time.monotonic() - began_at, time.monotonic())

    async def _claim_uids(self) -> set[str]:
        return {claim.uid for claim in self._journal}

    async def _entries(self, uid: str) -> Sequence[ClaimState]:
        entries = (
            ClaimState(claim, "intended", holds=(hold,)) for claim, hold in self._journal.items()
        )
        return [entry for entry in entries if uid in ("", entry.claim.uid)]


class Result(NamedTuple):
    size: int
    duplicates: int
    waiting: int
    requests: int
    seconds: float
    median_s: float
    last_s: float
    slowest_s: float

    def row(self) -> str:
        return (
            f"| {self.size:,} | {self.duplicates} | {self.waiting} | {self.requests:,} "
            f"| {self.requests / self.size:.2f} | {self.median_s:.2f} "
            f"| {self.last_s / self.median_s:.1f} | {self.slowest_s / self.median_s:.1f} "
            f"| {self.seconds:.0f} |"
        )

    def misses(self, smallest: "Result") -> list[str]:
        each = self.requests / self.size
        limits = {
            "an address was given twice": not self.duplicates,
            "a pod was left waiting": not self.waiting,
            f"over {MAX_REQUESTS:g} requests for each address": each <= MAX_REQUESTS,
            f"the slowest took over {MAX_SLOWEST:g} times the median": (
                self.slowest_s <= MAX_SLOWEST * self.median_s
            ),
            "the requests grow faster than the pool": (
                each <= MAX_GROWTH * smallest.requests / smallest.size
            ),
        }
        return [f"{self.size:,}: {miss}" for miss, is_kept in limits.items() if not is_kept]


def requests() -> float:
    samples = (sample for family in REQUESTS.collect() for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name.endswith("_total"))


async def fill(kubeconfig: Path, subnet: str, size: int, options: argparse.Namespace) -> Result:
    source = Range(subnet=subnet, range_end=str(ip_network(subnet)[size]))
    async with AsyncExitStack() as stack:
        nodes = []
        for number in range(options.nodes):
            api = await stack.enter_async_context(
                await connect(Settings(kubeconfig=str(kubeconfig)))
            )
            await api.exchange("GET", "/version")  # A plugin has its connection open already.
            name = f"node{size}-{number}"
            nodes.append(Node(api, name, Ipam(ranges=(source,)), options.network, options.at_once))
        before, began_at = requests(), time.monotonic()
        for node in nodes:
            task = asyncio.create_task(node.comparison.run(Settings().reconcile_interval))
            stack.callback(task.cancel)
        taken = await asyncio.gather(*(nodes[pod % len(nodes)].take() for pod in range(size)))
        made = requests() - before
    addresses = [pod.address for pod in taken if pod.address]
    last = max(taken, key=lambda pod: pod.ended_at)
    return Result(
        size,
        duplicates=len(addresses) - len(set(addresses)),
        waiting=size - len(addresses),
        requests=int(made),
        seconds=last.ended_at - began_at,
        median_s=statistics.median(pod.seconds for pod in taken),
        last_s=last.seconds,
        slowest_s=max(pod.seconds for pod in taken),
    )


def positive(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 2**16 - 1):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 65534")
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(prog="make bench-pools", description=__doc__)
    parser.add_argument("--nodes", type=positive, default=50)
    parser.add_argument("--sizes", type=positive, nargs="+", default=[1000, 10_000])
    parser.add_argument("--at-once", type=positive, default=4, help="pods on each node (4)")
    parser.add_argument("--network", default="bench", help="its name; empty for the shared space")
    parser.add_argument("--check", action="store_true", help="exit 1 if a row misses a limit")
    options = parser.parse_args()
    logging.basicConfig(level=logging.ERROR)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    print(
        "| Addresses | Duplicates | Left waiting | Requests | For each address | Median, s "
        "| Last ÷ median | Slowest ÷ median | All, s |\n|---|---|---|---|---|---|---|---|---|"
    )
    results: list[Result] = []
    with Cluster(nodes=0) as cluster, cluster.control_plane.entered():
        cluster.api.create(device_class(CLASS, {"network": options.network}))
        for size, subnet in zip(
            sorted(set(options.sizes)), SUBNET.subnets(new_prefix=16), strict=False
        ):
            for number in range(options.nodes):
                cluster.api.create({"kind": "Node", "metadata": {"name": f"node{size}-{number}"}})
            results.append(uvloop.run(fill(cluster.kubeconfig, str(subnet), size, options)))
            print(results[-1].row(), flush=True)
    misses = [miss for result in results for miss in result.misses(results[0])]
    if options.check:
        print("\n".join(f"MISS: {miss}" for miss in misses) or "no row misses a limit")
    return int(options.check and bool(misses))


if __name__ == "__main__":
    raise SystemExit(main())
