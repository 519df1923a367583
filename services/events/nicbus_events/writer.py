"""Writes Events at a bounded rate, and acknowledges a failure only once its Event is stored."""

import asyncio
import logging
import time
from collections.abc import Sequence
from typing import NoReturn

from nicbus import DRIVER
from nicbus.base import context
from nicbus.base.metrics import Counter
from nicbus.base.tasks import wait_until_set
from nicbus.bus.failure_stream import Ack
from nicbus.bus.messages import Failure
from nicbus.kube.client import Api, Ignored
from nicbus.kube.errors import ApiError, Backoff
from nicbus.kube.events import Event
from nicbus.kube.objects import timestamp
from nicbus.kube.paths import CORE, path_of
from nicbus.service.service import Service
from nicbus_events.series import Series, SeriesTable

log = logging.getLogger(__name__)

WRITTEN = Counter("nicbus_events_written_total", "Failures counted in an Event.", ["reason"])
#: @metric nicbus_events_dropped_total: `cause` is `malformed` or `rejected`.
DROPPED = Counter("nicbus_events_dropped_total", "Failures that got no Event, by cause.", ["cause"])
for _cause in ("malformed", "rejected"):
    DROPPED.labels(_cause)

BURST, WRITES_PER_S = 50, 5.0
# A 403 may pass: RBAC rules arrive late at an install, and a starting API server has none.
FORBIDDEN_PATIENCE_S = 120.0
#: @annotation dra.net/last-failure (Event): The last failure that was counted, so that one that is
#: delivered again is not counted twice.
LAST_FAILURE = f"{DRIVER}/last-failure"
_REMEMBERED_IDS = 2048
_API_VERSIONS = {"Pod": "v1", "Node": "v1", "ResourceClaim": "resource.k8s.io/v1"}


#: @topic Events from a node
#: An Event that is meant for a pod goes on its claim when no pod is known. A failure waits on the
#: node's bus until its Event is stored, so it outlasts an outage of the API server. The bus keeps
#: the latest 4,096.
#:
#: A new cause is written at once. A repeat raises the Event's count, after a gap that doubles from
#: 1 s to 30 s. Past 10 messages for one object and reason, the rest share one Event, marked
#: `(combined from similar events)`. Past a burst of 50, a node writes 5 Events a second.
class Writer:
    """It does without the reconciler: all Events share one rate limit, and reasons take turns."""

    def __init__(self, service: Service, api: Api) -> None:
        self._service, self._api = service, api
        self._node = service.settings.node_name
        self._table = SeriesTable(self._node)
        self._work = asyncio.Event()
        self._done: dict[str, None] = {}
        self._tokens, self._filled_at = float(BURST), time.monotonic()

    async def take(self, failure: Failure, ack: Ack | None = None) -> None:
        if failure.id not in self._done:
            self._table.add(failure, ack)
            self._work.set()
        elif ack:  # The first acknowledgement was lost.
            await ack()

    async def run(self) -> NoReturn:
        backoff = Backoff()
        while True:
            await self._wait_for_a_token()
            self._work.clear()
            series = self._table.next()
            if not isinstance(series, Series):
                await wait_until_set(self._work, min(series, 3600))
                continue
            self._tokens -= 1
            try:
                await self._write(series)
            except ApiError as error:
                if error.transient:
                    self._service.check("events", False, error.message, required=False)
                    if error.status >= 500:  # Perhaps this Event alone: let others pass.
                        series.rest(time.monotonic())
                    await asyncio.sleep(backoff.next_s(error))
                else:
                    await self._refused(series, error)
            else:
                backoff.reset()
                series.refused_since = None
                series.rest(time.monotonic())
                self._service.check("events", True, required=False)

    async def _wait_for_a_token(self) -> None:
        while True:
            now = time.monotonic()
            self._tokens = min(self._tokens + (now - self._filled_at) * WRITES_PER_S, BURST)
            self._filled_at = now
            if self._tokens >= 1:
                return
            await asyncio.sleep(max((1 - self._tokens) / WRITES_PER_S, 0.005))

    async def _write(self, series: Series) -> None:
        path = path_of(CORE, "events", series.topic.target.namespace or "default")
        ids, message = list(series.waiting), series.message
        if not series.count:
            try:
                await self._api.create(path, self._new_event(series, ids), type=Ignored)
            except ApiError as error:
                if error.status != 409:
                    raise
                ids = await self._adopt(series, f"{path}/{series.name}", ids)
            else:
                await self._written(series, ids, message)
                return
        if ids:
            change = self._patch_body(series, ids, message)
            try:
                await self._api.patch(f"{path}/{series.name}", change, type=Ignored)
            except ApiError as error:
                if error.status != 404:
                    raise
                series.count = 0  # It has expired.
                await self._api.create(path, self._new_event(series, ids), type=Ignored)
            await self._written(series, ids, message)

    async def _adopt(self, series: Series, path: str, ids: list[str]) -> list[str]:
        """Take over an Event from before a restart. Returns the failures that it lacks."""
        stored = await self._api.patch(path, {}, type=Event)  # A read that needs no `get` verb.
        series.count = max(stored.count, 1)
        last = stored.metadata.annotations.get(LAST_FAILURE, "")
        counted = ids.index(last) + 1 if last in ids else 0
        await self._finish(series, ids[:counted])
        return ids[counted:]

    def _patch_body(self, series: Series, ids: list[str], message: str) -> dict[str, object]:
        return {
            "metadata": {"annotations": {LAST_FAILURE: ids[-1]}},
            "message": message,
            "count": series.count + len(ids),
            "lastTimestamp": timestamp(max(series.waiting[failure_id].at for failure_id in ids)),
        }

    def _new_event(self, series: Series, ids: list[str]) -> dict[str, object]:
        kind, target, reason = series.topic
        return self._patch_body(series, ids, series.message) | {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": series.name, "annotations": {LAST_FAILURE: ids[-1]}},
            "involvedObject": {
                "apiVersion": _API_VERSIONS[kind],
                "kind": kind,
                "namespace": target.namespace,
                "name": target.name,
                "uid": target.uid,
            },
            "type": "Warning",
            "reason": reason,
            "source": {"component": DRIVER, "host": self._node},
            "reportingComponent": DRIVER,
            "reportingInstance": self._node,
            "firstTimestamp": timestamp(min(series.waiting[failure_id].at for failure_id in ids)),
        }

    async def _written(self, series: Series, ids: list[str], message: str) -> None:
        kind, target, reason = series.topic
        series.count += len(ids)
        WRITTEN.labels(reason).inc(len(ids))
        if self._service.settings.log_events:
            with context.about(
                pod=target if kind == "Pod" else None,
                claim=target if kind == "ResourceClaim" else None,
            ):
                text = "Event %s on %s %s (count %d): %s"
                log.warning(text, reason, kind, target.name, series.count, message)
        await self._finish(series, ids)

    async def _finish(self, series: Series, ids: Sequence[str]) -> None:
        acks = [series.waiting.pop(failure_id).ack for failure_id in ids]
        self._done |= dict.fromkeys(ids)
        for old in list(self._done)[:-_REMEMBERED_IDS]:
            del self._done[old]
        for ack in filter(None, acks):
            await ack()

    async def _refused(self, series: Series, error: ApiError) -> None:
        now = time.monotonic()
        series.rest(now)
        if error.status == 403 and "being terminated" not in error.message:
            self._service.check("events", False, error.message, required=False)
            series.refused_since = series.refused_since or now
            if now - series.refused_since < FORBIDDEN_PATIENCE_S:
                return
        kind, target, reason = series.topic
        text = "dropped the Event %s on %s %s (%s): %s"
        log.warning(text, reason, kind, target.name, series.message, error)
        DROPPED.labels("rejected").inc(len(series.waiting))
        await self._finish(series, list(series.waiting))
