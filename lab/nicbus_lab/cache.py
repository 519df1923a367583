"""The folder where the lab keeps its programs and its running labs."""

import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def root() -> Path:
    if chosen := os.environ.get("NICBUS_LAB_DIR"):
        return Path(chosen).resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "nicbus-lab"


def bin_dir() -> Path:
    return root() / "bin"


def host_path() -> str:
    """The user's PATH, with the sbin folders that it may lack and without the lab's own."""
    folders = f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}".split(":")
    return ":".join(dict.fromkeys(f for f in folders if f and f != str(bin_dir())))


def environment() -> dict[str, str]:
    """The environment of a process in the lab."""
    env = {
        name: value
        for name, value in os.environ.items()
        # The user's settings are for their real cluster, and no proxy can be reached from here.
        if not name.startswith(("NICBUS_", "KUBE", "PYTHONDONTWRITE", "CONTAINERD_"))
        and not name.lower().endswith("_proxy")
    }
    return env | {
        "PATH": f"{Path(sys.executable).parent}:{bin_dir()}:{host_path()}",
        "NICBUS_LAB_DIR": str(root()),
        "PYTHONPYCACHEPREFIX": str(root() / "pycache"),
        "PYTHONUNBUFFERED": "1",
    }


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Hold a lock that is shared with every other user of the cache."""
    root().mkdir(parents=True, exist_ok=True)
    with (root() / f"{name}.lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
