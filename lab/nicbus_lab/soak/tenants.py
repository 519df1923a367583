"""The operator's own pods and classes, each of which lasts for a `with` block."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import NamedTuple

from nicbus_lab import workloads
from nicbus_lab.api import Object
from nicbus_lab.soak.churn import CHILD, create
from nicbus_lab.soak.scene import BRIDGE, LONE_BRIDGE, Scene, insist
from nicbus_lab.workloads import Claim, Pod


class Tenant(NamedTuple):
    """A pod with one child interface."""

    pod: Pod
    claim: Claim
    link: str = CHILD


class Tenants:
    def __init__(self, scene: Scene) -> None:
        self._scene, self._cluster, self._serials = scene, scene.cluster, itertools.count(1)

    @contextlib.contextmanager
    def device_class(self, config: Object) -> Iterator[str]:
        api, name = self._cluster.api, f"class{next(self._serials)}"
        create(
            lambda: api.create(workloads.device_class(name, config)),
            lambda: api.get("DeviceClass", name),
        )
        try:
            yield name
        finally:
            self.delete_class(name)

    def delete_class(self, name: str) -> None:
        insist(lambda: self._cluster.api.delete("DeviceClass", name), f"{name} to be deleted")

    @contextlib.contextmanager
    def on(self, parent: str, class_name: str = workloads.DRIVER) -> Iterator[Tenant]:
        cluster, name = self._cluster, f"tenant{next(self._serials)}"
        kind = "Bridge" if parent in (BRIDGE, LONE_BRIDGE) else "Macvlan"
        requests = [workloads.request(parent, class_name=class_name)]
        config = [workloads.opaque({"interface": {"name": CHILD, "type": kind}})]
        claim = create(
            lambda: cluster.claim_devices(requests, config, name=name),
            lambda: cluster.find_claim(name),
        )
        pod = create(
            lambda: self._scene.witness.pod(claim, name=name), lambda: cluster.find_pod(name)
        )
        try:
            yield Tenant(pod, claim)
        finally:
            insist(lambda: pod.delete(wait=False), f"{pod} to be deleted")
            insist(lambda: claim.delete(wait=False), f"{claim} to be deleted")
            self._scene.await_gone(pod)
