"""A real Kubernetes cluster in a lab."""

import itertools
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from nicbus_lab import image, probe_image, programs, start_guard, workloads
from nicbus_lab.api import Object, Objects
from nicbus_lab.containerd2 import require as require_containerd2
from nicbus_lab.kube_config import Options
from nicbus_lab.lab import Lab, check_machine
from nicbus_lab.network import Host
from nicbus_lab.node import ControlPlane, Node
from nicbus_lab.programs import Progress, silent
from nicbus_lab.shell import Arg
from nicbus_lab.vm_node import FIRST_NUMBER, VmNode
from nicbus_lab.wait import wait_for
from nicbus_lab.workloads import DRIVER, Claim, Pod

MAX_NODES, MAX_VM_NODES = 32, 4
OUTAGE_TAINTS = {"node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"}
CONTROLLERS = ("kube-controller-manager", "kube-scheduler")


class Cluster(Lab):
    """Returns with every node Ready. With no nodes, only etcd and the API server run."""

    def __init__(
        self,
        name: str = "",
        nodes: int = 1,
        *,
        feature_gates: bool = True,
        sync_frequency_s: int | None = None,
        containerd2: bool = False,
        vm_nodes: int = 0,
        start_guard: bool = True,
        node_grace_s: int = Options.node_grace_s,
        progress: Progress = silent,
    ) -> None:
        check_machine()
        without_nodes = (*programs.CONTROL_PLANE, programs.HELM)
        programs.require(programs.ALL if nodes or vm_nodes else without_nodes, progress)
        runtime = require_containerd2(progress) if containerd2 else None
        super().__init__(name, progress)
        self.options = Options(feature_gates, sync_frequency_s, runtime, node_grace_s=node_grace_s)
        self._serials = itertools.count(1)
        try:
            self._start(nodes, start_guard, progress)
            for _ in range(vm_nodes):
                self.add_vm_node(progress)
        except BaseException:
            self.close()
            raise

    def _start(self, count: int, is_guarded: bool, progress: Progress) -> None:
        progress("starting etcd and the API server")
        self.control_plane = ControlPlane(self.switch, self.options)
        self.api, self.kubeconfig = self.control_plane.api, self.control_plane.kubeconfig
        self.env["KUBECONFIG"] = str(self.kubeconfig)
        self.env["NICBUS_PROBE_IMAGE"] = probe_image.IMAGE
        # Or kubectl and Helm would leave their caches in the user's home.
        self.env["KUBECACHEDIR"] = self.env["HELM_CACHE_HOME"] = str(self.folder / "cache")
        self.add(self.control_plane).start("etcd", "kube-apiserver", wait=False)
        nodes = [self._boot_node() for _ in range(count)]
        self.control_plane.start("kube-apiserver")
        if nodes:
            progress("starting the scheduler, the controllers and the kubelet")
            self.control_plane.start(*CONTROLLERS)
        for node in nodes:
            node.start("kubelet", wait=False)
        self.use_namespace("default")
        self.api.create(workloads.device_class(DRIVER))
        if is_guarded:
            start_guard.install(self.api)
        self.api.created.clear()
        for node in nodes:
            self._join(node)

    def _boot_node(self) -> Node:
        return self._boot(Node(self.control_plane, self.free_number(), self.options))

    def _boot(self, node: Node) -> Node:
        self.add(node)
        self.control_plane.ip(f"route replace {node.pod_network} via {node.address}")
        node.start("containerd")
        node.import_image(image.archive())
        if not isinstance(node, VmNode):  # There it would take long.
            node.import_image(probe_image.archive())
        return node

    def add_node(self) -> Node:
        return self._join(self._boot_node())

    def add_vm_node(self, progress: Progress = silent) -> VmNode:
        node = VmNode(self.control_plane, self.free_number(FIRST_NUMBER), self.options, progress)
        self._join(self._boot(node))
        return node

    def _join(self, node: Node) -> Node:
        self.control_plane.start(*CONTROLLERS)
        node.start("kubelet")
        # As the controller manager does in most clusters.
        pod_networks = {"podCIDR": node.pod_network, "podCIDRs": [node.pod_network]}
        self.api.patch("Node", node.name, {"spec": pod_networks})
        self.wait_schedulable(node)
        return node

    def wait_schedulable(self, node: Node) -> None:
        """The taints of a node that was not ready or was silent outlast that by a moment."""

        def taints() -> set[str]:
            return {t["key"] for t in self.api.get("Node", node.name)["spec"].get("taints", ())}

        wait_for(taints, f"{node.name} to lose its taints", until=OUTAGE_TAINTS.isdisjoint)

    def remove(self, host: Host) -> None:
        super().remove(host)
        self.api.delete("Node", host.name)

    @property
    def nodes(self) -> list[Node]:
        return [host for host in self.hosts if isinstance(host, Node)]

    def kubectl(self, *args: Arg, stdin: str = "") -> str:
        return self.control_plane.run("kubectl", "-n", self.api.namespace, *args, stdin=stdin)

    def use_namespace(self, name: str) -> None:
        """Make a namespace that can take pods at once, and work in it from now on."""
        self.api.apply({"kind": "Namespace", "metadata": {"name": name}})
        self.api.namespace = name
        wait_for(
            lambda: self.api.apply({"kind": "ServiceAccount", "metadata": {"name": "default"}})
        )

    def without_start_guard(self) -> AbstractContextManager[None]:
        """Pods that are made meanwhile get no init container from the chart's policy."""
        return start_guard.removed(self.api)

    def slices(self, node: str = "") -> Objects:
        fields = f"spec.driver={DRIVER}" + (f",spec.nodeName={node}" if node else "")
        return self.api.list("ResourceSlice", fields=fields)

    def published(self, node: str = "") -> dict[str, Object]:
        """The published devices, by their link's name; one with no link is under its own."""
        devices = (d for entry in self.slices(node) for d in entry["spec"].get("devices") or [])
        return {
            d.get("attributes", {}).get(f"{DRIVER}/ifName", {}).get("string", d["name"]): d
            for d in devices
        }

    def wait_published(self, *links: str, node: str = "") -> dict[str, Object]:
        what = f"{', '.join(links)} to be published"
        wait_for(lambda: set(self.published(node)), what, until=set(links).issubset)
        return self.published(node)

    def claim(
        self,
        link: str | None = None,
        config: object = None,
        *,
        class_config: object = None,
        name: str = "",
        template: bool = False,
        **request: Any,
    ) -> Claim:
        """Claim the device whose link is `link`. More keywords go in the request's `exactly`."""
        class_name = DRIVER
        if class_config is not None:
            class_name = f"class{next(self._serials)}"
            self.api.create(workloads.device_class(class_name, class_config))
        return self.claim_devices(
            [workloads.request(link, class_name=class_name, **request)],
            [] if config is None else [workloads.opaque(config)],
            name=name,
            template=template,
        )

    def claim_devices(
        self,
        requests: Objects,
        config: Sequence[Object] = (),
        *,
        name: str = "",
        template: bool = False,
    ) -> Claim:
        """A claim made of `workloads.request` and `workloads.opaque` entries."""
        spec = {"devices": {"requests": requests, "config": list(config)}}
        manifest = {
            "kind": "ResourceClaimTemplate" if template else "ResourceClaim",
            "metadata": {"name": name or f"claim{next(self._serials)}"},
            "spec": {"spec": spec} if template else spec,
        }
        return Claim(self, self.api.create(manifest))

    def pod(
        self,
        *claims: Claim,
        name: str = "",
        listed: bool = True,
        command: Sequence[str] | str | None = None,
        node: Node | None = None,
        container: Object | None = None,
        annotations: Object | None = None,
        **spec: Any,
    ) -> Pod:
        """Create a busybox pod. `listed` says whether its container lists the claims.

        A `command` that is a string goes to `sh -c`. More keywords go in the pod's spec.
        """
        if node:
            spec["nodeSelector"] = {"kubernetes.io/hostname": node.name}
        manifest = {
            "kind": "Pod",
            "metadata": {"name": name or f"pod{next(self._serials)}", "annotations": annotations},
            "spec": workloads.pod_spec(claims, listed, command, container or {}) | spec,
        }
        return Pod(self, self.api.create(manifest))

    def start_pod(self, *claims: Claim, **options: Any) -> Pod:
        """As `pod`, and wait until it runs."""
        return self.pod(*claims, **options).wait_running()

    def find_pod(self, name: str, namespace: str | None = None) -> Pod:
        return Pod(self, self.api.get("Pod", name, namespace))

    def find_claim(self, name: str, namespace: str | None = None) -> Claim:
        return Claim(self, self.api.get("ResourceClaim", name, namespace))
