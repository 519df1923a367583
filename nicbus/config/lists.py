"""The ways in which a later config's list joins an earlier config's."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

T = TypeVar("T")

Items = tuple[Any, ...]
Join = Callable[[Items, Items], Items]


def append(earlier: Items, later: Items) -> Items:
    return earlier + later


def take_later(_earlier: Items, later: Items) -> Items:
    return later


def update_by(identity: Callable[[Any], Hashable]) -> Join:
    """Append, and drop each earlier item that has the identity of a later one."""

    def join(earlier: Items, later: Items) -> Items:
        restated = set(map(identity, later))
        return tuple(item for item in earlier if identity(item) not in restated) + later

    return join


def first_of_each(items: Iterable[T], identity: Callable[[T], Hashable]) -> tuple[T, ...]:
    """Drop repeats, as the kernel would take the first and answer "exists" to the rest."""
    kept: dict[Hashable, T] = {}
    for item in items:
        kept.setdefault(identity(item), item)
    return tuple(kept.values())
