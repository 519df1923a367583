"""Kubernetes' device metadata files (KEP-5304): one for each request, mounted by CDI."""

import contextlib
import itertools
from collections.abc import Collection, Sequence
from typing import Any

import msgspec

from nicbus import DRIVER
from nicbus.base.attributes import Attribute, Version
from nicbus.bus.claim_messages import Attachment, DeviceStatus
from nicbus.bus.messages import Ref
from nicbus.kube.names import checked, is_dns_label
from nicbus.settings.model import Settings
from nicbus_plugin.folders import OpenFolder
from nicbus_plugin.network_data import network_data
from nicbus_plugin.resolve import rails

IN_CONTAINER = "/var/run/kubernetes.io/dra-device-attributes"
NETWORK = f"{DRIVER}/network"  # The format has no field for it, so it goes as an attribute.
_KINDS = {str: "string", bool: "bool", int: "int", list: "ints"}


def _request(device: DeviceStatus) -> str:
    return checked(device.request.partition("/")[0])


def _pod_claim_name(device: DeviceStatus) -> str:
    """The name comes from an annotation that the claim's author can write, so it is checked."""
    return device.pod_claim_name if is_dns_label(device.pod_claim_name) else ""


def _value(value: Attribute) -> dict[str, object]:
    return (
        {"version": value.version} if isinstance(value, Version) else {_KINDS[type(value)]: value}
    )


def _device(device: DeviceStatus) -> dict[str, object]:
    entry: dict[str, object] = {"driver": DRIVER, "pool": device.pool, "name": device.device}
    attributes = device.attributes | ({NETWORK: device.network} if device.network else {})
    entry["attributes"] = {name: _value(value) for name, value in attributes.items()}
    return entry | ({"networkData": data} if (data := network_data(device)) else {})


def _content(claim: Ref, devices: Sequence[DeviceStatus], generation: int) -> bytes:
    content: dict[str, Any] = {
        "kind": "DeviceMetadata",
        "apiVersion": "metadata.resource.k8s.io/v1alpha1",
        "metadata": {**msgspec.structs.asdict(claim), "generation": generation},
        "requests": [{"name": devices[0].request, "devices": list(map(_device, devices))}],
    }
    if name := _pod_claim_name(devices[0]):
        content["podClaimName"] = name
    return msgspec.json.encode(content) + b"\n"


class MetadataFiles:
    def __init__(self, settings: Settings, open_folder: OpenFolder) -> None:
        # The runtime sees this folder under the same path.
        self._path = settings.kubelet_root_dir / "plugins" / DRIVER / "dra-device-metadata"
        self._folder = open_folder(self._path)

    def mount(self, claim: Ref, device: DeviceStatus) -> dict[str, object]:
        """The mount of the device's file, for its CDI edits."""
        name = _pod_claim_name(device)
        owner = (
            f"resourceclaimtemplates/{name}" if name else f"resourceclaims/{checked(claim.name)}"
        )
        return {
            "hostPath": str(self._path / _file_name(claim.uid, _request(device))),
            "containerPath": f"{IN_CONTAINER}/{owner}/{_request(device)}/{DRIVER}-metadata.json",
            "options": ["ro", "bind"],
        }

    def write(self, attachment: Attachment) -> None:
        devices = sorted(
            attachment.devices,
            key=lambda device: (_request(device), rails.order_in_pod(device)),
        )
        for request, group in itertools.groupby(devices, _request):
            self._write(_file_name(attachment.claim.uid, request), attachment.claim, list(group))

    def _write(self, name: str, claim: Ref, devices: Sequence[DeviceStatus]) -> None:
        old, generation = b"", 0
        with contextlib.suppress(FileNotFoundError, ValueError, LookupError, TypeError):
            old = self._folder.read(name)
            generation = int(msgspec.json.decode(old)["metadata"]["generation"])
        if not generation:
            self._folder.write(name, _content(claim, devices, 1))
        elif old != _content(claim, devices, generation):
            # In place: a running container's mount would not follow a file that was replaced.
            self._folder.overwrite(name, _content(claim, devices, generation + 1))

    def remove(self, claim_uid: str) -> None:
        for name in self._folder.names():
            if name.startswith(f"{claim_uid}_"):
                self._folder.remove(name)

    def keep_only(self, claim_uids: Collection[str]) -> None:
        for name in self._folder.names():
            if name.partition("_")[0] not in claim_uids:
                self._folder.remove(name)


def _file_name(claim_uid: str, request: str) -> str:
    return f"{checked(claim_uid)}_{request}.json"
