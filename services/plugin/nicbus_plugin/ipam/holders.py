"""Asks the API server whether the claims, replicas and nodes that hold locks are still there."""

from collections.abc import Awaitable, Callable, Collection, Container
from ipaddress import ip_interface
from typing import NamedTuple

from nicbus.bus.messages import Ref
from nicbus.kube.claims import Claim
from nicbus.kube.client import Api
from nicbus.kube.errors import unless_gone
from nicbus.kube.locks import Lock, Owner, Replica
from nicbus.kube.names import is_dns_subdomain
from nicbus.kube.nodes import DetailedNode
from nicbus.kube.objects import AnnotatedObject, Object, failing_condition
from nicbus.kube.pages import each
from nicbus.kube.paths import RESOURCES, claim_path, node_path, path_of, pod_path, stateful_set_path
from nicbus.kube.pods import Pod
from nicbus.kube.stateful_sets import StatefulSet
from nicbus.networks.interfaces import interfaces_of

# Gives the uids of the claims whose addresses this node is yet to release.
OwnClaims = Callable[[], Awaitable[Container[str]]]


class Member(NamedTuple):
    """A replica, and the uid of its StatefulSet."""

    replica: Replica
    set_uid: str


class Holders:
    """Its methods raise Refused and ApiError.

    A pod can outlive its claim, as after a forced deletion. So a lock whose claim has gone is still
    left to its node, for as long as that node is ready.
    """

    def __init__(self, api: Api, node_name: str, own_claims: OwnClaims | None = None) -> None:
        self._api, self._node, self._own_claims = api, node_name, own_claims

    async def member_of(self, claim: Claim) -> Member | None:
        """None unless the claim is for a pod of a StatefulSet."""
        meta = claim.metadata
        for consumer in (c for c in claim.status.reserved_for if c.resource == "pods"):
            path = pod_path(Ref(meta.namespace, consumer.name, consumer.uid))
            pod = await unless_gone(self._api.get(path, type=AnnotatedObject))
            for owner in pod.metadata.owner_references if pod else ():
                if (owner.api_version, owner.kind) == ("apps/v1", "StatefulSet"):
                    key = meta.annotations.pod_claim_name or meta.name
                    return Member(Replica(meta.namespace, consumer.name, key), owner.uid)
        return None

    async def departed(self, replicas: Collection[Replica]) -> set[Replica]:
        """The replicas whose StatefulSet has been deleted, or scaled to leave them out."""
        ordinals: dict[str, range] = {}
        departed = set()
        for replica in replicas:
            path = stateful_set_path(replica.namespace, replica.stateful_set)
            if path not in ordinals:
                stateful_set = await unless_gone(self._api.get(path, type=StatefulSet))
                ordinals[path] = stateful_set.ordinals if stateful_set else range(0)
            if not replica.is_among(ordinals[path]):
                departed.add(replica)
        return departed

    async def current_claim(self, owner: Owner) -> Claim | None:
        """The owner's claim, if it is allocated to the owner's node."""
        path = claim_path(owner.claim.namespace, owner.claim.name)
        claim = await unless_gone(self._api.get(path, type=Claim))
        if claim is None or claim.metadata.uid != owner.claim.uid:
            return None
        return claim if any(result.pool == owner.node for result in claim.results()) else None

    async def pod_using(self, lock: Lock) -> Ref | None:
        """The pod that has the lock's address, going by its claim's status, and is not ending."""
        claim = await self.current_claim(lock.owner) if lock.owner else None
        for interface in interfaces_of(claim) if claim else ():
            has_it = any(ip_interface(cidr).ip == lock.address for cidr in interface.addresses)
            if has_it and interface.pod:
                pod = await unless_gone(self._api.get(pod_path(interface.pod), type=Pod))
                is_there = pod is not None and pod.metadata.uid == interface.pod.uid
                if pod and is_there and not (pod.metadata.deletion_timestamp or pod.has_ended):
                    return interface.pod
        return None

    async def is_in_use(self, lock: Lock) -> bool:
        """Whether a claim has the lock, or a node that is yet to release it."""
        if lock.owner is None:
            return False
        return bool(await self.current_claim(lock.owner) or await self._yet_to_release([lock]))

    async def is_abandoned(self, lock: Lock) -> bool:
        if not (lock.owner or lock.replica) or await self.is_in_use(lock):
            return False
        return not lock.replica or bool(await self.departed([lock.replica]))

    async def orphans(self, locks: Collection[Lock]) -> list[Lock]:
        """The locks that no claim, node or replica has any more.

        A claim is older than its lock, so the locks must have been read before this call.
        """
        living: set[str] = set()
        for namespace in sorted({lock.owner.claim.namespace for lock in locks if lock.owner}):
            claims = each(self._api, path_of(RESOURCES, "resourceclaims", namespace), Object, {})
            living |= {claim.metadata.uid async for claim in claims}
        ours = (lock for lock in locks if lock.owner or lock.replica)
        unused = [lock for lock in ours if not (lock.owner and lock.owner.claim.uid in living)]
        pending = await self._yet_to_release(unused)
        unused = [lock for lock in unused if lock not in pending]
        departed = await self.departed([lock.replica for lock in unused if lock.replica])
        return [lock for lock in unused if not lock.replica or lock.replica in departed]

    async def _yet_to_release(self, locks: Collection[Lock]) -> set[Lock]:
        """The locks that are in this node's journal, or on another node that is ready."""
        nodes = {lock.owner.node for lock in locks if lock.owner}
        ready = {node for node in sorted(nodes - {self._node}) if await self._is_ready(node)}
        own = await self._own_claims() if self._node in nodes and self._own_claims else ()
        return {
            lock
            for lock in locks
            if lock.owner and (lock.owner.node in ready or lock.owner.claim.uid in own)
        }

    async def _is_ready(self, name: str) -> bool:
        """As the chart's admission policy judges it."""
        if not is_dns_subdomain(name):
            return False
        node = await unless_gone(self._api.get(node_path(name), type=DetailedNode))
        return node is not None and not failing_condition(node.status.conditions, "Ready")
