"""Which of this node's pods need nicbus. NRI names no claims, and prepare names no pod."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from nicbus import context
from nicbus.kube.client import Api
from nicbus.kube.errors import ApiError
from nicbus.kube.watch import Watch
from nicbus.messages import Code, Ref, Refused
from nicbus.service import Service
from nicbus.tasks import PriorityGate, spawn
from nicbus_plugin.needs import Need, PodNeeds, need_of
from nicbus_plugin.objects import Claim, Pod, claim_path, pod_path, ref_of, unless_gone
from nicbus_plugin.shelf import Shelf

log = logging.getLogger(__name__)

ASK_S = 0.6
# The kubelet may still start a pod that was deleted by force, so it is remembered for a while.
REMEMBER_S = 120.0
# A pod that never gets to a container, as when it is evicted, must not hold up its own unprepare.
AWAIT_S = 60.0


@dataclass(slots=True)
class _Entry:
    known: PodNeeds
    claim_names: tuple[str, ...] | None = None  # None until the pod itself has been read.
    # By uid. An allocation can't change while it is reserved, so prepare may use these.
    read_ahead: dict[str, Claim] = field(default_factory=dict)
    deleting: bool = False
    ended: bool = False
    awaited_until: float = math.inf  # Past once the runtime has created a container for it.
    since: float = field(default_factory=time.monotonic)

    def may_want(self, claim: Ref) -> bool:
        """Until the pod's claims have been read, which can lag on a busy node, a name will do."""
        known = self.known
        is_named = known.pod.namespace == claim.namespace and claim.name in (self.claim_names or ())
        is_known = any(need.claim.uid == claim.uid for need in known.to_attach())
        return is_known or (is_named and not known.complete)


class Pods:
    """Only pods with claims have an entry. Those with this driver's are also kept on disk."""

    def __init__(self, service: Service, api: Api, gate: PriorityGate) -> None:
        self.on_needs: list[Callable[[Ref], object]] = []  # A pod's needs changed, or it ended.
        self.on_claim: list[Callable[[Claim], object]] = []
        self._service, self._api, self._gate = service, api, gate
        self._shelf = Shelf(service.settings.run_dir / "pods" / "needs", PodNeeds)
        self._entries = {known.pod.uid: _Entry(known) for known in self._shelf.load()}
        self._worth_asking = True
        self._reading = asyncio.Semaphore(4)
        self.watch = Watch(
            api,
            "/api/v1/pods",
            Pod,
            field_selector=f"spec.nodeName={service.settings.node_name}",
            on_change=self._changed,
            on_state=self._state_changed,
        )
        service.check("api-server", False, self.watch.trouble, required=False)

    def known(self, pod_uid: str) -> PodNeeds | None:
        entry = self._entries.get(pod_uid)
        return entry.known if entry else None

    def has_ended(self, pod_uid: str) -> bool:
        if pod := self.watch.items.get(pod_uid):
            return pod.has_ended
        entry = self._entries.get(pod_uid)
        return entry.ended if entry else self.watch.current.is_set()

    def live_needs(self) -> Iterator[Need]:
        for entry in self._entries.values():
            if not entry.ended:
                yield from entry.known.needs

    def note_container(self, pod_uid: str) -> None:
        if entry := self._entries.get(pod_uid):
            entry.awaited_until = 0

    def newcomer(self, claim: Ref) -> Ref | None:
        """A pod that is about to start with the claim. Each is awaited for a bounded time."""
        now = time.monotonic()
        for uid, entry in self._entries.items():
            pod = self.watch.items.get(uid)
            # With the API server away since the plugin started, the index is all that is known.
            pending = pod.status.phase == "Pending" if pod else not self.watch.current.is_set()
            coming = pending and self.is_pod_staying(uid)
            if coming and entry.may_want(claim) and now < entry.awaited_until:
                entry.awaited_until = min(entry.awaited_until, now + AWAIT_S)
                return entry.known.pod
        return None

    def is_pod_staying(self, pod_uid: str) -> bool:
        entry = self._entries.get(pod_uid)
        return bool(entry and not (entry.deleting or entry.ended))

    def may_be_running(self, pod_uid: str) -> bool:
        """It is staying, or its containers are within their time to shut down."""
        pod = self.watch.items.get(pod_uid)
        if pod and not pod.has_ended and (kill_at := pod.metadata.deletion_timestamp):
            return time.time() < datetime.fromisoformat(kill_at).timestamp()
        return self.is_pod_staying(pod_uid)

    def is_staying(self, claim_uid: str) -> bool:
        """Whether a pod that is not on its way out has the claim."""
        staying = (e for e in self._entries.values() if not (e.deleting or e.ended))
        return any(need.claim.uid == claim_uid for e in staying for need in e.known.needs)

    async def needs(self, pod: Ref) -> list[Need]:
        """What must be attached. It asks the API server only if the watch has not got that far."""
        if self._is_ahead_of_watch(pod.uid):
            await self._ask_about(pod)
        if (entry := self._entries.get(pod.uid)) is None:
            return []
        if not entry.known.complete and not entry.ended:
            try:
                await self._read_claims(entry, last_word=True)
            except ApiError as error:
                message = f"nicbus can't read the pod's claims: {error}"
                raise Refused(Code.UNREACHABLE, message) from None
        return entry.known.to_attach()

    async def claim(self, ref: Ref) -> Claim | None:
        """The claim of that name, as read ahead or as it is now. Raises ApiError."""
        if self.watch.current.is_set():
            for entry in self._entries.values():
                if claim := entry.read_ahead.get(ref.uid):
                    return claim
        claim = await self._get_claim(ref.namespace, ref.name)
        if claim and (need := need_of(claim)):
            # So that its pods are known even if the watch is behind.
            for user in claim.status.reserved_for:
                if user.resource == "pods":
                    entry = self._entry(Ref(namespace=ref.namespace, name=user.name, uid=user.uid))
                    if user.uid in self.watch.items and not entry.ended:
                        entry.read_ahead[claim.metadata.uid] = claim
                    self._learn(entry, entry.known.plus([need], complete=entry.known.complete))
        return claim

    def forget_claim(self, claim_uid: str) -> None:
        for entry in self._entries.values():
            entry.read_ahead.pop(claim_uid, None)

    def tidy(self) -> None:
        if not self.watch.current.is_set():
            return
        for uid, entry in list(self._entries.items()):
            if uid not in self.watch.items and time.monotonic() - entry.since > REMEMBER_S:
                self._end(entry)
                del self._entries[uid]

    def _is_ahead_of_watch(self, pod_uid: str) -> bool:
        if entry := self._entries.get(pod_uid):
            return entry.claim_names is None and not (entry.known.complete or entry.ended)
        return pod_uid not in self.watch.items and self._worth_asking

    def _entry(self, pod: Ref) -> _Entry:
        if pod.uid not in self._entries:
            self._entries[pod.uid] = _Entry(PodNeeds(pod=pod))
        return self._entries[pod.uid]

    def _learn(self, entry: _Entry, known: PodNeeds) -> None:
        if known == entry.known:
            return
        entry.known = known
        if known.needs and not entry.ended:
            self._shelf.put(known.pod.uid, known)
            self._tell(known.pod)

    def _end(self, entry: _Entry) -> None:
        if not entry.ended:
            entry.ended, entry.since = True, time.monotonic()
            entry.read_ahead.clear()
            self._shelf.put(entry.known.pod.uid, None)
            self._tell(entry.known.pod)

    def _tell(self, pod: Ref) -> None:
        for callback in self.on_needs:
            callback(pod)

    def _state_changed(self) -> None:
        was_away = not self._worth_asking
        self._worth_asking = current = self.watch.current.is_set()
        self._service.check("api-server", current, self.watch.trouble, required=False)
        if not current:
            return
        for uid, entry in self._entries.items():
            if uid not in self.watch.items:
                self._end(entry)
            elif was_away and not (entry.known.complete or entry.ended):
                spawn(self._read_ahead(entry), "reading a pod's claims")

    def _changed(self, before: Pod | None, after: Pod | None) -> None:
        if after is None:
            if before and (entry := self._entries.get(before.metadata.uid)):
                self._end(entry)
        elif entry := self._note(after):
            spawn(self._read_ahead(entry), "reading a pod's claims")

    def _note(self, pod: Pod) -> _Entry | None:
        """Returns the pod's entry if it names claims that are new."""
        names = pod.claim_names()
        if not names and pod.metadata.uid not in self._entries:
            return None
        entry = self._entry(ref_of(pod))
        entry.deleting = pod.metadata.deletion_timestamp is not None
        if pod.has_ended:
            self._end(entry)
            return None
        if entry.ended:  # A list that was older than the pod left it out.
            entry.ended, entry.claim_names = False, None
            self._shelf.put(pod.metadata.uid, entry.known if entry.known.needs else None)
            self._tell(entry.known.pod)
        if names == entry.claim_names:
            return None
        if entry.claim_names is not None:
            entry.known = entry.known.plus((), complete=False)
        entry.claim_names = names
        return entry

    async def _ask_about(self, ref: Ref) -> None:
        try:
            with context.within(min(ASK_S, context.remaining_s())):
                pod = await unless_gone(self._api.get(pod_path(ref), type=Pod))
        except ApiError as error:
            log.warning("can't tell whether the pod has claims: %s", error)
            self._worth_asking = self.watch.current.is_set()
        else:
            if pod and pod.metadata.uid == ref.uid and self._is_ahead_of_watch(ref.uid):
                self._note(pod)

    async def _read_ahead(self, entry: _Entry) -> None:
        # If this fails, the claims are read when they are needed.
        with context.request(), context.about(pod=entry.known.pod):
            async with self._reading:
                await self._gate.wait()
                with contextlib.suppress(ApiError, Refused):
                    await self._read_claims(entry, last_word=False)

    async def _read_claims(self, entry: _Entry, *, last_word: bool) -> None:
        """Once a sandbox is being made, a claim that is missing or unallocated is not ours."""
        pod, names = entry.known.pod, entry.claim_names
        if names is None:
            raise ApiError(0, self.watch.trouble or "the API server has not told of the pod")
        read = {claim.metadata.name: claim for claim in entry.read_ahead.values()}
        unread = (self._get_claim(pod.namespace, name) for name in names if name not in read)
        found = [*(read[name] for name in names if name in read), *await asyncio.gather(*unread)]
        usable = [c for c in found if c and (last_word or c.is_reserved_for(pod.uid))]
        for claim in usable:
            if claim.results() and claim.is_reserved_for(pod.uid) and not entry.ended:
                entry.read_ahead[claim.metadata.uid] = claim
        complete = names == entry.claim_names and (last_word or len(usable) == len(names))
        needs = filter(None, map(need_of, usable))
        self._learn(entry, entry.known.plus(needs, complete=complete or entry.known.complete))

    async def _get_claim(self, namespace: str, name: str) -> Claim | None:
        claim = await unless_gone(self._api.get(claim_path(namespace, name), type=Claim))
        if claim and claim.results():
            for callback in self.on_claim:
                callback(claim)
        return claim
