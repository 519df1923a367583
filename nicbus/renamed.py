"""Keeps an attribute working under the name that it was released with."""

from typing import Any


def alias_of(name: str) -> Any:
    return property(lambda self: getattr(self, name), lambda self, new: setattr(self, name, new))
