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


def link_names(sysfs_root: str | Path, pci_address: str) -> list[str]:
    """The function's links that are on the host."""
    path = f"{sysfs_root}/bus/pci/devices/{pci_address}"
    if own := entries(f"{path}/net"):
        return own
    below = (entry for entry in entries(path) if entry.startswith("virtio"))
    return [name for entry in below for name in entries(f"{path}/{entry}/net")]
