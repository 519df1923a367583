"""Handing a PCI function to vfio-pci, for a driver in user space, and taking it back."""

import errno
import re
from pathlib import Path

from nicbus.bus.claim_messages import DeviceNode
from nicbus_netagent.kernel.netlink import KernelError
from nicbus_netagent.kernel.sysfs import link_names, read

DRIVER = "vfio-pci"

_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
_BRIDGE_CLASS = "0x06"
_NO_IOMMU, _NO_IOMMU_SWITCH = "vfio-noiommu", "module/vfio/parameters/enable_unsafe_noiommu_mode"


def driver_of(sysfs_root: str | Path, pci_address: str) -> str:
    """Empty where none is bound."""
    link = _function(sysfs_root, pci_address) / "driver"
    return link.readlink().name if link.is_symlink() else ""


def check(sysfs_root: str | Path, pci_address: str, *, allow_no_iommu: bool) -> None:
    """Raise KernelError where the function can't be given to a pod through vfio."""
    function = _function(sysfs_root, pci_address)
    _check_loaded(sysfs_root, DRIVER)
    if len(names := link_names(sysfs_root, pci_address)) > 1:
        message = f"{pci_address} has the links {', '.join(names)}, and binding would destroy all"
        raise KernelError(errno.EBUSY, message)
    # With no IOMMU, vfio makes up a group at the bind.
    if (function / "iommu_group").exists() and read(function / "iommu_group/name") != _NO_IOMMU:
        _check_alone_in_group(function)
    elif not allow_no_iommu:
        raise KernelError(
            errno.ENODEV,
            f"{pci_address} is behind no IOMMU: turn the IOMMU on in the firmware and the kernel "
            "(intel_iommu=on), or in a virtual machine that has none set --vfio-no-iommu",
        )
    elif read(switch := Path(sysfs_root, _NO_IOMMU_SWITCH)) != "Y":
        message = f"{pci_address} is behind no IOMMU, and the kernel's no-IOMMU mode is off"
        raise KernelError(errno.ENODEV, f"{message}: write 1 to {switch}")


def bind(sysfs_root: str | Path, pci_address: str) -> None:
    """Its link, if it has one, is destroyed. After a failure the caller restores the driver."""
    function = _function(sysfs_root, pci_address)
    if driver_of(sysfs_root, pci_address) != DRIVER:
        _check_loaded(sysfs_root, DRIVER)
        _write(function / "driver_override", DRIVER)
        _rebind(sysfs_root, pci_address, DRIVER)


def restore_driver(sysfs_root: str | Path, pci_address: str, driver: str) -> None:
    """Blocks for as long as a process has the function open through vfio."""
    override = _function(sysfs_root, pci_address) / "driver_override"
    # A function that was on vfio-pci from the start needs its override.
    if driver != DRIVER and override.read_text().strip() == DRIVER:
        _write(override, "\n")
    if driver_of(sysfs_root, pci_address) == driver:
        return
    if driver == DRIVER:
        bind(sysfs_root, pci_address)
        return
    if driver:
        _check_loaded(sysfs_root, driver)
    _rebind(sysfs_root, pci_address, driver)


def nodes(sysfs_root: str | Path, pci_address: str) -> tuple[DeviceNode, ...]:
    """The container and group nodes of a bound function, and iommufd's where the kernel has it."""
    function, classes = _function(sysfs_root, pci_address), Path(sysfs_root, "class")
    number = _group(function).name
    groups = [name for name in (number, f"noiommu-{number}") if (classes / "vfio" / name).exists()]
    folders = {f"/dev/vfio/{name}": classes / "vfio" / name for name in groups}
    if folders:
        folders = {"/dev/vfio/vfio": classes / "misc/vfio", **folders}
    if (classes / "misc/iommu").exists():
        for numbers in function.glob("vfio-dev/*/dev"):
            folders[f"/dev/vfio/devices/{numbers.parent.name}"] = numbers.parent
            folders["/dev/iommu"] = classes / "misc/iommu"
    if not folders:
        raise KernelError(errno.ENODEV, f"{pci_address} has no vfio device: it is not on {DRIVER}")
    return tuple(_node(path, folder) for path, folder in folders.items())


def _node(path: str, folder: Path) -> DeviceNode:
    major, minor = (folder / "dev").read_text().split(":")
    return DeviceNode(path=path, major=int(major), minor=int(minor))


def _function(sysfs_root: str | Path, pci_address: str) -> Path:
    path = Path(sysfs_root, "bus/pci/devices", pci_address)
    if not _ADDRESS.fullmatch(pci_address) or not path.exists():
        raise KernelError(errno.ENODEV, f"there is no PCI function {pci_address}")
    return path


def _group(function: Path) -> Path:
    return (function / "iommu_group").resolve()


def _check_alone_in_group(function: Path) -> None:
    """Whoever opens a group can reach every function in it."""
    others = sorted(
        member.name
        for member in (_group(function) / "devices").iterdir()
        if member.name != function.name
        and not (member / "class").read_text().startswith(_BRIDGE_CLASS)
    )
    if others:
        message = f"{function.name} shares its IOMMU group with {', '.join(others[:4])}"
        raise KernelError(errno.EBUSY, f"{message}, so it can't be given to a pod alone")


def _check_loaded(sysfs_root: str | Path, driver: str) -> None:
    if not Path(sysfs_root, "bus/pci/drivers", driver).is_dir():
        message = f"the {driver} driver is not loaded: run `modprobe {driver}` on the node"
        raise KernelError(errno.ENOENT, message)


def _rebind(sysfs_root: str | Path, pci_address: str, driver: str) -> None:
    drivers = Path(sysfs_root, "bus/pci/drivers")
    if bound := driver_of(sysfs_root, pci_address):
        _write(drivers / bound / "unbind", pci_address)
    if driver:
        _write(drivers / driver / "bind", pci_address)


def _write(path: Path, value: str) -> None:
    try:
        path.write_text(value)
    except OSError as error:
        message = f"can't write {value.strip()!r} to {path}: {error.strerror}"
        raise KernelError(error.errno, message) from None
