"""The plugin's way to the disk: flat folders of small files."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from nicbus.base.files import replace_file


class Folder(Protocol):
    """Its methods raise OSError."""

    def names(self) -> list[str]: ...
    def read(self, name: str) -> bytes: ...
    def write(self, name: str, content: bytes) -> None: ...
    def overwrite(self, name: str, content: bytes) -> None: ...
    def remove(self, name: str) -> None: ...


OpenFolder = Callable[[Path], Folder]


class DiskFolder:
    def __init__(self, path: Path) -> None:
        self._path = path
        # The runtime can watch CDI's folder only once it exists. `write` reports a failure.
        with contextlib.suppress(OSError):
            path.mkdir(parents=True, exist_ok=True)

    def names(self) -> list[str]:
        return sorted(os.listdir(self._path)) if self._path.is_dir() else []

    def read(self, name: str) -> bytes:
        return (self._path / name).read_bytes()

    def write(self, name: str, content: bytes) -> None:
        replace_file(self._path / name, content)

    def overwrite(self, name: str, content: bytes) -> None:
        """Write over the file's start, without emptying the file first."""
        with open(self._path / name, "r+b") as file:
            file.write(content)

    def remove(self, name: str) -> None:
        (self._path / name).unlink(missing_ok=True)
