"""PCI functions, as sysfs and pci.ids describe them."""

import functools
import gzip
import os
import re
from pathlib import Path

import msgspec

from nicbus_netagent.kernel.sysfs import entries, link_names, number, read, target

ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
SUBFUNCTION = re.compile(r"\w+\.sf\.\d+")  # Its folder in its PF's, as mlx5_core.sf.2.

_NETWORK_CLASS = 0x02
_ROOT = re.compile(r"pci[0-9a-f]{4,8}:[0-9a-f]{2}")
_DATABASES = (
    "/usr/share/misc/pci.ids",
    "/usr/share/hwdata/pci.ids",
    "/usr/share/pci.ids",
    "/usr/share/misc/pci.ids.gz",
    "/usr/share/hwdata/pci.ids.gz",
)
_UNLISTED = "unknown"


class Function(msgspec.Struct, frozen=True, kw_only=True):
    address: str
    is_network: bool  # By its class. Others are listed only for their RDMA device.
    id: str
    vendor: str
    product: str
    subsystem: str
    driver: str
    root: str
    numa_nodes: tuple[int, ...]  # Its own, then those that are as near. Empty when unknown.
    rdma_devices: tuple[str, ...]
    total_vfs: int
    vfs: int
    has_subfunctions: bool
    pf_address: str = ""
    pf_name: str = ""
    vf_index: int | None = None


def addresses(sysfs_root: Path) -> list[str]:
    return entries(sysfs_root / "bus/pci/devices")


def folder(sysfs_root: Path, address: str) -> str:
    return f"{sysfs_root}/bus/pci/devices/{address}"


def deepest_address(path: str) -> str:
    return next((part for part in reversed(path.split("/")) if ADDRESS.fullmatch(part)), "")


def read_function(sysfs_root: Path, address: str, known: Function | None) -> Function | None:
    """None if the function is gone, or is no network function and has no RDMA device."""
    path = folder(sysfs_root, address)
    is_network = number(f"{path}/class") >> 16 == _NETWORK_CLASS
    rdma_devices = tuple(entries(f"{path}/infiniband"))
    if not is_network and not rdma_devices:
        return None
    vendor_id, product_id, subsystem = (
        read(f"{path}/{name}").removeprefix("0x")
        for name in ("vendor", "device", "subsystem_device")
    )
    #: @variable PCIDB_PATH: A `pci.ids` file, which may be gzipped. By default it is looked for in
    #: `/usr/share/misc`, `/usr/share/hwdata` and `/usr/share`.
    vendor, product = _look_up(os.environ.get("PCIDB_PATH", ""), vendor_id, product_id)
    top = target(path).partition("devices/")[2].partition("/")[0]
    pf_address = os.path.basename(target(f"{path}/physfn"))
    pf_links = link_names(sysfs_root, pf_address) if pf_address else []
    vf_index = known.vf_index if known else None
    if pf_address and vf_index is None:
        vf_index = _vf_index(folder(sysfs_root, pf_address), address)
    return Function(
        address=address,
        is_network=is_network,
        id=f"{vendor_id}:{product_id}",
        vendor=vendor,
        product=product,
        subsystem=subsystem,
        driver=os.path.basename(target(f"{path}/driver")),
        root=top if _ROOT.fullmatch(top) else "",
        numa_nodes=_near_nodes(sysfs_root, number(f"{path}/numa_node", -1)),
        rdma_devices=rdma_devices,
        total_vfs=number(f"{path}/sriov_totalvfs"),
        vfs=number(f"{path}/sriov_numvfs"),
        has_subfunctions=any(map(SUBFUNCTION.fullmatch, entries(path))),
        pf_address=pf_address,
        pf_name=_pf_link(folder(sysfs_root, pf_address), pf_links),
        vf_index=vf_index,
    )


def is_representor(port_name: str) -> bool:
    """In switchdev mode, a PF has one more link for each of its VFs and subfunctions."""
    return bool(re.fullmatch(r"(c\d+)?(pf\d+((vf|sf)\d+)?|vf\d+)", port_name))


def _pf_link(path: str, names: list[str]) -> str:
    for name in names:
        if len(names) == 1 or not is_representor(read(f"{path}/net/{name}/phys_port_name")):
            return name
    return ""


def _vf_index(pf_path: str, address: str) -> int | None:
    for entry in entries(pf_path):
        if entry.startswith("virtfn") and target(f"{pf_path}/{entry}").endswith(address):
            return int(entry.removeprefix("virtfn"))
    return None


@functools.cache
def _near_nodes(sysfs_root: Path, own: int) -> tuple[int, ...]:
    if own < 0:
        return ()
    system = f"{sysfs_root}/devices/system"

    def socket_of(node: int) -> str:
        cpu = re.split("[-,]", read(f"{system}/node/node{node}/cpulist"))[0]
        return read(f"{system}/cpu/cpu{cpu}/topology/physical_package_id")

    names = (name.removeprefix("node") for name in entries(f"{system}/node"))
    nodes = sorted(int(name) for name in names if name.isdecimal())
    row = map(int, read(f"{system}/node/node{own}/distance").split())
    distances = {node: far for node, far in zip(nodes, row, strict=False) if node != own}
    nearest, socket = min(distances.values(), default=0), socket_of(own)
    near = (node for node, far in distances.items() if far == nearest)
    return (own, *(node for node in near if socket and socket_of(node) == socket))


@functools.cache
def _look_up(database: str, vendor_id: str, product_id: str) -> tuple[str, str]:
    """The vendor's and the product's names. The file is large, so only the answers are kept."""
    path = database or next(filter(os.path.exists, _DATABASES), "")
    vendor = _UNLISTED
    try:
        with (gzip.open if path.endswith(".gz") else open)(path, "rt", errors="replace") as lines:
            for line in lines:
                if vendor is _UNLISTED:
                    if line.startswith(f"{vendor_id} "):
                        vendor = line[4:].strip()
                elif line.startswith(f"\t{product_id} "):
                    return vendor, line[5:].strip()
                elif line[0] not in "\t#\n":
                    break
    except (OSError, EOFError):
        pass
    return vendor, _UNLISTED
