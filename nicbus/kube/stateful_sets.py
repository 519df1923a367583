"""StatefulSets."""

import msgspec

from nicbus.kube.objects import Fields, Object


class Ordinals(Fields, kw_only=True):
    start: int = 0


class StatefulSetSpec(Fields, kw_only=True):
    replicas: int = 1
    ordinals: Ordinals = msgspec.field(default_factory=Ordinals)


class StatefulSet(Object, kw_only=True):
    spec: StatefulSetSpec

    @property
    def ordinals(self) -> range:
        """Those of the replicas that it is to have: none once it is being deleted."""
        if self.metadata.deletion_timestamp:
            return range(0)
        return range(self.spec.ordinals.start, self.spec.ordinals.start + self.spec.replicas)
