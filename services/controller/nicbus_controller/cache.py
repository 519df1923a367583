"""A view of all the cluster's objects of one kind, which the duties share."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Generic, TypeVar

from nicbus.kube.client import Api
from nicbus.kube.objects import Object
from nicbus.kube.pages import PAGE
from nicbus.kube.watch import Watch, keep_whole
from nicbus_controller.compaction import Compactor

T = TypeVar("T", bound=Object)

Listener = Callable[[T | None, T | None], object]
Name = tuple[str, str]  # The namespace, which may be empty, and the name.


def _name_of(item: Object) -> Name:
    return item.metadata.namespace, item.metadata.name


def _differs(before: Object, after: Object) -> bool:
    """Whether more than the version has changed, among the fields that the shape declares."""
    version = before.metadata.resource_version
    before.metadata.resource_version = after.metadata.resource_version
    try:
        return before != after
    finally:
        before.metadata.resource_version = version


class Index(Generic[T]):
    """The cached objects that have a key: `index[key]`."""

    def __init__(self, keys_of: Callable[[T], Iterable[Hashable]]) -> None:
        self._keys_of = keys_of
        self._items: dict[Hashable, dict[str, T]] = {}

    def __getitem__(self, key: Hashable) -> list[T]:
        return list(self._items.get(key, {}).values())

    def follow(self, before: T | None, after: T | None) -> None:
        if before:
            for key in set(self._keys_of(before)):
                del self._items[key][before.metadata.uid]
                if not self._items[key]:
                    del self._items[key]
        if after:
            for key in self._keys_of(after):
                self._items.setdefault(key, {})[after.metadata.uid] = after


class Cache(Generic[T]):
    """Cached objects share their equal parts, so never change one.

    `trim` gives what is to be kept of an object, or None for one that no duty cares about.
    """

    def __init__(
        self,
        api: Api,
        path: str,
        kind: type[T],
        *,
        field_selector: str = "",
        label_selector: str = "",
        trim: Callable[[T], T | None] = keep_whole,
    ) -> None:
        self.path = path
        self._trim, self._compactor = trim, Compactor()
        self._by_name: dict[Name, T] = {}
        self._indexes: list[Index[T]] = []
        self._listeners: list[Listener[T]] = []
        self._is_announcing = False
        self.watch = Watch(
            api,
            path,
            kind,
            field_selector=field_selector,
            label_selector=label_selector,
            on_change=self._changed,
            trim=self._keep,
            page_size=PAGE,
        )

    def __iter__(self) -> Iterator[T]:
        return iter(list(self.watch.items.values()))

    def __len__(self) -> int:
        return len(self.watch.items)

    def get(self, name: str, namespace: str = "") -> T | None:
        return self._by_name.get((namespace, name))

    def by_uid(self, uid: str) -> T | None:
        return self.watch.items.get(uid)

    def index(self, keys_of: Callable[[T], Iterable[Hashable]]) -> Index[T]:
        """Call this as the duty is made. Each key costs a dict, so prefer keys that many share."""
        self._indexes.append(index := Index(keys_of))
        return index

    def subscribe(self, listener: Listener[T]) -> None:
        """Call this as the duty is made. `listener(before, after)` has None for a missing side.

        It first hears of every object once all caches are full, and then of each change in a field
        that the shape declares.
        """
        self._listeners.append(listener)

    def start_announcing(self) -> None:
        self._is_announcing = True
        for item in self:
            self._announce(None, item)

    def empty(self) -> None:
        self.watch.items, self._by_name, self._indexes, self._listeners = {}, {}, [], []

    def _keep(self, item: T) -> T | None:
        kept = self._trim(item)
        return kept and self._compactor.compact(kept)

    def _changed(self, before: T | None, after: T | None) -> None:
        if before:
            self._by_name.pop(_name_of(before), None)
        if after:
            self._by_name[_name_of(after)] = after
        for index in self._indexes:
            index.follow(before, after)
        if self._is_announcing and not (before and after and not _differs(before, after)):
            self._announce(before, after)

    def _announce(self, before: T | None, after: T | None) -> None:
        for listener in self._listeners:
            listener(before, after)
