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
_GENERATION = 8192


class Compactor:
    def __init__(self) -> None:
        self._recent: dict[Hashable, Any] = {}
        self._older: dict[Hashable, Any] = {}

    def compact(self, item: T) -> T:
        """The same object, with each part replaced by an equal one that was seen before."""
        self._share_fields(item)
        return item

    def _share_fields(self, struct: msgspec.Struct) -> tuple[object, ...]:
        parts = tuple(self._shared(getattr(struct, name)) for name in struct.__struct_fields__)
        for name, part in zip(struct.__struct_fields__, parts, strict=True):
            msgspec.structs.force_setattr(struct, name, part)
        return parts

    def _shared(self, value: Any) -> Any:
        """A container is known by the ids of its parts, which its table entry keeps alive."""
        kind = type(value)
        parts: tuple[object, ...]
        if kind is str:
            return self._known(value, value)
        if kind is msgspec.Raw:  # As decoded, it keeps the server's whole answer alive.
            return self._known(copy := bytes(value), msgspec.Raw(copy))
        if kind is tuple and value:
            value = parts = tuple(map(self._shared, value))
        elif kind is dict:
            value = {self._shared(name): self._shared(part) for name, part in value.items()}
            parts = (*value, *value.values())
        elif isinstance(value, msgspec.Struct):
            parts = self._share_fields(value)
        else:
            return value
        return self._known((kind, *map(id, parts)), (value, parts))[0]

    def _known(self, key: Hashable, entry: Any) -> Any:
        if (known := self._recent.get(key)) is None:
            known = self._older.get(key, entry)
            if len(self._recent) >= _GENERATION:
                self._older, self._recent = self._recent, {}
            self._recent[key] = known
        return known
