"""Alibaba Cloud: the instance's type, and which functions are eRDMA."""

from collections.abc import Mapping

from nicbus.base.attributes import Attribute
from nicbus.config.faults import Fault
from nicbus.providers.address import Address
from nicbus.providers.answers import Identity
from nicbus.providers.cloud import Cloud, Tokens, optional
from nicbus.settings.model import Settings


class Alibaba(Cloud):
    name = "ALIBABA"
    endpoint = "http://100.100.100.200"
    firmware = (("sys_vendor", "Alibaba Cloud"), ("product_name", "Alibaba Cloud ECS"))

    def __init__(self, address: Address, settings: Settings) -> None:
        super().__init__(address, settings)
        self._tokens = Tokens(self.http, "X-aliyun-ecs-metadata-token")
        self._instance_type = ""

    async def probe(self) -> None:
        await self._tokens.get("/latest/meta-data/instance-id")

    async def fetch(self, faults: list[Fault]) -> None:
        answer = await optional(self._tokens.get("/latest/meta-data/instance/instance-type"))
        self._instance_type = answer.text() if answer else ""

    def attributes(self, device: Identity) -> Mapping[str, Attribute]:
        attributes: dict[str, Attribute] = {"alibaba.dra.net/instanceType": self._instance_type}
        # udev may rename the RDMA device; its driver's name stays.
        if device.driver == "erdma" or (device.pci_address and self._has_erdma(device)):
            attributes["alibaba.dra.net/erdma"] = True
        return attributes

    def _has_erdma(self, device: Identity) -> bool:
        """A NIC's RDMA device may be another function's, so only sysfs can tell."""
        links = self.settings.sysfs_root.glob("class/infiniband/erdma*/device")
        return any(link.resolve().name == device.pci_address for link in links)


CLOUD = Alibaba
