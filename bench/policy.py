"""What network policy costs: at a pod's start, at each change, and for each packet.

Pods have a macvlan from a pool. The peers are invented pods of Multus's, each with one address.
"""

import argparse
import contextlib
import ipaddress
import json
import socket
import statistics
import struct
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench import meters
from bench.rig import SHARE, SHARED, Rig
from bench.table import NICBUS, Measure, Table, Target
from nicbus_lab import workloads
from nicbus_lab.api import Api, Object
from nicbus_lab.cluster import Cluster
from nicbus_lab.driver import Driver
from nicbus_lab.errors import LabError
from nicbus_lab.kube_config import API_ADDRESS
from nicbus_lab.network_policy import install_crd, labelled_pod, policy, relabel
from nicbus_lab.process import Child
from nicbus_lab.wait import wait_for
from nicbus_lab.workloads import Pod

NETWORK = "bench"
CONFIG = {"interface": {"name": "net1"}, "ipam": {"ranges": [{"subnet": "192.0.2.0/24"}]}}
MULTUS = "k8s.v1.cni.cncf.io"
PORT = 9000
FEW = 10
_BURST = 100  # Datagrams, few enough for the receiver's buffer.
_WRITERS = 8
_NETLINK_NETFILTER, _NFTABLES_GROUP = 12, 1 << 6
_ELEMENT_MESSAGES, _COMMIT_MESSAGE = (12, 14), 15


def _allowing(app: str, *peers: str) -> Object:
    selector = {"matchExpressions": [{"key": "app", "operator": "In", "values": list(peers)}]}
    spec = {
        "podSelector": {"matchLabels": {"app": app}},
        "ingress": [{"from": [{"podSelector": selector}]}],
    }
    return policy(app, NETWORK, spec)


def _pod(rig: Rig, app: str) -> Pod:
    claim = rig.cluster.claim_devices([workloads.request(SHARED, class_name=NETWORK)])
    return labelled_pod(rig.cluster, app, claim)


def _wait_started(rig: Rig, pod: Pod) -> None:
    """By the runtime's own files: a pod's status is up to a second behind."""
    wait_for(lambda: rig.node.path(f"{workloads.TASKS}/{pod.task('main').id}/init.pid").exists())


def _driver_ms(rig: Rig, app: str) -> tuple[float, float]:
    """The pod's waits for the driver: in the kubelet's prepare, and in the runtime's calls."""
    before_s = meters.prepare_s(rig.node)
    rig.nri.take()
    _wait_started(rig, _pod(rig, app))
    calls = rig.nri.take()
    in_calls_s = sum(calls["RunPodSandbox"]) + sum(calls["CreateContainer"])
    return (meters.prepare_s(rig.node) - before_s) * 1000, in_calls_s * 1000


class Flow:
    """Datagrams from one pod to another."""

    def __init__(self, stack: contextlib.ExitStack, sender: Pod, receiver: Pod) -> None:
        address = receiver.net.addresses("net1")[0].partition("/")[0]
        with receiver.net.entered():
            self._in = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        with sender.net.entered():
            self._out = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        self._in.bind((address, PORT))
        self._in.setblocking(False)
        self._out.connect((address, PORT))

    def deliver(self, count: int) -> int:
        """The kernel does all of a datagram's work, the rules' included, inside `send`."""
        for _ in range(count):
            self._out.send(b"x" * 64)
        received = 0
        with contextlib.suppress(BlockingIOError):
            while self._in.recv(64):
                received += 1
        return received

    def wait_until(self, *, passes: bool) -> None:
        deadline = time.monotonic() + 180
        while bool(self.deliver(1)) != passes:
            if time.monotonic() > deadline:
                raise LabError(f"the policy did not {'open' if passes else 'close'} in time")
            time.sleep(0.001)

    def per_s(self) -> float:
        started = time.perf_counter()
        return self.deliver(_BURST) / (time.perf_counter() - started)


def _invent_peers(cluster: Cluster, app: str, numbers: range) -> None:
    """Pods of Multus's on an invented node, each with one address."""
    plane, first = cluster.control_plane, ipaddress.ip_address("198.18.0.1")

    def write(start: int) -> None:
        api = Api(API_ADDRESS, plane.folder / "api.crt", plane.token, plane.entered)
        with contextlib.closing(api):
            for number in numbers[start::_WRITERS]:
                status = json.dumps([{"name": NETWORK, "ips": [str(first + number)]}])
                metadata = {
                    "name": f"peer{number}",
                    "labels": {"app": app},
                    "annotations": {
                        f"{MULTUS}/networks": NETWORK,
                        f"{MULTUS}/network-status": status,
                    },
                }
                spec = workloads.pod_spec([], False, None, {}) | {"nodeName": "elsewhere"}
                api.create({"kind": "Pod", "metadata": metadata, "spec": spec})

    with ThreadPoolExecutor(_WRITERS) as pool:
        list(pool.map(write, range(_WRITERS)))


class RuleChanges:
    """Hears from the kernel of each change to a pod's nftables."""

    def __init__(self, stack: contextlib.ExitStack, pod: Pod) -> None:
        with pod.net.entered():
            opened = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER)
        self._socket = stack.enter_context(opened)
        self._socket.bind((0, _NFTABLES_GROUP))
        self._socket.settimeout(60)

    def wait(self) -> tuple[int, int]:
        """How many elements of sets the next commit changes, and how many other things."""
        kinds: list[int] = []
        while _COMMIT_MESSAGE not in kinds:
            messages = self._socket.recv(2**20)
            while messages:
                size, kind = struct.unpack_from("IH", messages)
                kinds.append(kind & 0xFF)
                messages = messages[(size + 3) & ~3 :]
        elements = sum(kind in _ELEMENT_MESSAGES for kind in kinds)
        return elements, len(kinds) - elements - 1


def _watches(rig: Rig) -> float:
    """Of the whole cluster."""
    lines = rig.cluster.api.request("GET", "/metrics").splitlines()
    kinds = ('resource="pods"', 'resource="resourceclaims"', 'resource="namespaces"')
    watches = (line for line in lines if line.startswith("apiserver_longrunning_requests{"))
    return sum(float(w.rpartition(" ")[2]) for w in watches if any(kind in w for kind in kinds))


def _plugin_mib(rig: Rig) -> float:
    """Its anonymous memory, as its share of a file's pages changes with other processes."""
    plugin = rig.node.driver and rig.node.driver["plugin"]
    assert isinstance(plugin, Child)
    lines = Path(f"/proc/{plugin.pid}/smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("Anonymous:")) / 1024


def with_no_policy(rig: Rig, table: Table) -> None:
    used = []
    for flag in ("--network-policy=false", "--network-policy=true"):
        with rig.driver(NICBUS, [SHARED], SHARE, flag):
            _pod(rig, "open").wait_running()
            used.append((_plugin_mib(rig), _watches(rig)))
    (off_mib, off_watches), (on_mib, on_watches) = used
    table.add(
        Measure("No policy: memory added to the plugin", "MiB", Target(0.5)),
        NICBUS,
        on_mib - off_mib,
    )
    watches = Measure("No policy: watches of pods, claims and namespaces added", "", Target(0))
    table.add(watches, NICBUS, on_watches - off_watches)


def starts(rig: Rig, table: Table, pods: int) -> None:
    """The runtime's calls apply the rules. Prepare's address probe varies by more than that."""
    waits: dict[str, list[tuple[float, float]]] = {"open": [], "few": []}
    for _ in range(pods):
        for app, samples in waits.items():
            samples.append(_driver_ms(rig, app))
    for what, samples in zip(
        ("no policy", f"a policy of {FEW} peers"), waits.values(), strict=True
    ):
        table.add(
            Measure(f"Driver time for a macvlan pod with {what}", "ms"), NICBUS, *map(sum, samples)
        )
    pairs = list(zip(*waits.values(), strict=True))
    in_all = Measure("Driver time that the policy adds", "ms", Target(5))
    table.add(in_all, NICBUS, *(sum(bound) - sum(free) for free, bound in pairs))
    in_calls = Measure("The same, in the runtime's calls alone", "ms", Target(5))
    table.add(in_calls, NICBUS, *(bound[1] - free[1] for free, bound in pairs))


def changes(table: Table, client: Pod, flow: Flow, kernel: RuleChanges, turns: int) -> None:
    delay = Measure("A label's change until it is in force", "ms", Target(1000), (50, 99))
    elements = Measure("Set elements changed for one peer's change", "", Target(1), (100,))
    others = Measure("Other changes to the pod's rules for it", "", Target(0), (100,))
    for app in ("few-client", "client") * turns:
        started = time.perf_counter()
        relabel(client, app)
        flow.wait_until(passes=app == "client")
        table.add(delay, NICBUS, (time.perf_counter() - started) * 1000)
        for measure, count in zip((elements, others), kernel.wait(), strict=True):
            table.add(measure, NICBUS, count)


def throughput(table: Table, flows: dict[int, Flow], bursts: int) -> None:
    """The flows take turns, so that whatever else the machine does slows both alike."""
    for flow in flows.values():
        flow.wait_until(passes=True)
    rounds = [[flow.per_s() for flow in flows.values()] for _ in range(bursts)]
    few_rate, many_rate = rates = [statistics.median(rate) for rate in zip(*rounds, strict=True)]
    for peers, rate in zip(flows, rates, strict=True):
        table.add(Measure(f"Datagrams of 64 bytes, {peers} peers", "a second"), NICBUS, rate)
    loss = Measure(f"Throughput lost to {max(flows)} peers", "%", Target(5))
    table.add(loss, NICBUS, 100 * (1 - many_rate / few_rate))


def with_policies(rig: Rig, table: Table, options: argparse.Namespace) -> None:
    """It leaves its pods, which would take long to delete."""
    peers = options.peers
    rig.cluster.api.apply(_allowing("few", "few-peer", "client", "few-client"))
    rig.cluster.api.apply(_allowing("many", "few-peer", "many-peer", "client"))
    Driver(rig.node, SHARE).start()
    # Kubernetes deletes the pods of a node that does not exist.
    rig.cluster.api.create(
        {"kind": "Node", "metadata": {"name": "elsewhere"}, "spec": {"unschedulable": True}}
    )
    _invent_peers(rig.cluster, "few-peer", range(1, FEW))
    client, few = [pod.wait_running() for pod in (_pod(rig, "client"), _pod(rig, "few"))]
    starts(rig, table, options.pods)

    _invent_peers(rig.cluster, "many-peer", range(FEW, peers))
    before_mib, started = _plugin_mib(rig), time.perf_counter()
    _wait_started(rig, many := _pod(rig, "many"))
    first = Measure(f"The first pod with {peers} peers, from its creation until it runs", "s")
    table.add(first, NICBUS, time.perf_counter() - started)
    memory = Measure(f"Memory added to the plugin by {peers} peers", "MiB")
    table.add(memory, NICBUS, _plugin_mib(rig) - before_mib)
    with contextlib.ExitStack() as stack:
        flows = {FEW: Flow(stack, client, few), peers: Flow(stack, client, many)}
        throughput(table, flows, options.bursts)
        changes(table, client, flows[peers], RuleChanges(stack, many), options.pods)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.policy", description=__doc__)
    parser.add_argument("--peers", type=int, default=10_000, help="pods that one policy allows")
    parser.add_argument("--pods", type=int, default=20, help="starts, and changes, of each kind")
    parser.add_argument("--bursts", type=int, default=2000, help=f"each of {_BURST} datagrams")
    options = parser.parse_args()
    if not (FEW < options.peers <= 100_000 and 0 < options.pods <= 50 and options.bursts > 0):
        parser.error(f"use {FEW + 1} to 100000 peers, 1 to 50 pods, and 1 burst or more")
    table = Table()
    try:
        with Cluster() as cluster:
            rig = Rig(cluster, cluster.nodes[0])
            rig.node.add_nic(SHARED)
            cluster.api.create(workloads.device_class(NETWORK, CONFIG))
            install_crd(cluster.api)
            with_no_policy(rig, table)
            with_policies(rig, table, options)
    except LabError as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    finally:
        print("\n".join(table.lines()))
    return 0


if __name__ == "__main__":
    raise SystemExit(main())
