"""The parts that Kubernetes objects of every kind share."""

import datetime
from collections.abc import Iterable

import msgspec

from nicbus.bus.messages import Ref


class Fields(msgspec.Struct, kw_only=True, omit_defaults=True, rename="camel", gc=False):
    """A base for API shapes: `node_name` travels as `nodeName`, and defaults are left out.

    They come from JSON and so hold no cycle. The collector need not walk them in a large cache.
    """


class Meta(Fields, kw_only=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    deletion_timestamp: str | None = None

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class LabelledMeta(Meta, kw_only=True):
    labels: dict[str, str] = msgspec.field(default_factory=dict)


class OwnerReference(Fields, kw_only=True):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False


class FullMeta(LabelledMeta, kw_only=True):
    annotations: dict[str, str] = msgspec.field(default_factory=dict)
    owner_references: tuple[OwnerReference, ...] = ()


class Object(Fields, kw_only=True):
    """An object of any kind. This and the next two also serve to read its metadata alone."""

    metadata: Meta


class LabelledObject(Object, kw_only=True):
    metadata: LabelledMeta


class AnnotatedObject(Object, kw_only=True):
    metadata: FullMeta


class Condition(Fields, kw_only=True):
    """A condition of a pod or a Node."""

    type: str = ""
    status: str = ""
    message: str = ""


class Taint(Fields, kw_only=True):
    """A taint of a Node or a device."""

    key: str
    value: str = ""
    effect: str
    time_added: str | None = None


class Toleration(Fields, kw_only=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def covers(self, taint: Taint) -> bool:
        is_named = self.key in ("", taint.key) and self.effect in ("", taint.effect)
        return is_named and (self.operator == "Exists" or self.value == taint.value)


def is_tolerated(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return any(toleration.covers(taint) for toleration in tolerations)


def failing_condition(conditions: Iterable[Condition], kind: str) -> Condition | None:
    """The condition of this type, if there is one and it is not True."""
    return next((c for c in conditions if c.type == kind and c.status != "True"), None)


def ref_of(item: Object) -> Ref:
    return Ref(namespace=item.metadata.namespace, name=item.metadata.name, uid=item.metadata.uid)


def timestamp(unix_s: float) -> str:
    return datetime.datetime.fromtimestamp(unix_s, datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
