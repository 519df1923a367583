"""Lists, a page at a time."""

from collections.abc import AsyncGenerator
from typing import Generic, TypeVar

import msgspec

from nicbus.kube.client import Api, Query
from nicbus.kube.objects import Fields

T = TypeVar("T")

PAGE = 500


class _More(Fields, kw_only=True):
    token: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct, Generic[T]):
    metadata: _More
    items: list[T] | None = None


async def each(api: Api, path: str, kind: type[T], query: Query) -> AsyncGenerator[T, None]:
    """The collection's objects. Only one page is in memory at a time."""
    asked = {"limit": str(PAGE), **query}
    while True:
        page = await api.get(path, type=_Page[kind], query=asked)  # type: ignore[valid-type]
        for item in page.items or ():
            yield item
        if not page.metadata.token:
            return
        asked["continue"] = page.metadata.token
