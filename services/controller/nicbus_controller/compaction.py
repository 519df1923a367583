"""Makes cached objects share their equal parts.

The pods of one workload and the claims of one class differ in little but their names, and a
decoder gives each its own copy of every string, list and config.
"""

from collections.abc import Hashable
from typing import Any, TypeVar

import msgspec

from nicbus.kube.objects import Object

T = TypeVar("T", bound=Object)

# Parts that have not come again within so many others are forgotten, so the table stays small.
_GENERATION = 16_384


class Compactor:
    def __init__(self) -> None:
        self._recent: dict[Hashable, Any] = {}
        self._older: dict[Hashable, Any] = {}

    def compact(self, item: T) -> T:
        """The same object, with each part replaced by an equal one that was seen before."""
        self._share_fields(item)
        return item

    def _share_fields(self, struct: msgspec.Struct) -> tuple[int, ...]:
        parts = [self._shared(getattr(struct, name)) for name in struct.__struct_fields__]
        for name, part in zip(struct.__struct_fields__, parts, strict=True):
            msgspec.structs.force_setattr(struct, name, part)
        return tuple(map(id, parts))

    def _shared(self, value: Any) -> Any:
        """A container is known by the ids of its parts, which live as long as its table entry."""
        key: Hashable
        kind = type(value)
        if kind is str:
            key = value
        elif kind is tuple and value:
            value = tuple(map(self._shared, value))
            key = (tuple, *map(id, value))
        elif kind is dict:
            value = {self._shared(name): self._shared(part) for name, part in value.items()}
            key = (dict, *map(id, value), *map(id, value.values()))
        elif kind is msgspec.Raw:
            key = bytes(value)
            value = msgspec.Raw(key)  # As decoded, it keeps the server's whole answer alive.
        elif isinstance(value, msgspec.Struct):
            key = (kind, *self._share_fields(value))
        else:
            return value
        if (known := self._recent.get(key)) is not None:
            return known
        if len(self._recent) >= _GENERATION:
            self._older, self._recent = self._recent, {}
        known = self._recent[key] = self._older.get(key, value)
        return known
