"""A sysfs tree for hardware that the lab does not have. Real links stand in for its own."""

import os
import shutil
from pathlib import Path

PORT_STATES = {"down": "1: DOWN", "init": "2: INIT", "active": "4: ACTIVE"}


class Sysfs:
    def __init__(self, root: Path):
        self.root = root

    def write(self, folder, **files):
        (self.root / folder).mkdir(parents=True, exist_ok=True)
        for name, value in files.items():
            (self.root / folder / name).write_text(f"{value}\n")

    def point(self, link, target):
        link = self.root / link
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(os.path.relpath(self.root / target, link.parent))

    def folder(self, address):
        return (self.root / "bus/pci/devices" / address).resolve()

    def add_function(self, address, *, driver="mlx5_core", pci_class=0x020000, numa=-1, **files):
        folder = f"devices/pci{address[:7]}/{address[:7]}:1f.7/{address}"
        ids = {"vendor": "0x15b3", "device": "0x101b", "subsystem_device": "0x0007"}
        self.write(folder, **{"class": f"{pci_class:#08x}", "numa_node": numa} | ids | files)
        self.point(f"bus/pci/devices/{address}", folder)
        if driver:
            self.bind(address, driver)

    def bind(self, address, driver):
        self.point(self.folder(address) / "driver", f"bus/pci/drivers/{driver}")

    def add_vf(self, pf, index, address, **options):
        self.add_function(address, **options)
        self.point(self.folder(address) / "physfn", self.folder(pf))
        self.point(self.folder(pf) / f"virtfn{index}", self.folder(address))
        self.write(self.folder(pf), sriov_totalvfs=8, sriov_numvfs=index + 1)

    def add_link(self, address, name, *, below=".", **files):
        device = self.folder(address) / below
        self.write(device / "net" / name, **files)
        self.point(device / "net" / name / "device", device)
        self.point(f"class/net/{name}", device / "net" / name)

    def remove_link(self, name):
        shutil.rmtree((self.root / "class/net" / name).resolve())
        (self.root / "class/net" / name).unlink()

    def add_rdma(self, address, name, *, layer="InfiniBand", links=("",)):
        """One port for each of `links`, which are those that its GIDs name."""
        folder = self.folder(address) / "infiniband" / name
        for port, link in enumerate(links, start=1):
            self.write(folder / f"ports/{port}", link_layer=layer, state=PORT_STATES["active"])
            self.write(folder / f"ports/{port}/gid_attrs/ndevs", **{"0": link})
        self.point(f"class/infiniband/{name}", folder)

    def set_port(self, name, state, port=1):
        self.write(f"class/infiniband/{name}/ports/{port}", state=PORT_STATES[state])

    def add_numa_node(self, node, *, socket, distances):
        self.write(f"devices/system/node/node{node}", cpulist=f"{node}-{node}", distance=distances)
        self.write(f"devices/system/cpu/cpu{node}/topology", physical_package_id=socket)
