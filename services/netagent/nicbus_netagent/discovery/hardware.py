"""What sysfs knows of a link and netlink does not: its function, its port and its RDMA device."""

import os
from pathlib import Path

import msgspec

from nicbus_netagent.discovery import pci
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.sysfs import entries, link_names, number, read, target


class Hardware(msgspec.Struct, frozen=True, kw_only=True):
    virtual: bool = False
    wireless: bool = False
    representor: bool = False
    pci_address: str = ""
    sf_number: int | None = None  # Of a subfunction, whose `pci_address` is its PF's.
    port: str = ""  # Sets it apart from its function's other links.
    is_first_port: bool = True  # Among those that are on the host now.
    rdma_devices: tuple[str, ...] = ()
    rdma_port: int = 0


_VIRTUAL = Hardware(virtual=True)


def read_link(sysfs_root: Path, link: Link) -> Hardware | None:
    """None where sysfs has no such link: it was renamed or moved a moment ago."""
    path = f"{sysfs_root}/class/net/{link.name}"
    place = target(path)
    if "devices/virtual/" in place:
        return _VIRTUAL
    if not place or number(f"{path}/ifindex", link.index) != link.index:
        return None
    address, port_name = pci.deepest_address(place), read(f"{path}/phys_port_name")
    representor = pci.is_representor(port_name)
    port, is_first = port_name, False
    is_subfunction = any(map(pci.SUBFUNCTION.fullmatch, place.split("/")))
    if is_subfunction:
        port = link.name
    elif address and not representor:
        port, is_first = _port(sysfs_root, address, link)
    return Hardware(
        wireless=os.path.exists(f"{path}/phy80211"),
        representor=representor,
        pci_address=address,
        sf_number=number(f"{path}/device/sfnum") if is_subfunction else None,
        port=port,
        is_first_port=is_first,
        rdma_devices=() if representor else tuple(entries(f"{path}/device/infiniband")),
        rdma_port=number(f"{path}/dev_port") + 1,
    )


def guess(link: Link) -> Hardware:
    """For a link that sysfs does not show."""
    address = link.bus_address if pci.ADDRESS.fullmatch(link.bus_address) else ""
    return Hardware(virtual=bool(link.kind) and not address, pci_address=address, port=link.name)


def _port(sysfs_root: Path, address: str, link: Link) -> tuple[str, bool]:
    """dev_port alone can't say which is first: some drivers count across a card's functions."""
    ranks = {}
    for name in link_names(sysfs_root, address) or [link.name]:
        path = f"{sysfs_root}/class/net/{name}"
        port_name = read(f"{path}/phys_port_name")
        if read(f"{path}/iflink") == read(f"{path}/ifindex") and not pci.is_representor(port_name):
            ranks[name] = (number(f"{path}/dev_port"), port_name)
    if not (own := ranks.get(link.name)):  # An IPoIB partition.
        return link.name, False
    is_first = min(ranks, key=lambda name: (ranks[name], name)) == link.name
    if list(ranks.values()).count(own) > 1:
        return link.name, is_first
    return own[1] or f"port{own[0]}", is_first


def speed_mbps(sysfs_root: Path, if_name: str) -> int:
    speed = number(f"{sysfs_root}/class/net/{if_name}/speed")
    return speed if 0 < speed < 2**31 else 0
