"""Pods whose container writes down, before anything else, which addresses it has."""

import re
import threading
import time
from collections import defaultdict
from typing import Any, NamedTuple

from nicbus_lab.cluster import Cluster
from nicbus_lab.node import Node
from nicbus_lab.workloads import Claim, Pod

# On the node's disk, so that it outlives the pod and a reboot.
FOLDER = "/var/lib/witness"
_RECORD = "read up _ </proc/uptime; echo $HOSTNAME $up $(ip -o -4 address) >>/witness/starts"
_IDLE = "sleep 2147483647 & wait"


def now() -> float:
    """On the clock of `Start.at`."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class Start(NamedTuple):
    at: float
    addresses: dict[str, str]  # An IPv4 address of each interface that had one.


class Witness:
    def __init__(self, cluster: Cluster, node: Node) -> None:
        self._cluster, self._node = cluster, node
        self._starts: dict[str, list[Start]] = defaultdict(list)
        self._offset = 0
        self._lock = threading.Lock()
        node.write(f"{FOLDER}/starts", "")

    def pod(self, *claims: Claim, then: str = "true", **options: Any) -> Pod:
        """As `Cluster.pod`. `then` is a command, run next, that may change the pod's links."""
        container = {
            "volumeMounts": [{"name": "witness", "mountPath": "/witness"}],
            "securityContext": {"capabilities": {"add": ["NET_ADMIN"]}},
        }
        return self._cluster.pod(
            *claims,
            command=f"trap exit TERM; {_RECORD}; {then}; {_IDLE}",
            container=container,
            volumes=[{"name": "witness", "hostPath": {"path": FOLDER}}],
            **options,
        )

    def starts(self, pod_name: str) -> list[Start]:
        """Each run of the pod's container so far."""
        with self._lock, self._node.path(f"{FOLDER}/starts").open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if line.endswith(b"\n"):
                    self._offset += len(line)
                    self._take(line.decode())
            return list(self._starts.get(pod_name, ()))

    def _take(self, line: str) -> None:
        name, at, *_ = line.split()
        addresses = dict(re.findall(r"\d+: (\S+) inet ([\d.]+)", line))
        # Without even loopback's, `ip` was killed before it had spoken.
        if addresses:
            self._starts[name].append(Start(float(at), addresses))
