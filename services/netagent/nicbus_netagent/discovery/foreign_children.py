"""The node's links on which links in other namespaces are built, such as a CNI plugin's macvlans.

The kernel shows such a child only in its own namespace, and sends the node no event for it.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from nicbus_netagent.kernel import links, netns
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netlink import KernelError
from nicbus_netagent.kernel.netns import Namespace

_NAMED = Path("/run/netns")
_CHILD_KINDS = ("macvlan", "macvtap", "ipvlan", "ipvtap", "vlan", "macsec", "ipoib")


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
            candidates += filter(_is_child, links.dump(host.route, netns_id=netns_id))
    # The answers name a parent's namespace by the host's numbers, which then include its own.
    own_id = host.id_in(host.route)
    return [link for link in candidates if link.parent_netns_id == own_id]


def _in_named_namespaces(host: Namespace) -> Iterator[Link]:
    for path in _NAMED.glob("*"):
        with contextlib.suppress(OSError), Namespace(path) as other:
            if other.id_in(host.route) is None and other.inode != host.inode:
                candidates = list(filter(_is_child, links.dump(other.route)))
                host_id = host.id_in(other.route)
                yield from (link for link in candidates if link.parent_netns_id == host_id)


def _is_child(link: Link) -> bool:
    return link.kind in _CHILD_KINDS and link.parent_is_elsewhere
