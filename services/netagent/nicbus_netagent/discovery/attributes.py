"""The attributes of a link and of a function. docs/reference/attributes.md is their reference."""

import ipaddress

from nicbus.base.attributes import Attribute
from nicbus_netagent.discovery.pci import Function
from nicbus_netagent.discovery.table import LinkFacts

#: @topic Attributes
#: Each node publishes its devices in ResourceSlices of the driver `dra.net`, in one pool that is
#: named after the node. A selector reads the attribute `dra.net/mtu` as
#: `device.attributes["dra.net"].mtu`. Reading an absent attribute is an error, so guard it:
#:
#: ```
#: device.attributes["dra.net"].?pfName.orValue("") == "ens1f0"
#: ```
#:
#: A claimed device stays published with the values that it had on the node. Only its switch's
#: attributes still change.

TYPE = "dra.net/type"
#: @attribute dra.net/defaultRoute (bool): True for the link that has the node's first default
#: route, IPv4 before IPv6, or was the last to have one. It is absent from the others.
DEFAULT_ROUTE = "dra.net/defaultRoute"
_MAX_TEXT_BYTES = 64  # Of an attribute.
# These follow a moment after a link is set up.
SETTLING = ("dra.net/state", "dra.net/ipv4", "dra.net/ipv6", "dra.net/speed")

# Selectors written for DraNet expect these spellings.
_STATES = ("unknown", "not-present", "down", "lower-layer-down", "testing", "dormant", "up")
_TYPES = {"": "device", "tun": "tuntap"}
_ENCAPSULATIONS = {
    0: "generic",
    1: "ether",
    32: "infiniband",
    256: "slip",
    512: "ppp",
    768: "ipip",
    769: "tunnel6",
    772: "loopback",
    776: "sit",
    778: "gre",
    801: "ieee802.11",
    803: "ieee802.11/radiotap",
    804: "ieee802.15.4",
    65534: "none",
    65535: "void",
}


#: @topic Of any device
#: A link's RDMA device is its function's, or else one that names the link or has its IPoIB GUID. A
#: VLAN, macvlan, ipvlan or IPoIB partition has its parent's in RDMA's shared mode, and none in
#: exclusive mode. A device with `rdmaDevice` and no `ifName` is *IB-only*, as an EFA is.
#: @attribute dra.net/driver: The driver, as `ethtool -i` shows it. It is absent if the device names
#: none.
#: @attribute dra.net/firmware: The firmware's version, likewise.
#: @attribute dra.net/speed: The speed in Mbit/s. Without carrier it is the last one seen. It is
#: absent if none was seen.
def of_driver(driver: str, firmware: str, speed_mbps: int) -> dict[str, Attribute]:
    attributes: dict[str, Attribute] = {"driver": driver, "firmware": firmware, "speed": speed_mbps}
    return {f"dra.net/{name}": value for name, value in attributes.items() if value}


#: @topic Of a link
#: These are all absent from a device that has no link, such as an IB-only or vfio-bound function.
#: @attribute dra.net/ifName: The link's name on the node.
#: @attribute dra.net/mac: Its MAC, in lower case with colons. It is empty if the link has none.
#: @attribute dra.net/mtu: Its MTU.
#: @attribute dra.net/encapsulation: Such as `ether`, `infiniband`, `none`, `ipip`, `sit` or `gre`.
#: @attribute dra.net/alias: Its alias, or empty.
#: @attribute dra.net/state: `up`, `down`, `unknown`, `lower-layer-down`, `dormant`, `testing` or
#: `not-present`.
#: @attribute dra.net/type: Its kind, such as `vlan`, `bond` or `ipoib`. Hardware is `device`, and
#: tun and tap are `tuntap`.
#: @attribute dra.net/ebpf: It has a tc `bpf` filter or a TCX program. XDP does not count.
#: @attribute dra.net/sriov: Its function can have VFs.
#: @attribute dra.net/virtual: No hardware is behind it.
#: @attribute dra.net/ipv4: Its IPv4 addresses with their lengths, sorted and joined by commas.
#: Loopback, link-local and multicast addresses are left out. It is absent if none is left.
#: @attribute dra.net/ipv6: Its IPv6 addresses, likewise.
#: @attribute dra.net/altNames: Its alternative names, the shortest first and joined by commas. It
#: is absent if there are none.
#: @attribute dra.net/tcFilterNames: The names of its tc `bpf` filters, sorted and joined by commas.
#: It is absent if there are none.
#: @attribute dra.net/tcxProgramNames: The names of its TCX programs, likewise.
#: @attribute dra.net/sfNumber: A subfunction's `sfnum`, and otherwise absent. A subfunction has its
#: PF's PCI attributes.
#: @attribute dra.net/sriovVfs: How many VFs it has. It is absent unless `sriov` is true.
#: @attribute dra.net/isSriovVf: True for a VF, and otherwise absent.
def of_link(facts: LinkFacts, function: Function | None) -> dict[str, Attribute]:
    link = facts.link
    if facts.hardware.sf_number is not None:
        function = None  # It is the PF's.
    attributes: dict[str, Attribute] = {
        "dra.net/ifName": link.name,
        "dra.net/mac": link.mac if link.mac.strip("0:") else "",
        "dra.net/mtu": link.mtu,
        "dra.net/encapsulation": _ENCAPSULATIONS.get(link.type) or f"unknown{link.type}",
        "dra.net/alias": link.alias,
        "dra.net/state": _STATES[link.operstate if link.operstate < len(_STATES) else 0],
        TYPE: _TYPES.get(link.kind, link.kind),
        "dra.net/ebpf": bool(facts.tc_filters or facts.tcx_programs),
        "dra.net/sriov": bool(function and function.total_vfs),
        "dra.net/virtual": facts.hardware.virtual,
    }
    addresses = [address for address in facts.addresses if _is_global(address)]
    lists = {
        "dra.net/ipv4": [address for address in addresses if ":" not in address],
        "dra.net/ipv6": [address for address in addresses if ":" in address],
        "dra.net/altNames": sorted(filter(_can_be_listed, link.alt_names), key=_shortest_first),
        "dra.net/tcFilterNames": [name for name in facts.tc_filters if name],
        "dra.net/tcxProgramNames": [name for name in facts.tcx_programs if name],
    }
    attributes |= {name: ",".join(items) for name, items in lists.items() if items}
    attributes |= of_driver(facts.driver, facts.firmware, facts.speed_mbps)
    if facts.hardware.sf_number is not None:
        attributes["dra.net/sfNumber"] = facts.hardware.sf_number
    if function and function.total_vfs:
        attributes["dra.net/sriovVfs"] = function.vfs
    if function and function.pf_address:
        attributes["dra.net/isSriovVf"] = True
    return attributes


#: @topic Of a PCI function
#: A synthetic link with a VF behind it, such as netvsc on Azure, has that VF's attributes.
#: @attribute dra.net/pciAddress: Such as `0000:8a:00.0`.
#: @attribute resource.kubernetes.io/pciBusID: The same, under Kubernetes' own name.
#: @attribute dra.net/pciVendor: The vendor's name from `pci.ids`, or `unknown`.
#: @attribute dra.net/pciDevice: The product's name, likewise.
#: @attribute dra.net/pciId: The vendor's and the device's ids, such as `15b3:101b`.
#: @attribute dra.net/pciSubsystem: The subsystem's device id, such as `0240`.
#: @attribute dra.net/numaNode: Its NUMA node. It is absent if the firmware gives none.
#: @attribute resource.kubernetes.io/numaNode: The same. With the gate `DRAListTypeAttributes` it is
#: a list: its own node, and then the nearest others on its socket.
#: @attribute resource.kubernetes.io/pcieRoot: Such as `pci0000:80`. Match it with a GPU's to align
#: the two. It is absent where the root bus is not directly under `/sys/devices`, as on Hyper-V.
#: @attribute dra.net/pfName: A VF's PF, by the name of its link. It is absent if the PF has no link
#: on the node.
#: @attribute dra.net/pfPciAddress: A VF's PF, by its address.
#: @attribute dra.net/vfIndex: A VF's number: the N of `ip link set PF vf N`.
def of_function(function: Function, *, numa_as_list: bool) -> dict[str, Attribute]:
    attributes: dict[str, Attribute] = {
        "dra.net/pciAddress": function.address,
        "resource.kubernetes.io/pciBusID": function.address,
        "dra.net/pciVendor": function.vendor,
        "dra.net/pciDevice": function.product,
        "dra.net/pciId": function.id,
        "dra.net/pciSubsystem": function.subsystem,
    }
    if nodes := function.numa_nodes:
        attributes["dra.net/numaNode"] = nodes[0]
        attributes["resource.kubernetes.io/numaNode"] = list(nodes) if numa_as_list else nodes[0]
    if function.root:
        attributes["resource.kubernetes.io/pcieRoot"] = function.root
    if function.pf_name:
        attributes["dra.net/pfName"] = function.pf_name
    if function.pf_address:
        attributes["dra.net/pfPciAddress"] = function.pf_address
    if function.vf_index is not None:
        attributes["dra.net/vfIndex"] = function.vf_index
    return attributes


#: @attribute dra.net/rdma: It has an RDMA device.
#: @attribute dra.net/rdmaDevice: That device's name, such as `mlx5_0`. It is absent if there is
#: none.
def of_rdma(name: str) -> dict[str, Attribute]:
    return {"dra.net/rdma": True, "dra.net/rdmaDevice": name} if name else {"dra.net/rdma": False}


def _can_be_listed(name: str) -> bool:
    """A name that is cut, or split at a comma, could be taken for another link's."""
    return "," not in name and len(name.encode()) <= _MAX_TEXT_BYTES


def _shortest_first(name: str) -> tuple[int, str]:
    """A list that is too long loses its last names."""
    return len(name), name


def _is_global(address: str) -> bool:
    ip = ipaddress.ip_address(address.partition("/")[0])
    return not (ip.is_loopback or ip.is_link_local or ip.is_multicast)
