"""containerd 2, whose NRI can require a plugin. No Debian or conda-forge package is new enough."""

import tempfile
from pathlib import Path

from nicbus_lab import cache, conda, programs
from nicbus_lab.apt import output_of
from nicbus_lab.programs import Package, Progress, silent

VERSION = "v2.3.8"
GO = Package(("go",), (1, 26), ("version",), conda=("go-nocgo",))
_COMMANDS = "github.com/containerd/containerd/v2/cmd"
SHIM, RUNC = "containerd-shim-runc-v2", "runc/bin/runc"  # Beside the daemon.
# It builds sooner without the optimiser, and nothing is timed on it.
_QUICKLY = ("-tags=no_devmapper,no_zfs,no_tracing", "-gcflags=all=-N -l", "-ldflags=-s -w")


def require(progress: Progress = silent) -> Path:
    """The daemon, built once from its Go module. It works with the shim and `ctr` of 1.7.

    User namespaces need its own shim and a newer runc than Debian's, which come with it.
    """
    path = cache.root() / "packages" / f"containerd2-{VERSION}" / "containerd"
    if not path.exists():
        go = programs.require([GO], progress) / "go"
        with cache.locked("containerd2"), tempfile.TemporaryDirectory(dir=cache.root()) as folder:
            if not path.exists():
                progress(f"building containerd {VERSION}")
                places = (f"{name}={folder}/{name}" for name in ("GOBIN", "GOCACHE", "GOMODCACHE"))
                sources = (f"{_COMMANDS}/{name}@{VERSION}" for name in (SHIM, path.name))
                command = (str(go), "install", "-modcacherw", *_QUICKLY, *sources)
                output_of("env", "CGO_ENABLED=0", *places, *command)
                conda.install(["runc>=1.2"], path.parent / "runc")
                for name in (SHIM, path.name):
                    Path(folder, "GOBIN", name).replace(path.parent / name)
    return path
