"""Readings that come from outside the driver: the kubelet, the runtime, the API server, /proc.

Moments are on the clock of time.time, as the runtime's logs are.
"""

import array
import http.client
import json
import mmap
import re
import ssl
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from nicbus_lab.api import Object
from nicbus_lab.cluster import Cluster
from nicbus_lab.kube_config import API_ADDRESS
from nicbus_lab.node import Node
from nicbus_lab.wait import wait_for
from nicbus_lab.workloads import TASKS, Pod, Task

_RESIDENT = re.compile(r"^([0-9a-f]+)-([0-9a-f]+) .*\n(?:.*\n)*?Rss: +(\d+)", re.MULTILINE)
_IS_PRESENT, _FRAME = 1 << 63, (1 << 55) - 1  # In an entry of /proc/PID/pagemap.


def percentile(samples: Sequence[float], percent: int) -> float:
    if len(samples) < 2 or percent == 100:
        return max(samples)
    return statistics.quantiles(samples, n=100, method="inclusive")[percent - 1]


def pss_mib(pids: Sequence[int]) -> float:
    lines = (
        line for pid in pids for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    )
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def _page_frames(pid: int) -> Iterator[int]:
    with open(f"/proc/{pid}/pagemap", "rb", buffering=0) as pagemap:
        for start, end, kib in _RESIDENT.findall(Path(f"/proc/{pid}/smaps").read_text()):
            if int(kib):
                first, last = (int(address, 16) // mmap.PAGESIZE for address in (start, end))
                pagemap.seek(first * 8)
                entries = array.array("Q", pagemap.read((last - first) * 8))
                yield from (entry & _FRAME for entry in entries if entry & _IS_PRESENT)


def memory_mib(pids: Sequence[int]) -> float:
    """Their resident pages, each counted once: what their PSS is in a container of their own.

    Here PSS would be less, and would change as other Pythons on the machine come and go.
    """
    return len({frame for pid in pids for frame in _page_frames(pid)}) * mmap.PAGESIZE / 2**20


def cpu_s(pids: Sequence[int]) -> float:
    """To the nanosecond, with that of threads which have ended."""
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)  # As clock_getcpuclockid(3).


def _samples(text: str, name: str) -> list[tuple[dict[str, str], float]]:
    lines = "\n".join(line for line in text.splitlines() if line.startswith(name + "{"))
    families = text_string_to_metric_families(lines)
    return [(sample.labels, sample.value) for family in families for sample in family.samples]


def prepare_s(node: Node) -> float:
    """All the time that the kubelet has spent waiting for NodePrepareResources."""
    text = node.api.request("GET", f"/api/v1/nodes/{node.name}/proxy/metrics")
    calls = _samples(text, "dra_grpc_operations_duration_seconds_sum")
    return sum(value for labels, value in calls if "NodePrepare" in labels["method_name"])


def hooks_s(node: Node, task: Task) -> float:
    """How long a container's OCI hooks take. The runtime does not say, so each is run again."""
    spec = json.loads(node.path(f"{TASKS}/{task.id}/config.json").read_bytes())
    started = time.perf_counter()
    for hook in (entry for stage in spec.get("hooks", {}).values() for entry in stage):
        subprocess.run(hook["args"], executable=hook["path"], check=False)
    return time.perf_counter() - started


def api_writes(cluster: Cluster) -> dict[str, float]:
    """Writes of the kinds that only a driver makes. The scheduler updates claims with PUT."""
    counts = {"slices": 0.0, "status": 0.0}
    for labels, value in _samples(
        cluster.api.request("GET", "/metrics"), "apiserver_request_total"
    ):
        if labels["resource"] == "resourceslices" and labels["verb"] not in (
            "GET",
            "LIST",
            "WATCH",
        ):
            counts["slices"] += value
        elif labels["resource"] == "resourceclaims" and labels["verb"] == "APPLY":
            counts["status"] += value
    return counts


class NriTimer:
    def __init__(self, node: Node) -> None:
        script = Path(__file__).with_name("nri_timer.py")
        self._process = node.spawn(sys.executable, "-P", script, name="nri-timer")
        self._process.wait_output("Listening")
        self._taken = 0

    def take(self) -> dict[str, list[float]]:
        """Seconds by method, of the calls since the last take. A call with no answer is inf."""
        lines = self._process.output().splitlines()
        calls: dict[str, list[float]] = {}
        for line in lines[self._taken :]:
            method, seconds = line.split()
            calls.setdefault(method, []).append(float(seconds))
        self._taken = len(lines)
        return calls


def _watch(cluster: Cluster, path: str, on_event: Callable[[bytes, float], None]) -> None:
    """Have a thread pass on each event of a watch, with the time at which it came."""
    token = cluster.control_plane.token
    trust = ssl.create_default_context(cafile=cluster.control_plane.folder / "api.crt")
    connection = http.client.HTTPSConnection(API_ADDRESS, context=trust)
    with cluster.control_plane.entered():
        connection.connect()
    url = f"{path}&watch=true&timeoutSeconds=86400"
    connection.request("GET", url, headers={"Authorization": f"Bearer {token}"})
    response = connection.getresponse()

    def read() -> None:
        try:
            for line in response:
                on_event(line, time.time())
        except (OSError, ValueError, http.client.HTTPException):
            return  # The cluster has stopped.

    threading.Thread(target=read, daemon=True).start()


class SliceWatch:
    """Notes when each device name is first seen in a node's ResourceSlices."""

    def __init__(self, cluster: Cluster, node: Node) -> None:
        self._seen: dict[str, float] = {}
        path = cluster.api.path("ResourceSlice")
        _watch(cluster, f"{path}?fieldSelector=spec.nodeName={node.name}", self._note)

    def _note(self, line: bytes, now: float) -> None:
        event = json.loads(line)
        if event["type"] in ("ADDED", "MODIFIED"):
            for device in event["object"]["spec"].get("devices") or ():
                self._seen.setdefault(device["name"], now)

    def forget(self) -> None:
        self._seen = {}

    def when(self, names: Sequence[str]) -> float:
        """When the last of them was published."""
        wait_for(lambda: all(name in self._seen for name in names), "a slice")
        return max(self._seen[name] for name in names)


class BindingWatch:
    """Notes when each pod is bound to a node, by the same watch that its kubelet has."""

    def __init__(self, cluster: Cluster, node: Node) -> None:
        self._seen: dict[str, float] = {}
        path = cluster.api.path("Pod")
        _watch(cluster, f"{path}?fieldSelector=spec.nodeName={node.name}", self._note)

    def _note(self, line: bytes, now: float) -> None:
        if line.startswith(b'{"type":"ADDED"'):
            pod: Object = json.loads(line)["object"]
            self._seen[pod["metadata"]["uid"]] = now

    def when(self, pod: Pod) -> float:
        return wait_for(lambda: self._seen[pod.uid], f"{pod} to be bound")
