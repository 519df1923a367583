"""The expressions that nftables rules are made of, as the kernel takes them.

A rule is expressions joined together. Each load fills one register, which the next test reads. A
load or a test that fails ends the rule, and the next rule is tried.
"""

import functools
import sys

from nicbus_netagent.kernel.netlink import NESTED, attribute

# linux/netfilter/nf_tables.h. An expression's attributes are listed in the order of their numbers.
LINK_HEADER, NETWORK_HEADER, TRANSPORT_HEADER = 0, 1, 2
MARK, IIF, OIF, IIFNAME, OIFNAME, SECMARK, FAMILY, PROTOCOL = 3, 4, 5, 6, 7, 14, 15, 16
CT_STATE, CT_DIRECTION, CT_MARK = 0, 1, 3
COUNTER_OBJECT = 1

_VERDICT_REGISTER, _REGISTER = 0, 1
_DROP, _ACCEPT, _JUMP, _GOTO = 0, 1, -3, -4
_PER_BYTE, _INVERT = 1, 1


def number(value: int, size: int = 4) -> bytes:
    return value.to_bytes(size, "big", signed=value < 0)


def native(value: int, size: int = 4) -> bytes:
    """A number as `meta` and `conntrack` load it."""
    return value.to_bytes(size, sys.byteorder)


def name(text: str) -> bytes:
    return text.encode() + b"\0"


class Nested(bytes):
    """An attribute's value that is itself attributes."""


def fields(*values: bytes | int | str | None) -> Nested:
    """Attributes numbered from 1. Those that are None are left out."""
    encoded = b""
    for position, value in enumerate(values, 1):
        if isinstance(value, int):
            encoded += attribute(position, number(value))
        elif isinstance(value, str):
            encoded += attribute(position, name(value))
        elif value is not None:
            encoded += attribute(position | NESTED * isinstance(value, Nested), value)
    return Nested(encoded)


def _expression(kind: str, *values: bytes | int | str | None) -> bytes:
    return fields(fields(kind, fields(*values)))


@functools.cache
def load(header: int, offset: int, size: int) -> bytes:
    return _expression("payload", _REGISTER, header, offset, size)


@functools.cache
def meta(key: int) -> bytes:
    return _expression("meta", _REGISTER, key)


def conntrack(key: int) -> bytes:
    return _expression("ct", _REGISTER, key)


def set_conntrack(key: int) -> bytes:
    return _expression("ct", None, key, None, _REGISTER)


def constant(value: bytes) -> bytes:
    return _expression("immediate", _REGISTER, fields(value))


def set_meta(key: int) -> bytes:
    return _expression("meta", None, key, _REGISTER)


def masked(mask: bytes, xor: bytes = b"") -> bytes:
    xor = xor or bytes(len(mask))
    return _expression("bitwise", _REGISTER, _REGISTER, len(mask), fields(mask), fields(xor))


def equals(value: bytes, *, negate: bool = False) -> bytes:
    return _expression("cmp", _REGISTER, int(negate), fields(value))


def between(first: bytes, last: bytes, *, negate: bool = False) -> bytes:
    if first == last:
        return equals(first, negate=negate)
    return _expression("range", _REGISTER, int(negate), fields(first), fields(last))


def member(set_name: str, *, negate: bool = False) -> bytes:
    return _expression("lookup", set_name, _REGISTER, None, None, _INVERT * negate)


def faster_than(bytes_per_s: int, burst_bytes: int) -> bytes:
    """Holds for what exceeds a token bucket. The bucket has room for a second and the burst."""
    return _expression(
        "limit", number(bytes_per_s, 8), number(1, 8), burst_bytes, _PER_BYTE, _INVERT
    )


def count(counter: str) -> bytes:
    return _expression("objref", COUNTER_OBJECT, counter)


def _verdict(code: int, chain: str | None = None) -> bytes:
    return _expression("immediate", _VERDICT_REGISTER, fields(None, fields(code, chain)))


def jump(chain: str) -> bytes:
    """Go on with the next rule if the chain gives no verdict."""
    return _verdict(_JUMP, chain)


def goto(chain: str) -> bytes:
    return _verdict(_GOTO, chain)


ACCEPT, DROP = _verdict(_ACCEPT), _verdict(_DROP)
