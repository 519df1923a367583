"""How received flows are spread over the queues: `ethtool -X`, and `ethtool -N rx-flow-hash`."""

import contextlib
import errno
import functools
import struct
from typing import NamedTuple

from nicbus_netagent.kernel import ethtool_netlink, version
from nicbus_netagent.kernel.netlink import KernelError, integer
from nicbus_netagent.kernel.nic_settings.nic import Group, Nic, Values, readable

# linux/ethtool.h
_GET_FIELDS, _SET_FIELDS, _GET, _SET = 0x29, 0x2A, 0x46, 0x47
# struct ethtool_rxfh: the command, the context, the sizes of the table and the key, the hash
# function and the input transform. The table and the key follow.
_HEADER = struct.Struct("=IIIIBB6x")
_NEW_CONTEXT = _KEEP_TABLE = 0xFFFFFFFF
_KEEP_TRANSFORM = 0xFF
# struct ethtool_rxnfc: the command, the type of flow, its hash fields and the context.
_FIELDS = struct.Struct("=IIQ168xI4x")
_FLOW_RSS = 0x20000000
_FLOW_TYPES = {
    **dict(enumerate(("tcp4", "udp4", "sctp4", "ah-esp4", "tcp6", "udp6", "sctp6", "ah-esp6"), 1)),
    **dict(enumerate(("ah4", "esp4", "ah6", "esp6"), 0x09)),
    **dict(enumerate(("ip4", "ip6", "ether", "gtpu4", "gtpu6", "gtpc4", "gtpc6"), 0x10)),
    **dict(enumerate(("gtpc4t", "gtpc6t", "gtpu4e", "gtpu6e", "gtpu4u", "gtpu6u"), 0x17)),
    **dict(enumerate(("gtpu4d", "gtpu6d"), 0x1D)),
}
_NETLINK_GET, _NETLINK_CONTEXT = 38, 2  # linux/ethtool_netlink.h
_MOST_CONTEXTS = 64  # That are looked for one by one, or made on the way to a wanted number.


class _Hashing(NamedTuple):
    table: bytes = b""
    key: bytes = b""
    function: bytes = b""
    transform: bytes = b""


_PARTS = {
    "RSS table": "table",
    "RSS key": "key",
    "RSS hash function": "function",
    "RSS input transform": "transform",
}


def _get(nic: Nic, context: int) -> _Hashing:
    _, _, entries, key_bytes, _, _ = _HEADER.unpack(
        nic.ethtool(_HEADER.pack(_GET, context, 0, 0, 0, 0))
    )
    request = _HEADER.pack(_GET, context, entries, key_bytes, 0, 0)
    answer = nic.ethtool(request + bytes(4 * entries + key_bytes))
    *_, function, transform = _HEADER.unpack_from(answer)
    table, key = answer[_HEADER.size :][: 4 * entries], answer[_HEADER.size + 4 * entries :]
    return _Hashing(table, key, bytes([function]), bytes([transform]))


def _set(nic: Nic, context: int, changes: _Hashing) -> int:
    """Set the parts that are not empty. Returns the context's number."""
    transform = integer(changes.transform)
    # A kernel that knows no transform takes only 0, so "keep" is sent only where one is set.
    if not changes.transform and context != _NEW_CONTEXT and any(_get(nic, context).transform):
        transform = _KEEP_TRANSFORM
    entries = len(changes.table) // 4 or _KEEP_TABLE
    sizes = entries, len(changes.key)
    header = _HEADER.pack(_SET, context, *sizes, integer(changes.function), transform)
    return int(_HEADER.unpack_from(nic.ethtool(header + changes.table + changes.key))[1])


def _reset(nic: Nic, context: int) -> None:
    """Give the main context the default table, or delete any other context."""
    has_transform = not context and any(_get(nic, context).transform)
    nic.ethtool(_HEADER.pack(_SET, context, 0, 0, 0, _KEEP_TRANSFORM * has_transform))


def free_queues(nic: Nic, saved: Values) -> None:
    """The kernel refuses fewer channels while a table that someone has set names a higher one."""
    if saved.get("RSS table") and _get(nic, 0).table != saved["RSS table"]:
        _reset(nic, 0)


def _read_main(nic: Nic) -> Values:
    hashing = _get(nic, 0)
    return {name: value for name, part in _PARTS.items() if (value := getattr(hashing, part))}


def _write_main(nic: Nic, name: str, saved: bytes, _present: bytes) -> None:
    _set(nic, 0, _Hashing(**{_PARTS[name]: saved}))


def _context_numbers(nic: Nic) -> list[int]:
    if version.LISTS_RSS_CONTEXTS:
        answers = ethtool_netlink.dump(nic.generic, nic.index, _NETLINK_GET)
        return [number for answer in answers if (number := integer(answer.get(_NETLINK_CONTEXT)))]
    numbers = []
    for number in range(1, _MOST_CONTEXTS + 1):
        with contextlib.suppress(OSError):
            _get(nic, number)
            numbers.append(number)
    return numbers


def _read_contexts(nic: Nic) -> Values:
    contexts = {}
    for number in _context_numbers(nic):
        table, key, function, transform = _get(nic, number)
        contexts[f"RSS context {number}"] = function + transform + bytes([len(key)]) + key + table
    return contexts


def _write_context(nic: Nic, name: str, saved: bytes, present_value: bytes) -> None:
    number = int(name.rpartition(" ")[2])
    if not saved:
        _reset(nic, number)
        return
    if not present_value:
        _make_context(nic, number)
    key_end = 3 + saved[2]
    wanted = _Hashing(saved[key_end:], saved[3:key_end], saved[:1], saved[1:2])
    # Only what differs: many drivers refuse a key or a function for one context alone.
    pairs = zip(wanted, _get(nic, number), strict=True)
    if any(changes := _Hashing(*(part * (part != present) for part, present in pairs))):
        _set(nic, number, changes)


def _make_context(nic: Nic, number: int) -> None:
    """Flow rules name it by its number. A new context gets the lowest that is free."""
    with contextlib.ExitStack() as spares:
        for _ in range(_MOST_CONTEXTS):
            if (made := _set(nic, _NEW_CONTEXT, _Hashing())) == number:
                return
            spares.callback(_reset, nic, made)
            if made > number:
                break
    raise KernelError(errno.EEXIST, "the driver gives a new context another number")


def _ask_fields(nic: Nic, command: int, flow_type: int, context: int, fields: int = 0) -> bytes:
    flow_type |= _FLOW_RSS * bool(context)
    return nic.ethtool(_FIELDS.pack(command, flow_type, fields, context))[8:16]


def _read_fields(nic: Nic) -> Values:
    _ask_fields(nic, _GET_FIELDS, 1, 0)  # A driver that has none for TCP has none at all.
    return readable(
        {
            f"{flow} hash fields of RSS context {context}": functools.partial(
                _ask_fields, nic, _GET_FIELDS, flow_type, context
            )
            for context in (0, *_context_numbers(nic))
            for flow_type, flow in _FLOW_TYPES.items()
        }
    )


def _write_fields(nic: Nic, name: str, saved: bytes, _present: bytes) -> None:
    flow, *_, context = name.split()
    flow_type = next(number for number, known in _FLOW_TYPES.items() if known == flow)
    _ask_fields(nic, _SET_FIELDS, flow_type, int(context), integer(saved))


MAIN_CONTEXT = Group("RSS", _read_main, _write_main)
CONTEXTS = Group("RSS contexts", _read_contexts, _write_context, is_list=True)
HASH_FIELDS = Group("hash fields", _read_fields, _write_fields)
