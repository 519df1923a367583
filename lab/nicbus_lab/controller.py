"""`nicbus controller` on a lab's control plane."""

import itertools
import json
from pathlib import Path
from typing import Self

from nicbus_lab import image_chart, kube_config
from nicbus_lab.cluster import Cluster
from nicbus_lab.driver import NICBUS, http_get
from nicbus_lab.errors import LabError
from nicbus_lab.process import Child
from nicbus_lab.shell import Arg
from nicbus_lab.wait import wait_for

LEASE = ("Lease", "nicbus-controller", "kube-system")
_TOKEN_LIFE_S = 365 * 86400
_ports = itertools.count(9180)


def kubeconfig_of(cluster: Cluster) -> Path:
    """One with the rights that the chart gives the controller, under names of the lab's own."""
    api, path = cluster.api, cluster.folder / "controller.kubeconfig"
    if not path.exists():
        files = (f"--show-only=templates/controller-{part}.yaml" for part in ("rbac", "scope"))
        options = ("--set=fullnameOverride=lab", *files)
        created = list(api.created)
        api.apply(image_chart.render(image_chart.CHART, *options))
        api.created[:] = created  # They belong to the cluster, and not to a test.
        tokens = api.path("ServiceAccount", "lab-controller/token", "kube-system")
        answer = api.request("POST", tokens, {"spec": {"expirationSeconds": _TOKEN_LIFE_S}})
        token = json.loads(answer)["status"]["token"]
        kube_config.write_kubeconfig(path, cluster.control_plane.folder / "api.crt", token)
    return path


class Controller:
    """Each has its own port, so that several can contend for the Lease."""

    process: Child  # The latest.

    def __init__(self, cluster: Cluster, *flags: Arg) -> None:
        self.machine, self.port = cluster.control_plane, next(_ports)
        own = (f"--kubeconfig={kubeconfig_of(cluster)}", f"--bind-address=127.0.0.1:{self.port}")
        self.flags = (*own, *flags)

    def start(self, *, wait: bool = True) -> Self:
        """It waits until this controller leads: 15 s longer if the last leader was killed."""
        self.process = self.machine.spawn(
            *NICBUS, "controller", *self.flags, name="nicbus-controller"
        )
        if wait:
            self.wait_leading()
        return self

    def stop(self) -> None:
        """It gives up the Lease as it ends."""
        self.process.stop()

    def wait_leading(self, timeout_s: float = 90) -> None:
        what = "the controller to lead"
        wait_for(lambda: not self.process.running or self.is_leading(), what, timeout_s=timeout_s)
        if not self.process.running:
            tail = self.process.output()[-2000:]
            raise LabError(f"the controller exited with {self.process.poll()}:\n{tail}")

    def is_leading(self) -> bool:
        return self.metrics()["nicbus_controller_leader"] == 1

    def http_get(self, path: str) -> tuple[int, str]:
        return http_get(self.machine, self.port, path)

    def metrics(self) -> dict[str, float]:
        """Each series' value, by its name and labels as /metrics writes them."""
        lines = (line for line in self.http_get("/metrics")[1].splitlines() if line[0] != "#")
        return {series: float(value) for series, value in (line.rsplit(" ", 1) for line in lines)}
