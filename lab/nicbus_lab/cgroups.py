"""A node's own branch of each cgroup hierarchy, so that nodes never meet in one."""

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nicbus_lab.syscalls import mount

PREFIX = "nicbus-lab-"
# In cgroup v2 a group with children that use controllers can hold no process itself.
LEAF = "system"


class Branch(NamedTuple):
    mount_point: str
    kind: str
    options: str
    path: Path


def branches(keeper_pid: int) -> list[Branch]:
    """Where the groups of the machine with that keeper belong."""
    lines = Path("/proc/self/cgroup").read_text().splitlines()
    own = {names: path for _, names, path in (line.split(":", 2) for line in lines)}
    by_mount = {}
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        root, point = line.split()[3:5]
        kind, _, options = line.split(" - ")[1].split()
        if kind not in ("cgroup", "cgroup2") or not point.startswith("/sys/fs/cgroup"):
            continue
        # Under the caller's own group, so that its limits hold; v2 can't delegate from there.
        parent = Path(point)
        for names, path in own.items():
            if kind == "cgroup" and names.split(",")[0] in options.split(","):
                parent = Path(os.path.normpath(parent / os.path.relpath(path, root)))
        if parent.is_dir():
            by_mount[point] = Branch(point, kind, options, parent / f"{PREFIX}{keeper_pid}")
    return list(by_mount.values())


def create(branch: Branch) -> None:
    for other in branch.path.parent.glob(f"{PREFIX}*"):
        if not Path("/proc", other.name.removeprefix(PREFIX)).exists():
            remove(other, tries=1)  # its keeper was killed
    for group in (branch.path, branch.path / LEAF):
        group.mkdir(exist_ok=True)
        for name in ("cpuset.cpus", "cpuset.mems"):
            if branch.kind == "cgroup" and (group / name).exists():
                (group / name).write_text((group.parent / name).read_text())
        # By default a whole node would get no more CPU time than any one process beside it.
        for name, weight in (("cpu.shares", "4096"), ("cpu.weight", "400")):
            if (group / name).exists():
                (group / name).write_text(weight)


def join(group: Path) -> None:
    (group / "cgroup.procs").write_text("0")


def mount_inside(own_branches: list[Branch]) -> None:
    """Mount the hierarchies as the new cgroup namespace sees them, and move into the leaf."""
    if all(branch.mount_point != "/sys/fs/cgroup" for branch in own_branches):
        mount("tmpfs", "/sys/fs/cgroup", "tmpfs")
    for branch in own_branches:
        top = Path(branch.mount_point)
        top.mkdir(exist_ok=True)
        options = [o for o in branch.options.split(",") if not o.startswith("release_agent")]
        mount(branch.kind, str(top), branch.kind, options=",".join(options))
        if "," in top.name:
            for controller in top.name.split(","):
                top.with_name(controller).symlink_to(top.name)
        join(top / LEAF)
        if branch.kind == "cgroup2":
            for controller in (top / "cgroup.controllers").read_text().split():
                with suppress(OSError):
                    (top / "cgroup.subtree_control").write_text(f"+{controller}")


def thaw(group: Path) -> None:
    """With cgroup v1 a frozen process outlives SIGKILL, and runc may have left one."""
    for folder, _, files in os.walk(group):
        if "freezer.state" in files:
            with suppress(OSError):
                Path(folder, "freezer.state").write_text("THAWED")


def remove(group: Path, tries: int = 100) -> None:
    """Remove a group and those under it. The kernel refuses any that holds a process."""
    for attempt in range(tries):
        time.sleep(0.05 if attempt else 0)
        for folder, _, _ in os.walk(group, topdown=False):
            with suppress(OSError):
                os.rmdir(folder)
        if not group.exists():
            return
