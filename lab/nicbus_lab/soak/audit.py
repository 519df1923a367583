"""What the kernel, the node's files and the API server say."""

import contextlib
import fcntl
import json
import os
import socket
import sqlite3
import struct
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from nicbus_lab import workloads
from nicbus_lab.driver import PARTS
from nicbus_lab.node import Node
from nicbus_lab.soak.scene import Scene

_SIOCGIFADDR = 0x8915
PINS = "/run/nicbus/pins"


def _addresses(node: Node, netns_path: str, links: Iterable[str]) -> dict[str, str]:
    """By ioctl, as running `ip` in every namespace every second would crowd out the pods."""
    addresses = {}
    with node.entered(netns_path), socket.socket() as probe:
        for link in links:
            with contextlib.suppress(OSError):
                answer = fcntl.ioctl(probe, _SIOCGIFADDR, struct.pack("40s", link.encode()))
                addresses[link] = socket.inet_ntoa(answer[20:24])
    return addresses


def netns_of(node: Node, pod_uid: str) -> str:
    """The path, on the node, of the network namespace of the pod's running container."""
    for task in workloads.tasks(node):
        if task.pod_uid == pod_uid and task.container:
            with contextlib.suppress(OSError):
                pid = node.path(f"{workloads.TASKS}/{task.id}/init.pid").read_text()
                if node.path(path := f"/proc/{pid}/ns/net").exists():
                    return path
    raise LookupError("its container is not running")


def addresses_of(node: Node, pod_uid: str, links: Iterable[str]) -> dict[str, str]:
    """The IPv4 address of each of these links in the pod's running container."""
    return _addresses(node, netns_of(node, pod_uid), links)


def duplicates(node: Node, link: str) -> set[str]:
    """Addresses that `link` has in two namespaces, those kept only by a pin included."""

    def scan() -> set[tuple[str, frozenset[int]]]:
        owners = defaultdict(set)
        for folder in ("/run/netns", PINS):
            for path in node.path(folder).glob("*"):
                with contextlib.suppress(OSError, KeyError):
                    inode = path.stat().st_ino
                    owners[_addresses(node, f"{folder}/{path.name}", [link])[link]].add(inode)
        return {(address, frozenset(had)) for address, had in owners.items() if len(had) > 1}

    # An address may pass from one pod to another while a scan is between the two.
    first = scan()
    return {address for address, _ in first and first & scan()}


def check_nic(scene: Scene, name: str) -> None:
    with scene.node.entered():
        socket.if_nametoindex(name)  # Far cheaper than a dump that fails.
    before, after = scene.pictures[name], scene.node.dump(name)
    if changed := {key: (before[key], after[key]) for key in before if before[key] != after[key]}:
        raise LookupError(f"before and after: {changed}")


def leftovers(node: Node) -> list[str]:
    """What nicbus still keeps for pods and claims."""
    patterns = (f"{PINS}/*", "/run/cdi/*", "/run/nicbus/pods/*/*")
    root = node.path("/")
    paths = (path for pattern in patterns for path in root.glob(pattern[1:]))
    left = [f"/{path.relative_to(root)}" for path in paths]
    # By the disk's own path: SQLite would resolve /proc/PID/root to this machine's root.
    journal = node.folder / "var/lib/nicbus/journal.db"
    with contextlib.closing(sqlite3.connect(f"file:{journal}?mode=ro", uri=True)) as db:
        left += [f"journal row {uid}" for (uid,) in db.execute("SELECT uid FROM claims")]
    left += [f"link {name}" for name in node.links() if name.startswith("nb")]
    locks = node.api.list("IPAddress", labels="ipaddress.kubernetes.io/managed-by=dra.net")
    return left + [f"IPAddress {lock['metadata']['name']}" for lock in locks]


def plugin_is_ok(node: Node, check: str, started_after: float = 0) -> bool:
    """By the file behind `nicbus status`, which a killed plugin leaves as it was."""
    status = json.loads(node.path("/run/nicbus/status/plugin.json").read_text())
    ok = any(entry["name"] == check and entry["ok"] for entry in status["checks"])
    return ok and status["started_at"] >= started_after


class Usage(NamedTuple):
    pss_mib: float
    descriptors: list[str]


def usage(scene: Scene) -> dict[str, Usage]:
    return {part: _usage(Path(f"/proc/{scene.driver[part].pid}")) for part in PARTS}


def _usage(process: Path) -> Usage:
    fields = (process / "smaps_rollup").read_text().split()
    targets = sorted(os.readlink(path) for path in (process / "fd").iterdir())
    return Usage(int(fields[fields.index("Pss:") + 1]) / 1024, targets)
