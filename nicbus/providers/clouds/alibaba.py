"""Alibaba Cloud: the instance's type, and which functions are eRDMA."""

from collections.abc import Mapping
from ipaddress import IPv6Network, ip_interface
from typing import TYPE_CHECKING

from msgspec.structs import replace

from nicbus.base.attributes import Attribute
from nicbus.bus.messages import Device
from nicbus.config.faults import Fault
from nicbus.config.model import Config, Interface
from nicbus.config.sections.neighbors import Neighbor
from nicbus.config.sections.ranges import Range
from nicbus.providers.address import Address
from nicbus.providers.answers import Identity
from nicbus.providers.cloud import Cloud, Tokens, optional, read_sysfs
from nicbus.settings.model import Settings

if TYPE_CHECKING:
    from nicbus.providers.child_profiles import Child

# On the eFLO fabric: the end of each NIC's block for children, and the MAC of every gateway.
_BLOCK, _BLOCK_LENGTH, _GATEWAY_MAC = 0xF_0000_0C00, 124, "00:00:5e:00:01:01"


class Alibaba(Cloud):
    name = "ALIBABA"
    endpoint = "http://100.100.100.200"
    firmware = (("sys_vendor", "Alibaba Cloud"), ("product_name", "Alibaba Cloud ECS"))
    profile = "alibaba-eflo-subinterface"

    def __init__(self, address: Address, settings: Settings) -> None:
        super().__init__(address, settings)
        self._tokens = Tokens(self.http, "X-aliyun-ecs-metadata-token")
        self._instance_type = ""

    async def probe(self) -> None:
        await self._tokens.get("/latest/meta-data/instance-id")

    async def fetch(self, faults: list[Fault]) -> None:
        answer = await optional(self._tokens.get("/latest/meta-data/instance/instance-type"))
        self._instance_type = answer.text() if answer else ""

    #: @attribute alibaba.dra.net/instanceType (string): The instance's type.
    #: @attribute alibaba.dra.net/erdma (bool): True for an eRDMA function.
    def attributes(self, device: Identity) -> Mapping[str, Attribute]:
        attributes: dict[str, Attribute] = {"alibaba.dra.net/instanceType": self._instance_type}
        # udev may rename the RDMA device; its driver's name stays.
        if device.driver == "erdma" or (device.pci_address and self._has_erdma(device)):
            attributes["alibaba.dra.net/erdma"] = True
        return attributes

    def gives_only_children(self, device: Device) -> bool:
        """eFLO's links are LACP bonds with an IPv6 prefix."""
        cidrs = filter(None, str(device.attributes.get("dra.net/ipv6", "")).split(","))
        has_prefix = any(ip_interface(cidr).network.prefixlen <= _BLOCK_LENGTH for cidr in cidrs)
        return has_prefix and self._is_lacp_bond(device.if_name)

    def _is_lacp_bond(self, name: str) -> bool:
        mode = read_sysfs(self.settings.sysfs_root / "class/net" / name / "bonding/mode")
        return mode.startswith("802.3ad")

    def child_config(self, child: "Child") -> Config:
        """A child of one of eFLO's bonds has no link-local address, so it can't ask for a MAC."""
        is_bond = self._is_lacp_bond(child.parent.if_name)
        prefix, gateway = child.ipv6_prefix(_BLOCK_LENGTH), child.ipv6_gateway
        if not (child.config.profile or (is_bond and prefix)):
            return Config()
        if not (prefix and gateway):
            raise ValueError(f"{child.parent.if_name} has no IPv6 prefix and gateway yet")
        whole = IPv6Network(prefix)
        block = IPv6Network((int(whole[0]) | _BLOCK & int(whole.hostmask), _BLOCK_LENGTH))
        own = Interface(type="IPVLAN", addr_gen_mode=1)
        neighbor = Neighbor(destination=gateway, hardware_addr=_GATEWAY_MAC)
        return replace(
            child.layer([Range(subnet=str(block))], [gateway], own), neighbors=(neighbor,)
        )

    def _has_erdma(self, device: Identity) -> bool:
        """A NIC's RDMA device may be another function's, so only sysfs can tell."""
        links = self.settings.sysfs_root.glob("class/infiniband/erdma*/device")
        return any(link.resolve().name == device.pci_address for link in links)


CLOUD = Alibaba
