"""Asks the API server whether the claims and replicas that hold locks are still there."""

from collections.abc import Collection

from nicbus.bus.messages import Ref
from nicbus.kube.claims import Claim
from nicbus.kube.client import Api
from nicbus.kube.errors import unless_gone
from nicbus.kube.locks import Lock, Owner, Replica
from nicbus.kube.objects import AnnotatedObject, Object
from nicbus.kube.pages import each
from nicbus.kube.paths import RESOURCES, claim_path, path_of, pod_path, stateful_set_path
from nicbus.kube.stateful_sets import StatefulSet


class Holders:
    """Its methods raise Refused and ApiError."""

    def __init__(self, api: Api) -> None:
        self._api = api

    async def replica_of(self, claim: Claim) -> Replica | None:
        """None unless the claim is for a pod of a StatefulSet."""
        meta = claim.metadata
        for consumer in (c for c in claim.status.reserved_for if c.resource == "pods"):
            path = pod_path(Ref(meta.namespace, consumer.name, consumer.uid))
            pod = await unless_gone(self._api.get(path, type=AnnotatedObject))
            owners = pod.metadata.owner_references if pod else ()
            if any((o.api_version, o.kind) == ("apps/v1", "StatefulSet") for o in owners):
                key = meta.annotations.pod_claim_name or meta.name
                return Replica(meta.namespace, consumer.name, key)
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

    async def is_current(self, owner: Owner) -> bool:
        """Whether the owner's claim is allocated to the owner's node."""
        path = claim_path(owner.claim.namespace, owner.claim.name)
        claim = await unless_gone(self._api.get(path, type=Claim))
        if claim is None or claim.metadata.uid != owner.claim.uid:
            return False
        return any(result.pool == owner.node for result in claim.results())

    async def orphans(self, locks: Collection[Lock]) -> list[Lock]:
        """The locks whose claim has gone and, if they are sticky, whose replica has too.

        A claim is older than its lock, so the locks must have been read before this call.
        """
        living: set[str] = set()
        for namespace in {lock.owner.claim.namespace for lock in locks if lock.owner}:
            claims = each(self._api, path_of(RESOURCES, "resourceclaims", namespace), Object, {})
            living |= {claim.metadata.uid async for claim in claims}
        ours = (lock for lock in locks if lock.owner or lock.replica)
        unused = [lock for lock in ours if not (lock.owner and lock.owner.claim.uid in living)]
        departed = await self.departed([lock.replica for lock in unused if lock.replica])
        return [lock for lock in unused if not lock.replica or lock.replica in departed]
