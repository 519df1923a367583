"""The machines that run Kubernetes: the control plane and the nodes."""

import secrets
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from nicbus_lab import image, kube_config
from nicbus_lab.api import Api
from nicbus_lab.errors import LabError
from nicbus_lab.kube_config import API_ADDRESS, Options
from nicbus_lab.network import Host, Switch
from nicbus_lab.process import Child
from nicbus_lab.wait import wait_for

START_TIMEOUT_S = 180
# Trade memory for time: starting is mostly garbage collection otherwise.
GO_ENV = {"GOGC": "400"}


class Server(Host):
    """A host with daemons that can be stopped and started singly, by program name."""

    commands: dict[str, list[str]]
    daemons: dict[str, Child]
    start_timeout_s: float = START_TIMEOUT_S

    def _is_ready(self, name: str) -> bool:
        raise NotImplementedError

    def is_running(self, name: str) -> bool:
        return name in self.daemons and self.daemons[name].running

    def start(self, *names: str, wait: bool = True) -> None:
        """Start those of the daemons that are not running, in turn: a kubelet that finds no
        runtime exits."""
        for name in names:
            if not self.is_running(name):
                self.daemons[name] = self.spawn(*self.commands[name], name=name, env=GO_ENV)
            if wait:
                self._wait(name)

    def _wait(self, name: str) -> None:
        daemon = self.daemons[name]
        what = f"{name} on {self.name}"
        timeout_s = self.start_timeout_s
        wait_for(lambda: not daemon.running or self._is_ready(name), what, timeout_s=timeout_s)
        if not daemon.running:
            last = (daemon.output().strip() or "no output").splitlines()[-1]
            raise LabError(f"{what} exited with {daemon.poll()}: {last}")

    def stop(self, *names: str) -> None:
        for name in names:
            # Asked nicely, the API server waits a minute for its watchers.
            self.daemons[name].stop(grace_s=0 if name == "kube-apiserver" else 15)

    def restart(self, *names: str) -> None:
        self.stop(*names)
        self.start(*names)


class ControlPlane(Server):
    """etcd, kube-apiserver, kube-controller-manager and kube-scheduler. It is the gateway too."""

    def __init__(self, switch: Switch, options: Options) -> None:
        super().__init__(switch, "control-plane", 1)
        self.token = token = secrets.token_hex(16)
        self.kubeconfig = self.folder.parent / "kubeconfig"
        kube_config.write_keys(self.folder, token)
        kube_config.write_kubeconfig(self.kubeconfig, self.folder / "api.crt", token)
        self.commands = kube_config.control_plane_commands(self.folder, self.kubeconfig, options)
        self.daemons = {}
        self.api = Api(API_ADDRESS, self.folder / "api.crt", token, self.entered)

    def give_service_account(self, host: Host, token: str) -> dict[str, str]:
        """Write the files that a pod finds the API server by. Returns its variables."""
        folder = "/run/secrets/kubernetes.io/serviceaccount"
        host.write(f"{folder}/token", token)
        host.write(f"{folder}/ca.crt", (self.folder / "api.crt").read_text())
        return {"KUBERNETES_SERVICE_HOST": API_ADDRESS, "KUBERNETES_SERVICE_PORT": "443"}

    def power_on(self) -> None:
        super().power_on()
        self.ip(f"address add {API_ADDRESS}/32 dev lo")

    def power_off(self) -> None:
        self.api.close()  # an open socket would keep the network namespace alive
        super().power_off()

    def _is_ready(self, name: str) -> bool:
        return name != "kube-apiserver" or self.api.request("GET", "/readyz") == "ok"


class Node(Server):
    """A real kubelet and containerd."""

    def __init__(
        self, control_plane: ControlPlane, number: int, options: Options, name: str = ""
    ) -> None:
        name = name or f"node{number - 10}"
        super().__init__(control_plane.switch, name, number, own_cgroups=True)
        self.api = control_plane.api
        self.kubeconfig: Path = control_plane.kubeconfig
        self.pod_network = f"198.19.{(number - 10) * 4}.0/22"
        kube_config.write_node_files(self.folder, self.pod_network, options)
        self.daemons = {}
        containerd = str(options.containerd2 or "containerd")
        self.commands = {
            "containerd": [containerd, f"--config={self.folder}/containerd.toml"],
            "kubelet": [
                "kubelet",
                options.gates_flag,
                f"--kubeconfig={self.kubeconfig}",
                f"--config={self.folder}/kubelet.json",
                f"--node-ip={self.address}",
                "--housekeeping-interval=1m",
            ],
        }

    def power_on(self) -> None:
        super().power_on()
        # Or the CNI plugin would at the first pod, and so change a sysctl of every link.
        self.write("/proc/sys/net/ipv4/ip_forward", "1")

    @property
    def boot_id(self) -> str:
        return self.read_files("/proc/sys/kernel/random", "boot_id")["boot_id"].strip()

    def read_files(self, folder: str, pattern: str) -> dict[str, str]:
        """The text of each file that matches, by its path in the folder."""
        contents, top = {}, self.path(folder)
        for path in top.glob(pattern):
            with suppress(OSError):  # it has just gone
                contents[str(path.relative_to(top))] = path.read_text()
        return contents

    def _is_ready(self, name: str) -> bool:
        if name == "containerd":
            return "containerd successfully booted" in self.daemons[name].output()
        status = self.api.get("Node", self.name)["status"]
        return (
            "Starting kubelet main sync loop" in self.daemons[name].output()
            and any(c["type"] == "Ready" and c["status"] == "True" for c in status["conditions"])
            and status["nodeInfo"]["bootID"] == self.boot_id
        )

    def import_image(self, archive: Path | None = None) -> None:
        """Give containerd an image from a `docker save` archive; by default the lab's busybox."""
        self.run("ctr", "-n", "k8s.io", "images", "import", archive or image.archive())

    def reboot(self, hold: Collection[str] = ()) -> None:
        """Cut the power and boot. The daemons in `hold` wait for `start`; so does nicbus."""
        super().reboot()
        self.start(*(n for n in self.commands if n not in hold), wait="containerd" not in hold)
