"""Services on claimed networks, and pods that exist only in the API server to stand behind them."""

from collections.abc import Sequence
from typing import Any

from nicbus_lab import workloads
from nicbus_lab.api import Api, Object, Objects
from nicbus_lab.image import IMAGE
from nicbus_lab.workloads import DRIVER

_SINCE = "2026-01-01T00:00:00Z"


def service(
    name: str, network: str, selector: str, /, *, interface: str = "", **spec: Any
) -> Object:
    annotations = {f"{DRIVER}/selector": selector}
    annotations |= {f"{DRIVER}/interface": interface} if interface else {}
    metadata = {"name": name, "labels": {f"{DRIVER}/network": network}, "annotations": annotations}
    spec = {"clusterIP": "None"} | spec
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def slices_of(api: Api, name: str) -> Objects:
    return api.list("EndpointSlice", labels=f"kubernetes.io/service-name={name}")


def endpoints_of(api: Api, name: str) -> dict[str, Object]:
    """By address."""
    endpoints = (e for stored in slices_of(api, name) for e in stored["endpoints"] or ())
    return {endpoint["addresses"][0]: endpoint for endpoint in endpoints}


def readiness_of(api: Api, name: str) -> dict[str, bool]:
    return {ip: endpoint["conditions"]["ready"] for ip, endpoint in endpoints_of(api, name).items()}


def device_status(
    node: str, addresses: Sequence[str], *, device: str = "net1", fault: str = "", **more: Any
) -> Object:
    """What a node reports of a device, whose interface has the device's name."""
    condition = {
        "type": "Ready",
        "status": str(not fault),
        "reason": fault or "NetworkDeviceReady",
        "message": "",
        "lastTransitionTime": _SINCE,
    }
    data = {"interfaceName": device, "ips": list(addresses)}
    identity = {"driver": DRIVER, "pool": node, "device": device}
    return identity | {"conditions": [condition], "networkData": data} | more


def invented_pod(
    name: str, network: str, devices: Objects, *, labels: Object, **spec: Any
) -> tuple[Object, Object]:
    """A ready pod and its claim, each with its status. The devices are from `device_status`."""
    results = [
        {"request": "nic", "driver": DRIVER, "pool": device["pool"], "device": device["device"]}
        for device in devices
    ]
    request = workloads.request(None, class_name=network, count=len(devices))
    pod = {
        "kind": "Pod",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "nodeName": devices[0]["pool"],
            "containers": [{"name": "main", "image": IMAGE}],
            "resourceClaims": [{"name": "nic", "resourceClaimName": name}],
            "automountServiceAccountToken": False,
            **spec,
        },
        "status": {
            "phase": "Running",
            "podIP": "198.19.255.1",
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }
    claim = {
        "kind": "ResourceClaim",
        "metadata": {"name": name},
        "spec": {"devices": {"requests": [request]}},
        "status": {"allocation": {"devices": {"results": results}}, "devices": devices},
    }
    return pod, claim


def create_invented(api: Api, pod: Object, claim: Object) -> None:
    """Do for them what the scheduler, the kubelet and the node's nicbus would."""
    name = pod["metadata"]["name"]
    user = {"resource": "pods", "name": name, "uid": api.create(pod)["metadata"]["uid"]}
    api.create(claim)
    status = claim["status"] | {"reservedFor": [user]}
    api.patch("ResourceClaim", name, {"status": status}, part="status")
    api.patch("Pod", name, {"status": pod["status"]}, part="status")
