"""A link's IP addresses."""

import ipaddress
import socket
import struct

from pyroute2.netlink.rtnl import RTM_DELADDR, RTM_GETADDR, RTM_NEWADDR

from nicbus_netagent.kernel import entries, netlink
from nicbus_netagent.kernel.netlink import Netlink, integer, u32

_HEADER = struct.Struct("=BBBBI")
_ADDRESS, _LOCAL, _LABEL, _BROADCAST, _LIFETIMES, _FLAGS, _PROTO = 1, 2, 3, 4, 6, 8, 11
_TEMPORARY, _NODAD, _TENTATIVE, _PERMANENT, _NOPREFIXROUTE = 0x1, 0x2, 0x40, 0x80, 0x200
_SETTABLE_FLAGS = _NODAD | 0x10 | 0x100 | _NOPREFIXROUTE | 0x400  # home, mngtmpaddr, autojoin
_PROTO_KERNEL_LINK_LOCAL = 3
_FOREVER = 2**32 - 1
_LONGEST_LABEL = 15


class Address:
    def __init__(self, payload: bytes) -> None:
        self.payload = payload
        self.family, self.prefix_length, short_flags, self.scope, _ = _HEADER.unpack_from(payload)
        self._attrs = netlink.attributes(payload, _HEADER.size)
        self._flags: int = integer(self._attrs.get(_FLAGS)) or short_flags
        self.ip = ipaddress.ip_address(self._attrs.get(_LOCAL) or self._attrs[_ADDRESS])

    def __str__(self) -> str:
        return f"{self.ip}/{self.prefix_length}"

    @classmethod
    def from_cidr(cls, cidr: str) -> "Address":
        wanted = ipaddress.ip_interface(cidr)
        length, ip = wanted.network.prefixlen, wanted.ip.packed
        values = {_LOCAL: ip, _ADDRESS: ip}
        if wanted.version == 4 and length < 31:
            values[_BROADCAST] = wanted.network.broadcast_address.packed
        header = _HEADER.pack(entries.family_of(cidr), length, 0, 0, 0)
        return cls(entries.edit(header, _HEADER.size, values))

    @property
    def is_global(self) -> bool:
        return bool(self.scope == 0)

    @property
    def is_the_kernels(self) -> bool:
        """The kernel makes it by itself, and will again."""
        temporary = self.family == socket.AF_INET6 and self._flags & _TEMPORARY
        return bool(temporary) or integer(self._attrs.get(_PROTO)) == _PROTO_KERNEL_LINK_LOCAL

    @property
    def is_advertised(self) -> bool:
        """Whether the kernel made it from a router's prefix. An address that a program made from
        one has the flag noprefixroute."""
        by_hand = self._flags & (_PERMANENT | _NOPREFIXROUTE)
        return self.family == socket.AF_INET6 and (self.is_the_kernels or not by_hand)

    @property
    def prefix(self) -> str:
        """What the kernel adds a route to for this address; empty where it adds none."""
        if self._flags & _NOPREFIXROUTE:
            return ""
        return str(ipaddress.ip_network((self._attrs[_ADDRESS], self.prefix_length), strict=False))

    def relabelled(self, old_name: str, new_name: str) -> "Address":
        """With the label that the kernel gives it when its link is renamed."""
        if not (label := netlink.text(self._attrs.get(_LABEL))).startswith(old_name):
            return self
        suffix = label.removeprefix(old_name).encode()
        renamed = new_name.encode()[: _LONGEST_LABEL - len(suffix)] + suffix + b"\0"
        return Address(entries.edit(self.payload, _HEADER.size, {_LABEL: renamed}))

    def _message(self, index: int, flags: int, changes: dict[int, bytes | None]) -> bytes:
        header = _HEADER.pack(self.family, self.prefix_length, 0, self.scope, index)
        body = header + self.payload[_HEADER.size :]
        return entries.edit(body, _HEADER.size, {_FLAGS: u32(flags), **changes})

    def give(self, rtnl: Netlink, index: int) -> None:
        """Add it to a pod's link, with no lifetime and no DAD: prepare has probed for an owner."""
        flags = self._flags & _NOPREFIXROUTE | _NODAD * (self.family == socket.AF_INET6)
        message = self._message(index, flags, {_LABEL: None, _LIFETIMES: None, _PROTO: None})
        entries.add_once(rtnl, RTM_NEWADDR, message, netlink.ADD)

    def put_back(self, rtnl: Netlink, index: int, age_s: float) -> None:
        """Add it as it was, with what is left of its lifetime."""
        lifetimes = struct.unpack_from("=II", self._attrs.get(_LIFETIMES, u32(_FOREVER) * 2))
        left = [s if s == _FOREVER else max(s - int(age_s), 0) for s in lifetimes]
        if not left[1]:
            return
        changes: dict[int, bytes | None] = {_LIFETIMES: struct.pack("=IIII", *left, 0, 0)}
        flags = self._flags & _SETTABLE_FLAGS
        if self.family == socket.AF_INET6 and not self._flags & _TENTATIVE:
            # A route can't name a source that is still in DAD: skip DAD, then drop the mark.
            unchecked = self._message(index, flags | _NODAD, changes)
            entries.add_once(rtnl, RTM_NEWADDR, unchecked, netlink.ADD)  # A router may be first.
        rtnl.request(RTM_NEWADDR, self._message(index, flags, changes), netlink.REPLACE)

    def remove(self, rtnl: Netlink, index: int) -> None:
        rtnl.request(RTM_DELADDR, self._message(index, 0, {_LIFETIMES: None, _LABEL: None}))

    def same_as(self, other: "Address") -> bool:
        return (str(self), self._attrs[_ADDRESS]) == (str(other), other._attrs[_ADDRESS])

    def has_flags_of(self, other: "Address") -> bool:
        return not (self._flags ^ other._flags) & _SETTABLE_FLAGS


def read(rtnl: Netlink, index: int) -> list[Address]:
    """With an index of 0, every link's."""
    request = _HEADER.pack(0, 0, 0, 0, index)[1:]
    return [Address(answer) for answer in entries.dump_each_family(rtnl, RTM_GETADDR, request)]


def in_adding_order(addresses: list[Address]) -> list[Address]:
    """The order that makes the kernel list them as given: it lists the newest IPv6 one first."""
    v4 = [address for address in addresses if address.family == socket.AF_INET]
    return v4 + [address for address in reversed(addresses) if address.family != socket.AF_INET]


def restore(rtnl: Netlink, index: int, saved: list[Address], age_s: float) -> None:
    present = read(rtnl, index)
    for address in in_adding_order(saved):
        twin = next((other for other in present if other.same_as(address)), None)
        if twin and twin.has_flags_of(address):
            continue
        if twin:
            twin.remove(rtnl, index)
        address.put_back(rtnl, index, age_s)
