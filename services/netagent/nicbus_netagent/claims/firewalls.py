"""Keeping each sandbox's filters as its claims' records say: their policy, and their guard.

The journal has the rules, and the kernel the members of their peer sets. The plugin sends both
again after a restart.
"""

import asyncio
import contextlib
import logging
import math
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from nicbus.base import context
from nicbus.base.backoff import Backoff
from nicbus.base.reasons import Reason
from nicbus.base.tasks import KeyedLocks, spawn, wait_until_set
from nicbus.bus.claim_messages import ClassPools
from nicbus.bus.messages import Code, Refused
from nicbus.bus.policy_messages import ChangePeers, InterfaceRules, PodRules, Version
from nicbus.service.failures import Failures
from nicbus_netagent.claims import newer_pools
from nicbus_netagent.claims.netns import netns_of
from nicbus_netagent.claims.seams import Filters, PodNetns
from nicbus_netagent.claims.store import ClaimStore
from nicbus_netagent.device import kinds
from nicbus_netagent.device.plan import Plan
from nicbus_netagent.device.steps import StepFailed
from nicbus_netagent.journal.records import ClaimRecord

log = logging.getLogger(__name__)

_AFTER_START_S = 0.1  # What a pod's start does not need comes after it.
# After each round in a row that had work: the workload may be undoing each repair.
_REST = Backoff(0.05, 5.0)
_QUIET_S = 10.0  # A repair that has stood for this long ends such a row.
# Between tries at a queue that is taken. The kernel frees that of a closed socket a little later.
_QUEUE_RETRY_S = 2.0

_NO_EGRESS_HOOK = (
    "this node's kernel has no egress hook, so a container with NET_RAW can get round the pod's "
    "egress policy by a packet socket: drop NET_RAW, or use Linux 5.16 or later"
)
_XDP_SOCKET = (
    "the pod has an AF_XDP socket on {}, which it opened while nicbus did not hold that link's "
    "queues. What it sends there passes by its egress policy, its rate and spoofCheck: delete the "
    "pod, or drop NET_RAW"
)


class PolicyFailed(StepFailed):
    """The filters of a pod with a network policy could not be applied."""


class _InForce(NamedTuple):
    version: Version
    interfaces: tuple[InterfaceRules, ...]  # Of claims that are not attached, too.


class Firewalls:
    """A sandbox's lock here is taken after all others."""

    def __init__(self, store: ClaimStore, filters: Filters, failures: Failures) -> None:
        self._store, self._filters, self._failures = store, filters, failures
        self._locks = KeyedLocks()
        self.class_pools: dict[str, ClassPools] = {}  # By class, as the plugin last reported.
        # These are by sandbox id.
        self._in_force: dict[str, _InForce] = {}
        self._keepers: dict[str, tuple[asyncio.Task[None], asyncio.Event]] = {}

    def _claims(self, pod: PodNetns) -> list[ClaimRecord]:
        return [self._store[uid] for uid in self._store.in_sandbox(pod.sandbox.id)]

    def _is_news(self, pod: PodNetns, rules: PodRules) -> bool:
        known = self._in_force.get(pod.sandbox.id)
        return not known or not (
            rules.version == known.version or rules.version.is_older_than(known.version)
        )

    def entering(self, pod: PodNetns, record: ClaimRecord, rules: PodRules | None) -> ClaimRecord:
        """The record of a claim that is about to be attached, with the newest rules for it."""
        newest = (
            rules if rules and self._is_news(pod, rules) else self._in_force.get(pod.sandbox.id)
        )
        record = newer_pools.added_to(record, self.class_pools)
        return replace(_with_rules(record, newest.interfaces if newest else ()), guarded=True)

    @contextlib.asynccontextmanager
    async def attaching(
        self, pod: PodNetns, plans: Mapping[str, Plan | None], rules: PodRules | None = None
    ) -> AsyncIterator[Callable[[], None]]:
        """Yields `Mover.attach`'s `before_up`. `plans` are by the name of a link in the pod."""
        news = rules if rules and self._is_news(pod, rules) else None
        known_plans = {name: plan for name, plan in plans.items() if plan}
        has_filters = False

        def before_up() -> None:
            nonlocal has_filters
            peer_sets = news.peer_sets if news and news.interfaces else None
            has_filters = self._apply(pod, claims, peer_sets, known_plans)

        async with self._locks.hold(pod.sandbox.id):
            claims = self._claims(pod)
            yield before_up
            devices = (device for claim in claims for device in claim.devices)
            if has_filters and any(kinds.of(device).moves_link for device in devices):
                await asyncio.to_thread(self._filters.hold_queues, pod)
            if news:
                self._in_force[pod.sandbox.id] = _InForce(news.version, news.interfaces)
            if has_filters:
                self._keep(pod)
            if news:
                self._warn_of_packet_sockets(pod, [], claims)

    @contextlib.asynccontextmanager
    async def changing(self, record: ClaimRecord) -> AsyncIterator[None]:
        """Fit the filters to a record that is stored within this block. Raises nothing itself."""
        pod, uid = netns_of(record), record.claim.uid
        async with self._locks.hold(pod.sandbox.id):
            claims = [record if other.claim.uid == uid else other for other in self._claims(pod)]
            await self._apply_or_keep_trying(pod, claims)
            yield

    async def resume(self, pod: PodNetns) -> None:
        """Fit the filters to the journal, as at start: the workload may have changed them."""
        async with self._locks.hold(pod.sandbox.id):
            if any(claim.guarded or claim.rules for claim in self._claims(pod)):
                await self._apply_or_keep_trying(pod, self._claims(pod))

    async def set_rules(self, pod: PodNetns, rules: PodRules, released: Collection[str]) -> None:
        """Have the sandbox's own lock. Raises Refused, and the earlier rules then stay."""
        async with self._locks.hold(pod.sandbox.id):
            if self._is_news(pod, rules) and (before := self._claims(pod)):
                # The journal comes first, so that a crash brings no older rules back.
                await self._record({claim.claim.uid: rules.interfaces for claim in before})
                claims = self._claims(pod)
                try:
                    await asyncio.to_thread(self._apply, pod, claims, rules.peer_sets, {})
                except StepFailed as failure:
                    await self._record({claim.claim.uid: claim.rules for claim in before})
                    self._look_again(pod)
                    raise Refused(Code.FAILED, str(failure), reason=Reason.POLICY_FAILED) from None
                self._in_force[pod.sandbox.id] = _InForce(rules.version, rules.interfaces)
                self._keep(pod)
                self._warn_of_packet_sockets(pod, before, claims)
            await self._forget_connections(pod, released)

    async def change_peers(self, pod: PodNetns, request: ChangePeers) -> None:
        """Raises Refused."""
        async with self._locks.hold(pod.sandbox.id):
            known = self._in_force.get(pod.sandbox.id)
            if not known or known.version not in (request.base, request.version):
                raise Refused(Code.NOT_PREPARED, "the pod has other rules than these change")
            try:
                await asyncio.to_thread(self._filters.change_peers, pod, request.changes)
            except StepFailed as failure:
                # The workload may have removed a set. All of the rules are then sent again.
                raise Refused(Code.NOT_PREPARED, str(failure)) from None
            self._in_force[pod.sandbox.id] = known._replace(version=request.version)
            self._look_again(pod)
            await self._forget_connections(pod, request.released)

    async def after_restore(self, pod: PodNetns, *, had_rules: bool) -> None:
        """Remove the filters of the devices that have left the sandbox."""
        async with self._locks.hold(pod.sandbox.id):
            if claims := self._claims(pod):
                if pod.sandbox.id in self._keepers:
                    await self._apply_or_keep_trying(pod, claims)
                return
            self._in_force.pop(pod.sandbox.id, None)
            if keeper := self._keepers.pop(pod.sandbox.id, None):
                keeper[0].cancel()
                await asyncio.wait([keeper[0]])  # It reads from a socket that is about to close.
            try:
                await asyncio.to_thread(self._filters.remove_filters, pod, had_rules=had_rules)
            except StepFailed as failure:
                log.debug("the filters end with the pod's namespace: %s", failure)

    def _apply(
        self,
        pod: PodNetns,
        claims: Sequence[ClaimRecord],
        peer_sets: Mapping[str, Collection[str]] | None,
        plans: Mapping[str, Plan],
    ) -> bool:
        try:
            return self._filters.apply_filters(pod, claims, peer_sets, plans)
        except StepFailed as failure:
            if any(claim.rules for claim in claims):
                raise PolicyFailed(str(failure)) from None
            raise

    async def _apply_or_keep_trying(self, pod: PodNetns, claims: Sequence[ClaimRecord]) -> None:
        with contextlib.suppress(StepFailed):
            if not await asyncio.to_thread(self._apply, pod, claims, None, {}):
                return
        self._keep(pod)

    async def _record(self, rules: Mapping[str, Sequence[InterfaceRules]]) -> None:
        """Give the claims with these uids their part of the rules."""
        records = filter(None, map(self._store.get, rules))
        changed = [
            new
            for old in records
            if old.sandbox and (new := _with_rules(old, rules[old.claim.uid])).rules != old.rules
        ]
        if changed:
            await self._store.transition(*changed, required=False)

    async def _forget_connections(self, pod: PodNetns, released: Collection[str]) -> None:
        try:
            if released:
                await asyncio.to_thread(self._filters.forget_connections, pod, released)
        except StepFailed as failure:
            raise Refused(Code.FAILED, str(failure), reason=Reason.POLICY_FAILED) from None

    def _warn_of_packet_sockets(
        self, pod: PodNetns, before: Sequence[ClaimRecord], after: Sequence[ClaimRecord]
    ) -> None:
        if not self._filters.has_egress_hook and _limits_egress(after) > _limits_egress(before):
            self._failures.on_pod(Reason.POLICY_NOT_ENFORCED, pod.sandbox.pod, _NO_EGRESS_HOOK)

    def _keep(self, pod: PodNetns) -> None:
        """Have the sandbox's filters looked at now, and then at each change."""
        if pod.sandbox.id not in self._keepers:
            due = asyncio.Event()
            with context.about(pod=pod.sandbox.pod), context.within(math.inf):
                task = spawn(self._keep_repairing(pod, due), f"filters of {pod.sandbox.pod}")
            self._keepers[pod.sandbox.id] = task, due
        self._look_again(pod)

    def _look_again(self, pod: PodNetns) -> None:
        if keeper := self._keepers.get(pod.sandbox.id):
            keeper[1].set()

    async def _keep_repairing(self, pod: PodNetns, due: asyncio.Event) -> None:
        await asyncio.sleep(_AFTER_START_S)
        loop, busy_rounds, last_busy_at = asyncio.get_running_loop(), 0, -math.inf
        with contextlib.ExitStack() as following:
            is_following, taken_since = False, math.inf
            while True:
                taken_since = await self._wait_until_due(pod, due, taken_since)
                due.clear()
                try:
                    if not is_following:
                        following.enter_context(self._filters.follow_filters(pod, due.set))
                        is_following = True
                    if not await self._repair(pod):
                        continue
                except (StepFailed, OSError) as error:
                    due.set()
                    if busy_rounds:  # A first failure is mostly a link that has just gone.
                        message = f"nicbus keeps trying to put the pod's filters right: {error}"
                        self._failures.on_pod(Reason.POLICY_FAILED, pod.sandbox.pod, message)
                busy_rounds = busy_rounds + 1 if loop.time() - last_busy_at < _QUIET_S else 1
                last_busy_at = loop.time()
                await asyncio.sleep(_REST.pause_s(busy_rounds))

    async def _wait_until_due(self, pod: PodNetns, due: asyncio.Event, taken_since: float) -> float:
        """No event says that a queue is free again, so a look is due soon while one is taken.

        Takes and returns the time since which that is so: -inf once the pod has had its Event.
        """
        if not (names := self._filters.links_with_xdp_sockets(pod)):
            await due.wait()
            return math.inf
        now = asyncio.get_running_loop().time()
        if -math.inf < taken_since <= now - _QUEUE_RETRY_S:
            message = _XDP_SOCKET.format(" and ".join(names))
            self._failures.on_pod(Reason.POLICY_NOT_ENFORCED, pod.sandbox.pod, message)
            taken_since = -math.inf
        await wait_until_set(due, _QUEUE_RETRY_S)
        return min(taken_since, now)

    async def _repair(self, pod: PodNetns) -> bool:
        """Whether the workload had changed the filters. Raises StepFailed."""
        async with self._locks.hold(pod.sandbox.id):
            claims = self._claims(pod)
            if not any(claim.attached for claim in claims):
                return False
            if was_changed := await asyncio.to_thread(self._filters.repair_filters, pod, claims):
                message = "the pod has changed or removed nicbus's filters, so nicbus put them back"
                self._failures.on_pod(Reason.REPAIRED, pod.sandbox.pod, message)
        return was_changed


def _with_rules(record: ClaimRecord, interfaces: Sequence[InterfaceRules]) -> ClaimRecord:
    own = tuple(rules for rules in interfaces if rules.claim_uid == record.claim.uid)
    return replace(record, rules=own)


def _limits_egress(claims: Sequence[ClaimRecord]) -> bool:
    return any(rules.egress is not None for claim in claims for rules in claim.rules)
