"""A StatefulSet's replicas, which outlive their pods and claims and so can keep an address."""

import hashlib
from collections.abc import Collection
from typing import NamedTuple

import msgspec

from nicbus.bus.messages import Ref
from nicbus.kube.claims import Claim, checked, pod_path
from nicbus.kube.client import Api
from nicbus.kube.errors import unless_gone
from nicbus.kube.objects import Fields, Object

_SETS = "/apis/apps/v1/namespaces/{}/statefulsets/{}"


def digest(text: str) -> str:
    """Fit for a label's value."""
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class Replica(NamedTuple):
    namespace: str
    pod: str
    key: str = ""  # Of one of its addresses.

    def __str__(self) -> str:
        return f"{self.namespace}/{self.pod}"

    def part(self, name: str) -> "Replica":
        return self._replace(key=digest(f"{self} {self.key} {name}"))


class _Controller(Fields, kw_only=True):
    api_version: str = ""
    kind: str = ""


class _PodMeta(Fields, kw_only=True):
    owner_references: tuple[_Controller, ...] = ()


class _Pod(Fields, kw_only=True):
    metadata: _PodMeta


class _Ordinals(Fields, kw_only=True):
    start: int = 0


class _SetSpec(Fields, kw_only=True):
    replicas: int = 1
    ordinals: _Ordinals = msgspec.field(default_factory=_Ordinals)


class _StatefulSet(Object, kw_only=True):
    spec: _SetSpec


class Replicas:
    """Its methods raise Refused and ApiError."""

    def __init__(self, api: Api) -> None:
        self._api = api

    async def of(self, claim: Claim) -> Replica | None:
        """None unless the claim is for a pod of a StatefulSet."""
        meta = claim.metadata
        for user in (one for one in claim.status.reserved_for if one.resource == "pods"):
            path = pod_path(Ref(meta.namespace, user.name, user.uid))
            pod = await unless_gone(self._api.get(path, type=_Pod))
            owners = pod.metadata.owner_references if pod else ()
            if _Controller(api_version="apps/v1", kind="StatefulSet") in owners:
                return Replica(
                    meta.namespace, user.name, meta.annotations.pod_claim_name or meta.name
                )
        return None

    async def gone(self, replicas: Collection[Replica]) -> set[Replica]:
        """Those whose StatefulSet has been deleted, or scaled to leave them out."""
        ordinals: dict[str, range] = {}
        gone = set()
        for replica in replicas:
            name, _, ordinal = replica.pod.rpartition("-")
            path = _SETS.format(checked(replica.namespace), checked(name or replica.pod))
            if path not in ordinals:
                ordinals[path] = range(0)
                found = await unless_gone(self._api.get(path, type=_StatefulSet))
                if found and not found.metadata.deletion_timestamp:
                    first = found.spec.ordinals.start
                    ordinals[path] = range(first, first + found.spec.replicas)
            if not ordinal.isdecimal() or int(ordinal) not in ordinals[path]:
                gone.add(replica)
        return gone
