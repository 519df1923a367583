"""compose.yaml's `node` service: a lab cluster whose one node is the container itself.

The other services join the container's network, so the kubelet can't be in a machine of its own.
The switch and the control plane are.
"""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

from nicbus_lab import cgroups, keeper, programs
from nicbus_lab.cluster import Cluster
from nicbus_lab.errors import LabError
from nicbus_lab.machine import Machine
from nicbus_lab.node import Node
from nicbus_lab.syscalls import MS_REC, MS_SHARED, mount

LAB_NAME = "compose"
NICS = ("data0", "data1", "data2", "data3", "shared0")
SWITCH_ADDRESS = "192.0.2.1/24"
DHCP_RANGE = "192.0.2.100,192.0.2.199"
READY = Path("/run/ready")


def _delegate_cgroups() -> None:
    """In cgroup v2 a group can't both hold processes and give controllers to containers."""
    top = Path("/sys/fs/cgroup")
    if not (top / "cgroup.controllers").exists():
        return
    (top / cgroups.LEAF).mkdir(exist_ok=True)
    for pid in (top / "cgroup.procs").read_text().split():
        with suppress(ProcessLookupError):
            (top / cgroups.LEAF / "cgroup.procs").write_text(pid)
    for controller in (top / "cgroup.controllers").read_text().split():
        with suppress(OSError):
            (top / "cgroup.subtree_control").write_text(f"+{controller}")


class ThisContainer(Machine):
    @property
    def is_on(self) -> bool:
        return bool(self.pid)

    def power_on(self) -> None:
        keeper.shadow_sysctls()
        mount("none", "/", flags=MS_REC | MS_SHARED)
        self.pid = os.getpid()

    def power_off(self) -> None:
        """Its processes end with the container."""


class ContainerNode(Node, ThisContainer):
    pass


class ComposeCluster(Cluster):
    def _boot_node(self) -> Node:
        return self._boot(ContainerNode(self.control_plane, self.free_number(), self.options))


def _check_isolated() -> None:
    """It changes the mounts and links that it is started among."""
    has_routes = len(Path("/proc/net/route").read_text().splitlines()) > 1
    if has_routes or not any(map(os.path.exists, ("/.dockerenv", "/run/.containerenv"))):
        raise LabError("this runs only as compose.yaml's `node` service; try `nicbus lab up`")


def run() -> None:
    _check_isolated()
    _delegate_cgroups()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ComposeCluster(LAB_NAME, progress=_say) as cluster:
        cluster.nodes[0].add_nics(NICS)
        cluster.switch.add_address(SWITCH_ADDRESS)
        cluster.switch.dnsmasq(f"--dhcp-range={DHCP_RANGE}")
        READY.touch()
        _say(f"ready, with the NICs {', '.join(NICS)} on a switch at {SWITCH_ADDRESS}")
        while True:
            signal.pause()


def _say(message: str) -> None:
    print(message, flush=True)


def main() -> int:
    try:
        if sys.argv[1:] == ["fetch"]:
            programs.require(programs.ALL, _say)
        else:
            run()
    except KeyboardInterrupt:
        pass
    except LabError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
