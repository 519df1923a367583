"""What the lifecycle keeps across a restart of the plugin, in up to three files for each pod.

All of it can be rebuilt from the API server and netagent, so a fault here is only logged.
"""

import logging
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from nicbus.bus.messages import Message
from nicbus.kube.names import is_dns_subdomain
from nicbus_plugin.folders import Folder, OpenFolder
from nicbus_plugin.lifecycle.inputs import Start
from nicbus_plugin.lifecycle.saved import PodNeeds, SavedPod, SavedSandbox

log = logging.getLogger(__name__)

T = TypeVar("T")

_SYNCHRONIZED = "listened"
_CDI_OFF = "cdi-off"


class _Accounted(Message, frozen=True):
    pod_uid: str
    sandbox_ids: tuple[str, ...]
    begun_in: str = ""  # The id of the sandbox in which an early attach began.


def _put(folder: Folder, name: str, content: bytes | None) -> None:
    try:
        if content is None:
            folder.remove(name)
        else:
            folder.write(name, content)
    except OSError as error:
        log.warning("can't update the checkpoint: %s", error)


class JsonStore(Generic[T]):
    """One value for each uid."""

    def __init__(self, folder: Folder, kind: type[T]) -> None:
        self._folder, self._kind = folder, kind

    def load(self) -> dict[str, T]:
        values = {}
        for name in self._folder.names():
            if (uid := name.removesuffix(".json")) != name:
                try:
                    values[uid] = msgspec.json.decode(self._folder.read(name), type=self._kind)
                except (OSError, msgspec.DecodeError, UnicodeError) as error:
                    log.warning("dropped the checkpoint of pod %s: %s", uid, error)
                    self.put(uid, None)
        return values

    def put(self, uid: str, value: T | None) -> None:
        """None removes the uid's file."""
        if is_dns_subdomain(uid):
            _put(self._folder, f"{uid}.json", None if value is None else msgspec.json.encode(value))


class Checkpoint:
    def __init__(self, run_dir: Path, open_folder: OpenFolder) -> None:
        root = run_dir / "pods"
        self._root = open_folder(root)
        self._needs = JsonStore(open_folder(root / "needs"), PodNeeds)
        self._sandboxes = JsonStore(open_folder(root / "sandboxes"), SavedSandbox)
        self._accounted = JsonStore(open_folder(root / "accounted"), _Accounted)

    def load(self) -> Start:
        needs, sandboxes = self._needs.load(), self._sandboxes.load()
        saved = {uid: SavedPod(needs.get(uid), sandboxes.get(uid)) for uid in needs | sandboxes}
        for uid, accounted in self._accounted.load().items():
            rest = saved.get(uid, SavedPod())
            saved[uid] = rest._replace(
                accounted_ids=accounted.sandbox_ids, early_attach_in=accounted.begun_in
            )
        return Start(saved, _SYNCHRONIZED in self._root.names(), self._load_cdi_off())

    def _load_cdi_off(self) -> str | None:
        try:
            return self._root.read(_CDI_OFF).decode(errors="replace")
        except OSError:
            return None

    def save(self, uid: str, before: SavedPod, after: SavedPod) -> None:
        # The ids come first. If a crash left a sandbox in neither file, it would count as missed.
        ids = after.accounted_ids, after.early_attach_in
        if ids != (before.accounted_ids, before.early_attach_in):
            self._accounted.put(uid, _Accounted(uid, *ids) if any(ids) else None)
        if after.needs != before.needs:
            self._needs.put(uid, after.needs)
        if after.sandbox != before.sandbox:
            self._sandboxes.put(uid, after.sandbox)

    def save_synchronized(self) -> None:
        _put(self._root, _SYNCHRONIZED, b"")

    def save_cdi_off(self, runtime_id: str | None) -> None:
        _put(self._root, _CDI_OFF, None if runtime_id is None else runtime_id.encode())
