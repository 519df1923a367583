"""Kubernetes' device metadata files (KEP-5304): one for each request, mounted by CDI.

A running container's mount would not follow a file that was replaced. So a file is changed in
place, and it outlives its CDI spec, which goes whenever a device does.
"""

import contextlib
import itertools
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import msgspec

from nicbus import DRIVER
from nicbus.base.attributes import Attribute, Version
from nicbus.bus.claim_messages import Attachment, DeviceStatus
from nicbus.bus.messages import Ref, Refused
from nicbus.kube.names import checked, is_dns_label
from nicbus.settings.model import Settings
from nicbus_plugin.folders import OpenFolder
from nicbus_plugin.network_data import network_data
from nicbus_plugin.resolve import rails

log = logging.getLogger(__name__)

#: @topic The metadata file
#: With no config at all, a container that lists a claim gets Kubernetes' device metadata file
#: (KEP-5304) for each request. It has one of these paths under
#: `/var/run/kubernetes.io/dra-device-attributes/`:
#:
#: ```
#: resourceclaims/CLAIM/REQUEST/dra.net-metadata.json
#: resourceclaimtemplates/NAME-IN-POD/REQUEST/dra.net-metadata.json
#: ```
#:
#: The file has two lines of JSON with the same content, in `v1beta1` and then `v1alpha1`. It lists
#: the request's devices in rail order, with their `networkData` and their attributes as they were
#: at prepare. It adds the attributes `dra.net/network`, `dra.net/healthy` and
#: `dra.net/unhealthyReason`. The file follows health and leases in place, and `metadata.generation`
#: counts the changes.
IN_CONTAINER = "/var/run/kubernetes.io/dra-device-attributes"
#: @name dra.net/network (The metadata file): An attribute that names the device's network.
#: @name dra.net/healthy (The metadata file): An attribute that says whether the device works.
#: @name dra.net/unhealthyReason (The metadata file): An attribute with the
#: [reason](events.md#why-a-device-is-not-ready) why it does not.
# The format has no field for these, so they go as attributes.
NETWORK, HEALTHY, FAULT = f"{DRIVER}/network", f"{DRIVER}/healthy", f"{DRIVER}/unhealthyReason"
# The file has a line for each, and a reader takes the first that it knows.
_VERSIONS = ("metadata.resource.k8s.io/v1beta1", "metadata.resource.k8s.io/v1alpha1")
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
    reasons = [condition.reason for condition in device.conditions if not condition.ok]
    attributes |= {HEALTHY: False, FAULT: reasons[0]} if reasons else {HEALTHY: True}
    entry["attributes"] = {name: _value(value) for name, value in attributes.items()}
    return entry | ({"networkData": data} if (data := network_data(device)) else {})


def _content(claim: Ref, devices: Sequence[DeviceStatus], generation: int) -> bytes:
    content: dict[str, Any] = {
        "metadata": {**msgspec.structs.asdict(claim), "generation": generation},
        "requests": [{"name": devices[0].request, "devices": list(map(_device, devices))}],
    }
    if name := _pod_claim_name(devices[0]):
        content["podClaimName"] = name
    types = ({"kind": "DeviceMetadata", "apiVersion": version} for version in _VERSIONS)
    return b"".join(msgspec.json.encode(head | content) + b"\n" for head in types)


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
        for name, devices in _by_file(attachment.claim, attachment.devices):
            if not self._rewrite(name, attachment.claim, devices):
                self._folder.write(name, _content(attachment.claim, devices, 1))

    def update(self, claim: Ref, devices: Sequence[DeviceStatus]) -> None:
        """Bring those of the claim's files that exist up to date."""
        try:
            for name, of_request in _by_file(claim, devices):
                self._rewrite(name, claim, of_request)
        except (OSError, Refused) as error:
            log.warning("can't update the metadata file of claim %s: %s", claim, error)

    def _rewrite(self, name: str, claim: Ref, devices: Sequence[DeviceStatus]) -> bool:
        """False if there is no such file."""
        try:
            old = self._folder.read(name)
        except FileNotFoundError:
            return False
        generation = 0
        with contextlib.suppress(ValueError, LookupError, TypeError):
            generation = int(msgspec.json.decode(old.partition(b"\n")[0])["metadata"]["generation"])
        if old.rstrip() != _content(claim, devices, generation).rstrip():
            # Padded, so that one write changes it, and no reader finds it empty or with a tail.
            self._folder.overwrite(name, _content(claim, devices, generation + 1).ljust(len(old)))
        return True

    def remove(self, claim_uid: str) -> None:
        self._remove_if(lambda uid: uid == claim_uid)

    def keep_only(self, claim_uids: Collection[str]) -> None:
        self._remove_if(lambda uid: uid not in claim_uids)

    def _remove_if(self, is_unwanted: Callable[[str], bool]) -> None:
        try:
            for name in self._folder.names():
                if is_unwanted(name.partition("_")[0]):
                    self._folder.remove(name)
        except OSError as error:
            log.warning("can't remove a metadata file: %s", error)


def _by_file(
    claim: Ref, devices: Sequence[DeviceStatus]
) -> Iterator[tuple[str, list[DeviceStatus]]]:
    in_order = sorted(devices, key=lambda device: (_request(device), rails.order_in_pod(device)))
    for request, of_request in itertools.groupby(in_order, _request):
        yield _file_name(claim.uid, request), list(of_request)


def _file_name(claim_uid: str, request: str) -> str:
    return f"{checked(claim_uid)}_{request}.json"
