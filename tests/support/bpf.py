"""Tiny BPF programs, loaded with no compiler. Attach them while inside the link's namespace."""

import ctypes
import os
import socket
import struct

from pyroute2.netlink.rtnl import RTM_NEWQDISC, RTM_NEWROUTE, RTM_NEWTFILTER, RTM_SETLINK

from nicbus_netagent.kernel import links, netlink, routes
from nicbus_netagent.kernel.bpf import call
from nicbus_netagent.kernel.netlink import Netlink, attribute, u32

CLASSIFIER, XDP, ROUTE_XMIT = 3, 6, 12
TCX_INGRESS, TCX_EGRESS, XDP_HOOK = 46, 47, 37
TC_INGRESS, TC_EGRESS = 0xFFFFFFF2, 0xFFFFFFF3

_LOAD, _PIN, _ATTACH, _LINK_CREATE = 5, 6, 8, 28
_DROP = {CLASSIFIER: 2, XDP: 1, ROUTE_XMIT: 2}
_TC_HEADER = struct.Struct("=4xiIII")
_ALL_PROTOCOLS = socket.htons(3)


def load(name, kind=CLASSIFIER):
    """A program that drops every packet, so that a ping tells whether it is attached."""
    move_to_r0, leave = struct.pack("=BBhi", 0xB7, 0, 0, _DROP[kind]), struct.pack("=B7x", 0x95)
    code, licence = ctypes.create_string_buffer(move_to_r0 + leave), ctypes.create_string_buffer(1)
    addresses = ctypes.addressof(code), ctypes.addressof(licence)
    fd, _ = call(_LOAD, struct.pack("=IIQQ24x16s", kind, 2, *addresses, name.encode()))
    return os.fdopen(fd, "rb", buffering=0)


def add_tc_filter(if_name, name, hook=TC_INGRESS):
    index = socket.if_nametoindex(if_name)
    with Netlink() as route, load("classifier") as program:
        qdisc = _TC_HEADER.pack(index, 0xFFFF0000, 0xFFFFFFF1, 0) + attribute(1, b"clsact\0")
        route.request(RTM_NEWQDISC, qdisc, netlink.REPLACE)
        direct_action = attribute(8, u32(1))
        options = attribute(6, u32(program.fileno())) + attribute(7, name.encode() + b"\0")
        body = attribute(1, b"bpf\0") + attribute(2, options + direct_action)
        header = _TC_HEADER.pack(index, 0, hook, _ALL_PROTOCOLS)
        route.request(RTM_NEWTFILTER, header + body, netlink.ADD)


def attach_tcx(if_name, name, hook=TCX_INGRESS):
    with load(name) as program:
        call(_ATTACH, struct.pack("=III", socket.if_nametoindex(if_name), program.fileno(), hook))


def attach_xdp(if_name, *, generic):
    header = links.HEADER.pack(0, 0, socket.if_nametoindex(if_name), 0, 0)
    with Netlink() as route, load("early", XDP) as program:
        xdp = attribute(1, u32(program.fileno())) + attribute(3, u32(2 if generic else 4))
        route.request(RTM_SETLINK, header + attribute(43 | netlink.NESTED, xdp))


def add_route(if_name, destination):
    """One whose packets go through a program."""
    plain = routes.Route.make(destination).relinked(lambda _: socket.if_nametoindex(if_name))
    with Netlink() as route, load("encap", ROUTE_XMIT) as program:
        named = attribute(1, u32(program.fileno())) + attribute(2, b"encap\0")
        encap = attribute(21, struct.pack("=H", 6)) + attribute(22, attribute(3, named))
        route.request(RTM_NEWROUTE, plain.payload + encap, netlink.ADD)


def pin_link(if_name, name, hook, path):
    """Attach by a BPF link, which lasts as long as its pin at `path` in a BPF file system."""
    with load(name, XDP if hook == XDP_HOOK else CLASSIFIER) as program:
        request = struct.pack("=III", program.fileno(), socket.if_nametoindex(if_name), hook)
        fd, _ = call(_LINK_CREATE, request)
    try:
        where = ctypes.create_string_buffer(os.fsencode(path))
        call(_PIN, struct.pack("=QI", ctypes.addressof(where), fd))
    finally:
        os.close(fd)
