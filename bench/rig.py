"""One node, on which the drivers take turns."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench import meters
from bench.size import Size
from bench.table import NICBUS, PEER
from nicbus_lab import workloads
from nicbus_lab.api import Object
from nicbus_lab.cluster import Cluster
from nicbus_lab.driver import Driver
from nicbus_lab.process import Child, Process
from nicbus_lab.wait import wait_for
from nicbus_lab.witness import Witness
from nicbus_lab.workloads import Claim, Pod

SHARED = "shared0"
SHARE = f'--share=attributes["dra.net/ifName"].StringValue == "{SHARED}"'


@dataclass
class Running:
    processes: dict[str, Process]
    started_at: float  # On the clock of time.perf_counter.
    restart: Callable[[], object]  # Starts again those that were killed.

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self.processes.values() if isinstance(process, Child)]

    @property
    def plugin(self) -> Process:
        """The process that faces the kubelet."""
        return self.processes.get("plugin") or self.processes[PEER]


class Rig:
    def __init__(self, cluster: Cluster, peer: Path | None, size: Size) -> None:
        self.cluster, self.node, self._peer = cluster, cluster.nodes[0], peer
        self.drivers = [NICBUS, PEER] if peer else [NICBUS]
        self.size, self.witness = size, Witness(cluster, self.node)
        self.nri = meters.NriTimer(self.node)
        self.slices = meters.SliceWatch(cluster)
        # The drivers find the API server as in their pods, and so load no kubeconfig reader.
        plane = cluster.control_plane
        self._in_pod = plane.give_service_account(self.node, plane.token)
        self._serials = itertools.count()

    @contextlib.contextmanager
    def nics(self, count: int, prefix: str = "data") -> Iterator[list[str]]:
        """Fresh ones each time, since not every driver returns them as they were."""
        names = [f"{prefix}{number}" for number in range(count)]
        self.node.add_nics(names, bridge=None)  # A bridge has room for 1,023.
        # A link has no carrier, and then no link-local address, for its first moments.
        wait_for(lambda: "tentative" not in self.node.run("ip", "address"), timeout_s=300)
        yield names
        # Links that go together go far more quickly.
        self.node.ip(*(f"link set {name} group 7" for name in names), "link delete group 7")
        for name in names:
            del self.node.nics[name]

    @contextlib.contextmanager
    def driver(self, name: str, devices: Sequence[str], *flags: str) -> Iterator[Running]:
        """Yields once it is registered and has published the devices."""
        self.slices.forget()
        lab_driver = Driver(self.node, "--v=4", "--kubeconfig=", *flags, env=self._in_pod)
        started_at = time.perf_counter()
        processes = lab_driver.processes

        def start() -> None:
            if name == NICBUS:
                lab_driver.start(wait=False)
            else:
                processes[PEER] = self._start_peer(flags)

        start()
        try:
            lab_driver.wait_ready()
            self.slices.when(devices)
            wait_for(lambda: "Synchronize" in self.nri.take(), f"{name} to join NRI")
            yield Running(processes, started_at, start)
            self.delete_pods()
        finally:
            lab_driver.wipe()
            self.node.run("rm", "-rf", "/run/dranet", "/var/lib/kubelet/plugins/dra.net")
            self.cluster.api.delete("ResourceSlice")

    def _start_peer(self, flags: Sequence[str]) -> Child:
        assert self._peer
        return self.node.spawn(
            self._peer,
            "--cloud-provider-hint=NONE",
            "--filter=",
            "--v=4",
            f"--hostname-override={self.node.name}",
            *flags,
            env=self._in_pod,
        )

    def claims(self, links: Sequence[str], **more: object) -> list[Claim]:
        """One claim, which names each link and gives it an address. `more` is for each config."""
        serial = next(self._serials)
        requests, configs = [], []
        for number, link in enumerate(links):
            interface: Object = {"name": f"net{number + 1}"}
            if "ipam" not in more:
                interface["addresses"] = [
                    f"198.51.100.{(serial * len(links) + number) % 254 + 1}/32"
                ]
            requests.append(workloads.request(link, f"nic{number}"))
            configs.append(workloads.opaque({"interface": interface, **more}, f"nic{number}"))
        return [self.cluster.claim_devices(requests, configs)] if links else []

    def pod(self, links: Sequence[str], **more: object) -> Pod:
        return self.cluster.pod(*self.claims(links, **more))

    def started_at(self, pod: Pod) -> float:
        """Of a pod of the witness: when its container ran its first command, on that clock."""
        return wait_for(lambda: self.witness.starts(pod.name), f"{pod} to run", timeout_s=300)[0].at

    def wait_started(self, pods: Sequence[Pod]) -> None:
        """By the runtime's own files: a pod's status is up to a second behind."""
        folder, uids = self.node.path(workloads.TASKS), {pod.uid for pod in pods}

        def started() -> bool:
            if sum(1 for _ in folder.glob("*/init.pid")) < 2 * len(uids):
                return False
            return uids <= {task.pod_uid for task in workloads.tasks(self.node) if task.container}

        wait_for(started, f"{len(uids)} pods to start", timeout_s=600)

    def delete_pods(self) -> None:
        api = self.cluster.api
        api.request("DELETE", api.path("Pod"), {"gracePeriodSeconds": 1})
        wait_for(lambda: not api.list("Pod"), "the pods to go", timeout_s=600)
        api.delete("ResourceClaim")
        wait_for(lambda: not api.list("ResourceClaim"), "the claims to go", timeout_s=600)
