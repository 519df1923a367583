"""A link's program as classic BPF, for tc on a kernel with no egress hook."""

# That is any kernel before 5.16. A packet socket with PACKET_QDISC_BYPASS passes by a tc filter.

import errno
import struct
from collections.abc import Iterator

from nicbus_netagent.firewall.program import MARK_STAMP, PASS, Cause, Field, Program, Stamped

# linux/filter.h and linux/pkt_cls.h
_INSTRUCTION = struct.Struct("=HBBI")
_LOAD = {4: 0x20, 2: 0x28, 1: 0x30}
_LOAD_LENGTH, _AND, _RETURN = 0x80, 0x54, 0x06
_ALWAYS, _EQUAL, _ABOVE, _AT_LEAST, _HAS_BIT = 0x05, 0x15, 0x25, 0x35, 0x45
_MARK = 0xFFFFF000 + 20
_NEXT_FILTER, _SHOT = 2**32 - 1, 2
_MOST_INSTRUCTIONS = 4096


class _Code:
    """Instructions, with jumps to labels that are placed later. Any object is a label."""

    def __init__(self) -> None:
        self._instructions: list[bytes] = []
        self._jumps: dict[int, object] = {}
        self._labels: dict[object, int] = {}

    def add(self, operation: int, value: int = 0, skips: tuple[int, int] = (0, 0)) -> None:
        self._instructions.append(_INSTRUCTION.pack(operation, *skips, value))

    def place(self, label: object) -> None:
        self._labels[label] = len(self._instructions)

    def jump(self, label: object) -> None:
        self._jumps[len(self._instructions)] = label
        self.add(_ALWAYS)

    def jump_if(self, comparison: int, value: int, label: object) -> None:
        self.add(comparison, value, (0, 1))  # A comparison's own jump reaches only 255 ahead.
        self.jump(label)

    def jump_unless(self, comparison: int, value: int, label: object) -> None:
        self.add(comparison, value, (1, 0))
        self.jump(label)

    def assembled(self) -> bytes:
        if len(self._instructions) > _MOST_INSTRUCTIONS:
            message = "it has too many addresses for tc, and Linux before 5.16 has no other way"
            raise OSError(errno.E2BIG, message)
        for at, label in self._jumps.items():
            self._instructions[at] = _INSTRUCTION.pack(_ALWAYS, 0, 0, self._labels[label] - at - 1)
        return b"".join(self._instructions)


def assemble(program: Program) -> bytes:
    """Raises OSError."""
    code = _Code()
    for chain, rules in program.items():
        code.place(chain)
        for tests, then in rules:
            next_rule = object()
            for test in tests:
                if isinstance(test, Field):
                    _require(code, test, next_rule)
                else:
                    assert isinstance(test, Stamped)
                    code.add(_LOAD[4], _MARK)
                    code.jump_unless(_HAS_BIT, MARK_STAMP, next_rule)
            if then == PASS or isinstance(then, Cause):
                code.add(_RETURN, _SHOT if then else _NEXT_FILTER)
            else:
                code.jump(then)
            code.place(next_rule)
    return code.assembled()


def _require(code: _Code, field: Field, otherwise: object) -> None:
    # A load past the frame's end would end the program, and pass the frame.
    code.add(_LOAD_LENGTH)
    code.jump_unless(_AT_LEAST, field.offset + field.size, otherwise)
    holds = object()
    for first, last in field.spans:
        next_span = object()
        _require_span(code, field, first, last, next_span)
        code.jump(otherwise if field.negate else holds)
        code.place(next_span)
    if not field.negate:
        code.jump(otherwise)
    code.place(holds)


def _words(field: Field, number: int) -> Iterator[tuple[int, int, int]]:
    """The offset, size and value of each part that one instruction can load."""
    data = number.to_bytes(field.size, "big")
    for at in range(0, field.size, 4):
        word = data[at : at + 4]
        yield field.offset + at, len(word), int.from_bytes(word, "big")


def _require_span(code: _Code, field: Field, first: int, last: int, otherwise: object) -> None:
    def load(offset: int, size: int) -> None:
        code.add(_LOAD[size], offset)
        if field.mask:
            code.add(_AND, field.mask)

    lows, highs = list(_words(field, first)), list(_words(field, last))
    while lows and lows[0] == highs[0]:
        (offset, size, value), _ = lows.pop(0), highs.pop(0)
        load(offset, size)
        code.jump_unless(_EQUAL, value, otherwise)
    for words, is_low in ((lows, True), (highs, False)):
        within = object()
        for at, (offset, size, value) in enumerate(words, 1):
            load(offset, size)
            is_last = at == len(words)
            if is_low or not is_last:
                code.jump_unless(_AT_LEAST, value, otherwise if is_low else within)
            if not is_low or not is_last:
                code.jump_if(_ABOVE, value, within if is_low else otherwise)
        code.place(within)
