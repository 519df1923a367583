"""The counters of links and of RDMA ports. All calls block."""

import struct
from collections.abc import Collection
from pathlib import Path

from nicbus_netagent.kernel import netlink
from nicbus_netagent.kernel.netlink import Netlink
from nicbus_netagent.kernel.sysfs import entries, read

_GET_STATS, _LINK_64 = 94, 1
_HEADER = struct.Struct("=BxxxII")
# The first fields of rtnl_link_stats64.
OF_LINKS = tuple(
    f"{way}_{what}"
    for what in ("packets", "bytes", "errors", "drops")
    for way in ("receive", "transmit")
)
_FIELDS = struct.Struct(f"={len(OF_LINKS)}Q")


def of_links(rtnl: Netlink) -> dict[int, tuple[int, ...]]:
    """Every link's counters in the order of OF_LINKS, by the link's index."""
    by_index = {}
    for payload in rtnl.dump(_GET_STATS, _HEADER.pack(0, 0, 1 << _LINK_64 - 1)):
        if values := netlink.attributes(payload, _HEADER.size).get(_LINK_64):
            by_index[_HEADER.unpack_from(payload)[1]] = _FIELDS.unpack_from(values)
    return by_index


def of_rdma_ports(sysfs: Path, device: str, names: Collection[str]) -> dict[tuple[str, str], int]:
    """Those of these counters that the driver has, by port and name."""
    counters, ports = {}, f"{sysfs}/class/infiniband/{device}/ports"
    for port in entries(ports):
        for folder in (f"{ports}/{port}/counters", f"{ports}/{port}/hw_counters"):
            for name in (name for name in entries(folder) if name in names):
                if (text := read(f"{folder}/{name}")).isdecimal():
                    counters[port, name] = int(text)
    return counters
