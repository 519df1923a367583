"""The MPLS label routes through a link, which the kernel deletes when the link leaves."""

import errno
import struct

from pyroute2.netlink.rtnl import RTM_GETROUTE, RTM_NEWROUTE

from nicbus_netagent.kernel import entries, netlink, sysctls
from nicbus_netagent.kernel.netlink import KernelError, attribute, u32
from nicbus_netagent.kernel.nic_settings.nic import Group, Nic, Values

# linux/socket.h and linux/rtnetlink.h
_AF_MPLS = 28
_HEADER = struct.Struct("=8sI")  # An rtmsg ends with flags, which report state.
_DST, _OIF, _MULTIPATH = 1, 4, 9


def _read(nic: Nic) -> Values:
    with nic.ns.entered():
        if not sysctls.has_mpls():  # The kernel would answer with every other family's routes.
            return {}
    request = _HEADER.pack(bytes([_AF_MPLS]), 0) + attribute(_OIF, u32(nic.index))
    routes = {}
    for answer in nic.ns.route.dump(RTM_GETROUTE, request):
        label = int.from_bytes(netlink.attributes(answer, _HEADER.size)[_DST], "big") >> 12
        answer = _HEADER.pack(answer[:8], 0) + answer[_HEADER.size :]
        routes[f"MPLS route for label {label}"] = entries.edit(answer, _HEADER.size, {_OIF: None})
    return routes


def _write(nic: Nic, _name: str, saved: bytes, _present: bytes) -> None:
    if _MULTIPATH in netlink.attributes(saved, _HEADER.size):
        raise KernelError(errno.EINVAL, "it has several paths, whose links may have changed")
    nic.ns.route.request(RTM_NEWROUTE, saved + attribute(_OIF, u32(nic.index)), netlink.ADD)


ROUTES = Group("MPLS routes", _read, _write)
