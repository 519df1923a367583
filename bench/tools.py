"""The cluster commands on many invented nodes, and a scrape of a node with many devices.

Each node has a claim for half of its devices. A command's aim is 5 s and 300 MiB.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Sequence

from bench.scale_out import invent
from nicbus.bus.messages import Device
from nicbus_lab.api import Object
from nicbus_lab.cluster import Cluster
from nicbus_lab.driver import NICBUS, Driver
from nicbus_lab.wait import wait_for

KEYS = {str: "string", int: "int", bool: "bool"}
COMMANDS = ("get devices", "get devices -o json", "get claims", "get addresses", "get nodes")
# Prints its command's peak memory in KiB.
METER = """
import resource, subprocess, sys
assert subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode < 2  # 1 is a finding.
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def slice_manifest(node: str, invented: Sequence[Device]) -> Object:
    devices = [
        {
            "name": device.name,
            "attributes": {k: {KEYS[type(v)]: v} for k, v in device.attributes.items()},
        }
        for device in invented
    ]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "dra.net", "nodeName": node, "pool": pool, "devices": devices}
    return {"kind": "ResourceSlice", "metadata": {"name": node}, "spec": spec}


def add_node(cluster: Cluster, number: int, count: int) -> None:
    """With one claim that has half of its devices."""
    api, name, invented = cluster.api, f"invented{number}", invent(number, count)
    api.create({"kind": "Node", "metadata": {"name": name}})
    api.create(slice_manifest(name, invented))
    taken = [{"driver": "dra.net", "pool": name, "device": device.name} for device in invented[::2]]
    status: Object = {
        "allocation": {"devices": {"results": [result | {"request": "nic"} for result in taken]}},
        "devices": [
            result | {"networkData": {"ips": [f"2001:db8:{rail + 1}::{number + 1:x}/64"]}}
            for rail, result in enumerate(taken)
        ],
    }
    api.patch(
        "ResourceClaim", cluster.claim(count=len(taken)).name, {"status": status}, part="status"
    )


def time_commands(cluster: Cluster, nodes: int, devices: int, repeats: int) -> None:
    for number in range(nodes):
        add_node(cluster, number, devices)
    cluster.pod(cluster.claim("dtaa1"), name="waiting")
    print(f"{nodes} nodes with {devices} devices each, the slowest of {repeats} runs\n")
    print("| Command | Seconds | MiB |\n|---|---|---|")
    explain = f"explain pod/waiting -n {cluster.api.namespace}"
    for command in (*COMMANDS, "get pools", explain, "check"):
        runs = []
        for _ in range(repeats):
            began = time.monotonic()
            kib = cluster.control_plane.run(sys.executable, "-c", METER, *NICBUS, *command.split())
            runs.append((time.monotonic() - began, int(kib) / 1024))
        print("| `{}` | {:.1f} | {:.0f} |".format(command, *map(max, zip(*runs, strict=True))))


def time_scrapes(cluster: Cluster, links: int) -> None:
    host = cluster.add_host()
    cluster.api.create({"kind": "Node", "metadata": {"name": host.name}})
    host.add_nics([f"data{number}" for number in range(links)], bridge=None)
    driver = Driver(host).start(wait=False)
    wait_for(lambda: driver.http_get("/metrics")[1].count("\nnicbus_device_healthy") >= links)
    took = []
    for _ in range(20):
        began = time.monotonic()
        series = driver.http_get("/metrics")[1].count("\nnicbus_device_healthy")
        took.append(time.monotonic() - began if series >= links else float("inf"))
    middle, most = statistics.median(took), max(took)
    print(f"\nA scrape of {links} devices: median {middle:.2f} s, slowest of 20 {most:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--devices", type=int, default=16, help="on each node")
    parser.add_argument("--links", type=int, default=1000, help="on the node that is scraped")
    parser.add_argument("--runs", type=int, default=3, help="of each command")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error(f"--runs is {options.runs}: use 1 or more")
    with Cluster(nodes=0) as cluster:
        time_commands(cluster, options.nodes, options.devices, options.runs)
        time_scrapes(cluster, options.links)


if __name__ == "__main__":
    main()
