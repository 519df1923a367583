"""--sriov-vfs: how many VFs the PFs are to have."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from nicbus.base import cel

MAX_VFS = 65535


class Rule(NamedTuple):
    vfs: int
    # Called with a PF's attributes, the node's name and its labels.
    selects: Callable[[cel.Attributes, str, Mapping[str, str]], cel.Outcome]


def reads_labels(text: str) -> bool:
    return bool(re.search(r"\bnode\s*\.\s*labels\b", text))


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
            rules.append(Rule(int(match[1]), cel.compile_for_node(match[2].strip())))
        except ValueError as error:
            raise ValueError(f"--sriov-vfs has {part!r}: {error}") from None
    return rules
