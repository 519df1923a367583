"""A folder of small JSON files, one per pod. It carries memory across a restart of the plugin.

All of it can be rebuilt from the API server and netagent, so a fault here is only logged.
"""

import logging
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from nicbus.files import replace_file
from nicbus.kube.objects import is_dns_subdomain

log = logging.getLogger(__name__)

T = TypeVar("T")


class Shelf(Generic[T]):
    def __init__(self, folder: Path, kind: type[T]) -> None:
        self._folder, self._kind = folder, kind

    def load(self) -> list[T]:
        found = []
        for path in self._folder.glob("*.json"):
            try:
                found.append(msgspec.json.decode(path.read_bytes(), type=self._kind))
            except (OSError, msgspec.DecodeError, UnicodeError) as error:
                log.warning("dropped %s, which can't be read: %s", path, error)
                self.put(path.stem, None)
        return found

    def put(self, uid: str, value: T | None) -> None:
        """None removes the pod's file."""
        if not is_dns_subdomain(uid):
            return
        path = self._folder / f"{uid}.json"
        try:
            if value is None:
                path.unlink(missing_ok=True)
            else:
                replace_file(path, msgspec.json.encode(value), 0o600)
        except OSError as error:
            log.warning("can't update %s: %s", path, error)
