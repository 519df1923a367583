"""The node's end of a pod's own network. To move it would cut that pod off."""

import contextlib
import os
import re

from nicbus_netagent import made_links
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netlink import Netlink
from nicbus_netagent.kernel.netns import Namespace

_PAIRED_KINDS = ("veth", "netkit")
_POD_LINK = "eth0"  # Every runtime asks its CNI plugin for this name.
_FOLDER = "/run/netns"
_SANDBOX = re.compile(r"(cni-)?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")  # containerd, CRI-O


class PodLinks:
    def __init__(self, route: Netlink) -> None:
        self._route = route
        self._ids: dict[str, int] = {}  # The host's number for each sandbox's namespace.

    def __contains__(self, link: Link) -> bool:
        if link.kind == "veth" and made_links.is_made(link):
            return True
        if link.kind not in _PAIRED_KINDS or not link.parent_is_elsewhere:
            return False
        try:
            peer = links.get(self._route, link.parent, netns_id=link.parent_netns_id)
            return bool(peer and peer.name == _POD_LINK) and link.parent_netns_id in self._scan()
        except OSError:  # Its namespace has just gone, or the node has no sandboxes.
            return False

    def _scan(self) -> set[int]:
        names = set(os.listdir(_FOLDER))
        self._ids = {name: number for name, number in self._ids.items() if name in names}
        for name in filter(_SANDBOX.fullmatch, names - self._ids.keys()):
            with contextlib.suppress(OSError), Namespace(f"{_FOLDER}/{name}") as sandbox:
                if (number := sandbox.id_in(self._route)) is not None:
                    self._ids[name] = number
        return set(self._ids.values())
