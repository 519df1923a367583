"""The guest's hardware: software emulation, two NUMA nodes, an IOMMU and two igb NICs."""

from pathlib import Path

from nicbus_lab import apt
from nicbus_lab.guest_image import Image

# In the private /run of the machine that QEMU runs on.
AGENT_SOCKET = "/run/agent.sock"
KERNEL_ARGS = (
    "console=ttyS0 quiet panic=-1 intel_iommu=on mitigations=off"
    # On a busy host the kernel's check of its timer fails, and it panics.
    " no_timer_check"
    # With high-resolution timers Linux 7.3 switches tasks every 0.7 ms. On a slow host an emulated
    # switch takes much of that, and a busy guest does little else.
    " highres=off"
    # It samples the use of memory all the time.
    " damon_stat.enabled=0"
)
PF_ADDRESSES = ("0000:41:00.0", "0000:81:00.0")


def environment(image: Image) -> dict[str, str]:
    libraries = apt.library_path(image.packages)
    return {"LD_LIBRARY_PATH": libraries, "QEMU_MODULE_DIR": f"{libraries}/qemu"}


def command(image: Image, shared: Path) -> list[str | Path]:
    return [
        image.packages / "usr/bin/qemu-system-x86_64",
        *("-L", image.packages / "usr/share/qemu", "-L", image.packages / "usr/share/seabios"),
        *("-nodefaults", "-no-user-config", "-display", "none", "-no-reboot"),
        *("-M", "q35", "-accel", "tcg", "-cpu", "max", "-smp", "1", "-m", "2G"),
        *("-device", "intel-iommu,intremap=on", "-device", "virtio-serial-pci"),
        *("-chardev", f"socket,id=agent,path={AGENT_SOCKET},server=on,wait=on"),
        *("-device", "virtserialport,chardev=agent"),
        *_share("host", Path("/")),
        *_share("packages", image.packages),
        *_share("kernel", image.kernel),
        *_share("shared", shared, readonly="off"),
        *_numa_node_with_nic(1),
        *_numa_node_with_nic(0),
        *("-chardev", "file,id=console,path=/dev/stdout,append=on", "-serial", "chardev:console"),
        *("-kernel", image.kernel / "bzImage", "-initrd", image.initrd, "-append", KERNEL_ARGS),
    ]


def _share(tag: str, path: Path, readonly: str = "on") -> list[str]:
    where = f"mount_tag={tag},path={str(path).replace(',', ',,')}"
    return ["-virtfs", f"local,{where},security_model=none,multidevs=remap,readonly={readonly}"]


def _numa_node_with_nic(n: int) -> list[str]:
    """Each NIC has its own PCIe root. They are joined by a hub that leads nowhere else."""
    return [
        *("-object", f"memory-backend-ram,id=m{n},size=1G"),
        *("-numa", f"node,nodeid={n},memdev=m{n}"),
        *("-device", f"pxb-pcie,id=pxb{n},bus=pcie.0,bus_nr={64 + 64 * n},numa_node={n}"),
        *("-device", f"pcie-root-port,id=rp{n},bus=pxb{n},chassis={n + 1}"),
        *("-netdev", f"hubport,id=n{n},hubid=0"),
        *("-device", f"igb,bus=rp{n},netdev=n{n},mac=52:54:00:00:00:1{n}"),
    ]
