"""`nicbus test` on the lab's four nodes, and on many invented nodes against a real API server.

The aims are 30 s and 5 minutes. The invented nodes have stand-ins for the scheduler, the kubelets
and the probers, so their time leaves out the start and end of a pod with claims on each.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import resource
import statistics
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from unittest import mock

from msgspec.structs import replace

from bench.scale_out import invent, requests
from bench.tools import slice_manifest
from nicbus.kube.attach import Attached
from nicbus.kube.client import connect
from nicbus.settings.model import Settings
from nicbus_cli.cluster.reader import Cluster as Reader
from nicbus_cli.fabric import command
from nicbus_cli.fabric.model import Report
from nicbus_lab import probe_image
from nicbus_lab.api import Object
from nicbus_lab.cluster import Cluster
from nicbus_lab.driver import NICBUS, Driver
from nicbus_lab.fabric import Fabric

LAB_RAILS = 4
Times = dict[str, list[float]]  # By step: when each of its rounds began, and when the last ended.


async def run_here(cluster: Cluster, class_name: str) -> tuple[Report, Times]:
    """The command's own code, in this process."""
    times: Times = defaultdict(list)
    options = command.parse([class_name, f"--probe-image={probe_image.IMAGE}"])
    async with await connect(Settings(kubeconfig=str(cluster.kubeconfig))) as api:
        report, _ = await command.measure(
            Reader(api), options, lambda step, *_: times[step].append(time.monotonic())
        )
    return report, times


def round_s(times: Times) -> float:
    return statistics.median(b - a for a, b in itertools.pairwise(times["probing"]))


def on_the_lab(nodes: int, *, with_fault: bool) -> list[float]:
    """Returns the time of a round: on a sound fabric, and then with a dead port."""
    rounds_s = []
    with Cluster(nodes=nodes) as cluster:
        fabric = Fabric(cluster.nodes, LAB_RAILS)
        for driver in [Driver(node).start(wait=False) for node in cluster.nodes]:
            driver.wait_ready()
        cluster.api.create(fabric.device_class())
        fabric.wait_published(cluster)
        print(f"{nodes} nodes, 2 switches and {LAB_RAILS} rails, in both families\n")
        print("| Fabric | Exit status | The command, s | A round, s |\n|---|---|---|---|")
        cases: dict[str, contextlib.AbstractContextManager[None]] = {
            "Sound": contextlib.nullcontext(),
            "A dead port": fabric.dead_port(cluster.nodes[0], "fabric1"),
        }
        for title, fault in list(cases.items())[: 1 + with_fault]:
            with fault, cluster.control_plane.entered():
                began = time.monotonic()
                status = cluster.control_plane.attempt(*NICBUS, "test", "rails").returncode
                took_s = time.monotonic() - began
                rounds_s.append(round_s(asyncio.run(run_here(cluster, "rails"))[1]))
            print(f"| {title} | {status} | {took_s:.1f} | {rounds_s[-1]:.2f} |", flush=True)
    return rounds_s


class InventedProber:
    """Answers at once that all is well."""

    attaches = 0

    def __init__(self) -> None:
        InventedProber.attaches += 1
        self._result: object = None

    async def write(self, data: bytes) -> None:
        request = json.loads(data)
        link = {"mtu": 9000, "addresses": {"ipv4": "192.0.2.1", "ipv6": "2001:db8::1"}}
        well = {"has_reached": True, "sent": 200, "largest_out": 9000, "largest_back": 9000}
        self._result = {
            "open": dict.fromkeys(request.get("links", ()), link),
            "probe": [well] * len(request.get("targets", ())),
            "heard": [],
        }[request["request"]]

    async def read_line(self) -> bytes:
        return json.dumps({"result": self._result}).encode()


@contextlib.asynccontextmanager
async def attach_invented(*_: object) -> AsyncIterator[InventedProber]:
    yield InventedProber()


def start_pods(cluster: Cluster, nodes: int, rails: int) -> None:
    """Write the statuses that the scheduler, the kubelets and nicbus would."""
    api, started = cluster.api, set[str]()
    ready = {"type": "Ready", "status": "True", "reason": "Ready", "message": ""}
    ready["lastTransitionTime"] = "2000-01-01T00:00:00Z"
    running = {"name": "prober", "image": "", "imageID": "", "ready": True, "restartCount": 0}
    while len(started) < nodes:
        time.sleep(0.5)
        for pod in (pod for pod in api.list("Pod") if pod["metadata"]["name"] not in started):
            [required] = pod["spec"]["affinity"]["nodeAffinity"].values()
            [node] = required["nodeSelectorTerms"][0]["matchFields"][0]["values"]
            own = [{"driver": "dra.net", "pool": node, "device": d.name} for d in invent(0, rails)]
            status: Object = {
                "allocation": {"devices": {"results": [d | {"request": "rails"} for d in own]}},
                "devices": [
                    {**device, "conditions": [ready], "networkData": {"interfaceName": f"net{n}"}}
                    for n, device in enumerate(own)
                ],
            }
            started.add(name := pod["metadata"]["name"])
            api.patch("ResourceClaim", name, {"status": status}, part="status")
            status = {"containerStatuses": [{**running, "state": {"running": {}}}]}
            api.patch("Pod", name, {"status": status}, part="status")


async def on_invented(cluster: Cluster, nodes: int, rails: int, per_leaf: int) -> Report:
    for number in range(nodes):
        name, cabled = f"invented{number}", []
        for rail, device in enumerate(invent(number, rails)):
            switch = {"dra.net/switch": f"leaf{number // per_leaf}-{rail}"}
            cabled.append(replace(device, attributes=device.attributes | switch))
        cluster.api.create({"kind": "Node", "metadata": {"name": name}})
        cluster.api.create(slice_manifest(name, cabled))
    kubelets = asyncio.create_task(asyncio.to_thread(start_pods, cluster, nodes, rails))
    with mock.patch.object(Attached, "to", attach_invented):
        report, _ = await run_here(cluster, "dra.net")
    await kubelets
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=500, help="invented ones")
    parser.add_argument("--rails", type=int, default=8, help="of each invented node")
    parser.add_argument("--per-leaf", type=int, default=32, help="invented nodes under a switch")
    parser.add_argument("--small", action="store_true", help="two real nodes, and no fault")
    options = parser.parse_args()
    rounds_s = on_the_lab(2 if options.small else 4, with_fault=not options.small)
    with Cluster(nodes=0) as cluster, cluster.control_plane.entered():
        before = requests().total()
        report = asyncio.run(on_invented(cluster, options.nodes, options.rails, options.per_leaf))
        made = requests().total() - before + InventedProber.attaches
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(
        f"\n{options.nodes} invented nodes of {options.rails} rails, {options.per_leaf} to a leaf\n"
    )
    print("| Result | Rounds | API requests | Seconds | Peak MiB |\n" + "|---" * 5 + "|")
    print(
        f"| {report.verdict} | {report.rounds} | {made} | {report.seconds:.0f} | {peak_mib:.0f} |\n"
    )
    # A sound round is all CPU, which grows with the rails. A dead port adds a fixed wait.
    sound_s = rounds_s[0] * options.rails / LAB_RAILS
    for title, lab_s in zip(("sound", "with a dead port"), rounds_s, strict=False):
        total_s = report.seconds + report.rounds * (sound_s + lab_s - rounds_s[0])
        print(f"By the lab's round, {title}: {total_s:.0f} s, and the pods' start and end")


if __name__ == "__main__":
    main()
