"""A named network with a policy that admits nobody, and a pod that stays on it for the run."""

import contextlib
import socket
import threading
from collections.abc import Iterator

from nicbus_lab import network_policy
from nicbus_lab.api import Object
from nicbus_lab.soak import traffic
from nicbus_lab.soak.scene import SHARED, Broken, Scene, insist
from nicbus_lab.soak.tenants import Tenant, Tenants

NETWORK, OPEN = "isolated", "open"  # The policy passes over a pod with the label OPEN.
_PREFIX = "198.19.1."
_SWITCH, _RESIDENT, _VISITOR = f"{_PREFIX}1", f"{_PREFIX}10", f"{_PREFIX}11"
_CLOSED_PORT = 9
_ANSWER_WAIT_S = 0.3
_POLICY = {
    "kind": "MultiNetworkPolicy",
    "metadata": {"name": NETWORK, "annotations": {"k8s.v1.cni.cncf.io/policy-for": NETWORK}},
    "spec": {
        "podSelector": {"matchExpressions": [{"key": OPEN, "operator": "DoesNotExist"}]},
        "policyTypes": ["Ingress"],
    },
}


def _pool_of(address: str) -> Object:
    """With one address, a pod can be probed before it has started."""
    only = {"subnet": f"{_PREFIX}0/24", "rangeStart": address, "rangeEnd": address}
    return {"network": NETWORK, "ipam": {"ranges": [only]}}


class Isolation:
    def __init__(self, scene: Scene, tenants: Tenants) -> None:
        self._scene, self._tenants, self._api = scene, tenants, scene.cluster.api
        self._visit, self._lock_deletion = threading.Lock(), threading.Lock()

    @contextlib.contextmanager
    def resident(self) -> Iterator[None]:
        self._scene.node.switch.add_address(f"{_SWITCH}/24")
        network_policy.install_crd(self._api)
        self._api.create(_POLICY)
        with self._tenant(_RESIDENT) as self._resident:
            yield

    def check(self) -> None:
        """Whatever is killed, and in each new sandbox and on each new link."""
        if self._answers(_RESIDENT):
            self._scene.fail(f"{self._resident.pod} answered, though its policy admits nobody")
        self._scene.count("probes of the isolated pod")

    def relabel_a_pod(self) -> None:
        """Its answer also shows that the probe can be answered."""
        with self._visit, self._tenant(_VISITOR) as visitor:
            traffic.await_working(self._scene, *visitor)
            if self._answers(_VISITOR):
                raise Broken(f"{visitor.pod} started without its policy")
            self._relabel(visitor, is_open=True)
            self._relabel(visitor, is_open=False)

    def delete_a_lock(self) -> None:
        def find_lock() -> Object:
            selector = f"dra.net/claim-uid={self._resident.claim.uid}"
            if not (locks := self._api.list("IPAddress", labels=selector)):
                raise LookupError("it has none")
            return dict(locks[0]["metadata"])

        def has_new_lock() -> None:
            if find_lock()["uid"] == old["uid"]:
                self._api.delete("IPAddress", old["name"])
                raise LookupError("the old one was still there")

        with self._lock_deletion:
            traffic.await_working(self._scene, *self._resident)
            old = insist(find_lock, f"the lock of {self._resident.claim}")
            insist(has_new_lock, f"the deleted lock of {self._resident.claim} to be made again")

    def _relabel(self, tenant: Tenant, *, is_open: bool) -> None:
        def is_in_force() -> None:
            edit = {"metadata": {"labels": {OPEN: "true" if is_open else None}}}
            self._api.patch("Pod", tenant.pod.name, edit)
            if self._answers(_VISITOR) != is_open:
                raise LookupError("it is not")

        self._scene.await_kubelet(is_in_force, f"{tenant.pod} to be {OPEN if is_open else NETWORK}")

    def _answers(self, address: str) -> bool:
        """Whether the pod's kernel refuses a connection from the switch."""
        with self._scene.node.switch.entered():
            probe = socket.socket()
        with probe:
            probe.settimeout(_ANSWER_WAIT_S)
            try:
                probe.connect((address, _CLOSED_PORT))
            except OSError as error:
                return isinstance(error, ConnectionRefusedError)
        return True

    @contextlib.contextmanager
    def _tenant(self, address: str) -> Iterator[Tenant]:
        with (
            self._tenants.device_class(_pool_of(address)) as class_name,
            self._tenants.on(SHARED, class_name) as tenant,
        ):
            yield tenant
