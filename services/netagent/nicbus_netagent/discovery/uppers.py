"""Links that are built on others, such as VLANs, macvlans and tunnels. When a lower link leaves,
the kernel takes them down or deletes them."""

import ipaddress
from collections.abc import Iterable
from typing import NamedTuple

from nicbus_netagent.discovery import routing
from nicbus_netagent.discovery.table import parent_of
from nicbus_netagent.kernel import netlink
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netlink import Netlink

# For each kind of tunnel, the attributes of its data that hold its local and remote addresses.
_ENDPOINTS = {
    "vxlan": ((4, 17), (2, 16)),
    "geneve": ((), (2, 7)),
    **dict.fromkeys(("gre", "gretap", "erspan", "ip6gre", "ip6gretap", "ip6erspan"), ((6,), (7,))),
    **dict.fromkeys(("ipip", "sit", "ip6tnl"), ((2,), (3,))),
    **dict.fromkeys(("vti", "vti6"), ((4,), (5,))),
    **dict.fromkeys(("wireguard", "tun", "xfrm", "ovpn"), ((), ())),
}
_OTHER_TUNNELS = ("bareudp", "gtp", "ppp", "amt", "pfcp", "ovpn-dco")
_VXLAN_LINK = 3
_PAIRED_KINDS = ("veth", "netkit")  # One end goes on working when the other moves.


class Tunnel(NamedTuple):
    """A tunnel's ends, as far as the link's own settings name them."""

    local: list[str]
    remote: list[str]
    bound_to: int


def tunnel_of(link: Link) -> Tunnel | None:
    if link.kind not in _ENDPOINTS or link.parent_is_elsewhere:
        return None
    data = netlink.attributes(link.kind_data) if any(_ENDPOINTS[link.kind]) else {}
    local, remote = (
        [text for number in numbers if (text := routing.address_text(data.get(number)))]
        for numbers in _ENDPOINTS[link.kind]
    )
    return Tunnel(local, remote, netlink.integer(data.get(_VXLAN_LINK)) * (link.kind == "vxlan"))


def is_tunnel(link: Link) -> bool:
    return link.kind in _ENDPOINTS or link.kind in _OTHER_TUNNELS


def has_address(addresses: Iterable[str]) -> bool:
    """Whether there is any address but the IPv6 link-local, which the kernel gives unasked."""
    return any(ip.version == 4 or not ip.is_link_local for ip in map(_ip, addresses))


def is_upper(link: Link) -> bool:
    has_parent = bool(parent_of(link)) and link.kind not in _PAIRED_KINDS
    return has_parent or any(tunnel_of(link) or ())


def is_used(route: Netlink, link: Link, addresses: Iterable[str]) -> bool:
    """Whether the node would lose anything with this upper link's lower ones."""
    if (tunnel := tunnel_of(link)) and tunnel.bound_to:
        return True  # The kernel would delete it.
    return link.up and (
        (bool(link.master) and link.slave_kind != "vrf")
        or has_address(addresses)
        or routing.has_routes(route, link.index)
    )


def _ip(address: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    return ipaddress.ip_address(address.partition("/")[0])
