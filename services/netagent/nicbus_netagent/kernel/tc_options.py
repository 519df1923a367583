"""Turns tc options, as the kernel dumps them, into options that it accepts."""

import errno
import struct
from collections.abc import Iterator
from typing import NamedTuple

import msgspec

from nicbus_netagent.kernel import bpf, netlink
from nicbus_netagent.kernel.netlink import NESTED, KernelError, attribute, integer, text, u32

# linux/pkt_sched.h, linux/pkt_cls.h and linux/tc_act/.
BPF_FD, _BPF_NAME, _BPF_ID, _PROGRAM_BY_ID = 6, 7, 11, 13
_HTB_INIT, _HTB_VERSION = 2, 3
_CODEL_TIMES = {"codel": (1, 3, 5), "fq_codel": (1, 3, 7)}
_U32_HASH, _U32_DIVISOR, _U32_FIRST_OWN_TABLE, _U32_NODE = 2, 4, 0x800 << 20, 0xFFF
_SKIP_FLAGS = 0b11  # skip_hw and skip_sw. The others report where the filter runs.
_ACTION_KIND, _ACTION_OPTIONS, _ACTION_KEPT = 1, 2, (1, 2, 6, 7, 8)
_POLICE_RATE_TABLES = {2: 20, 3: 32}  # Each table's attribute, and the offset of its rate.


class _Classifier(NamedTuple):
    actions: int
    flags: int = 0
    reports: tuple[int, ...] = ()
    police: int = 0  # The older way to give a filter this one action.


_CLASSIFIERS = {
    "basic": _Classifier(3, reports=(5,), police=4),
    "bpf": _Classifier(1, 9, (10, _BPF_ID), police=2),
    "flower": _Classifier(3, 22, (86,)),
    "fw": _Classifier(4, police=2),
    "matchall": _Classifier(2, 3, (4,)),
    "u32": _Classifier(7, 11, (9,), police=6),
}

# Of each action: the attributes of its parameters and of its times of use.
_ACTIONS = {
    **dict.fromkeys(("bpf", "gact", "mirred", "mpls", "pedit", "sample"), (2, 1)),
    **dict.fromkeys(("skbedit", "skbmod", "tunnel_key", "vlan"), (2, 1)),
    **dict.fromkeys(("connmark", "csum", "ct", "nat"), (1, 2)),
    "police": (1, 6),
}


class Program(msgspec.Struct, frozen=True):
    """The eBPF program of a filter."""

    id: int
    name: str

    def open(self) -> int:
        """A descriptor, for the caller to close."""
        try:
            return bpf.call(_PROGRAM_BY_ID, u32(self.id))[0]
        except FileNotFoundError:
            message = "its eBPF program is gone, since nothing else held it; load it again"
            raise KernelError(errno.ENOENT, message) from None


class Filter(NamedTuple):
    handle: int
    options: bytes
    program: Program | None = None


def of_qdisc(kind: str, options: bytes) -> bytes:
    if kind != "htb" and kind not in _CODEL_TIMES:
        return options
    ready = b""
    for number, sent, value in _walk(options):
        if (kind, number) == ("htb", _HTB_INIT):
            # It reports its version in another form than it takes, and ends with a counter.
            value = u32(_HTB_VERSION) + value[4:16] + u32(0)
        elif number in _CODEL_TIMES.get(kind, ()):
            # Rounded down on the way in and out, so each pod would cost it a microsecond.
            value = u32(integer(value) + 1)
        ready += attribute(sent, value)
    return ready


def filter_order(kind: str, handle: int) -> tuple[bool, int]:
    """u32's hash tables come before the keys that link to them."""
    return (bool(handle & _U32_NODE), handle >> 20) if kind == "u32" else (False, 0)


def of_filter(kind: str, handle: int, options: bytes) -> Filter | None:
    """None for what the kernel makes by itself."""
    if (classifier := _CLASSIFIERS.get(kind)) is None:
        return Filter(handle, options)
    attrs, dropped, program = netlink.attributes(options), classifier.reports, None
    if kind == "u32" and handle >= _U32_FIRST_OWN_TABLE:
        # Each priority's first table gets whichever number is free, so its keys must not name it.
        if _U32_DIVISOR in attrs:
            return None
        handle, dropped = handle & _U32_NODE, (*dropped, _U32_HASH)
    if kind == "bpf" and _BPF_ID in attrs:
        program = Program(integer(attrs[_BPF_ID]), text(attrs.get(_BPF_NAME)))
    ready = b""
    for number, sent, value in _walk(options):
        if number == classifier.actions:
            value = b"".join(attribute(n, _action(action)) for _, n, action in _walk(value))
        elif number == classifier.police:
            value = _action_options("police", value)
        elif number == classifier.flags:
            value = u32(integer(value) & _SKIP_FLAGS)
        if number not in dropped:
            ready += attribute(sent, value)
    return Filter(handle, ready, program)


def _walk(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Each attribute's number, that number with its flags, and its value."""
    offset = 0
    for number, value in netlink.walk(data):
        yield number, integer(data[offset + 2 : offset + 4]), value
        offset += (len(value) + 7) & ~3


def _action(action: bytes) -> bytes:
    attrs = netlink.attributes(action)
    kind = text(attrs.get(_ACTION_KIND))
    return b"".join(
        attribute(number | NESTED, _action_options(kind, value))
        if number == _ACTION_OPTIONS
        else attribute(number, value)
        for number, value in attrs.items()
        if number in _ACTION_KEPT
    )


def _action_options(kind: str, options: bytes) -> bytes:
    if kind not in _ACTIONS:
        return options
    parameters_number, times_number = _ACTIONS[kind]
    ready = b""
    for number, sent, value in _walk(options):
        if number == parameters_number:
            parameters = bytearray(value)
            _forget_index(parameters, 44 if kind == "police" else 12)
            if kind == "police":
                ready += _add_rate_tables(parameters)
            value = bytes(parameters)
        if number != times_number:
            ready += attribute(sent, value)
    return ready


def _forget_index(parameters: bytearray, users_offset: int) -> None:
    """An action with one user dies with it, and its index may then be given to a stranger."""
    if struct.unpack_from("=i", parameters, users_offset)[0] <= 1:
        parameters[:4] = u32(0)
    parameters[users_offset : users_offset + 8] = bytes(8)


def _add_rate_tables(parameters: bytearray) -> bytes:
    """The kernel asks for a table with each rate, but neither reads nor dumps it."""
    tables = b""
    for number, offset in _POLICE_RATE_TABLES.items():
        if any(parameters[offset + 8 : offset + 12]):
            parameters[offset] = 3  # The cell size must be set, too.
            tables += attribute(number, bytes(1024))
    return tables
