"""Policy rules. They belong to the namespace, so the host keeps its own when a link leaves."""

import ipaddress
import socket
import struct
from collections.abc import Collection

from pyroute2.netlink.rtnl import RTM_DELRULE, RTM_GETRULE, RTM_NEWRULE
from pyroute2.netlink.rtnl.fibmsg import fibmsg

from nicbus_netagent.kernel import entries, netlink
from nicbus_netagent.kernel.netlink import Netlink, integer, text, u32

_HEADER = struct.Struct("=BBBBBxxBI")
_DESTINATION, _SOURCE, _IIF_NAME, _PRIORITY, _TABLE, _OIF_NAME = 1, 2, 3, 6, 15, 17
_TO_TABLE, _INVERT = 1, 0x2


class Rule:
    def __init__(self, payload: bytes) -> None:
        *fields, flags = _HEADER.unpack_from(payload)
        self.payload = _HEADER.pack(*fields, flags & _INVERT) + payload[_HEADER.size :]
        self.family = fields[0]
        self._attrs = netlink.attributes(payload, _HEADER.size)
        self.table: int = integer(self._attrs.get(_TABLE)) or fields[4]
        self.priority = integer(self._attrs.get(_PRIORITY))

    def __str__(self) -> str:
        return f"of priority {self.priority} for table {self.table}"

    @classmethod
    def make(cls, priority: int, source: str | None, destination: str | None, table: int) -> "Rule":
        attrs: list[tuple[str, object]] = [("FRA_PRIORITY", priority), ("FRA_TABLE", table)]
        header = {"family": int(socket.AF_INET), "action": _TO_TABLE}
        for side, cidr in (("src", source), ("dst", destination)):
            if cidr:
                network = ipaddress.ip_network(cidr, strict=False)
                header |= {"family": entries.family_of(cidr), f"{side}_len": network.prefixlen}
                if network.prefixlen:
                    attrs.append((f"FRA_{side.upper()}", str(network.network_address)))
        return cls(netlink.encode(fibmsg, attrs, **header))

    @classmethod
    def for_bound_sockets(cls, priority: int, family: int, link_name: str, table: int) -> "Rule":
        attrs = [("FRA_PRIORITY", priority), ("FRA_TABLE", table), ("FRA_OIFNAME", link_name)]
        return cls(netlink.encode(fibmsg, attrs, family=family, action=_TO_TABLE))

    def following(self, old: Collection[entries.IP], new: Collection[entries.IP]) -> list["Rule"]:
        """The rules that treat the `new` addresses as this rule treats the `old` addresses."""
        for number, length_at in ((_SOURCE, 2), (_DESTINATION, 1)):
            if number not in self._attrs:
                continue
            first = ipaddress.ip_address(self._attrs[number])
            prefix = ipaddress.ip_network(f"{first}/{self.payload[length_at]}", strict=False)
            is_host = prefix.num_addresses == 1
            # A destination of many addresses is a network, which the pod reaches in the same way.
            if any(ip in prefix for ip in old) and (is_host or number == _SOURCE):
                others = (ip for ip in new if ip.version == first.version and ip not in prefix)
                kept = [self] if not is_host or first in new else []
                return kept + [self._for_host(number, length_at, ip) for ip in others]
        return [self]

    def _for_host(self, number: int, length_at: int, ip: entries.IP) -> "Rule":
        payload = bytearray(entries.edit(self.payload, _HEADER.size, {number: ip.packed}))
        payload[length_at] = ip.max_prefixlen
        return Rule(bytes(payload))

    def names(self, link_name: str) -> list[int]:
        """Which of its iif and oif attributes name this link."""
        return [
            number
            for number in (_IIF_NAME, _OIF_NAME)
            if text(self._attrs.get(number)) == link_name
        ]

    def _message(self, old_name: str, new_name: str) -> bytes:
        changes = dict.fromkeys(self.names(old_name), new_name.encode() + b"\0")
        changes[_PRIORITY] = u32(self.priority)  # The kernel leaves out a 0, and would pick one.
        return entries.edit(self.payload, _HEADER.size, changes)

    def give(self, rtnl: Netlink, old_name: str, new_name: str) -> None:
        """Add the rule. If it names a link by `old_name`, it names `new_name` instead."""
        entries.add_once(rtnl, RTM_NEWRULE, self._message(old_name, new_name), netlink.ADD)

    def remove(self, rtnl: Netlink, old_name: str = "", new_name: str = "") -> None:
        """With both names, remove the rule that `give` added for them."""
        rtnl.request(RTM_DELRULE, self._message(old_name, new_name) if old_name else self.payload)


def rename_link(rtnl: Netlink, saved: Collection[bytes], old_name: str, new_name: str) -> None:
    """Make those of the saved rules that are still there name the link by its new name."""
    for rule in read(rtnl):
        if rule.payload in saved and rule.names(old_name):
            rule.give(rtnl, old_name, new_name)
            rule.remove(rtnl)


def read(rtnl: Netlink) -> list[Rule]:
    answers = entries.dump_each_family(rtnl, RTM_GETRULE, bytes(_HEADER.size - 1))
    return [Rule(answer) for answer in answers]
