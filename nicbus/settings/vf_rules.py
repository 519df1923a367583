"""--sriov-vfs: how many VFs the PFs are to have."""

import re
from typing import NamedTuple

from nicbus.base import cel

MAX_VFS = 65535


class Rule(NamedTuple):
    vfs: int
    selects: cel.Predicate


def parse(text: str) -> list[Rule]:
    """Raises ValueError."""
    rules = []
    for part in filter(None, map(str.strip, re.split(r";(?=\s*(?:\d+\s*:|$))", text))):
        match = re.fullmatch(r"([0-9]{1,5})\s*:(.+)", part, re.DOTALL)
        try:
            if not match or int(match[1]) > MAX_VFS:
                raise ValueError(
                    'use COUNT: CEL, as in 8: attributes["dra.net/ifName"].StringValue == "eth1"'
                )
            rules.append(Rule(int(match[1]), cel.compile(match[2].strip())))
        except ValueError as error:
            raise ValueError(f"--sriov-vfs has {part!r}: {error}") from None
    return rules
