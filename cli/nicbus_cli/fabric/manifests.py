"""The objects that a run makes: a claim and a pod for each node, and the Job that owns them."""

import json
from collections.abc import Collection
from importlib import resources
from typing import Any, NamedTuple

from nicbus import DRIVER
from nicbus_cli.cluster.reader import Device
from nicbus_cli.fabric import survey
from nicbus_cli.fabric.model import FAILED_TEST

Manifest = dict[str, Any]

#: @label dra.net/test-run (Pod, claim): The run of `nicbus test` that made it.
RUN_LABEL = f"{DRIVER}/test-run"
PROBER, TOOLS = "prober", "tools"

_CONFINED = {
    "runAsNonRoot": True,
    "runAsUser": 65532,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
# Only root keeps an added capability, and verbs lock the memory that they register.
_FOR_RDMA = _CONFINED | {
    "runAsNonRoot": False,
    "runAsUser": 0,
    "capabilities": {"drop": ["ALL"], "add": ["IPC_LOCK"]},
}


class Images(NamedTuple):
    prober: str
    pull_secrets: tuple[str, ...] = ()
    tools: str = ""
    has_rdma: bool = False


def owner(run: str, image: str, life_s: int) -> Manifest:
    """A Job that starts no pod. It is deleted at its deadline, and with it all that it owns."""
    container = {"name": "unused", "image": image, "securityContext": _CONFINED}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": run, "labels": {RUN_LABEL: run}},
        "spec": {
            "parallelism": 0,
            "completions": 1,
            "activeDeadlineSeconds": life_s,
            "ttlSecondsAfterFinished": 0,
            "template": {"spec": {"restartPolicy": "Never", "containers": [container]}},
        },
    }


def metadata(name: str, run: str, owner_uid: str) -> Manifest:
    job = {"apiVersion": "batch/v1", "kind": "Job", "name": run, "uid": owner_uid}
    return {"name": name, "labels": {RUN_LABEL: run}, "ownerReferences": [job]}


def _selector(devices: Collection[Device]) -> str:
    """CEL can't read a device's name, so each is known by the first of these that it has."""
    values: dict[str, list[object]] = {}
    for device in devices:
        name = next(filter(device.get, ("ifName", "pciAddress")), "rdmaDevice")
        values.setdefault(name, []).append(device.get(name))
    lists = {name: json.dumps(own, ensure_ascii=False) for name, own in values.items()}
    attributes = f'device.attributes["{DRIVER}"]'
    return " || ".join(f'{attributes}.?{name}.orValue("") in {own}' for name, own in lists.items())


def claim(meta: Manifest, class_name: str, devices: Collection[Device]) -> Manifest:
    request = {
        "deviceClassName": class_name,
        "count": len(devices),
        "selectors": [{"cel": {"expression": _selector(devices)}}],
        "tolerations": [
            {"key": FAILED_TEST, "operator": "Exists"},
            {"key": survey.UNHEALTHY, "operator": "Equal", "value": survey.RETESTED},
        ],
    }
    wanted: Manifest = {"requests": [{"name": survey.REQUEST, "exactly": request}]}
    if len(devices) > 1 and any(device.entry.allow_multiple_allocations for device in devices):
        wanted["constraints"] = [{"distinctAttribute": f"{DRIVER}/ifName"}]
    kind = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim"}
    return {**kind, "metadata": meta, "spec": {"devices": wanted}}


def _container(name: str, image: str, command: list[str], security: Manifest) -> Manifest:
    return {
        "name": name,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": command,
        # Its input closes when the command goes, however that ends, and the program then exits.
        "stdin": True,
        "stdinOnce": True,
        "resources": {"claims": [{"name": "rails"}], "requests": {"cpu": "50m", "memory": "32Mi"}},
        "securityContext": security,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def pod(meta: Manifest, node: str, images: Images) -> Manifest:
    source = resources.files("nicbus_cli.fabric").joinpath("prober.py").read_text()
    containers = [
        _container(PROBER, images.prober, ["python3", "-I", "-S", "-c", source], _CONFINED)
    ]
    if images.tools:
        security = _FOR_RDMA if images.has_rdma else _CONFINED
        containers.append(_container(TOOLS, images.tools, ["sh"], security))
    on_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_node]}}
    spec = {
        "containers": containers,
        "resourceClaims": [{"name": "rails", "resourceClaimName": meta["name"]}],
        "affinity": {"nodeAffinity": required},
        "tolerations": [{"operator": "Exists"}],  # Nodes are tested before they are uncordoned.
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "imagePullSecrets": [{"name": name} for name in images.pull_secrets],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}
