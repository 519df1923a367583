"""Which of the cluster's objects are nicbus's, and the fields of each that may go in a bundle.

A shape is a mapping from each field that is kept to the shape of its value. A list has the shape of
its items. A function makes the excerpt itself. What no shape lists stays out.
"""

import json
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

from nicbus import DRIVER
from nicbus.config.schema import schema
from nicbus_cli.cluster import redaction

Object = dict[str, Any]
Shape: TypeAlias = "Mapping[str, Shape] | Callable[[Any], object]"

_OWN_KEYS = (
    f"{DRIVER}/",
    "app.kubernetes.io/",
    "ipaddress.kubernetes.io/",
    "resource.kubernetes.io/",
)


def excerpt(item: Any, shape: Shape) -> Any:
    if callable(shape):
        return shape(item)
    if isinstance(item, list):
        return [excerpt(entry, shape) for entry in item if not _is_another_drivers(entry)]
    if isinstance(item, dict):
        return {key: excerpt(item[key], inner) for key, inner in shape.items() if key in item}
    return None


def _is_another_drivers(entry: Object) -> bool:
    return bool(entry.get("opaque", entry).get("driver", DRIVER) != DRIVER)


def _whole(names: str) -> dict[str, Shape]:
    """The shape that keeps these fields whole, but for what looks like a secret."""
    return dict.fromkeys(names.split(), redaction.value)


def _own_keys(texts: Object) -> object:
    return {key: redaction.text(text) for key, text in texts.items() if key.startswith(_OWN_KEYS)}


def _config(value: Any, known: Object | None = None) -> object:
    """A dra.net config. An unknown key stays, as it is a fault to be seen, but not its value."""
    known = known or schema()
    if isinstance(value, list):
        return [_config(entry, known.get("items", known)) for entry in value]
    if not isinstance(value, dict):
        return redaction.value(value)
    fields, others = known.get("properties", {}), known.get("additionalProperties")
    return {
        key: _config(inner, form) if (form := fields.get(key, others)) else redaction.REDACTED
        for key, inner in value.items()
    }


def _parameters(value: object) -> object:
    return redaction.value(_config(value)) if isinstance(value, dict) else redaction.REDACTED


_METADATA = {
    **_whole("name namespace uid generation creationTimestamp deletionTimestamp finalizers"),
    "ownerReferences": _whole("kind name uid"),
    "labels": _own_keys,
    "annotations": _own_keys,
}
_CONFIG = {**_whole("source requests"), "opaque": {**_whole("driver"), "parameters": _parameters}}
_REQUEST = _whole(
    "name deviceClassName selectors allocationMode count adminAccess tolerations capacity"
)
_DEVICE = _whole("driver pool device shareID")
_CONTAINER = {
    **_whole("name image command args resources restartPolicy securityContext volumeMounts"),
    "env": _whole("name"),
}

SLICE: Shape = {"metadata": _METADATA, **_whole("spec")}
LOCK: Shape = SLICE
HOLD: Shape = _whole("kind key")
DEVICE_CLASS: Shape = {
    "metadata": _METADATA,
    "spec": {**_whole("selectors extendedResourceName"), "config": _CONFIG},
}
CLAIM: Shape = {
    "metadata": _METADATA,
    "spec": {
        "devices": {
            "requests": {**_whole("name"), "exactly": _REQUEST, "firstAvailable": _REQUEST},
            "constraints": _whole("requests matchAttribute distinctAttribute"),
            "config": _CONFIG,
        }
    },
    "status": {
        "allocation": {
            "devices": {
                "results": _DEVICE | _whole("request adminAccess consumedCapacity tolerations"),
                "config": _CONFIG,
            },
            **_whole("nodeSelector"),
        },
        "reservedFor": _whole("apiGroup resource name uid"),
        "devices": _DEVICE | _whole("conditions data networkData"),
    },
}
EVENT: Shape = {
    "metadata": _METADATA,
    "involvedObject": _whole("kind namespace name uid"),
    **_whole("type reason message count firstTimestamp lastTimestamp eventTime reportingInstance"),
}
DRIVER_POD: Shape = {
    "metadata": _METADATA,
    "spec": {
        **_whole("nodeName serviceAccountName hostNetwork dnsPolicy priorityClassName tolerations"),
        "initContainers": _CONTAINER,
        "containers": _CONTAINER,
        "volumes": _whole("name hostPath emptyDir"),
    },
    "status": _whole("phase conditions hostIPs startTime initContainerStatuses containerStatuses"),
}


def _has_our_config(holder: Object) -> bool:
    return not all(map(_is_another_drivers, holder.get("config", ())))


def is_our_class(device_class: Object) -> bool:
    spec = device_class["spec"]
    return _has_our_config(spec) or DRIVER in json.dumps(spec.get("selectors"))


def our_results(claim: Object) -> list[Object]:
    results = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ())
    return [result for result in results if result["driver"] == DRIVER]


def our_part(claim: Object, our_classes: Collection[str]) -> Object | None:
    """The claim's excerpt, with no more than the name of a request for another driver's device.

    None if it asks nothing of nicbus.
    """
    served = {result["request"].partition("/")[0] for result in our_results(claim)}

    def is_ours(request: Object) -> bool:
        choices = request.get("firstAvailable") or [request.get("exactly", {})]
        return (
            request["name"] in served
            or any(choice.get("deviceClassName") in our_classes for choice in choices)
            or DRIVER in json.dumps(choices)
        )

    wanted = claim["spec"].get("devices", {})
    requests = wanted.get("requests", ())
    if not any(map(is_ours, requests)) and not _has_our_config(wanted):
        return None
    kept = [request if is_ours(request) else {"name": request["name"]} for request in requests]
    part: Object = excerpt(claim | {"spec": {"devices": wanted | {"requests": kept}}}, CLAIM)
    return part
