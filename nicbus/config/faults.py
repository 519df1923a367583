"""What is wrong with a config, in words for the person who wrote it."""

import json
from collections.abc import Mapping, Sequence
from typing import Final

import msgspec

MAX_SHOWN = 64
ABSENT: Final = msgspec.UNSET


class Fault(msgspec.Struct, frozen=True):
    """`field` is a path such as `routes[0].gateway`; it is empty for the config as a whole."""

    field: str
    value: object
    remedy: str
    # Which of a request's configs has the fault: in words, and as an index into its entries.
    origin: str = ""
    entry: int | None = None

    def __str__(self) -> str:
        origin = f" ({self.origin})" if self.origin else ""
        return f"{self.field or 'the config'}{origin} is {show(self.value)}: {self.remedy}"


class ConfigError(Exception):
    def __init__(self, faults: Sequence[Fault]) -> None:
        self.faults = tuple(faults)
        super().__init__(self.faults)

    def __str__(self) -> str:
        return "; ".join(map(str, self.faults))


def child(field: str, key: str | int) -> str:
    """The path of an object's key or a list's item."""
    if isinstance(key, int):
        return f"{field}[{key}]"
    name = key if key and key.isprintable() and key == key.strip() else show(key)
    return f"{field}.{_cut(name)}" if field else _cut(name)


def show(value: object) -> str:
    """A value on one short line, however large or deep it is."""
    match value:
        case msgspec.UnsetType():
            return "missing"
        case str():
            quoted = json.dumps(_cut(value), ensure_ascii=False)
            return quoted if quoted.isprintable() else json.dumps(_cut(value))
        case int() if value.bit_length() > 128:
            return "a very large number"
        case None | int() | float():
            return json.dumps(value)
        case list() | tuple():
            return _show_list(value)
        case Mapping() | msgspec.Struct():
            return "an object"
    return f"a {type(value).__name__}"


def _show_list(items: Sequence[object]) -> str:
    if len(items) <= 3 and all(isinstance(item, str | int) and item != "" for item in items):
        return f"[{', '.join(map(show, items))}]"
    return f"a list of {len(items)}"


def _cut(text: str) -> str:
    return text if len(text) <= MAX_SHOWN else f"{text[: MAX_SHOWN - 3]}..."
