"""A bridge's ports: their VLANs and their settings."""

import socket
import struct

from pyroute2.netlink.rtnl import RTM_DELLINK, RTM_GETLINK, RTM_SETLINK

from nicbus_netagent.kernel import links, netlink
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netlink import Netlink, attribute

# linux/if_link.h and linux/if_bridge.h.
_STP_STATE, _VLAN_FILTERING, _DEFAULT_PVID = 5, 7, 39
_PROTINFO, _HAIRPIN = 12, 4
_SLAVE_DATA, _WITH_VLANS = 5, 0x2
_VLAN_INFO, _VLAN = 2, struct.Struct("=HH")  # Flags and id.
_ACCESS = 0x2 | 0x4  # PVID and untagged.


def filters_vlans(bridge: Link) -> bool:
    return bool(bridge.setting(_VLAN_FILTERING))


def runs_stp(bridge: Link) -> bool:
    return bool(bridge.setting(_STP_STATE))


def _of_port(index: int) -> bytes:
    return links.HEADER.pack(socket.AF_BRIDGE, 0, index, 0, 0)


def _vlan(vlan_id: int, flags: int) -> bytes:
    return attribute(links.IFLA_AF_SPEC, attribute(_VLAN_INFO, _VLAN.pack(flags, vlan_id)))


def default_vlan(bridge: Link) -> int:
    """The VLAN that a new port is on, or 0 for none."""
    return bridge.setting(_DEFAULT_PVID)


def port_vlans(rtnl: Netlink, index: int) -> dict[int, bool]:
    """The port's VLANs, each with whether it is the port's untagged VLAN in both directions."""
    request = _of_port(0) + attribute(links.IFLA_EXT_MASK, netlink.u32(_WITH_VLANS))
    for payload in rtnl.dump(RTM_GETLINK, request):
        if links.HEADER.unpack_from(payload)[2] == index:
            listed = netlink.attributes(payload, links.HEADER.size).get(links.IFLA_AF_SPEC, b"")
            vlans = (_VLAN.unpack(data) for key, data in netlink.walk(listed) if key == _VLAN_INFO)
            return {vlan_id: flags & _ACCESS == _ACCESS for flags, vlan_id in vlans}
    return {}


def add_access_vlan(rtnl: Netlink, index: int, vlan_id: int) -> None:
    rtnl.request(RTM_SETLINK, _of_port(index) + _vlan(vlan_id, _ACCESS))


def remove_vlan(rtnl: Netlink, index: int, vlan_id: int) -> None:
    rtnl.request(RTM_DELLINK, _of_port(index) + _vlan(vlan_id, 0))


def set_access_vlan(rtnl: Netlink, bridge: Link, index: int, vlan_id: int) -> None:
    """Put a new port on this VLAN, untagged, and on no other."""
    add_access_vlan(rtnl, index, vlan_id)
    if default_vlan(bridge) not in (0, vlan_id):
        remove_vlan(rtnl, index, default_vlan(bridge))


def has_hairpin(rtnl: Netlink, index: int) -> bool:
    info = netlink.attributes(links.get_attributes(rtnl, index).get(links.IFLA_LINKINFO, b""))
    return bool(netlink.integer(netlink.attributes(info.get(_SLAVE_DATA, b"")).get(_HAIRPIN)))


def set_hairpin(rtnl: Netlink, index: int) -> None:
    settings = attribute(_PROTINFO | netlink.NESTED, attribute(_HAIRPIN, b"\1"))
    rtnl.request(RTM_SETLINK, _of_port(index) + settings)
