"""The host's RDMA devices, by the links that they name. That is a software device's only tie."""

from collections.abc import Iterator
from pathlib import Path

from nicbus_netagent.discovery.hardware import Hardware
from nicbus_netagent.kernel import rdma, version
from nicbus_netagent.kernel.links import ARPHRD_INFINIBAND, Link
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.kernel.sysfs import entries, read

_DEFAULT_GIDS = 4  # The first entries of a port's table belong to its own link, or to its bond.
_IMMOVABLE_DRIVERS = ("efa",)  # They lack disassociate_ucontext, which a move needs.


class RdmaDevices:
    def __init__(self, ns: Namespace, sysfs_root: Path) -> None:
        self._ns, self._folder = ns, f"{sysfs_root}/class/infiniband"
        self._links: dict[str, dict[str, int]] = {}  # Each device's ports, by their links' names.
        self._guids: dict[str, str] = {}
        self._by_link: dict[str, tuple[str, int]] = {}
        self._by_guid: dict[str, str] = {}
        self.exclusive = False

    def names(self) -> list[str]:
        """The devices that are there now, or were at the last scan."""
        return [*entries(self._folder), *self._links]

    def scan(self, stale: set[str]) -> set[str]:
        """Read these and any new devices. Returns the names of the links whose answer is new."""
        names = entries(self._folder)
        stale = (stale & set(names)) | (names - self._links.keys())
        linkless: set[str] = set()
        if stale:  # Asking a kernel that has no RDMA device would make it load the RDMA modules.
            self.exclusive, linkless = rdma.is_exclusive(), rdma.without_link(self._ns, stale)
        for name in stale:
            self._links[name] = {} if name in linkless else dict(self._named_links(name))
            self._guids[name] = read(f"{self._folder}/{name}/node_guid").replace(":", "")
        self._links = {name: self._links[name] for name in names}
        self._guids = {name: self._guids[name] for name in names}
        self._by_guid = {guid: name for name, guid in self._guids.items()}
        before, self._by_link = self._by_link, {}
        for name, ports in self._links.items():
            for if_name, port in ports.items():
                self._by_link.setdefault(if_name, (name, port))
        return {if_name for if_name, _ in before.items() ^ self._by_link.items()}

    def _named_links(self, name: str) -> Iterator[tuple[str, int]]:
        path = f"{self._folder}/{name}"
        if parent := read(f"{path}/parent"):
            yield parent, 1
            return
        for port in self._ports(name):
            for entry in range(_DEFAULT_GIDS):
                if if_name := read(f"{path}/ports/{port}/gid_attrs/ndevs/{entry}"):
                    yield if_name, port

    def of_link(self, link: Link, hardware: Hardware) -> tuple[str, int]:
        """The device and its port, or an empty name."""
        named = self._by_link.get(link.name, ("", 0))
        if hardware.rdma_devices:
            own = named[0] in hardware.rdma_devices
            return named if own else (hardware.rdma_devices[0], hardware.rdma_port)
        if link.type == ARPHRD_INFINIBAND and link.mac:
            return self._by_guid.get(link.mac.replace(":", "")[-16:], ""), 0
        return ("", 0) if hardware.representor else named

    def is_movable(self, name: str, driver: str) -> bool:
        if read(f"{self._folder}/{name}/parent"):
            return version.MAY_MOVE_SOFT_RDMA
        return driver not in _IMMOVABLE_DRIVERS

    def firmware_and_speed(self, name: str) -> tuple[str, int]:
        """The speed is its fastest port's, in Mbit/s. A rate reads as `200 Gb/sec (4X HDR)`."""
        rates = (read(f"{self._folder}/{name}/ports/{n}/rate") for n in self._ports(name))
        speeds = [float(rate.partition(" ")[0] or 0) for rate in rates]
        return read(f"{self._folder}/{name}/fw_ver"), round(max(speeds, default=0) * 1000)

    def is_ethernet(self, name: str) -> bool:
        layers = (read(f"{self._folder}/{name}/ports/{n}/link_layer") for n in self._ports(name))
        return set(layers) == {"Ethernet"}

    def port_fault(self, name: str, port: int = 0) -> str:
        ports = self._ports(name)
        states = {}
        for number in [port] if port in ports else ports:
            state = read(f"{self._folder}/{name}/ports/{number}/state").partition(":")[0]
            if state.isdecimal():
                states[number] = int(state)
        return rdma.describe_ports(name, states) if states else ""

    def _ports(self, name: str) -> list[int]:
        return [int(port) for port in entries(f"{self._folder}/{name}/ports")]
