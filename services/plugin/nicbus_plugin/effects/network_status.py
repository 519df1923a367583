"""--network-status: a pod's interfaces, in the annotation that Multus writes."""

import asyncio
import json
import logging
from collections.abc import Sequence
from typing import Any

import msgspec

from nicbus import DRIVER
from nicbus.base import context
from nicbus.base.tasks import PriorityGate, spawn
from nicbus.bus.messages import DeviceStatus, Ref
from nicbus.kube.client import Api, Ignored
from nicbus.kube.errors import ApiError, Backoff, unless_gone
from nicbus.kube.objects import AnnotatedObject
from nicbus.kube.paths import pod_path
from nicbus_plugin.effects.status import AFTER_REPLY_S

log = logging.getLogger(__name__)

ANNOTATION = "k8s.v1.cni.cncf.io/network-status"
_CLAIM = f"{DRIVER}/claim"  # In an entry: it is ours, and whose.
_PCI_KEYS = {
    "pci-address": f"{DRIVER}/pciAddress",
    "pf-pci-address": f"{DRIVER}/pfPciAddress",
    "rdma-device": f"{DRIVER}/rdmaDevice",
}

Entry = dict[str, Any]


def _entries(claim: Ref, devices: Sequence[DeviceStatus]) -> list[Entry]:
    """One for each interface, so one for a bond."""
    found: dict[str, Entry] = {}
    for device in (one for one in devices if not one.missing):
        entry: Entry = {
            "name": f"{claim.namespace}/{device.request.partition('/')[0]}",
            "interface": device.interface_name,
            "ips": [cidr.partition("/")[0] for cidr in device.ips],
            "mac": device.hardware_address,
            "device-info": None if device.share_id else _device_info(device),
            _CLAIM: claim.name,
        }
        said = {key: value for key, value in entry.items() if value}
        found.setdefault(device.interface_name or device.device, said | {"dns": {}})
    return list(found.values())


def _device_info(device: DeviceStatus) -> Entry | None:
    pci = {key: value for key, name in _PCI_KEYS.items() if (value := device.attributes.get(name))}
    return {"type": "pci", "version": "1.1.0", "pci": pci} if "pci-address" in pci else None


class NetworkStatuses:
    def __init__(self, api: Api, gate: PriorityGate) -> None:
        self._api, self._gate = api, gate
        self._unwritten: dict[Ref, dict[str, list[Entry]]] = {}  # By pod, and by claim's name.

    def report(self, pod: Ref, claim: Ref, devices: Sequence[DeviceStatus]) -> None:
        if pod not in self._unwritten:
            with context.request(request_id=context.current().request_id), context.about(pod=pod):
                spawn(self._keep_trying(pod), "writing a pod's network-status")
        self._unwritten[pod] = self._unwritten.get(pod, {}) | {claim.name: _entries(claim, devices)}

    async def _keep_trying(self, pod: Ref) -> None:
        backoff, written = Backoff(), None
        await asyncio.sleep(AFTER_REPLY_S)
        while (wanted := self._unwritten[pod]) is not written:
            await self._gate.wait()
            try:
                await self._write(pod, wanted)
            except (ApiError, msgspec.DecodeError) as error:
                if isinstance(error, ApiError) and (error.transient or error.status == 409):
                    await asyncio.sleep(backoff.next_s(error))
                    continue
                log.warning("can't write the pod's %s: %s", ANNOTATION, error)
            written = wanted
        del self._unwritten[pod]

    async def _write(self, pod: Ref, wanted: dict[str, list[Entry]]) -> None:
        found = await unless_gone(self._api.get(pod_path(pod), type=AnnotatedObject))
        if found is None or found.metadata.uid != pod.uid:
            return
        text = found.metadata.annotations.get(ANNOTATION) or "[]"
        before = msgspec.json.decode(text, type=list[Entry])
        others = [entry for entry in before if _CLAIM not in entry]
        ours = [entry for entry in before if _CLAIM in entry and str(entry[_CLAIM]) not in wanted]
        ours += (entry for entries in wanted.values() for entry in entries)
        after = others + sorted(ours, key=lambda entry: str(entry.get("interface", "")))
        if after != before:
            metadata = {
                "resourceVersion": found.metadata.resource_version,
                "annotations": {ANNOTATION: json.dumps(after, indent=4)},
            }
            await self._api.patch(f"{pod_path(pod)}/status", {"metadata": metadata}, type=Ignored)
