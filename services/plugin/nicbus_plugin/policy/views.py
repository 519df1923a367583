"""A view of the objects of one kind, in just the namespaces that are wanted now."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from nicbus.base import context
from nicbus.base.tasks import spawn
from nicbus.kube.client import Api
from nicbus.kube.objects import Object
from nicbus.kube.pages import PAGE
from nicbus.kube.paths import path_of
from nicbus.kube.watch import Watch

T = TypeVar("T", bound=Object)

EVERYWHERE = ""
# Each watch takes one of the API client's 100 connections. Past this many, one serves for all.
MAX_WATCHES = 8
_MAX_SELECTOR_CHARS = 1024

Terms = frozenset[str]  # Of a label selector: an object is wanted if it meets them all.


class _Scope(NamedTuple):
    namespace: str
    label_selector: str


class _Source(Generic[T]):
    def __init__(self, watch: Watch[T]) -> None:
        self.watch, self.is_listed = watch, False
        with context.request():  # It outlives whichever call led to it.
            self.task = spawn(watch.run(), "a watch for network policy")


def _scopes(wanted: Mapping[str, Terms]) -> set[_Scope]:
    """Scopes that do not overlap, so that each object has one source."""
    if EVERYWHERE in wanted or len(wanted) > MAX_WATCHES:
        wanted = {EVERYWHERE: frozenset.intersection(*wanted.values())}
    selectors = {namespace: ",".join(sorted(terms)) for namespace, terms in wanted.items()}
    return {
        _Scope(namespace, selector if len(selector) <= _MAX_SELECTOR_CHARS else "")
        for namespace, selector in selectors.items()
    }


class View(Generic[T]):
    """When the wish changes, the old watches go on serving until all the new ones have listed.

    `on_change(before, after)` is as a Watch's. `on_state()` follows each list and each new error.
    """

    def __init__(
        self,
        api: Api,
        group: str,
        resource: str,
        kind: type[T],
        on_change: Callable[[T | None, T | None], object],
        on_state: Callable[[], object],
        **watch_options: Any,
    ) -> None:
        self.items: dict[str, T] = {}  # By uid.
        self._api, self._group, self._resource, self._kind = api, group, resource, kind
        self._on_change, self._on_state, self._options = on_change, on_state, watch_options
        self._sources: dict[_Scope, _Source[T]] = {}
        self._wanted: set[_Scope] = set()
        self._serving: set[_Scope] = set()
        self._has_failed = False

    @property
    def is_complete(self) -> bool:
        """Whether it has all that is wanted, if only as that was last known."""
        return self._serving == self._wanted

    @property
    def error(self) -> str:
        """Why a watch is behind. Empty if none is, or if none has failed yet."""
        errors = (source.watch.last_error for source in self._sources.values())
        cause = next(filter(None, errors), "") if self._has_failed else ""
        return cause and f"nicbus can't watch {self._resource}: {cause}"

    def want(self, wanted: Mapping[str, Terms]) -> None:
        """By namespace, or EVERYWHERE. The view may come to have more than that."""
        if (scopes := _scopes(wanted)) != self._wanted:
            self._wanted = scopes
            for scope in sorted(scopes - self._sources.keys()):
                self._sources[scope] = _Source(self._watch(scope))
            self._switch_if_listed()

    def _watch(self, scope: _Scope) -> Watch[T]:
        def on_change(before: T | None, after: T | None) -> None:
            if scope in self._serving and (item := after or before):
                self._put(item.metadata.uid, after)

        def on_state() -> None:
            source = self._sources[scope]
            self._has_failed = not source.watch.current.is_set()
            source.is_listed |= not self._has_failed
            self._switch_if_listed()
            self._on_state()

        return Watch(
            self._api,
            path_of(self._group, self._resource, scope.namespace),
            self._kind,
            label_selector=scope.label_selector,
            on_change=on_change,
            on_state=on_state,
            page_size=PAGE,
            **self._options,
        )

    def _switch_if_listed(self) -> None:
        if not self.is_complete and all(self._sources[scope].is_listed for scope in self._wanted):
            self._serving = self._wanted
            listed: dict[str, T] = {}
            for scope in sorted(self._serving):
                listed |= self._sources[scope].watch.items
            for uid in [uid for uid in self.items if uid not in listed]:
                self._put(uid, None)
            for uid, item in listed.items():
                self._put(uid, item)
        for scope in sorted(self._sources.keys() - self._wanted - self._serving):
            self._sources.pop(scope).task.cancel()

    def _put(self, uid: str, after: T | None) -> None:
        before = self.items.pop(uid, None)
        if after:
            self.items[uid] = after
        if after is not before:
            self._on_change(before, after)


def soon(callback: Callable[[], object]) -> Callable[..., None]:
    """A function whose calls all lead to one call back, once the work in hand is done."""
    is_due = False

    def call_back() -> None:
        nonlocal is_due
        is_due = False
        with context.request():
            callback()

    def ask(*_: object) -> None:
        nonlocal is_due
        if not is_due:
            is_due = True
            asyncio.get_running_loop().call_soon(call_back)

    return ask
