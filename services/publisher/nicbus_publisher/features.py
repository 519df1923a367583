"""Which gated fields the cluster keeps. With a gate off, a write succeeds and loses them."""

import math
import time
from collections.abc import Iterable
from typing import NamedTuple

from nicbus import DRIVER
from nicbus.kube import resource_slice
from nicbus.kube.client import Api
from nicbus.kube.errors import ApiError
from nicbus.kube.objects import FullMeta, Taint
from nicbus.kube.paths import SLICES
from nicbus.kube.resource_slice import Entry, Slice, Value

# A gate is turned on by restarting API servers, which need not include the one being watched.
RECHECK_S = 600.0


class Features(NamedTuple):
    taints: bool = True
    sharing: bool = True
    lists: bool = True


#: @name dra.net/probe (A dry run): A taint by which the publisher finds out whether the cluster
#: keeps taints. It is never stored.
_SAMPLES = {
    "taints": Entry(name="probe", taints=(Taint(key=f"{DRIVER}/probe", effect="NoSchedule"),)),
    "sharing": Entry(name="probe", allow_multiple_allocations=True),
    "lists": Entry(name="probe", attributes={"probe": Value(numbers=(0, 1))}),
}


def used_by(entries: Iterable[Entry], *, lists: bool) -> set[str]:
    used = set()
    for entry in entries:
        if entry.taints:
            used.add("taints")
        if entry.allow_multiple_allocations:
            used.add("sharing")
        if lists and any(value.numbers for value in entry.attributes.values()):
            used.add("lists")
    return used


class Prober:
    """Asks by a dry run before a field's first use, so that no write silently loses a taint."""

    def __init__(self, api: Api, node: str, *, lists: bool) -> None:
        self._api, self._node, self._lists = api, node, lists
        self._kept: dict[str, bool] = {}
        self._asked_at = -math.inf

    @property
    def features(self) -> Features:
        """A field that has not been asked about counts as kept."""
        return Features(**self._kept | ({} if self._lists else {"lists": False}))

    def forget(self) -> None:
        self._kept.clear()

    def forget_if_old(self) -> None:
        if time.monotonic() - self._asked_at > RECHECK_S:
            self._kept = {name: kept for name, kept in self._kept.items() if kept}

    async def confirm(self, entries: Iterable[Entry]) -> bool:
        """Whether the cluster keeps each field that the entries use. If not, `features` changes."""
        unknown = used_by(entries, lists=self._lists) - self._kept.keys()
        answers = {name: await self._is_kept(name) for name in sorted(unknown)}
        if answers:
            self._kept |= answers
            self._asked_at = time.monotonic()
        return all(answers.values())

    async def _is_kept(self, name: str) -> bool:
        spec = resource_slice.make_spec(self._node, 1, 1, (_SAMPLES[name],))
        body = resource_slice.manifest(FullMeta(name=f"{DRIVER}-probe"), spec)
        try:
            stored = await self._api.create(f"{SLICES}?dryRun=All", body, type=Slice)
        except ApiError as error:
            if name == "lists" and error.status == 422:  # Without its list the value is empty.
                return False
            raise
        return name in used_by(stored.spec.devices, lists=True)
