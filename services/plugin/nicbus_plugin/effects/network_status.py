"""--network-status: a pod's interfaces, in the annotation that Multus writes."""

import json
import logging
from collections.abc import Sequence
from typing import Any

import msgspec

from nicbus import DRIVER
from nicbus.base import context
from nicbus.bus.claim_messages import DeviceStatus
from nicbus.bus.messages import Ref
from nicbus.kube.client import Api, Ignored
from nicbus.kube.errors import ApiError, unless_gone
from nicbus.kube.objects import AnnotatedObject
from nicbus.kube.paths import pod_path
from nicbus.kube.reconciler import Reconciler
from nicbus_plugin.effects.status import AFTER_REPLY_S

log = logging.getLogger(__name__)

ANNOTATION = "k8s.v1.cni.cncf.io/network-status"
#: @name dra.net/claim (Pod): A key that marks an entry of `network-status` as nicbus's, and names
#: its claim.
_CLAIM = f"{DRIVER}/claim"
_PCI_KEYS = {
    "pci-address": f"{DRIVER}/pciAddress",
    "pf-pci-address": f"{DRIVER}/pfPciAddress",
    "rdma-device": f"{DRIVER}/rdmaDevice",
}

Entry = dict[str, Any]
EntriesByClaim = dict[str, list[Entry]]


def _entries(claim: Ref, devices: Sequence[DeviceStatus]) -> list[Entry]:
    """One entry for each interface, so the ports of a bond share one."""
    by_interface: dict[str, Entry] = {}
    for device in (device for device in devices if not device.missing):
        entry: Entry = {
            "name": f"{claim.namespace}/{device.request.partition('/')[0]}",
            "interface": device.interface_name,
            "ips": [cidr.partition("/")[0] for cidr in device.ips],
            "mac": device.hardware_address,
            "device-info": None if device.share_id else _device_info(device),
            _CLAIM: claim.name,
        }
        filled = {key: value for key, value in entry.items() if value}
        by_interface.setdefault(device.interface_name or device.device, filled | {"dns": {}})
    return list(by_interface.values())


def _device_info(device: DeviceStatus) -> Entry | None:
    pci = {key: value for key, name in _PCI_KEYS.items() if (value := device.attributes.get(name))}
    return {"type": "pci", "version": "1.1.0", "pci": pci} if "pci-address" in pci else None


class NetworkStatuses:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._reconciler: Reconciler[Ref, EntriesByClaim] = Reconciler(
            "writing a pod's network-status",
            update=self._update,
            gather_s=AFTER_REPLY_S,
        )

    def report(self, pod: Ref, claim: Ref, devices: Sequence[DeviceStatus]) -> None:
        unwritten = self._reconciler.unwritten(pod) or {}
        self._reconciler.update(pod, unwritten | {claim.name: _entries(claim, devices)})

    async def _update(self, pod: Ref, wanted: EntriesByClaim) -> None:
        with context.about(pod=pod):
            try:
                await self._write(pod, wanted)
            except (ApiError, msgspec.DecodeError) as error:
                if isinstance(error, ApiError) and (error.transient or error.status == 409):
                    raise
                log.warning("can't write the pod's %s: %s", ANNOTATION, error)

    async def _write(self, pod: Ref, wanted: EntriesByClaim) -> None:
        """Keep the entries of other programs, and those of the pod's other claims."""
        stored = await unless_gone(self._api.get(pod_path(pod), type=AnnotatedObject))
        if stored is None or stored.metadata.uid != pod.uid:
            return
        text = stored.metadata.annotations.get(ANNOTATION) or "[]"
        before = msgspec.json.decode(text, type=list[Entry])
        others = [entry for entry in before if _CLAIM not in entry]
        ours = [entry for entry in before if _CLAIM in entry and str(entry[_CLAIM]) not in wanted]
        ours += (entry for entries in wanted.values() for entry in entries)
        after = others + sorted(ours, key=lambda entry: str(entry.get("interface", "")))
        if after != before:
            metadata = {
                "resourceVersion": stored.metadata.resource_version,
                "annotations": {ANNOTATION: json.dumps(after, indent=4)},
            }
            await self._api.patch(f"{pod_path(pod)}/status", {"metadata": metadata}, type=Ignored)
