"""Data center bridging (`dcb`): priority flow control, traffic classes and their bandwidth."""

import errno
import struct

from nicbus_netagent.kernel import netlink
from nicbus_netagent.kernel.netlink import NESTED, KernelError, attribute, integer
from nicbus_netagent.kernel.nic_settings.nic import Group, Nic, Values

# linux/rtnetlink.h and linux/dcbnl.h
_RTM_GET, _RTM_SET = 78, 79
_HEADER = struct.Struct("=xBxx")
_SET, _GET, _SET_MODE, _DELETE = 20, 21, 23, 27
_NAME, _IEEE, _MODE = 1, 13, 14
_BY_HOST = 0x01  # Of the mode. Without it the firmware follows the switch, and nothing is set.
_PFC, _PFC_SETTINGS_BYTES, _PFC_BYTES = 2, 6, 136  # Counters follow the settings.
_MODE_NAME = "DCBX mode"
_PARTS = {"DCB ETS": 1, "DCB PFC": _PFC, "DCB rate limits": 7, "DCB buffers": 10, "DCB trust": 11}
_TABLES = {"DCB application priorities": 3, "DCB priority rewriting": 12}
_TRUST = _PARTS["DCB trust"]


def _ask(nic: Nic, kind: int, command: int, body: bytes = b"") -> dict[int, bytes]:
    name = attribute(_NAME, nic.name.partition(b"\0")[0] + b"\0")
    answers = nic.ns.route.request(kind, _HEADER.pack(command) + name + body)
    return netlink.attributes(answers[0], _HEADER.size)


def _entries(table: bytes) -> set[bytes]:
    return {attribute(*entry) for entry in netlink.walk(table)}


def _read(nic: Nic) -> Values:
    answer = _ask(nic, _RTM_GET, _GET)
    values = {_MODE_NAME: answer[_MODE]} if _MODE in answer else {}
    if _MODE in answer and not integer(answer[_MODE]) & _BY_HOST:
        return values
    ieee = netlink.attributes(answer.get(_IEEE, b""))
    if _PFC in ieee:
        ieee[_PFC] = ieee[_PFC][:_PFC_SETTINGS_BYTES].ljust(_PFC_BYTES, b"\0")
    values |= {name: ieee[number] for name, number in _PARTS.items() if number in ieee}
    for name, number in _TABLES.items():
        values[name] = b"".join(sorted(_entries(ieee.get(number, b""))))
    return values


def _change(nic: Nic, command: int, number: int, value: bytes) -> None:
    answer = _ask(nic, _RTM_SET, command, attribute(_IEEE | NESTED, attribute(number, value)))
    if integer(answer.get(_IEEE)):  # The driver's verdict is in the answer.
        raise KernelError(errno.EINVAL, "the driver refused it")


def _write(nic: Nic, name: str, saved: bytes, present_value: bytes) -> None:
    if name == _MODE_NAME:
        _ask(nic, _RTM_SET, _SET_MODE, attribute(_MODE, saved))
    elif name in _PARTS:
        _change(nic, _SET, _PARTS[name] | NESTED * (_PARTS[name] == _TRUST), saved)
    else:
        wanted, present = _entries(saved), _entries(present_value)
        for command, entries in ((_DELETE, present - wanted), (_SET, wanted - present)):
            if entries:
                _change(nic, command, _TABLES[name] | NESTED, b"".join(sorted(entries)))


SETTINGS = Group("DCB", _read, _write)
