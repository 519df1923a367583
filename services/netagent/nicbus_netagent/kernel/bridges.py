"""A bridge's ports: their VLANs and their settings."""

import socket
import struct

from pyroute2.netlink.rtnl import RTM_DELLINK, RTM_SETLINK

from nicbus_netagent.kernel import links, netlink
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netlink import Netlink, attribute

# linux/if_link.h and linux/if_bridge.h.
_STP_STATE, _VLAN_FILTERING, _DEFAULT_PVID = 5, 7, 39
_PROTINFO, _HAIRPIN = 12, 4
_VLAN_INFO, _PVID, _UNTAGGED = 2, 0x2, 0x4


def filters_vlans(bridge: Link) -> bool:
    return bool(bridge.setting(_VLAN_FILTERING))


def runs_stp(bridge: Link) -> bool:
    return bool(bridge.setting(_STP_STATE))


def _of_port(index: int) -> bytes:
    return links.HEADER.pack(socket.AF_BRIDGE, 0, index, 0, 0)


def _vlan(vlan_id: int, flags: int) -> bytes:
    return attribute(links.IFLA_AF_SPEC, attribute(_VLAN_INFO, struct.pack("=HH", flags, vlan_id)))


def set_access_vlan(rtnl: Netlink, bridge: Link, index: int, vlan_id: int) -> None:
    """Put the port on this VLAN, untagged, and on no other."""
    rtnl.request(RTM_SETLINK, _of_port(index) + _vlan(vlan_id, _PVID | _UNTAGGED))
    if (usual := bridge.setting(_DEFAULT_PVID)) not in (0, vlan_id):
        rtnl.request(RTM_DELLINK, _of_port(index) + _vlan(usual, 0))


def set_hairpin(rtnl: Netlink, index: int) -> None:
    settings = attribute(_PROTINFO | netlink.NESTED, attribute(_HAIRPIN, b"\1"))
    rtnl.request(RTM_SETLINK, _of_port(index) + settings)
