"""What the Dockerfile needs where there is no network: a base image and a folder of wheels."""

import hashlib
import platform
import shutil
import sys
import tomllib
from pathlib import Path

from nicbus_lab import apt, cache
from nicbus_lab.apt import output_of

# These match the Dockerfile's default base.
SUITE = "trixie"
PYTHON = "3.13"
GLIBC_MINOR = 41

# What the Dockerfile would install, and what it adds for compose's node.
PACKAGES = ("ca-certificates", "nats-server", "pci.ids", "python3", "python3-venv")
LAB_PACKAGES = ("dnsmasq-base", "ethtool", "iproute2", "mount")
# dpkg syncs many small files, which takes minutes on a busy disk.
IN_MEMORY = 'mount -t tmpfs tmpfs /dev/shm; TMPDIR=/dev/shm exec "$@"'


def _cached(kind: str, *inputs: object) -> Path:
    return (
        cache.root() / "image" / f"{kind}-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:12]}"
    )


def base_archive() -> Path:
    """A root file system for `docker import`, made from this machine's Debian mirror."""
    path = _cached("base", SUITE, PACKAGES, LAB_PACKAGES).with_suffix(".tar")
    with cache.locked("image-base"):
        if not path.exists():
            tool = cache.root() / "packages/mmdebstrap"
            with apt.sources() as source:
                source.unpack(["mmdebstrap"], tool)
            path.parent.mkdir(exist_ok=True)
            draft = path.with_suffix(".new.tar")
            output_of(
                *("unshare", "--mount", "sh", "-ec", IN_MEMORY, "sh", tool / "usr/bin/mmdebstrap"),
                *("--mode=root", "--variant=apt", f"--keyring={apt.KEYRING}"),
                f"--include={','.join((*PACKAGES, *LAB_PACKAGES))}",
                "--dpkgopt=force-unsafe-io",
                SUITE,
                draft,
                f"deb {apt.debian_mirror()} {SUITE} main",
            )
            draft.replace(path)
    return path


def wheelhouse(checkout: Path, machine: str = platform.machine()) -> Path:
    """The wheels that the checkout needs to be built and run, for the base's Python."""
    project = tomllib.loads((checkout / "pyproject.toml").read_text())
    wanted = [*project["project"]["dependencies"], *project["build-system"]["requires"]]
    return _with_pip(checkout, machine, wanted, "wheels", ("download", "--dest"))


def packages(checkout: Path, wanted: list[str]) -> Path:
    """A folder for the PYTHONPATH of the base's Python."""
    return _with_pip(checkout, platform.machine(), wanted, "packages", ("install", "--target"))


def _with_pip(
    checkout: Path, machine: str, wanted: list[str], kind: str, how: tuple[str, str]
) -> Path:
    constraints = checkout / "constraints.txt"
    path = _cached(kind, PYTHON, machine, wanted, constraints.read_text())
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, GLIBC_MINOR + 1))]
    with cache.locked("image-wheels"):
        if not path.exists():
            draft = path.with_suffix(".new")
            shutil.rmtree(draft, ignore_errors=True)
            output_of(
                *(sys.executable, "-m", "pip", *how, draft, "--quiet", "--only-binary=:all:"),
                *(f"--platform={tag}_{machine}" for tag in tags),
                *(f"--python-version={PYTHON}", f"--constraint={constraints}"),
                *wanted,
            )
            draft.replace(path)
    return path
