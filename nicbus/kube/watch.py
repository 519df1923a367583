"""A local view of some objects, kept by list and watch."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from typing import Generic, NoReturn, TypeVar

import msgspec

from nicbus.base.tasks import do_nothing
from nicbus.kube.client import Api, decode
from nicbus.kube.errors import ApiError, Backoff, refusal
from nicbus.kube.objects import Meta, Object

log = logging.getLogger(__name__)

T = TypeVar("T", bound=Object)

# A watch that ends sooner than this was cut short, and must not be reopened in a tight loop.
_BRIEF_S = 1.0


class _ListMeta(Meta, kw_only=True):
    token: str = msgspec.field(default="", name="continue")


class _List(msgspec.Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw] | None = None


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


def keep_whole(item: T) -> T:
    return item


class Watch(Generic[T]):
    """Start `run` as a job. Callbacks run in the event loop, after the view has changed.

    `on_change(before, after)` has None for the side on which the object does not exist. A new
    list is reported as such changes too. `on_state()` follows each list and each new `last_error`.

    For a large collection, `page_size` limits what is read at once, and `trim` gives what the view
    is to keep of an object, or None to leave it out.
    """

    def __init__(
        self,
        api: Api,
        path: str,
        kind: type[T],
        *,
        field_selector: str = "",
        label_selector: str = "",
        on_change: Callable[[T | None, T | None], object] = do_nothing,
        on_state: Callable[[], object] = do_nothing,
        trim: Callable[[T], T | None] = keep_whole,
        page_size: int = 0,
    ) -> None:
        self.items: dict[str, T] = {}  # By uid. The last known state, while not current.
        self.current = asyncio.Event()  # Set from a complete list until the watch fails.
        self.last_error = "the API server has not answered yet"  # Empty while current.
        self._api, self._path, self._kind = api, path, kind
        self._on_change, self._on_state = on_change, on_state
        selectors = {"fieldSelector": field_selector, "labelSelector": label_selector}
        self._query = {name: value for name, value in selectors.items() if value}
        self._trim, self._paging = trim, {"limit": str(page_size)} if page_size else {}
        self._version = ""
        self._backoff = Backoff()

    async def run(self) -> NoReturn:
        while True:
            try:
                await self._list()
                while True:
                    await self._follow()
            except ApiError as error:
                # List again rather than resume: only a list says when the view has caught up.
                self.current.clear()
                if error.status != 410 and error.message != self.last_error:
                    log.warning("can't watch %s: %s", self._path, error)
                    self.last_error = error.message
                    self._on_state()
                await asyncio.sleep(self._backoff.next_s(error))

    async def read_now(self) -> list[T]:
        """What the API server has, which may be ahead of `items`. Raises ApiError."""
        return (await self._read())[0]

    async def _read(self) -> tuple[list[T], str]:
        items: list[T] = []
        query = self._query | self._paging
        while True:
            page = await self._api.get(self._path, type=_List, query=query)
            items += filter(None, (self._kept(decode(raw, self._kind)) for raw in page.items or ()))
            if not page.metadata.token:
                return items, page.metadata.resource_version
            query["continue"] = page.metadata.token

    def _kept(self, item: T) -> T | None:
        """The view's own object if that is equal, so that a new list takes no memory twice."""
        kept, known = self._trim(item), self.items.get(item.metadata.uid)
        return known if kept == known else kept

    async def _list(self) -> None:
        items, self._version = await self._read()
        before, self.items = self.items, {item.metadata.uid: item for item in items}
        for uid in before.keys() - self.items.keys():
            self._on_change(before[uid], None)
        for uid, item in self.items.items():
            if item != before.get(uid):
                self._on_change(before.get(uid), item)

    async def _follow(self) -> None:
        query = self._query | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(random.randint(300, 600)),
        }
        async with self._api.stream(self._path, query) as lines:
            opened_at = time.monotonic()
            if not self.current.is_set():
                self.last_error = ""
                self.current.set()
                self._on_state()
            try:
                async for line in lines:
                    self._take(decode(line, _Event))
            finally:
                if lasted := time.monotonic() - opened_at > _BRIEF_S:
                    self._backoff.reset()
        if not lasted:
            await asyncio.sleep(self._backoff.next_s(ApiError(0, "the watch ended at once")))

    def _take(self, event: _Event) -> None:
        if event.type == "ERROR":
            raise refusal(0, bytes(event.object))
        if event.type == "BOOKMARK":
            self._version = decode(event.object, Object).metadata.resource_version
            return
        item = decode(event.object, self._kind)
        self._version, uid = item.metadata.resource_version, item.metadata.uid
        if event.type != "DELETED" and (kept := self._trim(item)):
            before, self.items[uid] = self.items.get(uid), kept
            self._on_change(before, kept)
        elif uid in self.items:
            self._on_change(self.items.pop(uid), None)
