"""Notes what a running lab has on the machine, so that a test can see all of it go."""

import os
import socket
from contextlib import suppress
from pathlib import Path

from nicbus_lab import cache, cgroups
from nicbus_lab.process import descendants


def _mounts_and_links():
    mounts = Path("/proc/self/mountinfo").read_text().splitlines()
    return {("mount", line.split()[4]) for line in mounts} | {
        ("link", name) for _, name in socket.if_nameindex()
    }


def _identity(pid):
    """The start time tells a process from a later one with the same number."""
    with suppress(OSError, IndexError):
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return None if state == "Z" else (pid, fields[18])
    return None


class Leftovers:
    # Taken at import, before any lab of this process is up.
    clean = _mounts_and_links()

    def __init__(self, owner_pid, name=None):
        pids = descendants(owner_pid)
        self.processes = set(filter(None, map(_identity, pids)))
        self.folders = list((cache.root() / "run").glob(name or f"pid{owner_pid}-*"))
        names = {f"{cgroups.PREFIX}{pid}" for pid in pids}
        self.groups = [
            Path(parent, name)
            for parent, children, _ in os.walk("/sys/fs/cgroup")
            for name in names.intersection(children)
        ]

    def find(self):
        return (
            {("process", known) for known in self.processes if _identity(known[0]) == known}
            | {("folder", path) for path in self.folders if path.exists()}
            | {("cgroup", path) for path in self.groups if path.exists()}
            | (_mounts_and_links() - self.clean)
        )

    def kinds(self):
        return {kind for kind, _ in self.find()}
