"""This node's slices on the API server: what is stored, and the writes that change it."""

import asyncio
import hashlib
import itertools
import logging
from collections.abc import Callable, Coroutine, Iterator, Mapping
from typing import Any

import msgspec

from nicbus import DRIVER
from nicbus.kube.client import Api
from nicbus.kube.errors import ApiError
from nicbus.kube.objects import FullMeta, OwnerReference
from nicbus.kube.paths import SLICES
from nicbus.kube.resource_slice import Entry, Slice, Spec, manifest
from nicbus.kube.watch import Watch
from nicbus_publisher import layout
from nicbus_publisher.node import NodeReader

log = logging.getLogger(__name__)

MANAGED_BY = {"app.kubernetes.io/managed-by": "nicbus"}
WRITES_AT_ONCE = 4
_REMEMBERED_DELETIONS = 1024


class SlicePool:
    """The watch lags behind the answers to writes, so the view takes the newer of the two."""

    def __init__(
        self, api: Api, node: str, reader: NodeReader, on_change: Callable[[], object]
    ) -> None:
        self._reader = reader
        self._api, self._node, self._on_change = api, node, on_change
        self.watch = Watch(
            api,
            SLICES,
            Slice,
            field_selector=f"spec.driver={DRIVER},spec.nodeName={node}",
            on_change=self._seen,
            on_state=self._watch_changed,
        )
        self.slices: dict[str, Slice] = {}  # By uid.
        self.lists = 0  # How often the view was listed afresh.
        self.disturbed = False  # Somebody else has written since the publisher's last pass.
        self.altered = False  # The server has stored other than what was sent.
        self._deleted: dict[str, None] = {}
        self._writing: set[str] = set()  # By name.
        # What was sent and what was stored, by uid, where they differ. A resend would only loop.
        self._sent: dict[str, tuple[Spec, Spec]] = {}
        self._generation = 0

    def entries(self) -> dict[str, Entry]:
        return {entry.name: entry for s in self.slices.values() for entry in s.spec.devices}

    @property
    def has_foreign_slices(self) -> bool:
        return not all(
            MANAGED_BY.items() <= s.metadata.labels.items() for s in self.slices.values()
        )

    def _watch_changed(self) -> None:
        if self.watch.current.is_set():
            self.slices = {u: s for u, s in self.watch.items.items() if u not in self._deleted}
            self.lists += 1
            self._sent.clear()
            if self.lists > 1:
                self._reader.forget_uid()
        self._on_change()

    def _seen(self, before: Slice | None, after: Slice | None) -> None:
        resource_slice = after or before
        if resource_slice is None or not (
            self._keep(after) if after else self._forget(resource_slice)
        ):
            return
        if resource_slice.metadata.name not in self._writing and self.watch.current.is_set():
            self.disturbed = True
            self._reader.forget_uid()  # Slices also go when their Node is deleted and made anew.
        self._on_change()

    def _keep(self, resource_slice: Slice) -> bool:
        """Put the slice in the view. True if it is newer than what was there."""
        uid = resource_slice.metadata.uid
        known = self.slices.get(uid)
        if uid in self._deleted or (known and known.is_newer_than(resource_slice)):
            return False
        self.slices[uid] = (
            resource_slice  # Also when equal, so that the watch's copy is the only one.
        )
        self._generation = max(self._generation, resource_slice.spec.pool.generation)
        return known is None or resource_slice.is_newer_than(known)

    def _forget(self, resource_slice: Slice) -> bool:
        uid = resource_slice.metadata.uid
        self._deleted[uid] = None
        if len(self._deleted) > _REMEMBERED_DELETIONS:
            del self._deleted[next(iter(self._deleted))]
        self._sent.pop(uid, None)
        return self.slices.pop(uid, None) is not None

    def plan(self, wanted: Mapping[str, Entry]) -> layout.Plan:
        slices = []
        for uid, resource_slice in self.slices.items():
            sent, stored = self._sent.get(uid, (None, None))
            as_sent = sent and stored == resource_slice.spec
            slices.append(
                msgspec.structs.replace(resource_slice, spec=sent) if as_sent else resource_slice
            )
        plan = layout.plan(self._node, wanted, slices, self._generation)
        # A slice that was left without this Node as its owner would outlive the Node.
        done = {s.metadata.uid for s in (*plan.deletes, *(w.old for w in plan.writes)) if s}
        for resource_slice in slices:
            if (
                resource_slice.metadata.uid not in done
                and not resource_slice.metadata.owner_references
            ):
                plan.writes.append(layout.Write(resource_slice, resource_slice.spec))
        return plan

    async def carry_out(self, plan: layout.Plan) -> None:
        """Deletions come last: the new generation already hides those slices."""
        if plan.writes:
            uid, names = await self._reader.uid(), self._free_names()
            owner = OwnerReference(
                api_version="v1", kind="Node", name=self._node, uid=uid, controller=True
            )
            await _run_all(
                self._write(old, spec, old.metadata.name if old else next(names), owner)
                for old, spec in plan.writes
            )
        await _run_all(self._delete(resource_slice) for resource_slice in plan.deletes)

    def _free_names(self) -> Iterator[str]:
        """Fixed names, so that a create whose answer was lost can't leave a second slice."""
        stem = self._node
        if len(stem) > 230:
            stem = f"{stem[:200].rstrip('.-')}-{hashlib.sha256(stem.encode()).hexdigest()[:16]}"
        dying = (s for s in self.watch.items.values() if s.metadata.deletion_timestamp)
        taken = {s.metadata.name for s in (*self.slices.values(), *dying)}
        return (name for n in itertools.count() if (name := f"{stem}-{DRIVER}-{n}") not in taken)

    async def _write(self, old: Slice | None, spec: Spec, name: str, owner: OwnerReference) -> None:
        metadata = old.metadata if old else FullMeta(name=name)
        metadata = msgspec.structs.replace(
            metadata, labels=metadata.labels | MANAGED_BY, owner_references=(owner,)
        )
        body = manifest(metadata, spec)
        self._writing.add(name)
        try:
            if old:
                stored = await self._api.replace(f"{SLICES}/{name}", body, type=Slice)
            else:
                stored = await self._api.create(SLICES, body, type=Slice)
        except ApiError as error:
            if old and error.status == 404:
                self._forget(old)
            raise
        finally:
            self._writing.discard(name)
        log.debug("wrote the slice %s with %d devices", name, len(spec.devices))
        if self.slices.get(stored.metadata.uid) != stored:  # Else the watch's copy came first.
            self._keep(stored)
        self._sent.pop(stored.metadata.uid, None)
        if len(spec.devices) != len(stored.spec.devices) or not all(
            map(Entry.is_stored_as, spec.devices, stored.spec.devices)
        ):
            log.warning("the API server altered the slice %s as it stored it", name)
            self._sent[stored.metadata.uid] = (spec, stored.spec)
            self.altered = True

    async def _delete(self, resource_slice: Slice) -> None:
        name = resource_slice.metadata.name
        self._writing.add(name)
        try:
            await self._api.delete(f"{SLICES}/{name}", uid=resource_slice.metadata.uid)
        finally:
            self._writing.discard(name)
        log.debug("deleted the slice %s", name)
        self._forget(resource_slice)


async def _run_all(steps: Iterator[Coroutine[Any, Any, None]]) -> None:
    """Run a few at a time. After a failure no more begin, and those under way are awaited."""
    errors: list[ApiError] = []

    async def work() -> None:
        while not errors and (step := next(steps, None)):
            try:
                await step
            except ApiError as error:
                errors.append(error)

    await asyncio.gather(*(work() for _ in range(WRITES_AT_ONCE)))
    if errors:
        raise errors[0]
