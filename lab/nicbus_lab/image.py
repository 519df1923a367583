"""The lab's usual container image: busybox, as the sandbox, the start guard and the workload."""

import hashlib
import io
import json
import platform
import tarfile
from collections.abc import Callable
from pathlib import Path

from nicbus_lab import cache, programs
from nicbus_lab.apt import output_of

IMAGE = "nicbus.test/busybox:1"
# The second lets k8s/examples/ run unchanged. The third is the chart's default start guard, for
# which /pause stands in.
TAGS = [IMAGE, "busybox:1", "registry.k8s.io/pause:3.10"]
PAUSE = b'#!/bin/sh\n[ "$1" = -v ] || exec sleep 2147483647\n'
IDLE = ["sh", "-c", "trap exit TERM; sleep 2147483647 & wait"]
GO_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "arm", "i686": "386"}


Entry = bytes | str | None  # Bytes make a file, a string a symbolic link, and None a folder.


def archive() -> Path:
    recipe = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]
    return cached(f"busybox-image-{recipe}", lambda: pack(TAGS, busybox_files()))


def cached(name: str, build: Callable[[], bytes]) -> Path:
    """An image's archive, built at first use."""
    path = cache.root() / f"{name}.tar"
    if not path.exists():
        content = build()
        with cache.locked("image"):
            draft = path.with_suffix(".new")
            draft.write_bytes(content)
            draft.replace(path)
    return path


def busybox_files() -> dict[str, Entry]:
    busybox = programs.require([programs.BUSYBOX]) / "busybox"
    applets = [name for name in output_of(busybox, "--list").split() if name != "busybox"]
    files: dict[str, Entry] = {"bin": None, "tmp": None, "bin/busybox": busybox.read_bytes()}
    return files | {"pause": PAUSE} | {f"bin/{name}": "busybox" for name in applets}


def pack(tags: list[str], files: dict[str, Entry]) -> bytes:
    """An image of one layer, as `docker save` would write it."""
    layer = _tar(files)
    config = {
        "architecture": GO_ARCHITECTURES.get(platform.machine(), platform.machine()),
        "os": "linux",
        "config": {"Env": ["PATH=/bin"], "Cmd": IDLE},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": tags, "Layers": ["layer.tar"]}]
    return _tar(
        {
            "manifest.json": json.dumps(manifest).encode(),
            "config.json": json.dumps(config).encode(),
            "layer.tar": layer,
        }
    )


def _tar(entries: dict[str, Entry]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in entries.items():
            info = tarfile.TarInfo(name)
            info.mode = 0o1777 if name == "tmp" else 0o755
            if isinstance(content, bytes):
                info.size = len(content)
                tar.addfile(info, io.BytesIO(content))
            else:
                info.type = tarfile.DIRTYPE if content is None else tarfile.SYMTYPE
                info.linkname = content or ""
                tar.addfile(info)
    return buffer.getvalue()
