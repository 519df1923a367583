"""What the controller keeps of a pod. It has one for each pod with a claim, so fields are few."""

import msgspec

from nicbus.kube.objects import Condition, Fields, LabelledObject
from nicbus.kube.pods import PodClaim


class CachedPodSpec(Fields, kw_only=True):
    node_name: str = ""
    resource_claims: tuple[PodClaim, ...] = ()


class CachedPodStatus(Fields, kw_only=True):
    phase: str = ""
    conditions: tuple[Condition, ...] = ()
    extended_resource_claim_status: PodClaim | None = None


class CachedPod(LabelledObject, kw_only=True):
    spec: CachedPodSpec = msgspec.field(default_factory=CachedPodSpec)
    status: CachedPodStatus = msgspec.field(default_factory=CachedPodStatus)
