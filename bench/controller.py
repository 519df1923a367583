"""The controller's memory and requests in a large cluster, on a real API server.

One pod, claim and lock are made through the API. The rest are copies of what it stored, written
straight into the lab's etcd, as 100,000 requests would take many minutes. A quarter of the pods are
the endpoints of Services. The aim is 200 MiB, and no request while nothing changes but for the
Lease and the watches.
"""

import argparse
import base64
import http.client
import json
import re
import time
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from ipaddress import ip_address
from itertools import islice
from pathlib import Path

import msgspec

from bench import meters
from bench.scale_out import invent
from bench.tools import slice_manifest
from nicbus.bus.messages import Ref
from nicbus.kube import locks
from nicbus.kube.endpoints import MANAGED_BY, MANAGER
from nicbus.kube.nodes import LEAF_GROUP
from nicbus_lab.api import Object
from nicbus_lab.cluster import Cluster
from nicbus_lab.controller import LEASE, Controller
from nicbus_lab.wait import wait_for
from nicbus_lab.workloads import device_class, opaque

SUBNET, FIRST_ADDRESS = "10.64.0.0/14", ip_address("10.64.0.2")
CONFIG = {
    "network": "storage",
    "interface": {"name": "net1", "type": "Macvlan", "mtu": 9000},
    "ipam": {"ranges": [{"subnet": SUBNET, "gateway": "10.64.0.1"}]},
}
PODS_OF_A_WORKLOAD, NODES_OF_A_RACK = 100, 20
WORKLOADS_FOR_A_SERVICE = 4  # One in so many has a Service on the network.
QUIET_S, TIMEOUT_S = 3.0, 600
# What differs between copies, as it is in the originals.
NAME, NODE, APP, MAC = "original-name", "original-node", "original-app", "02:00:ff:ff:ff:ff"
ADDRESS, SHARE = "10.67.255.254", "00000000-0000-4000-8000-000000000000"
SINCE = "2026-01-01T00:00:00Z"


def add_nodes(cluster: Cluster, nodes: int, devices: int) -> None:
    status = {"conditions": [{"type": "Ready", "status": "True", "message": "kubelet is ready"}]}
    for number in range(nodes):
        name, invented = f"invented{number}", invent(number, devices)
        labels = {f"example.com/label{n}": f"value{n}" for n in range(20)}
        metadata = {"name": name, "labels": labels | {"kubernetes.io/hostname": name}}
        cluster.api.create({"kind": "Node", "metadata": metadata, "status": status})
        for rail, device in enumerate(invented):
            device.attributes["dra.net/switch"] = f"rack{number // NODES_OF_A_RACK}-leaf{rail}"
            device.attributes["dra.net/switchPort"] = f"swp{number % NODES_OF_A_RACK}"
        cluster.api.create(slice_manifest(name, invented))


def make_originals(cluster: Cluster) -> tuple[Object, Object]:
    """A running pod and its claim, as the scheduler, the kubelet and nicbus leave them."""
    api = cluster.api
    claim = cluster.claim(name=NAME, deviceClassName="storage")
    pod = cluster.pod(claim, name=NAME, nodeName=NODE, container={"ports": [{"containerPort": 80}]})
    labels = {
        "app": APP,
        "controller-revision-hash": APP,
        "statefulset.kubernetes.io/pod-name": NAME,
    }
    api.patch("Pod", NAME, {"metadata": {"labels": labels}})
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    conditions = [{"type": kind, "status": "True", "lastTransitionTime": SINCE} for kind in kinds]
    running = {"phase": "Running", "conditions": conditions, "podIP": ADDRESS}
    device = {"driver": "dra.net", "pool": NODE, "device": "pci-0000-00-00-0", "shareID": SHARE}
    ready = {"status": "True", "reason": "Attached", "message": "", "lastTransitionTime": SINCE}
    result = device | {"request": "nic", "consumedCapacity": {"interfaces": "1", "bandwidth": "0"}}
    config = opaque(CONFIG, "nic") | {"source": "FromClass"}
    report = {
        "conditions": [ready | {"type": kind} for kind in ("Ready", "NetworkReady")],
        "data": {"network": "storage", "ownAddressSpace": True},
        "networkData": {"interfaceName": "net1", "hardwareAddress": MAC, "ips": [f"{ADDRESS}/14"]},
    }
    allocated = {
        "allocation": {"devices": {"results": [result], "config": [config]}},
        "reservedFor": [{"resource": "pods", "name": NAME, "uid": pod.uid}],
        "devices": [device | report],
    }
    originals = (
        api.patch("Pod", NAME, {"status": running}, part="status"),
        api.patch("ResourceClaim", NAME, {"status": allocated}, part="status"),
    )
    pod.delete(force=True)
    claim.delete()
    for original in originals:
        del original["metadata"]["resourceVersion"]
    return originals


def copies(pod: Object, claim: Object, count: int, nodes: int) -> Iterator[tuple[str, str]]:
    """The etcd key and value of each pod, claim and lock."""
    texts = {"pods": json.dumps(pod), "resourceclaims": json.dumps(claim)}
    for number in range(count):
        app, node = f"app{number // PODS_OF_A_WORKLOAD}", f"invented{number % nodes}"
        name, address, claim_uid = f"{app}-{number}", FIRST_ADDRESS + number, str(uuid.uuid4())
        changes = {NAME: name, NODE: node, APP: app, ADDRESS: str(address)}
        changes |= {MAC: "02:00:" + number.to_bytes(4).hex(":"), SHARE: str(uuid.uuid4())}
        changes |= {pod["metadata"]["uid"]: str(uuid.uuid4()), claim["metadata"]["uid"]: claim_uid}
        changes[SINCE] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(1_700_000_000 + number))
        for resource, text in texts.items():
            for original, copy in changes.items():
                text = text.replace(original, copy)
            yield f"/registry/{resource}/default/{name}", text
        owner = locks.Owner(Ref("default", name, claim_uid), "pci-0000-00-00-0/0", node)
        lock = locks.address_lock(address, SUBNET, owner, space="storage", device_class="storage")
        lock.metadata.uid = str(uuid.uuid4())
        kind = {"apiVersion": "networking.k8s.io/v1", "kind": "IPAddress"}
        yield (
            f"/registry/ipaddresses/{lock.metadata.name}",
            json.dumps(kind | msgspec.to_builtins(lock)),
        )


def store(cluster: Cluster, entries: Iterable[tuple[str, str]]) -> None:
    def encoded(text: str) -> str:
        return base64.b64encode(text.encode()).decode()

    puts = ({"requestPut": {"key": encoded(k), "value": encoded(v)}} for k, v in entries)
    with closing(http.client.HTTPConnection("127.0.0.1", 2379, timeout=60)) as etcd:
        with cluster.control_plane.entered():
            etcd.connect()
        while batch := list(islice(puts, 120)):  # A transaction takes 128 at most.
            etcd.request("POST", "/v3/kv/txn", json.dumps({"success": batch}))
            answer = etcd.getresponse()
            if (text := answer.read()) and answer.status != 200:
                raise RuntimeError(f"etcd answered {answer.status}: {text!r}")


def populate(cluster: Cluster, nodes: int, claims: int, devices: int) -> None:
    cluster.api.create(device_class("storage", CONFIG))
    add_nodes(cluster, nodes, devices)
    store(cluster, copies(*make_originals(cluster), claims, nodes))
    for number in range(0, -(-claims // PODS_OF_A_WORKLOAD), WORKLOADS_FOR_A_SERVICE):
        metadata = {
            "name": f"app{number}",
            "labels": {"dra.net/network": "storage"},
            "annotations": {"dra.net/selector": f"app=app{number}"},
        }
        spec = {"clusterIP": "None", "ports": [{"port": 80}]}
        cluster.api.create({"kind": "Service", "metadata": metadata, "spec": spec})


def requests(controller: Controller) -> Counter[bool]:
    """Its requests so far, by whether they were for the Lease. Its log has a line for each."""
    paths = re.findall(r": [A-Z]+ (/\S+): \d+$", controller.process.output(), re.MULTILINE)
    return Counter(path.endswith(f"/leases/{LEASE[1]}") for path in paths)


def settle(cluster: Cluster, controller: Controller, claims: int) -> None:
    """Wait until each duty has done its first work."""
    served = sum(n // PODS_OF_A_WORKLOAD % WORKLOADS_FOR_A_SERVICE == 0 for n in range(claims))

    def endpoints() -> int:
        slices = cluster.api.list("EndpointSlice", labels=f"{MANAGED_BY}={MANAGER}")
        return sum(len(entry["endpoints"] or ()) for entry in slices)

    def used() -> float:
        series = controller.metrics().items()
        return sum(value for name, value in series if 'state="used"' in name)

    wait_for(used, "the pool to be counted", until=lambda n: n == claims, timeout_s=TIMEOUT_S)
    wait_for(endpoints, "the endpoints", until=lambda n: n == served, timeout_s=TIMEOUT_S)
    wait_for(lambda: not cluster.api.list("Node", labels=f"!{LEAF_GROUP}"), timeout_s=TIMEOUT_S)
    made = -1
    while made != (made := requests(controller)[False]):
        time.sleep(QUIET_S)


def memory_mib(controller: Controller, field: str) -> float:
    status = Path(f"/proc/{controller.process.pid}/status").read_text()
    return int(status.partition(f"{field}:")[2].split()[0]) / 1024


def measure(cluster: Cluster, options: argparse.Namespace) -> Iterator[tuple[str, str]]:
    controller, began = Controller(cluster, "--v=4").start(wait=False), time.monotonic()
    controller.wait_leading(TIMEOUT_S)
    pids = [controller.process.pid]
    yield "From its start until it works", f"{time.monotonic() - began:.0f} s"
    settle(cluster, controller, options.claims)
    yield "CPU for that and its first writes", f"{meters.cpu_s(pids):.0f} s"
    before, cpu_before_s = requests(controller), meters.cpu_s(pids)
    time.sleep(options.idle)
    made = requests(controller) - before
    yield (
        f"Requests in {options.idle:g} idle seconds",
        f"{made[True]} for the Lease, {made[False]} others",
    )
    yield "CPU in that time", f"{meters.cpu_s(pids) - cpu_before_s:.2f} s"
    yield "Resident memory", f"{memory_mib(controller, 'VmRSS'):.0f} MiB"
    yield "Peak resident memory", f"{memory_mib(controller, 'VmHWM'):.0f} MiB"
    if options.relist:
        controller.process.freeze()
        time.sleep(11)  # It gives the Lease up after 10 s.
        controller.process.thaw()
        controller.process.wait_output("lost the Lease")
        controller.wait_leading(TIMEOUT_S)
        settle(cluster, controller, options.claims)
        peak = f"{memory_mib(controller, 'VmHWM'):.0f} MiB"
        yield "The same, once it has lost the Lease and listed all again", peak


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--devices", type=int, default=8, help="on each node")
    parser.add_argument("--claims", type=int, default=20_000, help="each with a pod and a lock")
    parser.add_argument("--idle", type=float, default=30, help="seconds")
    parser.add_argument("--relist", action=argparse.BooleanOptionalAction, default=True)
    options = parser.parse_args()
    with Cluster(nodes=0) as cluster:
        populate(cluster, options.nodes, options.claims, options.devices)
        print(f"{options.nodes} nodes, and {options.claims} claims with their pods and locks\n")
        print("| Measure | Result |\n|---|---|")
        for title, result in measure(cluster, options):
            print(f"| {title} | {result} |", flush=True)


if __name__ == "__main__":
    main()
