"""The node's links on which links in other namespaces are built, such as a CNI plugin's macvlans.

The kernel shows such a child only in its own namespace. Each prepare and attach asks for them, so
a namespace that had none is read again only once an event says that it may have one.
"""

import contextlib
import errno
import re
from collections.abc import Iterator

from pyroute2.netlink.rtnl import RTM_GETLINK, RTMGRP_LINK

from nicbus_netagent.kernel import links, netns
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netlink import KernelError, Netlink, attribute, u32
from nicbus_netagent.kernel.netns import Namespace

_CHILD_KINDS = ("macvlan", "macvtap", "ipvlan", "ipvtap", "vlan", "macsec", "ipoib")
_NAMES_A_CHILD_KIND = re.compile("|".join(_CHILD_KINDS).encode())
_WITHOUT_STATISTICS = bytes(links.HEADER.size) + attribute(links.IFLA_EXT_MASK, u32(1 << 3))
_ROOM_BYTES = 2**19
_MOST_EVENTS = 512  # A workload can make events faster than they are read.


class ForeignChildren:
    def __init__(self, host: Namespace) -> None:
        self._host = host
        self._events: Netlink | None = None  # Read only at a look, so it wakes nobody.
        self._ids_to_read: set[int] = set()  # Of the namespaces that are new, or may have a child.
        self._numbered_sandboxes: set[str] = set()  # By name.

    def forget(self) -> None:
        """Stop listening. The next `read` then reads every namespace."""
        if self._events:
            self._events.close()
        self._events, self._numbered_sandboxes = None, set()

    def read(self) -> dict[int, str]:
        """Why each parent is in use, by its index. Raises KernelError."""
        self._catch_up()
        children = [*self._in_numbered_namespaces(), *self._in_named_namespaces()]
        return {
            child.parent: f"a link of type {child.kind} in another network namespace is built on it"
            for child in sorted(children, key=lambda child: child.kind)
        }

    def _catch_up(self) -> None:
        if self._events and (new_ids := _new_ids(self._events)) is not None:
            self._ids_to_read |= new_ids
            return
        self.forget()
        with contextlib.ExitStack() as on_failure:
            events = on_failure.enter_context(
                self._host.netlink(groups=RTMGRP_LINK | netns.ID_GROUP)
            )
            events.make_room(_ROOM_BYTES)
            events.hear_numbered_namespaces()
            self._ids_to_read, self._events = set(netns.ids_in(self._host.route)), events
            on_failure.pop_all()

    def _in_numbered_namespaces(self) -> list[Link]:
        """A namespace has a number once a link has led to it, whether or not any path does."""
        host, candidates = self._host, list[Link]()
        for netns_id in self._ids_to_read - {host.id_in(host.route)}:
            try:
                children = _children(
                    host.route, attribute(links.IFLA_TARGET_NETNSID, u32(netns_id))
                )
            except KernelError as error:
                if error.errno != errno.EINVAL:  # Which is the answer for one that has ended.
                    continue
                children = []
            # One with a child stays, as it has no event when that child's parent comes to the node.
            if not children:
                self._ids_to_read.remove(netns_id)
            candidates += children
        # The answers name a parent's namespace by the host's numbers, which then include its own.
        own_id = host.id_in(host.route)
        return _built_on(own_id, candidates)

    def _in_named_namespaces(self) -> Iterator[Link]:
        """Those that have no number. A runtime never gives a sandbox's name to another."""
        host, names = self._host, netns.names()
        self._numbered_sandboxes &= names
        for name in names - self._numbered_sandboxes:
            with contextlib.suppress(OSError), Namespace(netns.NAMED / name) as other:
                if other.id_in(host.route) is None and other.inode != host.inode:
                    candidates = _children(other.route)
                    yield from _built_on(host.id_in(other.route), candidates)
                elif netns.is_sandbox_name(name):
                    self._numbered_sandboxes.add(name)


def _new_ids(listener: Netlink) -> set[int] | None:
    """The numbers given out since the last call. None if any namespace may have a new child."""
    try:
        events = listener.events(_MOST_EVENTS)
    except OSError:  # Some were lost.
        return None
    if len(events) >= _MOST_EVENTS or any(_NAMES_A_CHILD_KIND.search(body) for _, body in events):
        return None
    return {netns.id_of(body) for kind, body in events if kind == netns.NEW_ID}


def _built_on(netns_id: int | None, children: list[Link]) -> list[Link]:
    """Those whose parent is in the namespace of this number."""
    return [
        link for link in children if link.parent_is_elsewhere and link.parent_netns_id == netns_id
    ]


def _children(route: Netlink, which_namespace: bytes = b"") -> list[Link]:
    answers = route.dump(RTM_GETLINK, _WITHOUT_STATISTICS + which_namespace)
    likely = map(links.parse, filter(_NAMES_A_CHILD_KIND.search, answers))
    return [link for link in likely if link.kind in _CHILD_KINDS]
