"""containerd 2, whose NRI can require a plugin. No Debian or conda-forge package is new enough."""

import tempfile
from pathlib import Path

from nicbus_lab import cache, programs
from nicbus_lab.apt import output_of
from nicbus_lab.programs import Package, Progress, silent

VERSION = "v2.3.8"
GO = Package(("go",), (1, 26), ("version",), conda=("go-nocgo",))
_SOURCE = "github.com/containerd/containerd/v2/cmd/containerd"
# It builds sooner without the optimiser, and nothing is timed on it.
_QUICKLY = ("-tags=no_devmapper,no_zfs,no_tracing", "-gcflags=all=-N -l", "-ldflags=-s -w")


def require(progress: Progress = silent) -> Path:
    """The daemon, built once from its Go module. It works with the shim and `ctr` of 1.7."""
    path = cache.root() / "packages" / f"containerd-{VERSION}"
    if not path.exists():
        go = programs.require([GO], progress) / "go"
        with cache.locked("containerd2"), tempfile.TemporaryDirectory(dir=cache.root()) as folder:
            if not path.exists():
                progress(f"building containerd {VERSION}")
                places = (f"{name}={folder}/{name}" for name in ("GOBIN", "GOCACHE", "GOMODCACHE"))
                command = (go, "install", "-modcacherw", *_QUICKLY, f"{_SOURCE}@{VERSION}")
                output_of("env", "CGO_ENABLED=0", *places, *command)
                path.parent.mkdir(exist_ok=True)
                Path(folder, "GOBIN/containerd").replace(path)
    return path
