"""The attributes of a link and of a function. docs/reference/attributes.md is their reference."""

import ipaddress

from nicbus.base.attributes import Attribute
from nicbus_netagent.discovery.pci import Function
from nicbus_netagent.discovery.table import LinkFacts

TYPE = "dra.net/type"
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


def of_driver(driver: str, firmware: str, speed_mbps: int) -> dict[str, Attribute]:
    attributes: dict[str, Attribute] = {"driver": driver, "firmware": firmware, "speed": speed_mbps}
    return {f"dra.net/{name}": value for name, value in attributes.items() if value}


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
