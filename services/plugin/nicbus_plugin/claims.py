"""Preparing and dropping claims. The kubelet is slow to retry, so prepare waits out trouble."""

import asyncio
import logging
import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from nicbus import context
from nicbus.bus import subjects
from nicbus.kube.errors import ApiError
from nicbus.messages import (
    Allocation,
    ClaimState,
    Code,
    Hold,
    Prepare,
    Ref,
    Refused,
    Sandbox,
    Unprepare,
)
from nicbus.reasons import Reason
from nicbus.service import Service
from nicbus.tasks import KeyedLocks
from nicbus_plugin.needs import Grant, Need, grants
from nicbus_plugin.objects import Claim
from nicbus_plugin.pods import Pods
from nicbus_plugin.resolve import Resolver, user_configs
from nicbus_plugin.sandboxes import Sandboxes
from nicbus_plugin.status import Statuses

log = logging.getLogger(__name__)

ATTEMPT_S = 2.0  # A dead netagent may show only as a timeout.
QUIET_S = 3.0  # What passes within this time is not worth an Event.
QUIET_CONFLICTS = 3
RELEASE_S = 5.0
_COSTLY = (Code.ADDRESS_IN_USE, Code.FAILED)


@dataclass(slots=True)
class Progress:
    """What one caller's attempts at a claim have found so far."""

    claim: Claim | None = None
    allocations: tuple[Allocation, ...] | None = None
    in_use: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)
    pause_s: float = 0.02

    def next_pause_s(self, refusal: Refused) -> float:
        if refusal.code == Code.PENDING:
            return 0.01
        resolving = refusal.code == Code.UNAVAILABLE and self.allocations is None
        if (resolving and not refusal.subjects) or refusal.code in _COSTLY:
            return 2.0  # The next try asks a provider, searches a pool or probes the network.
        self.pause_s = min(self.pause_s * 1.5, 0.5)
        return self.pause_s


class Claims:
    def __init__(
        self,
        service: Service,
        pods: Pods,
        resolver: Resolver,
        sandboxes: Sandboxes,
        statuses: Statuses,
    ) -> None:
        self.locks = KeyedLocks()
        self.prepared: dict[str, tuple[Grant, ...]] = {}  # As far as this process has heard.
        self.nri_trouble = "not connected yet"
        self._bus, self._failures = service.bus, service.failures
        self._pods, self._resolver = pods, resolver
        self._sandboxes, self._statuses = sandboxes, statuses
        self._unreleased: dict[str, str] = {}
        self.unpreparing: list[str] = []  # Those that the kubelet's unprepare is at work on.

    async def prepare(self, ref: Ref) -> Claim:
        """Keep trying until the context's deadline."""
        progress, told = Progress(), set[str]()
        quiet_until = time.monotonic() + QUIET_S
        trouble: Refused | None = None
        while True:
            try:
                return await self.try_prepare(ref, progress)
            except Refused as refusal:
                pause_s = progress.next_pause_s(refusal)
                # An attempt that the deadline cut short says less than the one before it.
                if trouble is None or context.remaining_s() > ATTEMPT_S or _is_news(refusal):
                    trouble = refusal
            final = trouble.code == Code.INVALID or context.remaining_s() <= pause_s
            overdue = time.monotonic() >= quiet_until and trouble.code != Code.PENDING
            if (final or overdue) and trouble.message not in told:
                told.add(trouble.message)
                self._tell(ref, progress.claim, explain(trouble))
            if final:
                raise trouble
            await asyncio.sleep(pause_s)

    async def try_prepare(
        self, ref: Ref, progress: Progress, running_in: Sandbox | None = None
    ) -> Claim:
        """One attempt. Raises only Refused."""
        try:
            async with self.locks.hold(ref.uid):
                claim = progress.claim = progress.claim or await self._read(ref)
                if claim.to_attach():
                    await self._prepare(ref, claim, progress, running_in)
                return claim
        except ApiError as error:
            raise Refused(
                Code.UNREACHABLE if error.transient else Code.FAILED, str(error)
            ) from None

    def is_untouched(self, uid: str) -> bool:
        return uid not in self.prepared and uid not in self.locks and uid not in self.unpreparing

    def is_ready(self, claim: Claim) -> bool:
        """Whether nothing has come between, since `try_prepare` gave this claim."""
        uid = claim.metadata.uid
        is_busy = uid in self.locks or uid in self.unpreparing or self.nri_trouble
        return not is_busy and self.prepared.get(uid) == grants(claim.to_attach())

    def learn(self, journal: Sequence[ClaimState], wanted: Collection[str]) -> None:
        """From netagent's whole list, and the claims that the node's pods name."""
        for uid in self.prepared.keys() - {state.claim.uid for state in journal} - {*wanted}:
            if uid not in self.locks:
                del self.prepared[uid]
        for state in journal:
            if state.claim.uid not in self.locks:
                self._note(state)

    def _note(self, state: ClaimState) -> None:
        if state.phase in ("prepared", "attached"):
            self.prepared.setdefault(state.claim.uid, grants(state.allocations))

    async def has_other_devices(self, need: Need) -> bool:
        """Whether netagent has the claim ready with devices other than the pod's."""
        uid = need.claim.uid
        if uid not in self.prepared and (state := await self._resolver.journalled(need.claim)):
            self._note(state)  # As after a restart.
        return self.prepared.get(uid, need.to_attach) != need.to_attach

    async def _read(self, ref: Ref) -> Claim:
        claim = await self._pods.claim(ref)
        if claim is None or claim.metadata.uid != ref.uid:
            fate = "deleted" if claim is None else "replaced by another of the same name"
            raise Refused(Code.INVALID, f"claim {ref} was {fate}: delete its pod")
        if claim.status.allocation is None:
            raise Refused(Code.INVALID, f"claim {ref} is not allocated")
        return claim

    async def _prepare(
        self, ref: Ref, claim: Claim, progress: Progress, running_in: Sandbox | None
    ) -> None:
        if self.nri_trouble:
            user_configs(claim)  # A bad config need not wait to be refused.
        self._require_nri()
        granted = grants(claim.to_attach())
        if self.prepared.get(ref.uid, granted) != granted:
            log.debug("the claim was allocated anew while it was prepared")
            await self.drop(ref, only_if_idle=True)
        if progress.allocations is None:
            progress.allocations = await self._resolver.allocations(
                claim, avoid=progress.in_use, running_in=running_in
            )
        while True:
            request = Prepare(claim=ref, devices=progress.allocations, running_in=running_in)
            try:
                await self._bus.request(subjects.PREPARE, request, ATTEMPT_S)
                break
            except Refused as refusal:
                if not await self._take_other_addresses(claim, progress, refusal):
                    raise
        self.prepared[ref.uid] = granted
        self._require_nri()

    def _require_nri(self) -> None:
        """Without NRI the runtime would start the pod and tell nicbus nothing."""
        if self.nri_trouble:
            message = f"nicbus is not connected to the container runtime: {self.nri_trouble}"
            raise Refused(Code.UNREACHABLE, message)

    async def _take_other_addresses(
        self, claim: Claim, progress: Progress, refusal: Refused
    ) -> bool:
        before = progress.allocations or ()
        new = [address for address in refusal.subjects if address not in progress.in_use]
        pooled = any(one.config.ipam and one.config.ipam.ranges for one in before)
        if refusal.code != Code.ADDRESS_IN_USE or not new or not pooled:
            return False
        log.warning("%s", refusal.message)
        progress.in_use += new
        progress.conflicts.append(refusal.message)
        progress.allocations = None  # The old addresses are given up even if no others are found.
        try:
            progress.allocations = await self._resolver.allocations(
                claim, avoid=progress.in_use, running_in=None
            )
        except Refused as second:
            # Start afresh at the next attempt: an owner may have left by then.
            progress.in_use, progress.conflicts = [], []
            raise Refused(second.code, f"{refusal.message}. Also, {second.message}") from None
        if len(progress.conflicts) > QUIET_CONFLICTS:
            message = f"{progress.conflicts[0]}. So were the pool's next addresses that were tried"
            raise Refused(Code.ADDRESS_IN_USE, message)
        return progress.allocations != before

    def _tell(self, ref: Ref, claim: Claim | None, message: str) -> None:
        self._failures.on_claim(Reason.CLAIM_PREPARE_FAILED, ref, message)
        if claim and not self._sandboxes.holder(ref.uid):
            granted = grants(claim.to_attach())
            self._statuses.report_failure(ref, granted, Reason.CLAIM_PREPARE_FAILED, message)

    def require_no_unprepare(self, ref: Ref) -> None:
        """The kubelet lets a new pod in on a claim while its unprepare is still on the way."""
        if ref.uid in self.unpreparing:
            message = f"claim {ref} is being unprepared after its last pod; this pod starts next"
            raise Refused(Code.UNAVAILABLE, message)

    async def drop(self, ref: Ref, *, only_if_idle: bool) -> None:
        """Call under the claim's lock."""
        request = Unprepare(claim=ref, only_if_idle=only_if_idle)
        answer = await self._bus.request(subjects.UNPREPARE, request, ATTEMPT_S)
        self.prepared.pop(ref.uid, None)
        self._sandboxes.lose(ref.uid)
        await self.release(ref, answer.holds)

    async def release(self, ref: Ref, holds: Iterable[Hold]) -> None:
        """Call under the claim's lock. What fails stays in the journal for another try."""
        faults = []
        with context.within(min(RELEASE_S, context.remaining_s())):
            for hold in holds:
                try:
                    await self._resolver.release(ref, hold)
                except (Refused, ApiError) as error:
                    faults.append(f"{hold.kind} {hold.data.get('address', hold.key)}: {error}")
        before = self._unreleased.pop(ref.uid, "")
        if faults:
            message = f"nicbus will try again to release {'; '.join(faults)}"
            self._unreleased[ref.uid] = message
            if message != before:
                self._failures.on_claim(Reason.RELEASE_FAILED, ref, message)

    @property
    def has_unreleased(self) -> bool:
        return bool(self._unreleased)


def explain(refusal: Refused) -> str:
    """For an Event. Other refusals carry their own remedy."""
    if refusal.code not in (Code.UNREACHABLE, Code.PENDING):
        return refusal.message
    return f"{refusal.message}. The pod waits; if this lasts, run `nicbus status` on the node"


def _is_news(refusal: Refused) -> bool:
    return refusal.code not in (Code.UNREACHABLE, Code.PENDING)
