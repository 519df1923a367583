"""Readings that come from outside the driver: the kubelet, the runtime, the API server, /proc."""

import http.client
import json
import ssl
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from nicbus_lab.cluster import Cluster
from nicbus_lab.kube_config import API_ADDRESS
from nicbus_lab.node import Node
from nicbus_lab.wait import wait_for
from nicbus_lab.workloads import TASKS, Task


def percentile(samples: Sequence[float], percent: int) -> float:
    if len(samples) < 2 or percent == 100:
        return max(samples)
    return statistics.quantiles(samples, n=100, method="inclusive")[percent - 1]


def pss_mib(pids: Sequence[int]) -> float:
    lines = (
        line for pid in pids for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    )
    return sum(int(line.split()[1]) for line in lines if line.startswith("Pss:")) / 1024


def cpu_s(pids: Sequence[int]) -> float:
    """Of the threads that are alive, to the nanosecond."""
    files = (path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in files) / 1e9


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


class SliceWatch:
    """Notes when each device name is first seen in a ResourceSlice."""

    def __init__(self, cluster: Cluster) -> None:
        self._seen: dict[str, float] = {}
        token = cluster.control_plane.token
        trust = ssl.create_default_context(cafile=cluster.control_plane.folder / "api.crt")
        connection = http.client.HTTPSConnection(API_ADDRESS, context=trust)
        with cluster.control_plane.entered():
            connection.connect()
        path = cluster.api.path("ResourceSlice") + "?watch=true&timeoutSeconds=86400"
        connection.request("GET", path, headers={"Authorization": f"Bearer {token}"})
        threading.Thread(target=self._read, args=[connection.getresponse()], daemon=True).start()

    def _read(self, response: http.client.HTTPResponse) -> None:
        try:
            for line in response:
                now, event = time.perf_counter(), json.loads(line)
                if event["type"] in ("ADDED", "MODIFIED"):
                    for device in event["object"]["spec"].get("devices") or ():
                        self._seen.setdefault(device["name"], now)
        except (OSError, ValueError, http.client.HTTPException):
            return  # The cluster has stopped.

    def forget(self) -> None:
        self._seen = {}

    def when(self, names: Sequence[str]) -> float:
        """When the last of them was published, on the clock of time.perf_counter."""
        wait_for(lambda: all(name in self._seen for name in names), "a slice", timeout_s=180)
        return max(self._seen[name] for name in names)
