"""The programs that the lab runs: found on the machine where new enough, else fetched once."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from nicbus_lab import apt, cache, conda
from nicbus_lab.errors import LabError

Progress = Callable[[str], None]
NEWER_DEBIAN = "trixie"


def silent(_message: str) -> None:
    """Progress that nobody watches."""


@dataclass(frozen=True)
class Package:
    """Programs that come together. The first one's version stands for all."""

    programs: tuple[str, ...]
    minimum: tuple[int, ...] = ()
    version_args: tuple[str, ...] = ("--version",)
    debian: str = ""
    conda: tuple[str, ...] = ()
    # Where to look before fetching; None means PATH.
    search: str | None = None

    def __str__(self) -> str:
        version = ".".join(map(str, self.minimum))
        return self.programs[0] + (f" {version} or later" if version else "")


NATS = Package(("nats-server",), (2, 10), debian="nats-server")
# Never from PATH: the image that is made of it needs the static build.
BUSYBOX = Package(("busybox",), version_args=("--help",), debian="busybox-static", search="")
HOST = (
    Package(("ip", "tc", "bridge"), version_args=("-V",), debian="iproute2"),
    Package(("ethtool",), debian="ethtool"),
    Package(("dnsmasq",), debian="dnsmasq-base"),
    BUSYBOX,
    NATS,
)
CONTROL_PLANE = (
    Package(("etcd",), (3, 5), debian="etcd-server", conda=("etcd",)),
    Package(
        ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet", "kubectl"),
        (1, 34),
        conda=("kubernetes-server 1.34.*", "kubernetes-client 1.34.*"),
    ),
)
NODE = (
    Package(("containerd", "containerd-shim-runc-v2", "ctr"), (1, 7), debian="containerd"),
    Package(("runc",), (1, 1), debian="runc", conda=("runc",)),
    Package(
        ("ptp", "host-local", "loopback", "macvlan"),
        conda=("cni-plugins",),
        search="/opt/cni/bin:/usr/lib/cni:/usr/libexec/cni",
    ),
)
HELM = Package(("helm",), (3, 12), ("version",), conda=("kubernetes-helm",))
DNS = Package(("coredns",), (1, 8, 4), conda=("coredns",))  # The first with discovery.k8s.io/v1.
ALL = (*HOST, *CONTROL_PLANE, *NODE, HELM, DNS)


def require(packages: Sequence[Package], progress: Progress = silent) -> Path:
    """Put the packages' programs in the lab's bin folder, if they are not there, and return it."""
    if not all(map(_is_linked, packages)):
        with cache.locked("programs"), ExitStack() as stack:
            fetcher = _Fetcher(stack, progress)
            for package in packages:
                if not _is_linked(package):
                    fetcher.provide(package)
    return cache.bin_dir()


def _is_linked(package: Package) -> bool:
    return all((cache.bin_dir() / name).exists() for name in package.programs)


def parse_version(text: str) -> tuple[int, ...]:
    number = re.search(r"\d+(\.\d+)+", text)
    return tuple(map(int, number[0].split("."))) if number else ()


def _link(package: Package, search: str, libraries: str = "") -> bool:
    """Link the package's programs from the folders in `search`, if they run and are new enough."""
    paths = [path for name in package.programs if (path := shutil.which(name, path=search))]
    if len(paths) < len(package.programs):
        return False
    env = os.environ | ({"LD_LIBRARY_PATH": libraries} if libraries else {})
    try:
        done = subprocess.run(
            [paths[0], *package.version_args], env=env, input="", capture_output=True, text=True
        )
    except OSError:
        return False
    if done.returncode or parse_version(done.stdout + done.stderr) < package.minimum:
        return False
    cache.bin_dir().mkdir(exist_ok=True)
    for name, path in zip(package.programs, paths, strict=True):
        draft = cache.bin_dir() / f".{name}"
        draft.unlink(missing_ok=True)
        if libraries:
            words = f"LD_LIBRARY_PATH={shlex.quote(libraries)} exec {shlex.quote(path)}"
            draft.write_text(f'#!/bin/sh\n{words} "$@"\n')
            draft.chmod(0o755)
        else:
            draft.symlink_to(os.path.abspath(path))
        draft.replace(cache.bin_dir() / name)
    return True


class _Fetcher:
    def __init__(self, stack: ExitStack, progress: Progress) -> None:
        self._stack, self._progress = stack, progress
        self._sources: dict[tuple[str, ...], apt.Apt] = {}

    def provide(self, package: Package) -> None:
        if _link(package, cache.host_path() if package.search is None else package.search):
            return
        self._progress(f"fetching {package}")
        folder = cache.root() / "packages" / package.programs[0]
        ways: list[Callable[[], bool]] = []
        if package.debian:
            ways.append(lambda: self._from_apt(package, folder))
            ways.append(lambda: self._from_apt(package, folder, NEWER_DEBIAN))
        if package.conda:
            ways.append(lambda: self._from_conda(package, folder))
        cause = "no source has a build that runs here"
        for way in ways:
            shutil.rmtree(folder, ignore_errors=True)
            try:
                if way():
                    return
            except LabError as error:
                cause = str(error)
        raise LabError(f"the lab needs {package}: it is not on PATH, and {cause}")

    def _from_apt(self, package: Package, folder: Path, *suites: str) -> bool:
        if suites not in self._sources:
            self._sources[suites] = self._stack.enter_context(apt.sources(*suites))
        source = self._sources[suites]
        version = source.version(package.debian)
        if not version or parse_version(version) < package.minimum:
            return False
        search = f"{folder}/usr/bin:{folder}/usr/sbin:{folder}/usr/lib/systemd"
        # Another release's dependencies would include its C library, so it gets none.
        source.unpack([package.debian], folder, dependencies=not suites)
        private = map(str, folder.glob("usr/lib/*-linux-*/systemd"))
        return _link(package, search, ":".join([apt.library_path(folder), *private]))

    def _from_conda(self, package: Package, folder: Path) -> bool:
        conda.install(package.conda, folder)
        return _link(package, f"{folder}/bin:{folder}/lib/cni")
