"""The kernel's events. They say what to read again, so their order and age do not matter."""

import errno
import select
import socket
import struct
import time
from collections.abc import Container

from pyroute2.netlink import NETLINK_KOBJECT_UEVENT, rtnl

from nicbus_netagent.discovery import pci, routing
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.netns import Namespace

_NEXTHOP_GROUP, _NEW_NEXTHOP, _DELETE_NEXTHOP = 1 << 31, 104, 105
_GROUPS = (
    rtnl.RTMGRP_LINK
    | rtnl.RTMGRP_TC
    | rtnl.RTMGRP_IPV4_IFADDR
    | rtnl.RTMGRP_IPV6_IFADDR
    | rtnl.RTMGRP_IPV4_ROUTE
    | rtnl.RTMGRP_IPV6_ROUTE
    | rtnl.RTMGRP_IPV4_RULE
    | rtnl.RTMGRP_IPV6_RULE
    | _NEXTHOP_GROUP
)
_ROUTE_KINDS = (rtnl.RTM_NEWROUTE, rtnl.RTM_DELROUTE)
_RULE_KINDS = (rtnl.RTM_NEWRULE, rtnl.RTM_DELRULE)
_LINK_KINDS = (
    *(rtnl.RTM_NEWLINK, rtnl.RTM_DELLINK, rtnl.RTM_NEWADDR, rtnl.RTM_DELADDR),
    *(rtnl.RTM_DELQDISC, rtnl.RTM_NEWTFILTER, rtnl.RTM_DELTFILTER),
)
_INDEX = struct.Struct("=4xi")  # Link, address and tc messages have it in the same place.
_ROOM_BYTES = 4 * 2**20
_UEVENT_BYTES = 8192


class Stale:
    """What must be read again. The dicts are ordered sets."""

    def __init__(self) -> None:
        self.links: dict[int, None] = {}
        self.functions: dict[str, None] = {}
        self.rdma: set[str] = set()
        self.tables: set[int] = set()  # Those whose default routes may have changed.
        self.mtus: dict[int, set[int]] = {}  # By a parent's index: each MTU that it was given.
        self.routes = self.nexthops = False
        self.deleted_nexthops: set[int] = set()
        self.everything = False  # Events were lost.


class Events:
    def __init__(self, ns: Namespace) -> None:
        self._route = ns.netlink(groups=_GROUPS)
        self._route.make_room(_ROOM_BYTES)
        with ns.entered():
            self._uevents = socket.socket(
                socket.AF_NETLINK, socket.SOCK_RAW | socket.SOCK_NONBLOCK, NETLINK_KOBJECT_UEVENT
            )
        self._uevents.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _ROOM_BYTES)
        self._uevents.bind((0, 1))
        self.fds = (self._route.fileno(), self._uevents.fileno())
        self.unused_links: set[int] = set()  # A route through one of these is news of that link.
        self.known_defaults: Container[object] = ()  # By `routing.nexthop_key`.
        # By index, as of the last event. An MTU that is lowered for a moment shows in no reading,
        # and still clamps the parent's children.
        self.parent_mtus: dict[int, int] = {}
        # By index, when an event last showed the link set down, which may show in no reading
        # either. At the index 0 is when events were last lost.
        self.set_down_at: dict[int, float] = {}
        self._poll = select.poll()
        for fd in self.fds:
            self._poll.register(fd, select.POLLIN)

    @property
    def are_waiting(self) -> bool:
        return bool(self._poll.poll(0))

    def close(self) -> None:
        self._route.close()
        self._uevents.close()

    def drain(self, stale: Stale) -> None:
        for take in (self._take_route_events, self._take_uevents):
            while True:
                try:
                    take(stale)
                    break
                except OSError as error:
                    if error.errno != errno.ENOBUFS:
                        raise
                    stale.everything, self.set_down_at[0] = True, time.monotonic()
                    stale.tables.add(routing.EVERY_TABLE)

    def _take_route_events(self, stale: Stale) -> None:
        for kind, payload in self._route.events():
            if kind in _LINK_KINDS and (index := _INDEX.unpack_from(payload)[0]) > 0:
                stale.links[index] = None
                if kind == rtnl.RTM_NEWLINK:
                    self._take_link(stale, index, payload)
                elif kind == rtnl.RTM_DELLINK:
                    self.set_down_at.pop(index, None)
            elif kind in (_NEW_NEXTHOP, _DELETE_NEXTHOP):
                stale.nexthops = True
                if kind == _DELETE_NEXTHOP:
                    stale.deleted_nexthops.add(routing.id_of_nexthop(payload))
            elif kind in _RULE_KINDS:
                stale.routes = True
            elif kind in _ROUTE_KINDS:
                self._take_route(stale, kind, payload)

    def _take_link(self, stale: Stale, index: int, payload: bytes) -> None:
        _, _, _, flags, _ = links.HEADER.unpack_from(payload)
        if not flags & links.IFF_UP:
            self.set_down_at[index] = time.monotonic()
        mtu = links.parse(payload).mtu if index in self.parent_mtus else 0
        if mtu and mtu != self.parent_mtus[index]:
            self.parent_mtus[index] = mtu
            stale.mtus.setdefault(index, set()).add(mtu)

    def _take_route(self, stale: Stale, kind: int, payload: bytes) -> None:
        stale.routes = True
        if routing.is_default(payload):
            # The kernel announces a route again for each change of its nexthop object.
            if kind == rtnl.RTM_NEWROUTE and routing.nexthop_key(payload) in self.known_defaults:
                stale.nexthops = True
            else:
                stale.tables.add(routing.table_of(payload))
        if self.unused_links:
            used = self.unused_links.intersection(routing.links_of(payload))
            stale.links |= dict.fromkeys(used)

    def _take_uevents(self, stale: Stale) -> None:
        while True:
            try:
                event = self._uevents.recv(_UEVENT_BYTES)
            except BlockingIOError:
                return
            is_rdma = b"\0SUBSYSTEM=infiniband\0" in event
            if is_rdma or b"\0SUBSYSTEM=pci\0" in event or b"\0SUBSYSTEM=auxiliary\0" in event:
                path = event.partition(b"\0")[0].decode(errors="replace")
                if is_rdma:
                    stale.rdma.add(path.rpartition("/")[2])
                if address := pci.deepest_address(path):
                    stale.functions[address] = None
