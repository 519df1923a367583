"""A link's program as chains of a netdev table, on the egress hook."""

import functools

from nicbus_netagent.firewall.program import (
    PASS,
    SECURITY_STAMP,
    Cause,
    FasterThan,
    Field,
    Program,
    Stamped,
    Test,
)
from nicbus_netagent.kernel import nft_expressions as nft
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.nftables import EGRESS, Hook, Intervals, Table

_PRIORITY = 2**31 - 2  # After any chain of the workload's, which may change a frame.
_BURST_BYTES = 2**20  # Several of the largest GSO packets.
_TAKE_STAMP = (
    nft.meta(nft.SECMARK)
    + nft.equals(nft.native(SECURITY_STAMP))
    + nft.constant(bytes(4))  # A security module where the packet arrives would read it.
    + nft.set_meta(nft.SECMARK)
)


def add(table: Table, link: Link, program: Program) -> None:
    entry = next(iter(program))

    def name_of(chain: str) -> str:
        return f"link{link.index}" if chain == entry else f"link{link.index}_{chain}"

    table.hooks[name_of(entry)] = Hook(EGRESS, _PRIORITY, link.name)
    for chain, rules in program.items():
        table.chains[name_of(chain)] = encoded = []
        for tests, then in rules:
            if isinstance(then, Cause):
                table.counters.add(then)
                verdict = drop(then)
            else:
                verdict = nft.ACCEPT if then == PASS else nft.goto(name_of(then))
            encoded.append(b"".join(_encode(table, test) for test in tests) + verdict)


@functools.cache
def drop(cause: Cause) -> bytes:
    return nft.count(cause) + nft.DROP


def _encode(table: Table, test: Test) -> bytes:
    match test:
        case Field(spans=(_,)):
            return _compare(test)
        case Field():
            set_name = table.interval_set(Intervals(test.size, test.spans))
            return _load(test) + nft.member(set_name, negate=test.negate)
        case Stamped():
            return _TAKE_STAMP
        case FasterThan():
            return nft.faster_than(test.bytes_per_s, _BURST_BYTES)


def _load(field: Field) -> bytes:
    masked = nft.masked(nft.number(field.mask, field.size)) if field.mask else b""
    return nft.load(nft.LINK_HEADER, field.offset, field.size) + masked


@functools.lru_cache(maxsize=256)  # Most are the same for every pod.
def _compare(field: Field) -> bytes:
    first, last = (nft.number(bound, field.size) for bound in field.spans[0])
    return _load(field) + nft.between(first, last, negate=field.negate)
