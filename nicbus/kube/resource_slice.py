"""ResourceSlices: the fields that the publisher writes, and that others read."""

import msgspec

from nicbus import DRIVER
from nicbus.base.attributes import Attribute, Version
from nicbus.kube.objects import AnnotatedObject, Fields, FullMeta, Taint
from nicbus.kube.quantity import parse_quantity


class Value(
    msgspec.Struct,
    frozen=True,
    omit_defaults=True,
    gc=False,
    rename={"number": "int", "flag": "bool", "text": "string", "numbers": "ints"},
):
    """An attribute's value. Exactly one field is set."""

    number: int | None = None
    flag: bool | None = None
    text: str | None = None
    version: str | None = None
    numbers: tuple[int, ...] | None = None

    def plain(self) -> Attribute:
        if self.version is not None:
            return Version(version=self.version)
        scalars = (part for part in (self.number, self.flag, self.text) if part is not None)
        return next(scalars, list(self.numbers or ()))


class Range(Fields, kw_only=True):
    min: str


class Policy(Fields, kw_only=True):
    default: str | None = None
    valid_values: tuple[str, ...] = ()
    valid_range: Range | None = None


class Capacity(Fields, kw_only=True):
    value: str
    request_policy: Policy | None = None

    def __post_init__(self) -> None:
        self.value = str(parse_quantity(self.value))  # The server respells it.


class Entry(Fields, kw_only=True):
    """A device in a slice."""

    name: str
    attributes: dict[str, Value] = msgspec.field(default_factory=dict)
    capacity: dict[str, Capacity] = msgspec.field(default_factory=dict)
    taints: tuple[Taint, ...] = ()
    allow_multiple_allocations: bool = False

    def is_stored_as(self, stored: "Entry") -> bool:
        """Whether the two are equal, but for the time that the server adds to a taint."""
        if self.taints == stored.taints:
            return self == stored
        return self._without_times() == stored._without_times()

    def _without_times(self) -> "Entry":
        taints = (msgspec.structs.replace(taint, time_added=None) for taint in self.taints)
        return msgspec.structs.replace(self, taints=tuple(taints))

    def with_times_of(self, stored: "Entry") -> "Entry":
        """A taint keeps the time at which it was first stored, whatever else has changed."""
        known = dict(zip(map(repr, stored._without_times().taints), stored.taints, strict=True))
        taints = (known.get(repr(taint), taint) for taint in self.taints)
        return msgspec.structs.replace(self, taints=tuple(taints))


class PoolRef(Fields, kw_only=True):
    name: str
    generation: int
    resource_slice_count: int


class Spec(Fields, kw_only=True):
    driver: str
    node_name: str = ""
    pool: PoolRef
    devices: tuple[Entry, ...] = ()


class Slice(AnnotatedObject, kw_only=True):
    spec: Spec

    def is_newer_than(self, other: "Slice") -> bool:
        own, theirs = self.metadata.resource_version, other.metadata.resource_version
        return (len(own), own) > (len(theirs), theirs)  # Whole numbers, as text.


def make_spec(node: str, generation: int, count: int, devices: tuple[Entry, ...]) -> Spec:
    pool = PoolRef(name=node, generation=generation, resource_slice_count=count)
    return Spec(driver=DRIVER, node_name=node, pool=pool, devices=devices)


def manifest(metadata: FullMeta, spec: Spec) -> dict[str, object]:
    kind = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice"}
    return {**kind, "metadata": metadata, "spec": spec}
