"""Frees the locks that dead nodes and departed replicas left, as `rules` allows.

The caches only nominate a lock, since each lags by its own time. Once the cause has lasted long
enough it is judged again from the API server itself, and the write holds only if the lock is still
the very version that was judged.
"""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, NoReturn, TypeVar

import msgspec

from nicbus.base.metrics import Counter
from nicbus.kube import paths
from nicbus.kube.claims import Claim
from nicbus.kube.device_classes import DeviceClass
from nicbus.kube.errors import ApiError, unless_gone
from nicbus.kube.lock_store import LockStore
from nicbus.kube.locks import Lock, Replica
from nicbus.kube.names import is_dns_subdomain
from nicbus.kube.nodes import DetailedNode
from nicbus.kube.objects import Fields
from nicbus.kube.pods import Pod
from nicbus.kube.reconciler import Again, Reconciler
from nicbus.kube.stateful_sets import StatefulSet
from nicbus_controller.cache import Cache
from nicbus_controller.pools import rules
from nicbus_controller.pools.lock_view import LockView
from nicbus_controller.pools.rules import Cause, Sticky
from nicbus_controller.term import Term

log = logging.getLogger(__name__)

T = TypeVar("T")

FREED = Counter(
    "nicbus_controller_locks_freed_total", "Locks taken from their holder, by cause.", ["cause"]
)
for _cause in Cause:
    FREED.labels(_cause)

GATHER_S = 1.0  # A burst of changes takes one pass over the locks.
EDIT_GRACE_S = 60.0  # For a mistaken edit of a class to be undone.
LOOK_AGAIN_S = 30.0  # After the API server has disagreed with the caches.


class _Status(Fields, kw_only=True):
    ready_replicas: int = 0


class _StatefulSet(StatefulSet, kw_only=True):
    status: _Status = msgspec.field(default_factory=_Status)


class _Nomination(NamedTuple):
    lock: Lock
    cause: Cause
    due_at: float


class Freer:
    def __init__(self, term: Term, locks: LockView) -> None:
        self._term, self._locks, self._store = term, locks, LockStore(term.api)
        caches = term.caches
        self._nodes, self._claims, self._classes = caches.nodes, caches.claims, caches.classes
        self._sets = caches.add(Cache(term.api, "/apis/apps/v1/statefulsets", _StatefulSet))
        self._grace_s = {
            Cause.NODE_DELETED: term.settings.retired_node_grace,
            Cause.RANGE_REMOVED: EDIT_GRACE_S,
        }
        self._nominations: dict[str, _Nomination] = {}  # By the lock's uid.
        self._reconciler: Reconciler[str, None] = Reconciler(
            "freeing", update=self._settle, prune=self._sweep, at_once=4
        )
        for cache in (locks.cache, self._nodes, self._claims, self._classes, self._sets):
            cache.subscribe(lambda *_: self._reconciler.prune(within_s=GATHER_S))
        self._nodes.subscribe(self._restart_grace)

    async def run(self) -> NoReturn:
        await self._reconciler.run()

    def _restart_grace(self, before: DetailedNode | None, after: DetailedNode | None) -> None:
        """A Node that comes back, however briefly, shows that its machine is on."""
        if after and not before:
            for uid, nomination in list(self._nominations.items()):
                if rules.node_of(nomination.lock) == after.metadata.name:
                    del self._nominations[uid]

    async def _sweep(self) -> Again | None:
        await self._term.caches.wait_until_current()
        now, earlier = time.monotonic(), self._nominations
        self._nominations = {}
        for lock, cause in self._nominate():
            nomination = earlier.get(lock.uid)
            # Any write to the lock is a sign of life too.
            if nomination is None or (nomination.lock, nomination.cause) != (lock, cause):
                nomination = _Nomination(lock, cause, now + self._grace_s.get(cause, 0))
            self._nominations[lock.uid] = nomination
            if nomination.due_at <= now:
                self._reconciler.update(lock.uid, None)
        waits_s = [entry.due_at - now for entry in self._nominations.values() if entry.due_at > now]
        return Again(max(min(waits_s), GATHER_S)) if waits_s else None

    def _nominate(self) -> Iterator[tuple[Lock, Cause]]:
        locks = list(self._locks)
        # An index goes last, or another node could get a block whose addresses are in use.
        busy_nodes = {
            lock.owner.node
            for lock in locks
            if lock.owner and self._claims.by_uid(lock.owner.claim.uid)
        }
        has_kept = any(lock.replica and not lock.owner for lock in locks)
        claims_by_pod = self._claims_by_pod() if has_kept else {}
        for lock in locks:
            cause = None
            if node := rules.node_of(lock):
                claim = self._claims.by_uid(lock.owner.claim.uid) if lock.owner else None
                if lock.owner or node not in busy_nodes:
                    cause = rules.of_held(lock, self._nodes.get(node), claim)
            elif (replica := lock.replica) and not lock.owner:
                claims = claims_by_pod.get((replica.namespace, replica.pod))
                cause = rules.of_kept(lock, replica, self._cached_facts(lock, replica, claims))
            if cause and _has_safe_names(lock):
                yield lock, cause

    def _claims_by_pod(self) -> dict[tuple[str, str], list[Claim]]:
        claims: dict[tuple[str, str], list[Claim]] = defaultdict(list)
        for claim in self._claims:
            for pod in claim.pod_names:
                claims[claim.metadata.namespace, pod].append(claim)
        return claims

    def _cached_facts(self, lock: Lock, replica: Replica, claims: list[Claim] | None) -> Sticky:
        owner = self._sets.get(replica.stateful_set, replica.namespace)
        if claims is None and owner and owner.status.ready_replicas >= owner.spec.replicas:
            claims = []  # It runs, with no device of nicbus's.
        return Sticky(owner, self._classes.get(lock.device_class), claims)

    async def _settle(self, uid: str, _: None) -> None:
        nomination = self._nominations.get(uid)
        if nomination is None or nomination.due_at > time.monotonic():
            return
        lock, cause, _due_at = nomination
        try:
            is_confirmed = await self._judge_afresh(lock) == cause
            if is_confirmed and self._nominations.get(uid) is nomination:
                await self._free(lock, cause)
        except ApiError as error:
            log.warning("can't free IPAddress %s yet: %s", lock.name, error)
            raise
        if self._nominations.get(uid) is nomination:
            wait_s = max(LOOK_AGAIN_S, self._grace_s.get(cause, 0))
            self._nominations[uid] = nomination._replace(due_at=time.monotonic() + wait_s)
            self._reconciler.prune(within_s=wait_s)

    async def _free(self, lock: Lock, cause: Cause) -> None:
        if not self._term.is_leading():
            return
        # A sticky address stays its replica's, and is then judged as a kept one.
        is_kept = lock.replica and lock.owner
        node = rules.node_of(lock)
        if await (self._store.keep(lock, node) if is_kept else self._store.remove(lock)):
            FREED.labels(cause).inc()
            if lock.node_index:
                log.info("freed the index %d of node %s: %s", lock.node_index.number, node, cause)
            else:
                log.info("took address %s from %s: %s", lock.address, lock.holder, cause)

    async def _judge_afresh(self, lock: Lock) -> Cause | None:
        if node := rules.node_of(lock):
            claim = None
            if lock.owner:
                ref = lock.owner.claim
                claim = await self._find(paths.claim_path(ref.namespace, ref.name), Claim)
            return rules.of_held(lock, await self._find(paths.node_path(node), DetailedNode), claim)
        assert lock.replica is not None
        namespace, name = lock.replica.namespace, lock.replica.stateful_set
        owner = await self._find(paths.stateful_set_path(namespace, name), StatefulSet)
        path = f"{paths.DEVICE_CLASSES}/{lock.device_class}"
        device_class = await self._find(path, DeviceClass) if owner and lock.device_class else None
        claims = await self._claims_of(lock.replica) if owner else None
        return rules.of_kept(lock, lock.replica, Sticky(owner, device_class, claims))

    async def _claims_of(self, replica: Replica) -> list[Claim] | None:
        """None unless the replica's pod has been given all its claims, and is not ending."""
        path = paths.path_of(paths.CORE, "pods", replica.namespace, replica.pod)
        pod = await self._find(path, Pod)
        if pod is None or pod.metadata.deletion_timestamp or pod.status.phase != "Running":
            return None
        names = pod.claim_names()
        claims = [await self._find(paths.claim_path(replica.namespace, n), Claim) for n in names]
        allocated = [claim for claim in claims if claim and claim.status.allocation]
        return allocated if len(allocated) == len(names) else None

    async def _find(self, path: str, kind: type[T]) -> T | None:
        return await unless_gone(self._term.api.get(path, type=kind))


def _has_safe_names(lock: Lock) -> bool:
    """A lock that was edited by hand may name anything, and is then left for a person to delete."""
    names = [rules.node_of(lock), lock.device_class]
    names += (lock.replica.pod, lock.replica.stateful_set) if lock.replica else ()
    return all(map(is_dns_subdomain, filter(None, names)))
