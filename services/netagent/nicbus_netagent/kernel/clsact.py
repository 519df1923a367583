"""The filters that nicbus puts on a link in a pod. They end when the link leaves it."""

import contextlib
import socket
import struct

from pyroute2.netlink import NLM_F_ECHO
from pyroute2.netlink.rtnl import (
    RTM_DELTFILTER,
    RTM_GETQDISC,
    RTM_GETTFILTER,
    RTM_NEWQDISC,
    RTM_NEWTFILTER,
)

from nicbus_netagent.kernel import netlink
from nicbus_netagent.kernel.bpf import FIREWALL_PRIORITY
from nicbus_netagent.kernel.netlink import NESTED, KernelError, Netlink, attribute, attributes, u32

# linux/rtnetlink.h, linux/pkt_sched.h and linux/pkt_cls.h
_HEADER = struct.Struct("=4xiIII")
_CLSACT, _CLSACT_HANDLE, _INGRESS, _EGRESS = 0xFFFFFFF1, 0xFFFF0000, 0xFFFFFFF2, 0xFFFFFFF3
_KIND, _OPTIONS, _STATISTICS = 1, 2, 3
_DROPS = slice(12, 16)
_EVERY_PROTOCOL = FIREWALL_PRIORITY << 16 | socket.htons(3)
_CODE_LENGTH, _CODE, _BPF_FLAGS, _GIVES_VERDICT, _INSTRUCTION_BYTES = 4, 5, 8, 1, 8
_SELECTOR, _ACTIONS = 5, 7
_MATCH_ALL = struct.pack("=BxB13x16x", 1, 1)  # It is terminal, and its one key has no mask.
_MIRRED = struct.Struct("=8xi8xiI")
_STOLEN, _REDIRECT = 4, 1


def _add_qdisc(rtnl: Netlink, index: int) -> None:
    request = _HEADER.pack(index, _CLSACT_HANDLE, _CLSACT, 0) + attribute(_KIND, b"clsact\0")
    with contextlib.suppress(KernelError):  # It is there already, or else the filter fails too.
        rtnl.request(RTM_NEWQDISC, request, netlink.ADD)


def _add_filter(rtnl: Netlink, index: int, hook: int, kind: str, options: bytes) -> None:
    _add_qdisc(rtnl, index)
    request = _HEADER.pack(index, 1, hook, _EVERY_PROTOCOL)
    request += attribute(_KIND, kind.encode() + b"\0") + attribute(_OPTIONS | NESTED, options)
    rtnl.request(RTM_NEWTFILTER, request, netlink.REPLACE)


def set_egress_program(rtnl: Netlink, index: int, code: bytes) -> None:
    """Have this classic BPF program judge what the link sends, in place of an earlier one."""
    options = attribute(_CODE_LENGTH, struct.pack("=H", len(code) // _INSTRUCTION_BYTES))
    options += attribute(_CODE, code) + attribute(_BPF_FLAGS, u32(_GIVES_VERDICT))
    _add_filter(rtnl, index, _EGRESS, "bpf", options)


def egress_program(rtnl: Netlink, index: int) -> bytes:
    """Empty if the link has none."""
    for payload in rtnl.dump(RTM_GETTFILTER, _HEADER.pack(index, 0, _EGRESS, _EVERY_PROTOCOL)):
        if code := attributes(attributes(payload, _HEADER.size).get(_OPTIONS, b"")).get(_CODE):
            return code
    return b""


def remove_egress_program(rtnl: Netlink, index: int) -> None:
    rtnl.request(RTM_DELTFILTER, _HEADER.pack(index, 0, _EGRESS, _EVERY_PROTOCOL))


def dropped_packets(rtnl: Netlink, index: int) -> int:
    """Those that the link's filters have dropped."""
    answers = rtnl.request(RTM_GETQDISC, _HEADER.pack(index, 0, _CLSACT, 0), NLM_F_ECHO)
    statistics = (attributes(answer, _HEADER.size).get(_STATISTICS, b"") for answer in answers)
    return sum(netlink.integer(counts[_DROPS]) for counts in statistics)


def redirect_ingress(rtnl: Netlink, index: int, ifb_index: int) -> None:
    """Lead all that the link receives through the queue of an ifb."""
    parameters = attribute(2, _MIRRED.pack(_STOLEN, _REDIRECT, ifb_index))
    action = attribute(_KIND, b"mirred\0") + attribute(_OPTIONS | NESTED, parameters)
    options = attribute(_SELECTOR, _MATCH_ALL)
    options += attribute(_ACTIONS | NESTED, attribute(1 | NESTED, action))
    _add_filter(rtnl, index, _INGRESS, "u32", options)
