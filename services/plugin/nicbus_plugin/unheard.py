"""Sandboxes that ended before nicbus could give them their devices.

A live sandbox that was missed is mended, and its pod is told then. One that has ended can only be
told of, and the runtime does not say whether it had its devices. So the plugin keeps the ids of
those that it has accounted for, and any other dead one in a Synchronize was made behind its back.
"""

import logging
from collections.abc import Iterable, Iterator

from nicbus.files import replace_file
from nicbus.messages import Message, Ref, Sandbox
from nicbus.settings import Settings
from nicbus_plugin.pods import Pods
from nicbus_plugin.shelf import Shelf

log = logging.getLogger(__name__)

# The kubelet soon removes a pod's dead sandboxes, so only the latest can be listed again.
_MOST_IDS = 64


class _Accounted(Message, frozen=True):
    pod_uid: str
    sandbox_ids: tuple[str, ...]


class Unheard:
    def __init__(self, settings: Settings, pods: Pods) -> None:
        self._pods = pods
        self._shelf = Shelf(settings.run_dir / "pods" / "accounted", _Accounted)
        self._accounted = {one.pod_uid: one.sandbox_ids for one in self._shelf.load()}
        self._listened = settings.run_dir / "pods" / "listened"
        self._suspects: dict[str, Sandbox] = {}
        pods.on_needs.append(self._forget_if_ended)

    def synchronize(self, alive: Iterable[Sandbox], dead: Iterable[Sandbox]) -> None:
        if self._listened.exists():
            for sandbox in dead:
                self.suspect(sandbox)
            return
        # These are of an earlier boot or an earlier driver: nicbus has prepared nothing for them.
        for sandbox in (*dead, *alive):
            self.account_for(sandbox)
        try:
            replace_file(self._listened, b"")
        except OSError as error:
            log.warning("can't write %s: %s", self._listened, error)

    def suspect(self, sandbox: Sandbox) -> None:
        if sandbox.id not in self._accounted.get(sandbox.pod.uid, ()):
            self._suspects[sandbox.id] = sandbox

    def account_for(self, sandbox: Sandbox) -> None:
        uid = sandbox.pod.uid
        if sandbox.id not in (ids := self._accounted.get(uid, ())):
            ids = self._accounted[uid] = (*ids, sandbox.id)[-_MOST_IDS:]
            if not self._pods.has_ended(uid):
                self._shelf.put(uid, _Accounted(pod_uid=uid, sandbox_ids=ids))

    def suspects(self) -> Iterator[Sandbox]:
        """Each is accounted for once the caller has dealt with it."""
        for sandbox in list(self._suspects.values()):
            yield sandbox
            del self._suspects[sandbox.id]
            self.account_for(sandbox)

    def tidy(self) -> None:
        """Call while the pod watch is current."""
        for uid in [uid for uid in self._accounted if self._pods.known(uid) is None]:
            del self._accounted[uid]
            self._shelf.put(uid, None)

    def _forget_if_ended(self, pod: Ref) -> None:
        # The ids stay in memory, and leave the disk, just as the pod's needs do.
        if self._pods.has_ended(pod.uid):
            self._shelf.put(pod.uid, None)
