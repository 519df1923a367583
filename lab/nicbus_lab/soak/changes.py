"""The operator, who changes links and classes under running pods, and checks what follows."""

import contextlib
import random
import threading
import time
from collections.abc import Callable, Iterator

from nicbus_lab import workloads
from nicbus_lab.api import Object
from nicbus_lab.soak import traffic
from nicbus_lab.soak.churn import CHILD
from nicbus_lab.soak.isolation import Isolation
from nicbus_lab.soak.scene import (
    BRIDGE,
    CHECKED,
    CHECKED_GATEWAY,
    LONE_BRIDGE,
    SHARED,
    VERIFY_INTERVAL_S,
    Broken,
    Scene,
    insist,
)
from nicbus_lab.soak.tenants import Tenant, Tenants

OTHER_NAME = "shared9"  # --share does not select it.
MISTYPED_GATEWAY = "198.19.0.2"


def _verifying(gateway: str) -> Object:
    pool = {"subnet": "198.19.0.0/24", "rangeStart": "198.19.0.10", "gateway": gateway}
    return {"ipam": {"ranges": [pool]}, "verify": {"gateway": True}}


class Operator:
    """Call `run` from several threads, and changes to different links overlap."""

    def __init__(self, scene: Scene) -> None:
        self._scene, self._node, self._cluster = scene, scene.node, scene.cluster
        self._tenants = Tenants(scene)
        self.isolation = Isolation(scene, self._tenants)
        self._residents: dict[str, Tenant] = {}  # By parent. They stay for the whole run.
        self._locks = {CHECKED: threading.Lock(), LONE_BRIDGE: threading.Lock()}
        self._changes: dict[str, Callable[[], None]] = {
            "rename the parent": self._rename_parent,
            "set the parent down": lambda: self._set_down(SHARED),
            "set the bridge down": lambda: self._set_down(BRIDGE),
            "delete and remake the bridge": self._remake_bridge,
            "lower and raise the parent's MTU": self._lower_parent_mtu,
            "set a bridge's MTU": self._set_bridge_mtu,
            "mend a class": lambda: self._mistype_class(self._mend_class),
            "delete a class": lambda: self._mistype_class(self._tenants.delete_class),
            "have a pod set its child down": self._set_child_down,
            "relabel a pod that has a policy": self.isolation.relabel_a_pod,
            "delete a running pod's lock": self.isolation.delete_a_lock,
        }
        dice, dealt = random.Random(f"{scene.plan.seed}/changes"), list[str]()
        while len(dealt) < scene.plan.changes:
            dealt += dice.sample(list(self._changes), len(self._changes))
        self._next = enumerate(dealt[: scene.plan.changes])

    @contextlib.contextmanager
    def residents(self) -> Iterator[None]:
        """Keep a pod on each of the links that the slots' children use too."""
        with contextlib.ExitStack() as tenants:
            for parent in (SHARED, BRIDGE):
                self._residents[parent] = tenants.enter_context(self._tenants.on(parent))
            tenants.enter_context(self.isolation.resident())
            yield

    def run(self) -> None:
        scene = self._scene
        for number, name in self._next:
            if not scene.await_turn(number, scene.plan.changes):
                return
            scene.say(f"change {number + 1}: {name}")
            try:
                self._changes[name]()
            except Broken as broken:
                scene.fail(f"after the change `{name}`: {broken}")
            scene.count_change(name)

    # The links that the slots use.

    @contextlib.contextmanager
    def _changing(self, parent: str) -> Iterator[Tenant]:
        """The body changes the link and changes it back. All must then be well again."""
        scene, resident = self._scene, self._residents[parent]
        with scene.parents_lock:
            traffic.await_working(scene, *resident)
            yield resident
        traffic.await_working(scene, *resident)
        traffic.await_offered(scene, parent)

    def _rename_parent(self) -> None:
        def is_same_device() -> None:
            device = self._cluster.published()[OTHER_NAME]
            if device["name"] != SHARED or not device.get("allowMultipleAllocations"):
                raise LookupError(f"it is published as {device}")

        with self._changing(SHARED) as resident:
            self._rename(SHARED, OTHER_NAME)
            try:
                insist(is_same_device, f"{OTHER_NAME} to be the shared device {SHARED}")
                traffic.await_working(self._scene, *resident)
            finally:
                self._rename(OTHER_NAME, SHARED)

    def _rename(self, old: str, new: str) -> None:
        """Before Linux 6.2 a link must be down for it."""
        self._node.ip(f"link set {old} down", f"link set {old} name {new}", f"link set {new} up")

    def _set_down(self, parent: str) -> None:
        with self._changing(parent) as resident:
            self._node.ip(f"link set {parent} down")
            try:
                traffic.await_honest_status(self._scene, *resident)
                traffic.await_withheld(self._scene, parent)
                if "UP" in self._read_link(parent)["flags"]:
                    raise Broken(f"{parent} was set up again")
            finally:
                self._node.ip(f"link set {parent} up")

    def _remake_bridge(self) -> None:
        with self._changing(BRIDGE) as resident:
            self._scene.note_loss(BRIDGE)
            self._node.ip(f"link delete {BRIDGE}")
            try:
                traffic.await_honest_status(self._scene, *resident)
            finally:
                self._scene.note_loss(BRIDGE)  # Its pods' veths are now deleted and made anew.
                self._scene.add_bridge()

    def _lower_parent_mtu(self) -> None:
        """The kernel lowers each macvlan's MTU with its parent's, and does not raise it again."""

        def has_full_mtu() -> None:
            (link,) = self._residents[SHARED].pod.net.ip_json(f"link show {CHILD}")
            if link["mtu"] != 1500:
                raise LookupError(f"it has {link['mtu']}")

        with self._changing(SHARED) as resident:
            self._node.ip(f"link set {SHARED} mtu 1300")
            try:
                traffic.await_honest_status(self._scene, *resident)
                self._require_mtu(SHARED, 1300)
            finally:
                self._node.ip(f"link set {SHARED} mtu 1500")
        self._scene.await_kubelet(has_full_mtu, "the child's MTU to rise with its parent's")

    # Links that only the operator's pods use.

    def _set_bridge_mtu(self) -> None:
        def has_no_port() -> None:
            if ports := self._node.ip_json(f"link show master {LONE_BRIDGE}"):
                raise LookupError(f"it has {ports}")

        with self._locks[LONE_BRIDGE]:
            mtu = 8000 if self._read_link(LONE_BRIDGE)["mtu"] == 9000 else 9000
            with self._tenants.on(LONE_BRIDGE) as (pod, _, _):
                what = f"{pod} to start"
                self._scene.await_kubelet(lambda: self._scene.witness.starts(pod.name)[0], what)
                self._node.ip(f"link set {LONE_BRIDGE} mtu {mtu}")
            self._scene.await_kubelet(has_no_port, f"{LONE_BRIDGE} to lose its pod's port")
            self._require_mtu(LONE_BRIDGE, mtu)

    def _mistype_class(self, put_right: Callable[[str], None]) -> None:
        """A pod fails the class's `verify` and taints the link. The taint goes with its cause."""
        with (
            self._locks[CHECKED],
            self._tenants.device_class(_verifying(MISTYPED_GATEWAY)) as class_name,
        ):
            with self._tenants.on(CHECKED, class_name) as (pod, _, _):

                def has_failed() -> None:
                    if not pod.events("NetworkUnreachable"):
                        raise LookupError("it has no such Event")

                self._scene.await_kubelet(has_failed, f"{pod} to fail its `verify`")
                traffic.await_withheld(self._scene, CHECKED)
            put_right(class_name)
            traffic.await_offered(self._scene, CHECKED)

    def _mend_class(self, name: str) -> None:
        edit = {"spec": workloads.device_class(name, _verifying(CHECKED_GATEWAY))["spec"]}
        insist(lambda: self._cluster.api.patch("DeviceClass", name, edit), f"{name} to be edited")

    def _set_child_down(self) -> None:
        scene = self._scene
        with (
            self._locks[CHECKED],
            self._tenants.device_class(_verifying(CHECKED_GATEWAY)) as class_name,
            self._tenants.on(CHECKED, class_name) as tenant,
        ):

            def set_down_until_reported() -> None:
                # At each try, as a sandbox that is killed meanwhile gets a new child.
                tenant.pod.net.ip(f"link set {CHILD} down")
                if traffic.says_ready(tenant.claim):
                    raise LookupError("it says Ready")

            traffic.await_working(scene, *tenant)
            scene.await_kubelet(set_down_until_reported, f"{tenant.claim} to show its link down")
            time.sleep(2 * VERIFY_INTERVAL_S)  # The pod's `verify` runs on the dead child.
            traffic.await_offered(scene, CHECKED)

    # Helpers.

    def _read_link(self, name: str) -> Object:
        return dict(self._node.ip_json(f"link show {name}")[0])

    def _require_mtu(self, link: str, mtu: int) -> None:
        if (actual := self._read_link(link)["mtu"]) != mtu:
            raise Broken(f"the MTU of {link} was set to {mtu}, and is {actual}")
