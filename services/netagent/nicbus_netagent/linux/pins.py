"""Keeps a pod's network namespace alive until its devices are restored.

The kernel destroys virtual links with their namespace, and hands physical ones back under the
pod's name. A pin is a bind mount of the namespace, so it outlives netagent too.
"""

import functools
import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from nicbus.bus.messages import Sandbox
from nicbus_netagent.kernel.netns import Namespace, checked, libc

_MS_BIND, _MNT_DETACH = 0x1000, 0x2
_NSFS = os.stat("/proc/self/ns/net").st_dev


def netns_inode(path: str | Path) -> int:
    """0 where the path is missing, or is the plain file that an unmounted namespace leaves."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return 0
    return status.st_ino if status.st_dev == _NSFS else 0


@functools.lru_cache(128)  # Each reading of a pod's links begins here.
def _pin_path(folder: Path, sandbox_id: str) -> Path:
    return folder / hashlib.sha256(sandbox_id.encode()).hexdigest()[:32]


class Pins:
    def __init__(self, run_dir: Path) -> None:
        self._folder = run_dir / "pins"
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)

    def _path(self, sandbox_id: str) -> Path:
        return _pin_path(self._folder, sandbox_id)

    def pin(self, sandbox_id: str, pod: Namespace) -> None:
        path = self._path(sandbox_id)
        if netns_inode(path) == pod.inode:
            return
        self._remove(path)
        path.touch()
        source = f"/proc/self/fd/{pod.fd}".encode()
        checked(libc.mount(source, bytes(path), None, _MS_BIND, None), path)

    def unpin(self, sandbox_id: str) -> None:
        self._remove(self._path(sandbox_id))

    def keep_only(self, sandbox_ids: Iterable[str]) -> None:
        for path in set(self._folder.iterdir()) - set(map(self._path, sandbox_ids)):
            self._remove(path)

    @staticmethod
    def _remove(path: Path) -> None:
        while netns_inode(path):
            checked(libc.umount2(bytes(path), _MNT_DETACH), path)
        path.unlink(missing_ok=True)

    def open(self, sandbox: Sandbox, inode: int) -> Namespace | None:
        """The sandbox's namespace, for the caller to close; None where that is no more."""
        paths = self._path(sandbox.id), sandbox.netns
        return next((Namespace(path) for path in paths if netns_inode(path) == inode), None)
