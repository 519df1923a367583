"""QEMU, a stock Debian kernel and an initramfs for the guest, fetched once."""

import lzma
import os
import platform
import re
import shutil
import subprocess
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from nicbus_lab import apt, cache, programs
from nicbus_lab.errors import LabError
from nicbus_lab.programs import Progress

# Older kernels can't move a soft-RoCE device between namespaces.
KERNEL_SUITE = "trixie-backports"
OLDEST_KERNEL_SUITE = "bullseye"  # Linux 5.10
QEMU = ("qemu-system-x86", "qemu-system-common", "qemu-system-data", "seabios")
QEMU_MINIMUM = (9,)  # for igb with SR-IOV
TOOLS = ("kmod", "iproute2", "ibverbs-utils", "ibverbs-providers", "rdmacm-utils")
BOOT_MODULES = ("virtio_pci", "virtio_console", "9pnet_virtio", "9p", "overlay")


@dataclass(frozen=True)
class Image:
    packages: Path
    kernel: Path

    @property
    def initrd(self) -> Path:
        return self.kernel / "initrd"


def require(progress: Progress, suite: str = "") -> Image:
    """With the kernel of that Debian suite; by default NICBUS_LAB_KERNEL's, or the newest."""
    if platform.machine() != "x86_64":
        raise LabError(f"the guest needs an amd64 machine, and this is {platform.machine()}")
    suite = suite or os.environ.get("NICBUS_LAB_KERNEL", KERNEL_SUITE)
    if not re.fullmatch(r"[a-z]+(-[a-z]+)*", suite):
        raise LabError(f"NICBUS_LAB_KERNEL is {suite!r}: use a Debian suite, as {KERNEL_SUITE}")
    image = Image(cache.root() / "guest/packages", cache.root() / f"guest/kernel-{suite}")
    busybox = programs.require([programs.BUSYBOX], progress) / "busybox"
    with cache.locked("guest"):
        if not (image.packages / ".ready").exists():
            progress("fetching QEMU and the RDMA tools")
            _fetch_packages(image.packages)
        if not (image.kernel / ".ready").exists():
            progress(f"fetching the kernel of {suite}")
            _fetch_kernel(image, suite)
        init = resources.files("nicbus_lab").joinpath("guest_init.sh").read_text()
        if not image.initrd.exists() or (image.kernel / "initramfs/init").read_text() != init:
            _pack_initramfs(image, busybox, init)
    return image


def _fetch_packages(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    with apt.sources() as own:
        if programs.parse_version(own.version(QEMU[0])) >= QEMU_MINIMUM:
            own.unpack([*QEMU, *TOOLS], folder, dependencies=True)
    if not folder.exists():
        release = platform.freedesktop_os_release().get("VERSION_CODENAME", "stable")
        backports = f"{release}-backports"
        with apt.sources(release, backports, prefer=release) as newer:
            qemu = [f"{name}/{backports}" for name in QEMU]
            newer.unpack([*qemu, *TOOLS], folder, dependencies=True)
    (folder / ".ready").touch()


def _fetch_kernel(image: Image, suite: str) -> None:
    shutil.rmtree(image.kernel, ignore_errors=True)
    with apt.sources(suite) as source:

        def needs(package: str, pattern: str) -> list[str]:
            return re.findall(
                rf"Depends: (linux-(?:{pattern})-\S+)",
                source.query("depends", f"{package}/{suite}"),
            )

        kernel = needs("linux-image-amd64", "image")[0]
        packages = [kernel, *needs(kernel, "base|binary|modules")]
        source.unpack([f"{name}/{suite}" for name in packages], image.kernel)
    vmlinuz = next(path for path in image.kernel.rglob("vmlinuz*") if not path.is_symlink())
    shutil.copy(vmlinuz, image.kernel / "bzImage")
    _kmod(image, "depmod", "-b", str(image.kernel / "usr"), _version(image))
    (image.kernel / ".ready").touch()


def _version(image: Image) -> str:
    return next((image.kernel / "usr/lib/modules").iterdir()).name


def _kmod(image: Image, *argv: str) -> str:
    """kmod is whichever tool it is called as."""
    return subprocess.run(
        argv,
        executable=image.packages / "usr/bin/kmod",
        env={"LD_LIBRARY_PATH": apt.library_path(image.packages)},
        capture_output=True,
        text=True,
        check=True,
    ).stdout


def _pack_initramfs(image: Image, busybox: Path, init: str) -> None:
    image.initrd.unlink(missing_ok=True)
    folder = image.kernel / "initramfs"
    shutil.rmtree(folder, ignore_errors=True)
    for name in ("bin", "mod"):
        (folder / name).mkdir(parents=True)
    where = ("-d", str(image.kernel / "usr"), "-S", _version(image), "-C", "/dev/null")
    steps = _kmod(image, "modprobe", *where, "--show-depends", "-a", *BOOT_MODULES)
    modules = [Path(path) for path in dict.fromkeys(re.findall(r"(?m)^insmod (.*\S)", steps))]
    for module in modules:
        content = module.read_bytes()
        unpacked = lzma.decompress(content) if module.suffix == ".xz" else content
        (folder / "mod" / module.stem).write_bytes(unpacked)
    (folder / "modules").write_text("".join(f"{module.stem}\n" for module in modules))
    shutil.copy(busybox, folder / "bin")
    (folder / "init").write_text(init)
    (folder / "init").chmod(0o755)
    names = "".join(f"{path.relative_to(folder)}\n" for path in sorted(folder.rglob("*")))
    cpio = [str(busybox), "cpio", "-o", "-H", "newc"]
    packed = subprocess.run(cpio, cwd=folder, input=names.encode(), capture_output=True, check=True)
    image.initrd.write_bytes(packed.stdout)
