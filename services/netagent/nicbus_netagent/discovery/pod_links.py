"""The node's end of a pod's own network. To move it would cut that pod off."""

import contextlib
import errno
from collections.abc import Iterator

from nicbus_netagent.kernel import links, made_links, netns
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netlink import KernelError, Netlink
from nicbus_netagent.kernel.netns import Namespace

_PAIRED_KINDS = ("veth", "netkit")
_POD_LINK = "eth0"  # Every runtime asks its CNI plugin for this name.


def serves_pod(route: Netlink, link: Link) -> bool:
    """Also true of a link that is going with its peer, as nothing then says whose it was."""
    if link.kind == "veth" and made_links.is_made(link):
        return True
    if link.kind not in _PAIRED_KINDS or not link.parent_is_elsewhere:
        return False
    try:
        peer = links.get(route, link.parent, netns_id=link.parent_netns_id)
    except KernelError as error:
        if error.errno != errno.EINVAL:  # Which is the answer for a namespace that is ending.
            return False
        peer = None
    if peer:
        # A sandbox's namespace can outlive its name, so no name is no sign that it is another's.
        return peer.name == _POD_LINK and not _is_an_operators(route, link.parent_netns_id)
    now = links.get(route, link.index)
    if now and (now.parent, now.parent_netns_id) != (link.parent, link.parent_netns_id):
        return serves_pod(route, now)  # Its peer has only moved.
    return True


def _is_an_operators(route: Netlink, netns_id: int) -> bool:
    """Whether that namespace has a name, and none that a runtime gave."""
    names = netns.names()
    sandboxes = set(filter(netns.is_sandbox_name, names))
    return netns_id in _ids(route, names - sandboxes) and netns_id not in _ids(route, sandboxes)


def _ids(route: Netlink, names: set[str]) -> Iterator[int | None]:
    for name in names:
        with contextlib.suppress(OSError), Namespace(netns.NAMED / name) as namespace:
            yield namespace.id_in(route)
