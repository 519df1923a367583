"""Google Compute Engine: the machine's type and place, and each NIC's network."""

import re
from collections.abc import Mapping
from ipaddress import IPv6Network, ip_network
from itertools import accumulate
from typing import TYPE_CHECKING

import msgspec

from nicbus.base.attributes import Attribute
from nicbus.config.faults import Fault
from nicbus.config.model import Config, Interface
from nicbus.config.sections.ranges import Range
from nicbus.providers.answers import MAX_VALUE_BYTES, BadAnswer, Identity
from nicbus.providers.cloud import Cloud, each, optional, plain_mac
from nicbus.providers.http import Response

if TYPE_CHECKING:
    from nicbus.providers.child_profiles import Child

_CHILDREN_MARK = 0xC0DE  # The group after a NIC's IPv6 prefix, in its children's addresses.
_NETWORK = re.compile(r"projects/([0-9]{1,18})/networks/([^/\s]+)")


class _Nic(msgspec.Struct, rename="camel"):
    mac: str
    network: str = ""
    ip_aliases: list[str] | None = None
    ipv6: list[str] | None = None
    gateway: str = ""
    gateway_ipv6: str = ""
    nic_type: str = ""


class Gce(Cloud):
    name = "GCE"
    #: @variable GCE_METADATA_HOST: The address of GCE's metadata service, unless
    #: `--metadata-endpoints` gives one.
    endpoint_variable = "GCE_METADATA_HOST"
    firmware = (("product_name", "Google Compute Engine"),)

    profile = "gce-managed"

    _listed: Mapping[str, _Nic] = {}
    _machine: Mapping[str, Attribute] = {}
    _nics: Mapping[str, Mapping[str, Attribute]] = {}

    async def _get(self, path: str) -> Response:
        flavor = {"Metadata-Flavor": "Google"}
        return await self.http.call("GET", f"/computeMetadata/v1/instance/{path}", flavor)

    async def probe(self) -> None:
        answer = await self._get("machine-type")
        if answer.headers.get("Metadata-Flavor") != "Google":
            raise BadAnswer(f"{answer.call} answered without Metadata-Flavor: Google")

    async def fetch(self, faults: list[Fault]) -> None:
        machine = {"machineType": (await self._get("machine-type")).text().rpartition("/")[2]}
        listed = await self._get("network-interfaces/?recursive=true&alt=json")
        if place := await optional(self._get("attributes/physical_host")):
            parts = place.text().removeprefix("/").split("/", 2)
            if len(parts) == 3:
                machine.update(zip(("block", "subBlock", "host"), parts, strict=True))
        nics = list(each(listed.json(list[msgspec.Raw]), _Nic, "network-interfaces", faults))
        self._listed = {plain_mac(nic.mac): nic for _, nic in nics}
        self._nics = {plain_mac(nic.mac): _describe(i, nic, faults) for i, nic in nics if nic.mac}
        self._machine = machine

    #: @attribute gce.dra.net/machineType (string): The machine's type.
    #: @attribute gce.dra.net/block (string): The first part of `physical_host`.
    #: @attribute gce.dra.net/subBlock (string): Its second part.
    #: @attribute gce.dra.net/host (string): Its third part.
    #: @attribute gce.dra.net/networkName (string): The NIC's VPC network.
    #: @attribute gce.dra.net/networkProjectNumber (int): That network's project.
    #: @attribute gce.dra.net/ipAliases (string): As many of the NIC's alias ranges as fit, joined
    #: by commas.
    def attributes(self, device: Identity) -> Mapping[str, Attribute]:
        known = {**self._machine, **self._nics.get(plain_mac(device.mac), {})}
        return {f"gce.dra.net/{name}": value for name, value in known.items()}

    def covers(self, device: Identity) -> bool:
        return plain_mac(device.mac) in self._nics

    def child_config(self, child: "Child") -> Config:
        """A child draws from its NIC's first alias range, and from a block of its IPv6 prefix."""
        nic = self._listed.get(plain_mac(child.parent.mac))
        if nic is None or child.config.interface.type != "IPVLAN":
            return Config()
        if child.config.interface.addressing == "Unnumbered":
            return Config(interface=Interface(addr_gen_mode=1 if nic.nic_type == "IRDMA" else None))
        prefix, ipv6_gateway = next(iter(nic.ipv6 or ()), ""), nic.gateway_ipv6
        if nic.nic_type == "MRDMA" and not prefix:  # Only the link knows its network.
            prefix, ipv6_gateway = child.ipv6_prefix(96), child.ipv6_gateway
        subnets = [_childrens_block(prefix)] if prefix else []
        subnets += (str(ip_network(alias, strict=False)) for alias in (nic.ip_aliases or ())[:1])
        ranges = [Range(subnet=subnet) for subnet in subnets]
        return child.layer(ranges, [nic.gateway, ipv6_gateway], Interface())


def _childrens_block(prefix: str) -> str:
    whole = IPv6Network(prefix, strict=False)
    if (length := (whole.prefixlen + 15) // 16 * 16 + 16) > 112:
        raise ValueError(f"its IPv6 prefix {prefix} has no room for children")
    return str(IPv6Network((int(whole[0]) | _CHILDREN_MARK << 128 - length, length)))


def _describe(index: int, nic: _Nic, faults: list[Fault]) -> dict[str, Attribute]:
    lists = accumulate((nic.ip_aliases or ())[:MAX_VALUE_BYTES], lambda a, b: f"{a},{b}")
    fitting = [text for text in lists if len(text.encode()) <= MAX_VALUE_BYTES]
    attributes: dict[str, Attribute] = {"ipAliases": fitting[-1] if fitting else ""}
    if network := _NETWORK.fullmatch(nic.network):
        attributes |= {"networkName": network[2], "networkProjectNumber": int(network[1])}
    else:
        expected = "expected projects/<number>/networks/<name>"
        faults.append(Fault(f"network-interfaces[{index}].network", nic.network, expected))
    return attributes


CLOUD = Gce
