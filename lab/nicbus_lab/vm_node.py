"""A node with a kernel of its own: the guest, with cgroup v2, a disk, a kubelet and containerd."""

import dataclasses
import itertools
import shutil
import socket
import subprocess
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NoReturn

from nicbus_lab import apt, guest_exec, programs
from nicbus_lab.errors import LabError
from nicbus_lab.guest import Guest, GuestProcess
from nicbus_lab.kube_config import Options
from nicbus_lab.machine import Machine
from nicbus_lab.network import DATA_BRIDGE, GATEWAY, PORT_MTU, UPLINK, UPLINK_BRIDGE, Nic
from nicbus_lab.node import ControlPlane, Node
from nicbus_lab.programs import Package, Progress, silent
from nicbus_lab.shell import Arg, Env, Result

MKFS = Package(("mkfs.ext4",), version_args=("-V",), debian="e2fsprogs")
FIRST_NUMBER = 51  # Past those of the other nodes.
SLOWDOWN = 10  # Of the timeouts, for emulation.
DISK_SIZE = "4G"
START = """
hostname "$1"
modprobe -a virtio_blk virtio_net ext4
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mkdir /run/disk; busybox mount -t ext4 /dev/vda /run/disk
for folder in lib/containerd lib/kubelet lib/nicbus log; do
  mkdir -p /run/disk/$folder /var/$folder; busybox mount --bind /run/disk/$folder /var/$folder
done
echo 1 >/proc/sys/net/ipv4/ip_forward
"""
SHUT_DOWN = "kill -TERM -1; sync; busybox poweroff -f"


class _NodeGuest(Guest):
    packages = (*Guest.packages, "nicbus_events", "nicbus_plugin", "nicbus_publisher")
    # With less than a whole core, the timers of the kubelet and the services can use all it has.
    nice = -19

    def __init__(self, place: tuple[Machine, Path, list[str]], progress: Progress) -> None:
        self._given_place = place
        super().__init__(progress)

    def _place(self, progress: Progress) -> tuple[Machine, Path, list[str]]:
        return self._given_place


class VmNode(Node):
    """Its NICs are eth0 and eth1, on the switch's br0. Only its disk outlives a boot."""

    start_timeout_s = Node.start_timeout_s * SLOWDOWN

    def __init__(
        self,
        control_plane: ControlPlane,
        number: int,
        options: Options,
        progress: Progress = silent,
    ) -> None:
        slow = dataclasses.replace(options, nri_timeout_s=2 * SLOWDOWN)
        super().__init__(control_plane, number, slow, f"vm{number - FIRST_NUMBER + 1}")
        self.hypervisor = Machine(self.folder.parent, f"{self.name}-qemu")
        self._progress, self._boot_numbers = progress, itertools.count(1)
        self._guest: Guest | None = None
        mkfs = programs.require([MKFS], progress) / "mkfs.ext4"
        apt.output_of(mkfs, "-q", "-m0", self.folder / "disk", DISK_SIZE)

    @property
    def guest(self) -> Guest:
        if self._guest is None:
            raise LabError(f"{self.name} is off")
        return self._guest

    @property
    def is_on(self) -> bool:
        return self._guest is not None

    def power_on(self) -> None:
        self._progress(f"booting {self.name}")
        self.hypervisor.power_on()
        self.hypervisor.ip("link set lo up")
        logs = self.folder / "logs" / f"boot{next(self._boot_numbers)}"
        self._guest = _NodeGuest((self.hypervisor, logs, self._hardware()), self._progress)
        self._plug_taps()
        self.sh(START, self.name)
        self.ip(
            f"link set eth2 name {UPLINK} up",
            f"address add {self.address}/24 dev {UPLINK}",
            f"route add default via {GATEWAY}",
        )
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(self.hypervisor.path(guest_exec.SOCKET)))
        listener.listen()
        self._guest.relay(listener, job="exec")
        shutil.copy(self.hypervisor.folder / "pid", self.folder / "pid")

    def _taps(self) -> dict[str, str]:
        """Each port's bridge."""
        return {f"{self.name}-uplink": UPLINK_BRIDGE, f"{self.name}-data": DATA_BRIDGE}

    def _hardware(self) -> list[str]:
        uplink, data = (f"tap,ifname={name},script=no,downscript=no" for name in self._taps())
        disk = str(self.folder / "disk").replace(",", ",,")
        return [
            *("-netdev", f"{uplink},id=uplink"),
            *(
                "-device",
                f"virtio-net-pci,bus=pcie.0,netdev=uplink,romfile=,mac={self._uplink.mac}",
            ),
            *("-netdev", f"{data},id=data,vnet_hdr=off"),
            *("-netdev", "hubport,id=switch,hubid=0,netdev=data"),
            # What the guest has not written is lost with QEMU, and that is all a power cut needs.
            *("-drive", f"file={disk},format=raw,if=none,id=disk,cache=unsafe"),
            *("-device", "virtio-blk-pci,bus=pcie.0,drive=disk"),
        ]

    def _plug_taps(self) -> None:
        with self.hypervisor.entered():  # But among our processes, to name the switch.
            for name in self._taps():
                move = ["ip", "link", "set", name, "netns", str(self.switch.pid)]
                subprocess.run(move, env=self.env, check=True)
        for name, bridge in self._taps().items():
            self.switch.ip(f"link set {name} mtu {PORT_MTU} master {bridge} up")

    def power_off(self) -> None:
        guest, self._guest = self._guest, None
        self.hypervisor.power_off()
        (self.folder / "pid").unlink(missing_ok=True)
        if guest:
            guest.close()

    def shut_down(self) -> None:
        """End its processes and flush its disk, as before an orderly reboot."""
        self.guest.spawn("sh", "-c", f"trap '' TERM; {SHUT_DOWN}")
        self.guest.console.wait(60 * SLOWDOWN)
        self.power_off()

    def import_image(self, archive: Path | None = None) -> None:
        super().import_image(archive)
        self.run("sync")  # containerd would not notice a layer that a power cut has emptied.

    def _env(self, env: Env) -> dict[str, str]:
        return {name: value for name, value in self.env.items() if "KUBE" in name} | {**(env or {})}

    def attempt(
        self, *argv: Arg, stdin: str = "", env: Env = None, timeout_s: float = 120
    ) -> Result:
        timeout_s *= SLOWDOWN
        return self.guest.attempt(*argv, stdin=stdin, env=self._env(env), timeout_s=timeout_s)

    def spawn(self, *argv: Arg, name: str = "", env: Env = None) -> GuestProcess:  # type: ignore[override]
        process = self.guest.spawn(*argv, name=name, env=self._env(env))
        self.processes.append(process)  # type: ignore[arg-type]
        return process

    def entered(self, netns_path: str = "") -> AbstractContextManager[None]:
        return self.guest.entered(netns_path)

    def read_files(self, folder: str, pattern: str) -> dict[str, str]:
        script = f'cd "$1" && for f in {pattern}; do echo "$f"; cat "$f"; printf "\\0"; done'
        fields = self.attempt("sh", "-c", script, "sh", folder).stdout.split("\0")[:-1]
        return dict(entry.split("\n", 1) for entry in fields)

    def path(self, path: Arg) -> NoReturn:
        raise LabError(f"the files of {self.name} can't be seen from here: use `read` or `write`")

    def _plug(self, nics: Sequence[Nic], first_index: int = 0) -> NoReturn:
        raise LabError(f"{self.name} has only its emulated NICs, eth0 and eth1")
