"""MultiNetworkPolicies as they are stored, and their CRD. `nicbus.policy` reads their specs."""

import msgspec

from nicbus.kube.objects import Condition, Fields, Meta, Object

KIND = "MultiNetworkPolicy"
GROUP = "k8s.cni.cncf.io"
API = f"/apis/{GROUP}/v1beta1"
RESOURCE = "multi-networkpolicies"
POLICY_FOR = "k8s.v1.cni.cncf.io/policy-for"
ATTACHMENT_DEFINITIONS = f"/apis/{GROUP}/v1/network-attachment-definitions"  # Multus's.
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


class _Annotations(Fields, kw_only=True):
    policy_for: str = msgspec.field(default="", name=POLICY_FOR)


class _PolicyMeta(Meta, kw_only=True):
    annotations: _Annotations = msgspec.field(default_factory=_Annotations)


class StoredPolicy(Object, kw_only=True):
    """Its spec is left unread, so that one bad policy can't spoil a list."""

    metadata: _PolicyMeta
    spec: msgspec.Raw = msgspec.field(default_factory=lambda: msgspec.Raw(b"{}"))


class _ServedResource(Fields, kw_only=True):
    name: str = ""


class ServedResources(Fields, kw_only=True):
    """The API server's discovery document for `API`."""

    resources: tuple[_ServedResource, ...] = ()


class _DefinitionStatus(Fields, kw_only=True):
    conditions: tuple[Condition, ...] | None = None


class Definition(Object, kw_only=True):
    """A CustomResourceDefinition."""

    status: _DefinitionStatus = msgspec.field(default_factory=_DefinitionStatus)

    @property
    def is_established(self) -> bool:
        conditions = self.status.conditions or ()
        return any((c.type, c.status) == ("Established", "True") for c in conditions)
