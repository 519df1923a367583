"""Claims and pods as the API server has them, with what the checks note of each."""

from nicbus import DRIVER
from nicbus.bus.messages import Ref
from nicbus.kube.objects import timestamp
from tests.sim.clock import Signal
from tests.sim.scenario import GUARD


class ClaimObject:
    def __init__(self, spec, namespace, name, parameters):
        self.spec, self.name, self.uid, self.parameters = spec, name, f"{name}-uid", parameters
        self.ref = Ref(namespace=namespace, name=name, uid=self.uid)
        self.name_in_pod = ""  # Of a claim from a template.
        self.node = None  # Where it is allocated.
        self.results = ()  # Empty while it is not allocated.
        self.users = []  # The pods that it is reserved for.
        self.devices = []  # status.devices
        # Its class's, when it was allocated.
        self.gateway = self.class_spec = None

    @property
    def is_ours(self):
        return self.spec.kind != "gpu"

    def json(self):
        status = {"devices": self.devices}
        if self.results:
            opaque = {"driver": DRIVER, "parameters": self.parameters}
            config = [{"source": self.spec.source, "opaque": opaque}] if self.parameters else []
            status["allocation"] = {"devices": {"results": self.results, "config": config}}
        if self.spec.group and self.results:
            group = {"resource": "podgroups", "name": "group", "uid": "group-uid"}
            status["reservedFor"] = [{"apiGroup": "scheduling.k8s.io", **group}]
        else:
            status["reservedFor"] = [
                {"resource": "pods", "name": pod.name, "uid": pod.uid} for pod in self.users
            ]
        meta = {"name": self.name, "namespace": self.ref.namespace, "uid": self.uid}
        if self.name_in_pod:
            meta["annotations"] = {"resource.kubernetes.io/pod-claim-name": self.name_in_pod}
        exactly = {"deviceClassName": self.spec.class_name}
        spec = {"devices": {"requests": [{"name": "nic", "exactly": exactly}]}}
        return {"metadata": meta, "spec": spec, "status": status}


class PodObject:
    def __init__(self, spec, name, *, owner=None, serial=""):
        """A StatefulSet's pods have an owner, and a serial that tells those of one name apart."""
        self.spec, self.name, self.owner = spec, name, owner
        self.id, self.uid = f"{name}{serial}", f"{name}{serial}-uid"
        self.ref = Ref(namespace=spec.namespace, name=name, uid=self.uid)
        self.node = None
        self.label, self._past_labels = spec.label, {}  # Until when it had each.
        self.claims = []
        self.has_guard = False  # The start guard policy has given it a first init container.
        self.results = {}  # By claim of nicbus's, as allocated when the pod was bound.
        self.phase, self.annotations, self.kill_at = "Pending", {}, None
        self.is_gone, self.changed = False, Signal()
        # What the checks note.
        self.created_at = self.bound_at = self.started_at = self.heard_at = None
        self.has_mistyped_class = False
        self.excuse = ""  # Why it need not start.
        self.debts = 0  # Checks that it must stay for.
        self.errors = []  # The kubelet's, which `kubectl describe` shows.

    def relabel(self, label, now):
        self._past_labels[self.label], self.label = now, label

    def labels_since(self, since):
        return {self.label, *(old for old, until in self._past_labels.items() if until >= since)}

    @property
    def is_leaving(self):
        return self.is_gone or self.kill_at is not None or self.has_ended

    @property
    def has_ended(self):
        return self.phase in ("Succeeded", "Failed")

    @property
    def shares(self):
        """The name and share id of each device that it was allocated."""
        results = (result for results in self.results.values() for result in results)
        return [(result["device"], result.get("shareID", "")) for result in results]

    @property
    def device_names(self):
        return [name for name, _ in self.shares]

    @property
    def containers(self):
        """In the order in which they run: whether each lists the pod's claims."""
        guard = {GUARD: True} if self.has_guard else {}
        init = {"init": self.spec.listed} if self.spec.init_s else {}
        return guard | init | {"main": self.spec.listed}

    @property
    def is_unguarded(self):
        return bool(self.results) and not (self.spec.listed or self.has_guard)

    def json(self):
        entries = [(f"c{n}", claim) for n, claim in enumerate(self.claims)]
        listed = [{"name": name} for name, _ in entries]
        *init, main = (
            {"name": name, "resources": {"claims": listed if lists else []}}
            for name, lists in self.containers.items()
        )
        meta = {"name": self.name, "namespace": self.ref.namespace, "uid": self.uid}
        meta |= {"labels": {"app": self.label}, "annotations": self.annotations}
        if self.owner:
            meta["ownerReferences"] = [self.owner.reference]
        if self.kill_at is not None:
            meta["deletionTimestamp"] = timestamp(self.kill_at)
        spec = {
            "nodeName": self.node.name if self.node else "",
            "restartPolicy": self.spec.restart,
            "containers": [main],
            "initContainers": init,
            "resourceClaims": [
                {"name": name, "resourceClaimName": claim.name}
                if claim.spec.name
                else {"name": name, "resourceClaimTemplateName": "template"}
                for name, claim in entries
            ],
        }
        if any(claim.spec.group for claim in self.claims):
            spec["schedulingGroup"] = {"podGroupName": "group"}
        generated = [
            {"name": n, "resourceClaimName": c.name} for n, c in entries if not c.spec.name
        ]
        status = {"phase": self.phase, "resourceClaimStatuses": generated}
        if self.phase == "Running":
            status["podIP"] = "10.244.0.2"
        return {"metadata": meta, "spec": spec, "status": status}
