"""The fields of a command's JSON, from the type that it prints."""

import sys
import types
from collections.abc import Iterator
from typing import Any, Literal, Union, cast, get_args, get_origin, get_type_hints, is_typeddict

from docgen.markdown import code, codes, table
from docgen.notes import Notes, file_of
from nicbus.bus.claim_messages import ClaimState

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean", type(None): "null"}
# The bus's other messages are described as a whole, since they change with the bus.
_OF_THE_BUS = (ClaimState,)


def _in_words(hint: Any) -> str:
    origin, args = get_origin(hint), get_args(hint)
    if origin in (Union, types.UnionType):
        return " or ".join(map(_in_words, args))
    if origin is Literal:
        return codes(args)
    if origin in (list, tuple):
        return f"list of {_in_words(args[0])}s"
    if isinstance(hint, type) and issubclass(hint, str):
        return "string"
    return "any" if hint is Any else _SCALARS.get(hint, "object")


def _listed(hint: Any) -> type | None:
    """The type of a list's items, if their fields are to be shown."""
    for inner in get_args(hint):
        if item := _listed(inner):
            return item
        is_ours = getattr(inner, "__module__", "").startswith("nicbus_cli")
        if (is_ours and get_type_hints(inner)) or inner in _OF_THE_BUS:
            return cast(type, inner)
    return None


def _owner(shape: type, key: str) -> type:
    """A TypedDict forgets its bases. One is an earlier type that has only keys of this one."""
    keys = get_type_hints(shape).keys()
    for other in filter(is_typeddict, vars(sys.modules[shape.__module__]).values()):
        if key in other.__annotations__ and other.__annotations__.keys() <= keys:
            return cast(type, other)
    return shape


def _rows(notes: Notes, shape: type, prefix: str) -> Iterator[tuple[str, str, str]]:
    for key, hint in get_type_hints(shape).items():
        # A key that can't be a Python name has an entry.
        text = notes.optional("key", key, file_of(shape)).text or notes.on_member(
            _owner(shape, key), key
        )
        yield code(prefix + key), _in_words(hint), text
        if item := _listed(hint):
            yield from _rows(notes, item, f"{prefix}{key}[].")


def fields(notes: Notes, shape: type) -> str:
    return table(("Field", "Type", "Meaning"), _rows(notes, shape, ""))
