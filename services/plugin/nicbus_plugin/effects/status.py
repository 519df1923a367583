"""Writes each claim's `status.devices` in the background, and only where it has changed."""

import contextlib
import logging
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nicbus import DRIVER
from nicbus.base import context
from nicbus.bus.claim_messages import Condition, DeviceStatus
from nicbus.bus.messages import Ref
from nicbus.kube.claims import Claim, DeviceData, StatusCondition, StatusEntry
from nicbus.kube.client import Api, Ignored
from nicbus.kube.errors import REQUEST_LIFE_S, ApiError
from nicbus.kube.objects import timestamp
from nicbus.kube.paths import claim_path
from nicbus.kube.reconciler import Reconciler
from nicbus_plugin.effects import status_protobuf
from nicbus_plugin.network_data import network_data

log = logging.getLogger(__name__)

MAX_CONDITIONS, MAX_MESSAGE_CHARS = 8, 1024
# A pod that ends takes its claim's allocation, and so this status, with it.
LEAVING_S = 3.0
AFTER_REPLY_S = 0.02  # The runtime, which is waiting, gets its answer first.
WRITES_AT_ONCE, WRITE_S = 4, 10.0

Entries = tuple[StatusEntry, ...]


def _key(entry: StatusEntry | DeviceStatus) -> tuple[str, str, str]:
    return entry.pool, entry.device, entry.share_id


def _condition(new: Condition, old: Iterable[StatusCondition]) -> StatusCondition:
    status = str(new.ok)
    same = (c.last_transition_time for c in old if (c.type, c.status) == (new.type, status))
    return StatusCondition(
        type=new.type,
        status=status,
        reason=new.reason,
        message=new.message[:MAX_MESSAGE_CHARS].encode(errors="replace").decode(),
        last_transition_time=next(same, timestamp(time.time())),
    )


def _data(device: DeviceStatus, pod_uid: str) -> DeviceData | None:
    if not (device.network or device.added_ips):
        return None
    return DeviceData(
        added_ips=list(device.added_ips) or None,
        network=device.network or None,
        own_address_space=device.has_own_address_space or None,
        class_digest=device.newer_class_digest or None,
        pod_uid=pod_uid or None,
    )


def entries(devices: Iterable[DeviceStatus], before: Entries, pod_uid: str = "") -> Entries:
    """A condition whose status stays keeps its time, so equal states give equal entries."""
    old = {_key(entry): entry.conditions or () for entry in before}
    return tuple(
        StatusEntry(
            driver=DRIVER,
            pool=device.pool,
            device=device.device,
            share_id=device.share_id,
            conditions=tuple(
                _condition(condition, old.get(_key(device), ()))
                for condition in device.conditions[:MAX_CONDITIONS]
            ),
            data=_data(device, pod_uid),
            network_data=network_data(device),
        )
        for device in sorted(devices, key=_key)
    )


def _our_entries(claim: Claim) -> Entries:
    return tuple(sorted((e for e in claim.status.devices if e.driver == DRIVER), key=_key))


class _Report(NamedTuple):
    devices: Sequence[DeviceStatus]
    if_staying: bool
    pod_uid: str


@dataclass(slots=True)
class _State:
    stored: Entries | None = None  # What the API server has, if that is known.
    was_reported: bool = False
    is_leaving: bool = False  # The claim has left the node, and its status is yet to be cleared.
    refuses_json: bool = False
    in_doubt_until: float = 0  # A write that got no answer may yet land, after a newer one.


class Statuses:
    """`is_staying` says, for a claim's uid, whether it has a pod that is not ending."""

    def __init__(self, api: Api, node_name: str, is_staying: Callable[[str], bool]) -> None:
        self._api, self._node_name, self._is_staying = api, node_name, is_staying
        self._states: dict[str, _State] = {}  # By the claim's uid.
        self._reconciler: Reconciler[Ref, _Report] = Reconciler(
            "writing a claim's status",
            update=self._update,
            delete=self._clear,
            gather_s=AFTER_REPLY_S,
            at_once=WRITES_AT_ONCE,
        )
        # An earlier plugin's writes may yet land.
        self._all_in_doubt_until = time.monotonic() + REQUEST_LIFE_S

    def seen(self, claim: Claim) -> None:
        """Note the status of a claim that has just been read, which saves reading it again."""
        state, stored = self._state_of(claim.metadata.uid), _our_entries(claim)
        # A read may be older than our last write, but an empty status may mean a new allocation.
        if state.stored is None or not stored:
            state.stored = stored

    def report(
        self,
        claim: Ref,
        devices: Sequence[DeviceStatus],
        *,
        if_staying: bool = False,
        pod_uid: str = "",
    ) -> None:
        """With `if_staying`, nothing is written if the claim's pod turns out to be ending."""
        state = self._state_of(claim.uid)
        state.was_reported, state.is_leaving = True, False
        after_s = LEAVING_S if if_staying else 0.0
        self._reconciler.update(claim, _Report(devices, if_staying, pod_uid), after_s=after_s)

    def drop(self, claim: Ref, *, clear: bool) -> None:
        """Forget the claim. With `clear`, take this node's devices out of its status first."""
        if clear:
            self._mark_leaving(claim)
            self._reconciler.delete(claim)
        elif claim.uid in self._states and not self._states[claim.uid].is_leaving:
            del self._states[claim.uid]
            self._reconciler.forget(claim)

    def keep_only(self, claim_uids: Collection[str]) -> None:
        """Forget the other claims, if they were only read."""
        self._states = {
            uid: state
            for uid, state in self._states.items()
            if uid in claim_uids or state.was_reported
        }

    def _state_of(self, claim_uid: str) -> _State:
        return self._states.setdefault(claim_uid, _State())

    def _mark_leaving(self, claim: Ref) -> _State:
        state = self._state_of(claim.uid)
        state.was_reported = state.is_leaving = True
        return state

    async def _update(self, claim: Ref, report: _Report) -> None:
        state = self._state_of(claim.uid)
        with self._writing(claim, state):
            if report.if_staying and not self._is_staying(claim.uid):
                return
            stored = await self._read(claim) if state.stored is None else state.stored
            await self._write(claim, state, stored, entries(report.devices, stored, report.pod_uid))

    async def _clear(self, claim: Ref) -> None:
        state = self._mark_leaving(claim)
        with self._writing(claim, state):
            stored = await self._read(claim)
            # Otherwise the claim has gone on to another node, whose status this is.
            if all(entry.pool == self._node_name for entry in stored):
                await self._write(claim, state, stored, ())
        if state.is_leaving:  # Unless it was reported again meanwhile.
            del self._states[claim.uid]

    @contextlib.contextmanager
    def _writing(self, claim: Ref, state: _State) -> Iterator[None]:
        """Around one attempt. It lets out only the errors that are worth a retry."""
        try:
            with context.about(claim=claim), context.within(WRITE_S):
                yield
        except ApiError as error:
            state.stored = None
            if error.may_take_effect:
                state.in_doubt_until = time.monotonic() + REQUEST_LIFE_S
            if error.transient or error.status in (403, 409):
                level = logging.WARNING if error.status == 403 else logging.DEBUG
                log.log(level, "the status of claim %s waits: %s", claim, error)
                raise
            if error.status != 404:
                log.warning("the status of claim %s was refused: %s", claim, error)
        if time.monotonic() < max(state.in_doubt_until, self._all_in_doubt_until):
            state.stored = None  # The next reconcile reports the status again, and so reads it.

    async def _read(self, claim: Ref) -> Entries:
        path = claim_path(claim.namespace, claim.name)
        return _our_entries(await self._api.get(path, type=Claim))

    async def _write(self, claim: Ref, state: _State, stored: Entries, new: Entries) -> None:
        if new != stored:
            path = claim_path(claim.namespace, claim.name)
            if not state.refuses_json:
                state.refuses_json = not await self._apply(claim, path, new)
            if state.refuses_json:
                await status_protobuf.replace(self._api, path, claim.uid, new)
        state.stored = new

    async def _apply(self, claim: Ref, path: str, new: Entries) -> bool:
        """False if the claim refuses a write in JSON."""
        body = {
            "apiVersion": "resource.k8s.io/v1",
            "kind": "ResourceClaim",
            "metadata": {"name": claim.name, "uid": claim.uid},
            "status": {"devices": new},
        }
        try:
            await self._api.apply(f"{path}/status", body, manager=DRIVER, type=Ignored)
        except ApiError as error:
            if error.status not in (409, 422):
                raise
            return False
        return True
