"""The Lease that lets one controller work at a time.

No two machines' clocks are compared. A candidate takes a Lease that it has seen unchanged for its
whole duration, and a holder stops a third of that time earlier, counted from before its last write.
"""

import asyncio
import contextlib
import datetime
import logging
import math
import time

import msgspec

from nicbus.kube.client import Api
from nicbus.kube.errors import ApiError, unless_gone
from nicbus.kube.names import checked
from nicbus.kube.objects import Fields, Meta, Object
from nicbus.kube.paths import path_of

log = logging.getLogger(__name__)

NAME = "nicbus-controller"
# As shares of the duration.
_RENEW_AFTER, _STOP_AFTER, _RETRY_AFTER = 1 / 4, 2 / 3, 1 / 15
_RELEASE_S = 5.0


class _Spec(Fields, kw_only=True):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    acquire_time: str | None = None
    renew_time: str | None = None
    lease_transitions: int = 0


class _Record(Object, kw_only=True):
    spec: _Spec = msgspec.field(default_factory=_Spec)


def _now() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class Lease:
    def __init__(self, api: Api, namespace: str, identity: str, duration_s: float) -> None:
        self._api, self.identity, self._duration_s = api, identity, duration_s
        self._path = path_of("/apis/coordination.k8s.io/v1", "leases", checked(namespace), NAME)
        self._record: _Record | None = None  # As last read or written.
        self._changed_at = self._held_until = -math.inf
        self.last_error = "the API server has not answered yet"

    @property
    def is_held(self) -> bool:
        """Right also in a process that was frozen, and whose timers have yet to fire."""
        return time.monotonic() < self._held_until

    async def acquire(self) -> None:
        while not await self._attempt(is_renewal=False):  # noqa: ASYNC110
            await asyncio.sleep(self._duration_s * _RETRY_AFTER)

    async def keep(self) -> None:
        """Returns when the Lease is lost."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._held_until - time.monotonic()) as deadline:
                await asyncio.sleep(self._duration_s * _RENEW_AFTER)
                while self.is_held:
                    is_renewed = await self._attempt(is_renewal=True)
                    left_s = self._held_until - time.monotonic()
                    deadline.reschedule(asyncio.get_running_loop().time() + max(left_s, 0))
                    share = _RENEW_AFTER if is_renewed else _RETRY_AFTER
                    await asyncio.sleep(self._duration_s * share)
        self._held_until = -math.inf

    async def release(self) -> None:
        """Let a successor start at once. Call it only when all work has stopped."""
        if not self.is_held:
            return
        self._held_until = -math.inf
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(_RELEASE_S):
                record = await self._api.get(self._path, type=_Record)
                if record.spec.holder_identity == self.identity:
                    record.spec.holder_identity = ""
                    await self._api.replace(self._path, record, type=_Record)

    async def _attempt(self, *, is_renewal: bool) -> bool:
        started_at = time.monotonic()
        try:
            if not is_renewal or self.last_error:
                await self._read()
            if is_ours := self._may_take():
                await self._write()
        except ApiError as error:
            if error.status not in (409, 422) and error.message != self.last_error:
                log.warning("can't use the Lease %s: %s", self._path, error)
            self.last_error = error.message  # So the next attempt reads first.
            return False
        self.last_error = ""
        self._held_until = started_at + self._duration_s * _STOP_AFTER if is_ours else -math.inf
        return is_ours

    async def _read(self) -> None:
        record = await unless_gone(self._api.get(self._path, type=_Record))
        if record != self._record:
            if record is None and self._record:
                # Its holder works on, and makes it again at the next renewal.
                record = _Record(metadata=Meta(name=NAME), spec=self._record.spec)
            if self._record is None or (record and record.spec != self._record.spec):
                self._changed_at = time.monotonic()
            self._record = record

    def _may_take(self) -> bool:
        spec = self._record.spec if self._record else _Spec()
        has_expired = time.monotonic() > self._changed_at + spec.lease_duration_seconds
        return spec.holder_identity in ("", self.identity) or has_expired

    async def _write(self) -> None:
        before = self._record or _Record(metadata=Meta(name=NAME))
        is_new_holder = before.spec.holder_identity != self.identity
        spec = _Spec(
            holder_identity=self.identity,
            lease_duration_seconds=math.ceil(self._duration_s),
            acquire_time=_now() if is_new_holder else before.spec.acquire_time,
            renew_time=_now(),
            lease_transitions=before.spec.lease_transitions + is_new_holder,
        )
        # With no version a PUT creates, and is refused if the Lease exists. Unlike a POST it has
        # the name in its path, so the role need not allow the making of any other Lease.
        record = _Record(metadata=before.metadata, spec=spec)
        self._record = await self._api.replace(self._path, record, type=_Record)
