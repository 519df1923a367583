"""The lab's one container image: busybox, as the sandbox, the start guard and the workload."""

import hashlib
import io
import json
import platform
import tarfile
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


def archive() -> Path:
    """The image as `docker save` would write it, built at first use."""
    recipe = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]
    path = cache.root() / f"busybox-image-{recipe}.tar"
    if not path.exists():
        busybox = programs.require([programs.BUSYBOX]) / "busybox"
        with cache.locked("image"):
            draft = path.with_suffix(".new")
            draft.write_bytes(_build(busybox))
            draft.replace(path)
    return path


def _build(busybox: Path) -> bytes:
    applets = [name for name in output_of(busybox, "--list").split() if name != "busybox"]
    layer = _tar(
        {"bin": None, "tmp": None, "bin/busybox": busybox.read_bytes(), "pause": PAUSE}
        | {f"bin/{name}": "busybox" for name in applets}
    )
    config = {
        "architecture": GO_ARCHITECTURES.get(platform.machine(), platform.machine()),
        "os": "linux",
        "config": {"Env": ["PATH=/bin"], "Cmd": IDLE},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": TAGS, "Layers": ["layer.tar"]}]
    return _tar(
        {
            "manifest.json": json.dumps(manifest).encode(),
            "config.json": json.dumps(config).encode(),
            "layer.tar": layer,
        }
    )


def _tar(entries: dict[str, bytes | str | None]) -> bytes:
    """Bytes make a file, a string a symbolic link, and None a folder."""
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
