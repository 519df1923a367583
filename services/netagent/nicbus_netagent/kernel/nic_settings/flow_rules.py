"""The rules that steer or drop received flows (`ethtool -N`)."""

import struct

from nicbus_netagent.kernel.netlink import integer, u32
from nicbus_netagent.kernel.nic_settings.nic import Group, Nic, Values

# linux/ethtool.h
_COUNT, _GET, _LIST, _DELETE, _INSERT = 0x2E, 0x2F, 0x30, 0x31, 0x32
# struct ethtool_rxnfc: the command, the rule, its location, and a count or the rule's RSS context.
_REQUEST = struct.Struct("=I12x160sI4xI4x")
_LOCATIONS_OFFSET = 188
_FLOW_RSS = 0x20000000


def _ask(nic: Nic, command: int, rule: bytes = b"", location: int = 0, context: int = 0) -> bytes:
    return nic.ethtool(_REQUEST.pack(command, rule, location, context))


def _locations(nic: Nic) -> list[int]:
    if not (count := _REQUEST.unpack(_ask(nic, _COUNT))[3]):
        return []
    answer = nic.ethtool(_REQUEST.pack(_LIST, b"", 0, count) + bytes(4 * count))
    count = _REQUEST.unpack_from(answer)[3]
    return list(struct.unpack_from(f"={count}I", answer, _LOCATIONS_OFFSET))


def _read(nic: Nic) -> Values:
    rules = {}
    for location in _locations(nic):
        _, rule, _, context = _REQUEST.unpack(_ask(nic, _GET, location=location))
        has_context = integer(rule[:4]) & _FLOW_RSS
        rules[f"flow rule {location}"] = u32(context if has_context else 0) + rule
    return rules


def _write(nic: Nic, name: str, saved: bytes, present: bytes) -> None:
    location = int(name.rpartition(" ")[2])
    if present:  # Not every driver replaces a rule in place.
        _ask(nic, _DELETE, location=location)
    if saved:
        _ask(nic, _INSERT, saved[4:], location, integer(saved[:4]))


RULES = Group("flow rules", _read, _write, is_list=True)
