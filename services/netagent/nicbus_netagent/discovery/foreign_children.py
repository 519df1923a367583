"""The node's links on which links in other namespaces are built, such as a CNI plugin's macvlans.

The kernel shows such a child only in its own namespace, and sends the node no event for it.
"""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from pyroute2.netlink.rtnl import RTM_GETLINK

from nicbus_netagent.kernel import links, netns
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netlink import KernelError, Netlink, attribute, u32
from nicbus_netagent.kernel.netns import Namespace

_NAMED = Path("/run/netns")
_CHILD_KINDS = ("macvlan", "macvtap", "ipvlan", "ipvtap", "vlan", "macsec", "ipoib")
_NAMES_A_CHILD_KIND = re.compile("|".join(_CHILD_KINDS).encode())
_WITHOUT_STATISTICS = bytes(links.HEADER.size) + attribute(links.IFLA_EXT_MASK, u32(1 << 3))


def read(host: Namespace) -> dict[int, str]:
    """Why each parent is in use, by its index."""
    children = [*_in_numbered_namespaces(host), *_in_named_namespaces(host)]
    return {
        child.parent: f"a link of type {child.kind} in another network namespace is built on it"
        for child in sorted(children, key=lambda child: child.kind)
    }


def _in_numbered_namespaces(host: Namespace) -> list[Link]:
    """A namespace has a number once a link has led to it, whether or not any path does."""
    candidates: list[Link] = []
    for netns_id in set(netns.ids_in(host.route)) - {host.id_in(host.route)}:
        with contextlib.suppress(KernelError):  # It has just ended.
            candidates += _children(host.route, attribute(links.IFLA_TARGET_NETNSID, u32(netns_id)))
    # The answers name a parent's namespace by the host's numbers, which then include its own.
    own_id = host.id_in(host.route)
    return [link for link in candidates if link.parent_netns_id == own_id]


def _in_named_namespaces(host: Namespace) -> Iterator[Link]:
    for path in _NAMED.glob("*"):
        with contextlib.suppress(OSError), Namespace(path) as other:
            if other.id_in(host.route) is None and other.inode != host.inode:
                candidates = _children(other.route)
                host_id = host.id_in(other.route)
                yield from (link for link in candidates if link.parent_netns_id == host_id)


def _children(route: Netlink, which_namespace: bytes = b"") -> list[Link]:
    """An attach waits for this in every pod's namespace, so only likely links are parsed."""
    answers = route.dump(RTM_GETLINK, _WITHOUT_STATISTICS + which_namespace)
    likely = map(links.parse, filter(_NAMES_A_CHILD_KIND.search, answers))
    return [link for link in likely if link.kind in _CHILD_KINDS and link.parent_is_elsewhere]
