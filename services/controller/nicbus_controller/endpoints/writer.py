"""Writes EndpointSlices, at a rate that each namespace has to itself."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import NamedTuple

from nicbus.base.metrics import Counter
from nicbus.kube.client import Api
from nicbus.kube.endpoints import ServiceSlice, endpoint_slice_path
from nicbus.kube.errors import ApiError
from nicbus_controller.endpoints.packing import Writes

WRITTEN = Counter(
    "nicbus_controller_endpointslice_writes_total",
    "EndpointSlices that the controller wrote, by operation.",
    ["operation"],
)

WRITES_PER_S, BURST = 20, 200
# A write that the watch has not shown after so long was undone while the watch was broken.
UNSEEN_S = 30.0


class Pace:
    """One namespace's writes go one at a time, in the order in which its Services asked."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._paid_until = 0.0

    @property
    def owed_s(self) -> float:
        """How long it takes until a whole burst is allowed again."""
        return max(self._paid_until - time.monotonic(), 0)

    async def __aenter__(self) -> None:
        await self._turn.acquire()
        try:
            self._paid_until = time.monotonic() + self.owed_s + 1 / WRITES_PER_S
            if (wait_s := self.owed_s - BURST / WRITES_PER_S) > 0:
                await asyncio.sleep(wait_s)
        except BaseException:
            self._turn.release()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._turn.release()


class _Unseen(NamedTuple):
    written: ServiceSlice | None  # None for a deletion.
    at: float


class SliceWriter:
    """One Service's writes. It remembers each until the cache has it, so that none is repeated."""

    def __init__(self, api: Api, pace: Pace) -> None:
        self._api, self._pace = api, pace
        self._unseen: dict[str, _Unseen] = {}  # By the slice's uid.

    @property
    def awaits_cache(self) -> bool:
        return bool(self._unseen)

    def slices(self, cached: Iterable[ServiceSlice]) -> list[ServiceSlice]:
        """What the API server has, as far as is known."""
        by_uid = {stored.metadata.uid: stored for stored in cached}
        for uid, (written, at) in list(self._unseen.items()):
            if _shows(by_uid.get(uid), written) or time.monotonic() - at >= UNSEEN_S:
                del self._unseen[uid]
            elif written:
                by_uid[uid] = written
            else:
                del by_uid[uid]
        return [stored for stored in by_uid.values() if not stored.metadata.deletion_timestamp]

    def saw_deleted(self, uid: str) -> None:
        self._unseen.pop(uid, None)

    async def write(self, writes: Writes) -> None:
        """Raises the first ApiError. If creates are refused, as by a quota, the rest goes on."""
        refusals = []
        operations: list[tuple[str, Callable[[ServiceSlice], Awaitable[None]], list[ServiceSlice]]]
        operations = [
            ("create", self._create, writes.create),
            ("update", self._update, writes.update),
            ("delete", self._delete, writes.delete),
        ]
        for name, operation, manifests in operations:
            for manifest in manifests:
                try:
                    async with self._pace:
                        await operation(manifest)
                except ApiError as error:
                    if error.status == 404:
                        self.saw_deleted(manifest.metadata.uid)
                    if error.transient:
                        raise
                    refusals.append(error)
                    if name == "create":
                        break
                else:
                    WRITTEN.labels(name).inc()
        if refusals:
            raise refusals[0]

    async def _create(self, manifest: ServiceSlice) -> None:
        path = endpoint_slice_path(manifest.metadata.namespace)
        self._note(await self._api.create(path, manifest, type=ServiceSlice))

    async def _update(self, manifest: ServiceSlice) -> None:
        path = endpoint_slice_path(manifest.metadata.namespace, manifest.metadata.name)
        self._note(await self._api.replace(path, manifest, type=ServiceSlice))

    async def _delete(self, stored: ServiceSlice) -> None:
        meta = stored.metadata
        await self._api.delete(endpoint_slice_path(meta.namespace, meta.name), uid=meta.uid)
        self._unseen[meta.uid] = _Unseen(None, time.monotonic())

    def _note(self, written: ServiceSlice) -> None:
        self._unseen[written.metadata.uid] = _Unseen(written, time.monotonic())


def _shows(cached: ServiceSlice | None, written: ServiceSlice | None) -> bool:
    if cached is None or written is None:
        return cached is written
    return cached.metadata.generation >= written.metadata.generation
