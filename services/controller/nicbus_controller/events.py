"""Warning Events about a state, such as an invalid class: one each time that the state begins."""

import hashlib
import logging
import time
from typing import NamedTuple, NoReturn

from nicbus import DRIVER
from nicbus.base.metrics import Counter
from nicbus.bus.messages import Ref
from nicbus.kube.client import Api, Ignored
from nicbus.kube.errors import ApiError
from nicbus.kube.events import Event
from nicbus.kube.objects import Object, ref_of, timestamp
from nicbus.kube.paths import CORE, path_of
from nicbus.kube.reconciler import Reconciler
from nicbus_controller.reasons import Reason

log = logging.getLogger(__name__)

WRITTEN = Counter(
    "nicbus_controller_events_total", "Events that the controller wrote, by reason.", ["reason"]
)

_MAX_MESSAGE_CHARS = 1024
_API_VERSIONS = {"DeviceClass": "resource.k8s.io/v1", "ResourceClaim": "resource.k8s.io/v1"}

_Topic = tuple[str, str]  # The object's uid, and the reason.


class _Warning(NamedTuple):
    kind: str
    target: Ref
    reason: str
    message: str

    @property
    def event_name(self) -> str:
        """The same for every controller, so that a successor counts on in the same Event."""
        digest = hashlib.sha256(repr(self).encode()).hexdigest()[:16]
        return f"{self.target.name[:230].rstrip('.-')}.{digest}"


class Events:
    def __init__(self, api: Api, instance: str) -> None:
        self._api, self._instance = api, instance
        self._standing: dict[_Topic, str] = {}
        # A state that comes and goes fast takes at most one write a second.
        self._writer: Reconciler[_Topic, _Warning] = Reconciler(
            "events", update=self._write, gather_s=1.0, at_once=2
        )

    def warn(self, kind: str, item: Object, reason: Reason, message: str) -> None:
        """Saying the same again costs nothing, until `clear`."""
        topic = item.metadata.uid, reason
        if self._standing.get(topic) != message:
            self._standing[topic] = message
            warning = _Warning(kind, ref_of(item), reason.value, message[:_MAX_MESSAGE_CHARS])
            self._writer.update(topic, warning)

    def clear(self, item: Object, reason: Reason) -> None:
        """The state has ended, or the object has gone. Its Event is dropped if still unwritten."""
        topic = item.metadata.uid, reason
        if self._standing.pop(topic, None):
            self._writer.forget(topic)

    async def run(self) -> NoReturn:
        await self._writer.run()

    async def _write(self, _: _Topic, warning: _Warning) -> None:
        try:
            await self._create_or_count(warning)
        except ApiError as error:
            # A 403 may pass, as RBAC rules arrive late at an install.
            if error.transient or (error.status == 403 and "terminated" not in error.message):
                raise
            log.warning("dropped the Event %s on %s: %s", warning.reason, warning.target, error)
        else:
            WRITTEN.labels(warning.reason).inc()
            kind, target, reason, message = warning
            log.warning("Event %s on %s %s: %s", reason, kind, target.name, message)

    async def _create_or_count(self, warning: _Warning) -> None:
        kind, target, reason, message = warning
        path, now = path_of(CORE, "events", target.namespace or "default"), timestamp(time.time())
        event = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": warning.event_name},
            "involvedObject": {
                "apiVersion": _API_VERSIONS.get(kind, "v1"),
                "kind": kind,
                "namespace": target.namespace,
                "name": target.name,
                "uid": target.uid,
            },
            "type": "Warning",
            "reason": reason,
            "message": message,
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "source": {"component": DRIVER},
            "reportingComponent": DRIVER,
            "reportingInstance": self._instance,
        }
        try:
            await self._api.create(path, event, type=Ignored)
        except ApiError as error:
            if error.status != 409:
                raise
            path = f"{path}/{warning.event_name}"
            stored = await self._api.patch(path, {}, type=Event)  # A read that needs no `get`.
            repeat = {"count": stored.count + 1, "lastTimestamp": now}
            await self._api.patch(path, repeat, type=Ignored)
