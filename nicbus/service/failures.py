"""Raising a failure: it is logged, counted and handed to the stream that events reads."""

import asyncio
import collections
import logging
import time
from typing import Literal, NoReturn

from nicbus.base import context, metrics
from nicbus.base.reasons import Reason
from nicbus.base.text import escape
from nicbus.bus import access, failure_stream
from nicbus.bus.client import Bus
from nicbus.bus.messages import Failure, Ref

log = logging.getLogger(__name__)

MAX_WAITING = 1000
MAX_MESSAGE_CHARS = 4000


class Failures:
    """Failures wait here, in order, while the bus is away. Call from the event loop's thread."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._waiting: collections.deque[tuple[Failure, str]] = collections.deque()
        self._work = asyncio.Event()
        self._stream_is_due = False
        bus.on_connect(self._connected)

    def on_pod(self, reason: Reason, pod: Ref, message: str) -> None:
        self._raise(reason, "Pod", pod, message)

    def on_claim(self, reason: Reason, claim: Ref, message: str) -> None:
        self._raise(reason, "ResourceClaim", claim, message)

    def on_node(self, reason: Reason, message: str) -> None:
        self._raise(reason, "Node", None, message)

    def _raise(
        self,
        reason: Reason,
        kind: Literal["Pod", "ResourceClaim", "Node"],
        target: Ref | None,
        message: str,
    ) -> None:
        log.warning("%s: %s", reason, message)
        metrics.FAILURES.labels(reason).inc()
        if len(self._waiting) >= MAX_WAITING:
            metrics.FAILURES_DROPPED.inc()
            return
        current = context.current()
        failure = Failure(
            id=context.new_id(),
            at=time.time(),
            service=self._bus.user,
            reason=reason,
            kind=kind,
            object=target,
            message=escape(message)[:MAX_MESSAGE_CHARS],
            device=current.device,
        )
        self._waiting.append((failure, current.request_id or failure.id))
        self._work.set()

    def _connected(self) -> None:
        self._stream_is_due = self._bus.user in access.STREAM_KEEPERS
        self._work.set()

    async def _send_all(self) -> None:
        if self._stream_is_due:
            await failure_stream.create(self._bus)
            self._stream_is_due = False
        while self._waiting:
            failure, request_id = self._waiting[0]
            await failure_stream.add(self._bus, failure, request_id)
            self._waiting.popleft()

    async def run(self) -> NoReturn:
        while True:
            await self._work.wait()
            await self._bus.connected.wait()
            self._work.clear()
            try:
                await self._send_all()
            except failure_stream.ERRORS as error:
                log.debug("failures wait for the bus: %r", error)
                self._work.set()
                await asyncio.sleep(0.5)
