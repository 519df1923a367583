"""Reading sysfs, where any file can vanish or refuse to be read. Such a file reads as empty."""

import os
from pathlib import Path


def read(path: str | Path) -> str:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read(4096).decode(errors="replace").strip()
    except OSError:
        return ""


def number(path: str | Path, default: int = 0) -> int:
    try:
        return int(read(path), 0)
    except ValueError:
        return default


def entries(path: str | Path) -> list[str]:
    """A folder's names, sorted."""
    try:
        return sorted(os.listdir(path))
    except OSError:
        return []


def target(path: str | Path) -> str:
    """Where a symbolic link points, as it is written."""
    try:
        return os.readlink(path)
    except OSError:
        return ""
