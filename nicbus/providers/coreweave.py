"""CoreWeave's CKS. It has no metadata service, and tells a node's place by the Node's labels."""

import asyncio
from collections.abc import Mapping
from typing import NoReturn

from nicbus.base.attributes import Attribute
from nicbus.kube.errors import ApiError
from nicbus.providers.answers import Identity
from nicbus.providers.node_facts import NodeFacts
from nicbus.providers.notifications import Notifier, Retry
from nicbus.providers.source import CKS_LABEL, Source

REFRESH_S = 300.0
_BACKEND = "backend.coreweave.cloud/"
#: @attribute coreweave.dra.net/fabric (string): The node's fabric. CoreWeave's attributes all come
#: from the Node's labels, which are read every five minutes.
#: @attribute coreweave.dra.net/fabricFlavor (string): The kind of fabric.
#: @attribute coreweave.dra.net/superpod (string): The node's superpod.
#: @attribute coreweave.dra.net/leafgroup (string): Its leaf group's id.
#: @attribute coreweave.dra.net/leafgroupName (string): That group's name.
#: @attribute coreweave.dra.net/rack (string): Its rack.
#: @attribute coreweave.dra.net/speedCurrent (string): The speed that it has.
#: @attribute coreweave.dra.net/speedExpected (string): The speed that it should have.
#: @attribute coreweave.dra.net/instanceType (string): Its instance type.
#: @attribute coreweave.dra.net/leafSwitch (string): The switch that this RDMA port should be on.
_LABELS = {
    "fabricFlavor": f"{_BACKEND}flavor",
    "fabric": f"{_BACKEND}fabric",
    "superpod": f"{_BACKEND}superpod",
    "leafgroup": f"{_BACKEND}leafgroup",
    "leafgroupName": f"{_BACKEND}leafgroup-name",
    "rack": "node.coreweave.cloud/rack",
    "speedCurrent": f"{_BACKEND}speed.current",
    "speedExpected": f"{_BACKEND}speed.expected",
    "instanceType": "node.kubernetes.io/instance-type",
}


class CoreWeave(Source):
    name = "CKS"

    def __init__(self, facts: NodeFacts, notifier: Notifier) -> None:
        self._facts, self._notifier = facts, notifier
        self._labels: Mapping[str, str] | None = None

    def attributes_for(self, device: Identity) -> dict[str, Attribute] | None:
        if (labels := self._labels) is None:
            return None
        port = device.rdma_device or device.if_name
        wanted = _LABELS | {"leafSwitch": f"{_BACKEND}neighbors.expected.{port}.device"}
        return {
            f"coreweave.dra.net/{name}": labels[label]
            for name, label in wanted.items()
            if labels.get(label)
        }

    async def run(self) -> NoReturn:
        retry = Retry()
        while True:
            try:
                labels = await self._facts.labels()
            except ApiError as error:
                retry.failures += 1
                self._notifier.fault(
                    "cloud", ApiError, f"provider CKS can't read the Node: {error}"
                )
                await asyncio.sleep(retry.delay_s)
                continue
            if labels.get(CKS_LABEL):
                self._notifier.mended("cloud")
            else:
                why = f"provider CKS: the Node has no label {CKS_LABEL}: check the hint"
                self._notifier.fault("cloud", LookupError, why)
            self._labels, retry = labels, Retry()
            self._notifier.changed()
            await asyncio.sleep(REFRESH_S)
