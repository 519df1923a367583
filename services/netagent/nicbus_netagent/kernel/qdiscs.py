"""A link's qdiscs, classes and filters, which the kernel destroys when the link moves.

They are kept as the kernel dumped them and replayed, so kinds unknown here come back too.
"""

# The kernel does not dump the tables of red and its relatives, or a `stab` size table. Such a qdisc
# is lost with all that is under it, and a note says so. netem's delay distribution and rate
# estimators are lost with no note. An eBPF filter's program is held open meanwhile, so after a
# restart of netagent that filter comes back only if its program is pinned or in use elsewhere.

import contextlib
import errno
import os
import struct
from collections.abc import Iterator
from typing import Literal

import msgspec
from pyroute2.netlink import NLM_F_CREATE, NLM_F_ECHO
from pyroute2.netlink.rtnl import (
    RTM_GETQDISC,
    RTM_GETTCLASS,
    RTM_GETTFILTER,
    RTM_NEWQDISC,
    RTM_NEWTCLASS,
    RTM_NEWTFILTER,
)

from nicbus_netagent.kernel import netlink, tc_options
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netlink import NESTED, KernelError, Netlink, attribute, text, u32

# linux/rtnetlink.h and linux/pkt_sched.h.
_HEADER = struct.Struct("=4xiIII")
_ROOT, _INGRESS, _CLSACT_HOOKS = 0xFFFFFFFF, 0xFFFFFFF1, (0xFFFFFFF2, 0xFFFFFFF3)
_KIND, _OPTIONS, _SIZE_TABLE, _CHAIN, _INGRESS_BLOCK, _EGRESS_BLOCK = 1, 2, 8, 11, 13, 14
_NEW_CHAIN, _GET_CHAIN = 100, 102
_SHARED_BLOCK = -1  # In place of a link's index.
_TBF_PARAMETERS, _TBF_RATE64, _TBF_BURST = 1, 4, 6
_TBF = struct.Struct("=xB6xI12xI8x")  # The link layer, the rate and the queue's limit.
_ETHERNET, _U32_MAX = 1, 2**32 - 1

# Other qdiscs make their own classes.
_WITH_ADDED_CLASSES = ("htb", "hfsc", "drr", "qfq")

_BURST_S, _QUEUE_S = 0.01, 0.025
_MIN_QUEUE_BYTES = 2**17  # Two GSO packets, which the bucket cuts up.

_held: dict[str, list[int]] = {}  # Descriptors of eBPF programs, by device.


class Item(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    what: Literal["qdisc", "class", "filter"]
    kind: str
    parent: int
    handle: int
    info: int = 0  # A filter's priority and protocol.
    shared: bool = False  # A filter of a shared block, whose number is in `parent`.
    options: bytes = b""  # Without counters, and ready to be sent.
    extras: bytes = b""  # Its chain, shared blocks or size table.
    program: tc_options.Program | None = None
    is_template: bool = False

    @property
    def place(self) -> tuple[object, ...]:
        return self.what, self.kind, self.parent, self.handle, self.info, self.extras

    def __str__(self) -> str:
        if self.what != "filter":
            return f"{self.kind} {self.what} {_show(self.handle)}"
        if self.is_template:
            return f"{self.kind} chain template (parent {_show(self.parent)})"
        name = f" {self.program.name}" if self.program else ""
        return f"{self.kind} filter{name} (parent {_show(self.parent)} pref {self.info >> 16})"


class State(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    items: tuple[Item, ...] = ()  # In the order in which they can be made.
    # Of chains. Each has the form of a filter, and is kept apart so that older releases skip it.
    templates: tuple[Item, ...] = ()


def read(rtnl: Netlink, link: Link) -> State:
    """Walks down from the link's two roots, since a dump of qdiscs covers every link."""
    tree = [item for parent in (_ROOT, _INGRESS) for item in _tree(rtnl, link.index, parent)]
    parents = [
        parent
        for item in tree
        for parent in (_CLSACT_HOOKS if item.kind == "clsact" else (item.handle,))
    ]
    filters = [item for parent in parents for item in _filters(rtnl, link.index, parent)]
    templates = [item for parent in parents for item in _templates(rtnl, link.index, parent)]
    return State(items=(*tree, *dict.fromkeys(filters)), templates=tuple(dict.fromkeys(templates)))


def hold_programs(device: str, state: State) -> None:
    """Keep the filters' eBPF programs loaded for `restore`, though the filters are destroyed."""
    for program in {item.program for item in state.items if item.program}:
        with contextlib.suppress(OSError):  # `restore` will have a note about it.
            _held.setdefault(device, []).append(program.open())


def release_programs(device: str) -> None:
    for descriptor in _held.pop(device, ()):
        os.close(descriptor)


def restore(rtnl: Netlink, link: Link, state: State) -> list[str]:
    """Add what is missing. Returns a note for each thing that the kernel would not take back."""
    if not state.items:
        return []
    # Filters are compared last: a qdisc that joins a shared block finds the block's still there.
    tree = [item for item in state.items if item.what != "filter"]
    filters = [item for item in state.items if item.what == "filter"]
    stages = (tree, [*state.templates, *filters])
    return [note for items in stages for note in _add_missing(rtnl, link, items)]


def _add_missing(rtnl: Netlink, link: Link, items: list[Item]) -> list[str]:
    state = read(rtnl, link)
    present = {item.place for item in (*state.items, *state.templates)}
    notes = []
    for item in items:
        if item.place in present:
            continue
        try:
            _add(rtnl, link.index, item)
        except OSError as error:
            if error.errno == errno.ENODEV and item.what != "filter":
                raise
            notes.append(f"{item} ({error.strerror})")
    return notes


def limits_egress(rtnl: Netlink, link: Link, bits_per_s: int) -> bool:
    """Whether the link's root qdisc is a token bucket of this rate."""
    root = _qdisc_at(rtnl, link.index, _ROOT)
    if root is None or root.kind != "tbf":
        return False
    options = netlink.attributes(root.options)
    _, rate, _ = _TBF.unpack(options[_TBF_PARAMETERS])
    return (netlink.integer(options.get(_TBF_RATE64)) or rate) == max(bits_per_s // 8, 1)


def limit_egress(rtnl: Netlink, link: Link, bits_per_s: int) -> None:
    """Make a token bucket the link's root qdisc."""
    rate = max(bits_per_s // 8, 1)
    burst = min(max(int(rate * _BURST_S), 2 * (link.mtu + 18)), _U32_MAX // 4)
    queue = min(max(int(rate * _QUEUE_S), _MIN_QUEUE_BYTES) + burst, _U32_MAX // 2)
    options = attribute(_TBF_PARAMETERS, _TBF.pack(_ETHERNET, min(rate, _U32_MAX), queue))
    options += attribute(_TBF_BURST, u32(burst))
    options += attribute(_TBF_RATE64, struct.pack("=Q", rate))
    bucket = Item(what="qdisc", kind="tbf", parent=_ROOT, handle=1 << 16, options=options)
    try:
        _add(rtnl, link.index, bucket)
    except KernelError as error:
        hint = "; the kernel needs the sch_tbf module" * (error.errno == errno.ENOENT)
        message = f"can't limit {link.name} to {bits_per_s} bit/s: {error}{hint}"
        raise KernelError(error.errno, message) from None


def _show(handle: int) -> str:
    return f"{handle >> 16:x}:" + (f"{handle & 0xFFFF:x}" if handle & 0xFFFF else "")


def _parse(what: Literal["qdisc", "class", "filter"], payload: bytes) -> Item:
    index, handle, parent, info = _HEADER.unpack_from(payload)
    attrs = netlink.attributes(payload, _HEADER.size)
    extras = (_SIZE_TABLE, _CHAIN, _INGRESS_BLOCK, _EGRESS_BLOCK)
    return Item(
        what=what,
        kind=text(attrs.get(_KIND)),
        parent=parent,
        handle=handle,
        info=0 if what == "qdisc" else info,
        shared=index == _SHARED_BLOCK,
        options=attrs.get(_OPTIONS, b""),
        extras=b"".join(attribute(number, attrs[number]) for number in extras if number in attrs),
    )


def _qdisc_at(rtnl: Netlink, index: int, parent: int) -> Item | None:
    try:
        answers = rtnl.request(RTM_GETQDISC, _HEADER.pack(index, 0, parent, 0), NLM_F_ECHO)
    except KernelError as error:
        if error.errno not in (errno.ENOENT, errno.EINVAL):  # There is none, or a built-in one.
            raise
        return None
    return _parse("qdisc", answers[0]) if answers else None


def _tree(rtnl: Netlink, index: int, parent: int) -> Iterator[Item]:
    qdisc = _qdisc_at(rtnl, index, parent)
    if qdisc is None or not qdisc.handle:  # With no handle, the kernel made it and will again.
        return
    yield msgspec.structs.replace(qdisc, options=tc_options.of_qdisc(qdisc.kind, qdisc.options))
    if parent == _INGRESS:
        return
    dumped = rtnl.dump(RTM_GETTCLASS, _HEADER.pack(index, 0, qdisc.handle, 0))
    classes = [_parse("class", payload) for payload in dumped]
    classes = [item for item in classes if item.handle >> 16 == qdisc.handle >> 16]
    if qdisc.kind in _WITH_ADDED_CLASSES:
        for item in _parents_first(classes):
            if item.handle != qdisc.handle:  # hfsc makes its root class.
                yield msgspec.structs.replace(item, info=0)
    for item in sorted(classes, key=lambda item: item.handle):
        if item.info:  # The handle of its own qdisc.
            yield from _tree(rtnl, index, item.handle)


def _parents_first(classes: list[Item]) -> list[Item]:
    parents = {item.handle: item.parent for item in classes}

    def depth(handle: int) -> int:
        return 1 + depth(parents[handle]) if handle in parents else 0

    return sorted(classes, key=lambda item: (depth(item.handle), item.handle))


def _filters(rtnl: Netlink, index: int, parent: int) -> list[Item]:
    dumped = rtnl.dump(RTM_GETTFILTER, _HEADER.pack(index, 0, parent, 0))
    filters = []
    # Those with no handle only head a priority's list.
    items = [item for payload in dumped if (item := _parse("filter", payload)).handle]
    for item in sorted(items, key=lambda item: tc_options.filter_order(item.kind, item.handle)):
        if ready := tc_options.of_filter(item.kind, item.handle, item.options):
            filters.append(msgspec.structs.replace(item, **ready._asdict()))
    return filters


def _templates(rtnl: Netlink, index: int, parent: int) -> list[Item]:
    dumped = rtnl.dump(_GET_CHAIN, _HEADER.pack(index, 0, parent, 0))
    chains = (_parse("filter", payload) for payload in dumped)
    # The kernel gives the qdisc as the parent, not its hook, and may leave junk in `info`.
    changes = {"info": 0, "is_template": True}
    return [
        msgspec.structs.replace(chain, parent=chain.parent if chain.shared else parent, **changes)
        for chain in chains
        if chain.kind
    ]


def _add(rtnl: Netlink, index: int, item: Item) -> None:
    kind, flags = {
        "qdisc": (RTM_NEWQDISC, netlink.REPLACE),
        "class": (RTM_NEWTCLASS, NLM_F_CREATE),
        "filter": (_NEW_CHAIN if item.is_template else RTM_NEWTFILTER, netlink.ADD),
    }[item.what]
    with contextlib.ExitStack() as stack:
        options = item.options
        if item.program:
            descriptor = item.program.open()
            stack.callback(os.close, descriptor)
            options += attribute(tc_options.BPF_FD, u32(descriptor))
        owner = _SHARED_BLOCK if item.shared else index
        request = _HEADER.pack(owner, item.handle, item.parent, item.info) + item.extras
        request += attribute(_KIND, item.kind.encode() + b"\0")
        if options:
            request += attribute(_OPTIONS | NESTED, options)
        rtnl.request(kind, request, flags)
