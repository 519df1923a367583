"""The program that holds one machine's namespaces, and clears up after them.

It stays outside, with the machine's process 1 as its child. When its standard input closes,
as it does however the owner ends, it kills that child, which ends every process and with them
every mount and link inside. Then it removes the cgroups.
"""

import json
import os
import select
import signal
import sys
from pathlib import Path
from typing import NoReturn, TypedDict

from nicbus_lab import cgroups, syscalls
from nicbus_lab.folder import Hold
from nicbus_lab.syscalls import MS_BIND, MS_REC, mount

# The kubelet writes these machine-wide settings unless it reads the values that it wants.
KUBELET_SYSCTLS = {
    "vm/overcommit_memory": "1",
    "vm/panic_on_oom": "0",
    "kernel/panic": "10",
    "kernel/panic_on_oops": "1",
    "kernel/keys/root_maxkeys": "1000000",
    "kernel/keys/root_maxbytes": "25000000",
}
PRIVATE = ("/run", "/var/lib", "/var/log")


class Spec(TypedDict):
    name: str
    lab_folder: str
    disk: str
    cgroups: bool
    # Folders that stay visible even if they are under a private one.
    keep: list[str]


def mount_private_folders(spec: Spec) -> None:
    hidden = [path for path in spec["keep"] if path.startswith(tuple(f"{p}/" for p in PRIVATE))]
    kept = {path: os.open(path, os.O_PATH) for path in sorted(hidden)}
    disk = os.open(spec["disk"], os.O_PATH)
    mount("tmpfs", "/run", "tmpfs", options="mode=755")
    for path in PRIVATE[1:]:
        os.makedirs(f"/proc/self/fd/{disk}{path}", exist_ok=True)
        mount(f"/proc/self/fd/{disk}{path}", path, flags=MS_BIND)
    for path, fd in kept.items():
        os.makedirs(path, exist_ok=True)
        mount(f"/proc/self/fd/{fd}", path, flags=MS_BIND)


def shadow_sysctls() -> None:
    boot_id = Path("/proc/sys/kernel/random/uuid").read_text().strip()
    for name, value in (KUBELET_SYSCTLS | {"kernel/random/boot_id": boot_id}).items():
        if os.path.exists(f"/proc/sys/{name}"):
            copy = Path("/run/lab/sysctl", name)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_text(f"{value}\n")
            mount(str(copy), f"/proc/sys/{name}", flags=MS_BIND)


def furnish(spec: Spec, branches: list[cgroups.Branch]) -> None:
    for branch in branches:
        cgroups.join(branch.path)
    syscalls.unshare(
        syscalls.CLONE_NEWNS
        | syscalls.CLONE_NEWNET
        | syscalls.CLONE_NEWUTS
        | syscalls.CLONE_NEWIPC
        | syscalls.CLONE_NEWCGROUP
    )
    mount("none", "/", flags=MS_REC | syscalls.MS_PRIVATE)
    mount("proc", "/proc", "proc")
    mount("sysfs", "/sys", "sysfs")  # a new mount shows this network namespace's links
    if branches:
        cgroups.mount_inside(branches)
    mount_private_folders(spec)
    shadow_sysctls()
    mount("none", "/", flags=MS_REC | syscalls.MS_SHARED)
    syscalls.set_hostname(spec["name"])


def be_init(spec: Spec, branches: list[cgroups.Branch]) -> NoReturn:
    try:
        syscalls.signal_at_parents_death(signal.SIGKILL)
        outer_pid = os.readlink("/proc/self")
        furnish(spec, branches)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel then reaps the orphans
        print(outer_pid, flush=True)
        while True:
            signal.pause()
    except OSError as error:
        print(error, flush=True)
    finally:
        os._exit(1)


def keep(spec: Spec, branches: list[cgroups.Branch]) -> None:
    for branch in branches:
        cgroups.create(branch)
    syscalls.unshare(syscalls.CLONE_NEWPID)
    if not (init := os.fork()):
        be_init(spec, branches)
    try:
        signal.signal(signal.SIGTERM, lambda *_: os.kill(init, signal.SIGKILL))
        select.select([sys.stdin, os.pidfd_open(init)], [], [])
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.kill(init, signal.SIGKILL)
        for branch in branches:
            cgroups.thaw(branch.path)
        os.waitpid(init, 0)


def main() -> None:
    spec: Spec = json.loads(sys.argv[1])
    hold = Hold(Path(spec["lab_folder"]))
    branches = cgroups.branches(os.getpid()) if spec["cgroups"] else []
    try:
        keep(spec, branches)
    except OSError as error:
        print(error, flush=True)
    finally:
        for branch in branches:
            cgroups.remove(branch.path)
        hold.release()


if __name__ == "__main__":
    main()
