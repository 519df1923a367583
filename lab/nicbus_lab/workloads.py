"""Claims and pods: their manifests, and handles on them once they exist."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from nicbus_lab.api import Api, Object, Objects
from nicbus_lab.errors import CommandFailed, LabError
from nicbus_lab.image import IMAGE
from nicbus_lab.node import Node
from nicbus_lab.shell import Arg, Netns, Result, words
from nicbus_lab.wait import wait_for

DRIVER = "dra.net"
TASKS = "/run/containerd/io.containerd.runtime.v2.task/k8s.io"
# Why a container that did run has ended; one that the runtime refused has "StartError".
RAN = ("Completed", "Error", "OOMKilled", "Unknown")


def opaque(parameters: object, *requests: str, driver: str = DRIVER) -> Object:
    """One entry of a claim's or a class's `config`."""
    entry: Object = {"opaque": {"driver": driver, "parameters": parameters}}
    return entry | ({"requests": list(requests)} if requests else {})


def device_class(name: str, config: object = None, driver: str = DRIVER) -> Object:
    spec: Object = {
        "selectors": [{"cel": {"expression": f"device.driver == {json.dumps(driver)}"}}]
    }
    if config is not None:
        spec["config"] = [opaque(config, driver=driver)]
    return {"kind": "DeviceClass", "metadata": {"name": name}, "spec": spec}


def request(link: str | None, name: str = "nic", class_name: str = DRIVER, **more: Any) -> Object:
    """A request for the device whose link has that name on the host, or for any device."""
    exactly: Object = {"deviceClassName": class_name, **more}
    if link is not None:
        attributes = f'device.attributes["{DRIVER}"]'
        expression = f'"ifName" in {attributes} && {attributes}.ifName == {json.dumps(link)}'
        exactly["selectors"] = [{"cel": {"expression": expression}}]
    return {"name": name, "exactly": exactly}


def pod_spec(
    claims: Sequence["Claim"], listed: bool, command: Sequence[str] | str | None, container: Object
) -> Object:
    names = [f"claim{index}" for index in range(len(claims))]
    main: Object = {"name": "main", "image": IMAGE, "imagePullPolicy": "Never"}
    if command:
        main["command"] = ["sh", "-c", command] if isinstance(command, str) else list(command)
    if listed and claims:
        main["resources"] = {"claims": [{"name": name} for name in names]}
    return {
        "containers": [main | container],
        "resourceClaims": [
            {"name": name, f"resource{claim.kind.removeprefix('Resource')}Name": claim.name}
            for name, claim in zip(names, claims, strict=True)
        ],
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
    }


class ClusterAccess(Protocol):
    """What a handle needs of the cluster that made it."""

    api: Api

    @property
    def nodes(self) -> list[Node]: ...

    def kubectl(self, *args: Arg, stdin: str = "") -> str: ...


class Handle:
    def __init__(self, cluster: ClusterAccess, made: Object) -> None:
        self.cluster, self.api = cluster, cluster.api
        self.kind: str = made["kind"]
        self.name: str = made["metadata"]["name"]
        self.namespace: str = made["metadata"]["namespace"]
        self.uid: str = made["metadata"]["uid"]

    def __repr__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"

    def get(self) -> Object:
        return self.api.get(self.kind, self.name, self.namespace)

    def status(self) -> Object:
        return dict(self.get().get("status", {}))

    def events(self, reason: str = "") -> Objects:
        return self.api.events(self.kind, self.name, reason, self.namespace)

    def wait_event(self, reason: str, text: str = "", timeout_s: float = 60) -> Object:
        """Wait for an Event with that reason, and with `text` in its message."""

        def find() -> Object:
            events = self.events()
            for event in events:
                if event["reason"] == reason and text in event.get("message", ""):
                    return event
            raise LookupError([(event["reason"], event.get("message")) for event in events])

        return wait_for(find, f"the Event {reason} {text!r} on {self}", timeout_s=timeout_s)

    def describe(self) -> str:
        return self.cluster.kubectl("describe", self.kind, self.name, "-n", self.namespace)

    def delete(self, *, wait: bool = True, force: bool = False) -> None:
        """A pod is gone only once the kubelet has unprepared its claims, unless forced."""
        self.api.delete(self.kind, self.name, self.namespace, force=force)
        if wait:
            self.wait_gone()

    def wait_gone(self, timeout_s: float = 90) -> None:
        wait_for(
            lambda: self.api.find(self.kind, self.name, self.namespace),
            f"{self} to go",
            until=lambda current: not current or current["metadata"]["uid"] != self.uid,
            timeout_s=timeout_s,
        )


class Claim(Handle):
    """A ResourceClaim or a ResourceClaimTemplate."""

    def devices(self) -> Objects:
        """The status that drivers have written."""
        return list(self.status().get("devices") or [])


class Task(NamedTuple):
    """A sandbox or a container that the runtime has started."""

    id: str
    pod_uid: str
    container: str  # empty for a sandbox
    netns: str  # a sandbox's name under /run/netns


def tasks(node: Node) -> list[Task]:
    matching = []
    for path, text in node.read_files(TASKS, "*/config.json").items():
        try:
            spec = json.loads(text)
        except ValueError:
            continue  # it is just coming or going
        notes = spec["annotations"]
        paths = {entry["type"]: entry.get("path", "") for entry in spec["linux"]["namespaces"]}
        matching.append(
            Task(
                path.partition("/")[0],
                notes["io.kubernetes.cri.sandbox-uid"],
                notes.get("io.kubernetes.cri.container-name", ""),
                paths.get("network", "").partition("/run/netns/")[2],
            )
        )
    return matching


def kill_task(node: Node, task_id: str) -> None:
    """Kill a sandbox or a container behind the kubelet's back."""
    node.run("runc", "--root=/run/containerd/runc/k8s.io", "kill", task_id, "KILL")


class Pod(Handle):
    @property
    def node(self) -> Node:
        name = self.get()["spec"]["nodeName"]
        return {node.name: node for node in self.cluster.nodes}[name]

    def is_running(self) -> bool:
        containers = self.status().get("containerStatuses", [])
        return bool(containers) and all("running" in entry["state"] for entry in containers)

    def has_started(self) -> bool:
        """Whether any of its containers has ever run."""
        return any(
            "running" in state or state.get("terminated", {}).get("reason", "") in RAN
            for entry in self.status().get("containerStatuses", [])
            for state in (entry["state"], entry.get("lastState", {}))
        )

    def wait_running(self, timeout_s: float = 90) -> "Pod":
        def check() -> bool:
            if not self.is_running():
                raise LookupError([(e["reason"], e.get("message")) for e in self.events()])
            return True

        wait_for(check, f"{self} to run", timeout_s=timeout_s)
        return self

    def wait_phase(self, phase: str, timeout_s: float = 90) -> None:
        what = f"{self} to be {phase}"
        wait_for(self.status, what, until=lambda s: s["phase"] == phase, timeout_s=timeout_s)

    def task(self, container: str = "") -> Task:
        """The running container of that name, or the sandbox."""
        for task in tasks(self.node):
            if (task.pod_uid, task.container) == (self.uid, container):
                return task
        raise LabError(f"{self} has no running {container or 'sandbox'}")

    @property
    def net(self) -> Netns:
        """The sandbox's network, with the node's programs: the real `ip`, not busybox's."""
        return Netns(self.node, self.task().netns)

    def attempt(self, *argv: Arg, container: str = "main") -> Result:
        runc = ("runc", "--root=/run/containerd/runc/k8s.io", "exec")
        return self.node.attempt(*runc, self.task(container).id, *argv)

    def exec(self, *argv: Arg, container: str = "main") -> str:
        """Run a command that must succeed in a container, and return its output."""
        done = self.attempt(*argv, container=container)
        if done.returncode:
            raise CommandFailed(words(argv), done.returncode, done.stdout + done.stderr)
        return done.stdout

    def can_ping(self, address: str, *options: Arg, timeout_s: int = 5) -> bool:
        ping = ("ping", "-c1", "-W1", *options, address)
        return any(self.attempt(*ping).returncode == 0 for _ in range(timeout_s))

    def logs(self, container: str = "main") -> str:
        path = self.api.path("Pod", f"{self.name}/log", self.namespace)
        return self.api.request("GET", f"{path}?container={container}")
