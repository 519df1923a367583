"""Writes each claim's `status.devices`: in the background, only the latest, and only a change."""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

from nicbus import DRIVER
from nicbus.base import context
from nicbus.base.tasks import PriorityGate, spawn, wait_until_set
from nicbus.bus.messages import Condition, DeviceStatus, Ref
from nicbus.kube.claims import Claim, StatusCondition, StatusEntry
from nicbus.kube.client import Api, Ignored
from nicbus.kube.errors import REQUEST_LIFE_S, ApiError, Backoff
from nicbus.kube.objects import timestamp
from nicbus.kube.paths import claim_path
from nicbus_plugin.effects import status_protobuf
from nicbus_plugin.network_data import network_data

log = logging.getLogger(__name__)

MAX_CONDITIONS, MAX_MESSAGE_CHARS = 8, 1024
# A pod that ends takes its claim's allocation, and so this status, with it.
LEAVING_S = 3.0
AFTER_REPLY_S = 0.02  # The runtime, which is waiting, gets its answer first.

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


def entries(devices: Iterable[DeviceStatus], before: Entries) -> Entries:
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
            network_data=network_data(device),
        )
        for device in sorted(devices, key=_key)
    )


def _ours(claim: Claim) -> Entries:
    return tuple(sorted((e for e in claim.status.devices if e.driver == DRIVER), key=_key))


@dataclass(slots=True)
class _State:
    stored: Entries | None = None  # What the API server has, if that is known.
    wanted: Sequence[DeviceStatus] | None = None
    if_staying: bool = False
    is_last: bool = False  # The claim has left the node, and is forgotten after this write.
    refuses_json: bool = False
    in_doubt_until: float = 0  # A write that got no answer may yet land, after a newer one.
    news: asyncio.Event = field(default_factory=asyncio.Event)
    task: asyncio.Task[None] | None = None


class Statuses:
    def __init__(
        self, api: Api, node_name: str, is_staying: Callable[[str], bool], gate: PriorityGate
    ) -> None:
        self._api, self._node_name, self._is_staying, self._gate = api, node_name, is_staying, gate
        self._states: dict[str, _State] = {}
        self._writing = asyncio.Semaphore(4)
        # An earlier plugin's writes may yet land.
        self._all_in_doubt_until = time.monotonic() + REQUEST_LIFE_S

    def seen(self, claim: Claim) -> None:
        state, stored = self._states.setdefault(claim.metadata.uid, _State()), _ours(claim)
        # A read may be older than our last write, but an empty status may mean a new allocation.
        if state.stored is None or not stored:
            state.stored = stored

    def report(
        self, claim: Ref, devices: Sequence[DeviceStatus], *, if_staying: bool = False
    ) -> None:
        """With `if_staying`, nothing is written if the claim's pod turns out to be ending."""
        state = self._states.setdefault(claim.uid, _State())
        state.wanted, state.if_staying, state.is_last = devices, if_staying, False
        state.news.set()
        if state.task is None or state.task.done():
            with context.request(request_id=context.current().request_id):
                state.task = spawn(self._keep_trying(claim, state), "writing a claim's status")

    def drop(self, claim: Ref, *, clear: bool) -> None:
        """Forget the claim. With `clear`, take this node's devices out of its status first."""
        if clear:
            self.report(claim, ())
            self._states[claim.uid].is_last = True
        elif (state := self._states.get(claim.uid)) and not state.is_last:
            del self._states[claim.uid]
            if state.task:
                state.task.cancel()

    def keep_only(self, claim_uids: Collection[str]) -> None:
        """Forget claims that were read and came to nothing."""
        self._states = {
            uid: state for uid, state in self._states.items() if uid in claim_uids or state.task
        }

    async def _keep_trying(self, claim: Ref, state: _State) -> None:
        backoff = Backoff()
        await asyncio.sleep(AFTER_REPLY_S)
        while (wanted := state.wanted) is not None:
            state.news.clear()
            if state.if_staying and await wait_until_set(state.news, LEAVING_S):
                continue
            try:
                if not state.if_staying or self._is_staying(claim.uid):
                    async with self._writing:
                        await self._gate.wait()
                        with context.within(10), context.about(claim=claim):
                            await self._write(claim, state, wanted)
                if time.monotonic() < max(state.in_doubt_until, self._all_in_doubt_until):
                    state.stored = None  # The next reconcile reports it again, and so reads it.
            except ApiError as error:
                state.stored = None
                if error.may_take_effect:
                    state.in_doubt_until = time.monotonic() + REQUEST_LIFE_S
                if error.transient or error.status in (403, 409):
                    level = logging.WARNING if error.status == 403 else logging.DEBUG
                    log.log(level, "the status of claim %s waits: %s", claim, error)
                    await asyncio.sleep(backoff.next_s(error))
                    continue
                if error.status != 404:
                    log.warning("the status of claim %s was refused: %s", claim, error)
            if not state.news.is_set():
                state.wanted = None
        if state.is_last:
            del self._states[claim.uid]

    async def _write(self, claim: Ref, state: _State, wanted: Sequence[DeviceStatus]) -> None:
        path = claim_path(claim.namespace, claim.name)
        if state.stored is None or state.is_last:
            state.stored = _ours(await self._api.get(path, type=Claim))
        if state.is_last and any(entry.pool != self._node_name for entry in state.stored):
            return  # The claim has gone on to another node.
        if (new := entries(wanted, state.stored)) == state.stored:
            return
        if not state.refuses_json:
            state.refuses_json = not await self._apply(claim, path, new)
        if state.refuses_json:
            await status_protobuf.replace(self._api, path, claim.uid, new)
        state.stored = new

    async def _apply(self, claim: Ref, path: str, new: Entries) -> bool:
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
