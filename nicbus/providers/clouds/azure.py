"""Azure: the VM's size and placement, and a routing table of its own for each NIC."""

from collections.abc import Mapping
from ipaddress import IPv4Network, IPv6Address
from typing import NamedTuple

import msgspec

from nicbus.base.attributes import Attribute
from nicbus.config.faults import Fault
from nicbus.config.model import Config
from nicbus.config.sections.routes import Route
from nicbus.config.sections.rules import Rule
from nicbus.providers.answers import BadStatus, Identity
from nicbus.providers.cloud import Cloud, each, optional, plain_mac
from nicbus.providers.http import Response

API_VERSION = "2025-11-11"
# A region that lacks a version answers 400. This one has all but the interconnect ids.
OLD_API_VERSION = "2021-02-01"
FIRST_TABLE = 100


class _Part(msgspec.Struct, frozen=True, rename="camel"):
    pass


class _Compute(_Part, frozen=True):
    vm_size: str | None = None
    placement_group_id: str | None = None
    interconnect_group_id: str | None = None
    interconnect_subgroup_id: str | None = None


class _Subnet(_Part, frozen=True):
    address: str = ""
    prefix: str = ""


class _Address(_Part, frozen=True):
    private_ip_address: str = ""


class _Family(_Part, frozen=True):
    subnet: tuple[_Subnet, ...] | None = None
    ip_address: tuple[_Address, ...] | None = None


class _Interface(_Part, frozen=True):
    mac_address: str
    ipv4: _Family | None = None
    ipv6: _Family | None = None


class _Network(_Part, frozen=True):
    interface: tuple[msgspec.Raw, ...] | None = None


class _Nic(NamedTuple):
    table: int
    subnet: IPv4Network | None
    ipv6: IPv6Address | None


class Azure(Cloud):
    name = "AZURE"
    firmware = (("chassis_asset_tag", "7783-7084-3265-9085-8269-3286-77"),)
    gives_config = True

    _compute = _Compute()
    _nics: Mapping[str, _Nic] = {}

    async def _get(self, path: str, form: str = "json") -> Response:
        query = f"/metadata/instance{path}?format={form}&api-version="
        try:
            return await self.http.call("GET", query + API_VERSION, {"Metadata": "true"})
        except BadStatus as error:
            if error.status != 400:
                raise
        return await self.http.call("GET", query + OLD_API_VERSION, {"Metadata": "true"})

    async def probe(self) -> None:
        await self._get("", "text")

    async def fetch(self, faults: list[Fault]) -> None:
        compute = (await self._get("/compute")).json(_Compute)
        network = await optional(self._get("/network"))
        entries = network.json(_Network).interface if network else None
        self._nics = {
            plain_mac(nic.mac_address): _Nic(
                FIRST_TABLE + index, _subnet(index, nic, faults), _ipv6(index, nic, faults)
            )
            for index, nic in each(entries or (), _Interface, "interface", faults)
            if nic.mac_address
        }
        self._compute = compute

    #: @attribute azure.dra.net/vmSize (string): The VM's size.
    #: @attribute azure.dra.net/placementGroupId (string): Its placement group.
    #: @attribute azure.dra.net/interconnectGroupId (string): Its interconnect group.
    #: @attribute azure.dra.net/interconnectSubgroupId (string): Its interconnect subgroup.
    #: @attribute azure.dra.net/ipv4Subnet (string): The first subnet of a NIC that the metadata
    #: lists.
    def attributes(self, device: Identity) -> Mapping[str, Attribute]:
        fields = msgspec.to_builtins(self._compute)
        if (nic := self._nics.get(plain_mac(device.mac))) and nic.subnet:
            fields["ipv4Subnet"] = str(nic.subnet)
        return {f"azure.dra.net/{name}": value or "" for name, value in fields.items()}

    def covers(self, device: Identity) -> bool:
        return plain_mac(device.mac) in self._nics

    def config(self, device: Identity) -> Config:
        if not (nic := self._nics.get(plain_mac(device.mac))):
            return Config()
        ways = []
        if nic.subnet:
            ways.append((str(nic.subnet), "0.0.0.0/0", str(nic.subnet[1])))
        if nic.ipv6 and device.ipv6_gateway:
            ways.append((f"{nic.ipv6}/128", "::/0", device.ipv6_gateway))
        return Config(
            rules=tuple(Rule(source=source, table=nic.table) for source, _, _ in ways),
            routes=tuple(Route(destination=to, gateway=by, table=nic.table) for _, to, by in ways),
        )


def _subnet(index: int, nic: _Interface, faults: list[Fault]) -> IPv4Network | None:
    if not (nic.ipv4 and nic.ipv4.subnet):
        return None
    text = f"{nic.ipv4.subnet[0].address}/{nic.ipv4.subnet[0].prefix}"
    try:
        if (subnet := IPv4Network(text)).num_addresses > 1:
            return subnet
    except ValueError:
        pass
    expected = "expected an IPv4 network with room for a gateway"
    faults.append(Fault(f"interface[{index}].ipv4.subnet[0]", text, expected))
    return None


def _ipv6(index: int, nic: _Interface, faults: list[Fault]) -> IPv6Address | None:
    if not (nic.ipv6 and nic.ipv6.ip_address):
        return None
    text = nic.ipv6.ip_address[0].private_ip_address
    try:
        address = IPv6Address(text.partition("%")[0] or "fe80::")
    except ValueError:
        field = f"interface[{index}].ipv6.ipAddress[0].privateIpAddress"
        faults.append(Fault(field, text, "expected an IPv6 address"))
        return None
    return None if address.is_link_local else address


CLOUD = Azure
