"""One node, with its meters, on which any of the drivers can run.

A driver has the flags that its chart gives it by default, `--v=4` among them, and finds the API
server as in its pod. Two flags differ, for the lab's sake. There is no cloud provider. And the
default filter would drop the lab's NICs, which are veths, so each driver gets the one that is
nearest to its default: it publishes the NICs, and not the node's end of a pod's own veth.
"""

import contextlib
import itertools
import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from bench import meters
from bench.table import NICBUS, PEER
from nicbus_lab import workloads
from nicbus_lab.api import Object
from nicbus_lab.cluster import Cluster
from nicbus_lab.driver import Driver
from nicbus_lab.errors import TimedOut
from nicbus_lab.node import Node
from nicbus_lab.process import Child, Process
from nicbus_lab.wait import wait_for
from nicbus_lab.workloads import Claim, Pod

SHARED = "shared0"
SHARE = f'--share=attributes["dra.net/ifName"].StringValue == "{SHARED}"'
# nicbus leaves those veths out by itself, and loads no CEL for its default filter or an empty one.
PEER_FILTER = '--filter=!attributes["dra.net/ifName"].StringValue.startsWith("veth")'
_COMMAND = "echo /sys/class/net/*; trap exit TERM; sleep 2147483647 & wait"
_POLL_S = 0.02
_serials = itertools.count()


class Start(NamedTuple):
    """A container's first instruction, which prints its links. The runtime logs the time."""

    at: float
    links: set[str]


@dataclass
class Running:
    processes: dict[str, Process]
    started_at: float
    ready_at: float
    restart: Callable[[], object]  # Starts again those that were killed.

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self.processes.values() if isinstance(process, Child)]

    @property
    def plugin(self) -> Process:
        """The process that faces the kubelet."""
        return self.processes.get("plugin") or self.processes[PEER]


def fixed_address(number: int) -> Object:
    """The config of a pod's NIC. Its route names a gateway, so that nicbus has one to guard."""
    subnet = f"198.18.{16 + number}"
    address = f"{subnet}.{2 + next(_serials) % 250}/24"
    return {
        "interface": {"name": f"net{number + 1}", "addresses": [address]},
        "routes": [{"destination": f"198.18.{32 + number}.0/24", "gateway": f"{subnet}.1"}],
    }


class Rig:
    def __init__(self, cluster: Cluster, node: Node, peer: Path | None = None) -> None:
        self.cluster, self.node, self._peer = cluster, node, peer
        self.nri = meters.NriTimer(node)
        self.slices = meters.SliceWatch(cluster, node)
        self.bindings = meters.BindingWatch(cluster, node)
        plane = cluster.control_plane
        self._in_pod = plane.give_service_account(node, plane.token)
        self._claims: list[Claim] = []

    def add_nics(self, count: int, prefix: str = "data") -> list[str]:
        names = [f"{prefix}{number}" for number in range(count)]
        self.node.add_nics(names, bridge=None)  # A bridge has room for 1,023.
        return names

    def wait_for_nics(self) -> None:
        """A link has no carrier, and then no link-local address, for its first moments."""
        wait_for(
            lambda: not self.node.run("ip", "-6", "address", "show", "tentative"), timeout_s=180
        )

    def remove_nics(self) -> None:
        """By their ports, as not every driver returns a NIC as it was. Together is far quicker."""
        if ports := [nic.port for nic in self.node.nics.values()]:
            grouping = "".join(f"link set {port} group 7\n" for port in ports)
            # A port is gone already if its NIC was destroyed with a pod's namespace.
            commands = f"{grouping}link delete group 7\n"
            self.cluster.switch.attempt("ip", "-force", "-batch", "-", stdin=commands)
            self.node.nics.clear()

    @contextlib.contextmanager
    def driver(self, name: str, devices: Sequence[str], *flags: str) -> Iterator[Running]:
        """Yields once it is registered and has published the devices. `flags` are for nicbus."""
        self.slices.forget()
        self.nri.take()
        lab_driver = Driver(self.node, "--v=4", "--kubeconfig=", *flags, env=self._in_pod)
        started_at = time.time()

        def start() -> None:
            if name == NICBUS:
                lab_driver.start(wait=False)
            else:
                lab_driver.processes[PEER] = self._start_peer()

        start()
        lab_driver.wait_ready()
        self.slices.when(devices)
        wait_for(lambda: "Synchronize" in self.nri.take(), f"{name} to join NRI")
        running = Running(lab_driver.processes, started_at, time.time(), start)
        self.wait_for_nics()
        yield running
        self.delete_pods()
        lab_driver.wipe()
        self.node.run("rm", "-rf", "/run/dranet", "/var/lib/kubelet/plugins/dra.net")
        self.cluster.api.request("DELETE", self._here("ResourceSlice"))

    def _start_peer(self) -> Child:
        assert self._peer
        flags = ("--v=4", f"--hostname-override={self.node.name}", "--cloud-provider-hint=NONE")
        return self.node.spawn(self._peer, *flags, PEER_FILTER, env=self._in_pod)

    @contextlib.contextmanager
    def second_network(self, cni_config: Object) -> Iterator[None]:
        """The runtime itself calls this CNI plugin for each pod's eth1, while it sets up eth0."""
        path = self.node.folder / "cni/20-second.conf"
        draft = path.with_suffix(".new")
        draft.write_text(json.dumps(cni_config))
        draft.replace(path)
        yield
        self.delete_pods()
        path.unlink()

    def claim(self, links: Sequence[str], class_name: str = "") -> Claim:
        """One claim for the links. Each gets a fixed address, unless a class has its config."""
        names = [f"nic{number}" for number in range(len(links))]
        requests = [
            workloads.request(link, name, class_name or workloads.DRIVER)
            for link, name in zip(links, names, strict=True)
        ]
        configs = (workloads.opaque(fixed_address(n), name) for n, name in enumerate(names))
        claim = self.cluster.claim_devices(requests, [] if class_name else list(configs))
        self._claims.append(claim)
        return claim

    def pod(self, *claims: Claim, has_token: bool = True) -> Pod:
        """The usual pod: it lists its claims, and mounts its service account's token."""
        return self.cluster.pod(
            *claims, node=self.node, command=_COMMAND, automountServiceAccountToken=has_token
        )

    def start_of(self, pod: Pod) -> Start | None:
        folder = self.node.path(f"/var/log/pods/{pod.namespace}_{pod.name}_{pod.uid}/main")
        for log in folder.glob("*.log"):
            if (line := log.read_text()).endswith("\n"):
                at, _stream, _flag, *paths = line.split()
                return Start(datetime.fromisoformat(at).timestamp(), {Path(p).name for p in paths})
        return None

    def wait_start(self, pod: Pod, timeout_s: float = 120) -> Start:
        """By the runtime's own files: a pod's status is up to a second behind."""
        deadline = time.monotonic() + timeout_s
        while not (start := self.start_of(pod)):
            if time.monotonic() > deadline:
                events = [(event["reason"], event.get("message")) for event in pod.events()]
                raise TimedOut(f"waited {timeout_s:g} s for {pod} to run; its Events: {events}")
            time.sleep(_POLL_S)
        return start

    def _here(self, kind: str) -> str:
        return f"{self.cluster.api.path(kind)}?fieldSelector=spec.nodeName={self.node.name}"

    def delete_pods(self, *, wait: bool = True, grace_s: int = 1) -> None:
        """And their claims."""
        api = self.cluster.api
        api.request("DELETE", self._here("Pod"), {"gracePeriodSeconds": grace_s})
        if not wait:
            return

        def pods_left() -> Object:
            return dict(json.loads(api.request("GET", f"{self._here('Pod')}&limit=1")))

        wait_for(pods_left, "the pods to go", until=lambda page: not page["items"], timeout_s=180)
        claims, self._claims = self._claims, []
        for claim in claims:
            claim.delete(wait=False)
        for claim in claims:
            claim.wait_gone()
