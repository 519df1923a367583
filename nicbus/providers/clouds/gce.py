"""Google Compute Engine: the machine's type and place, and each NIC's network."""

import re
from collections.abc import Mapping
from itertools import accumulate

import msgspec

from nicbus.base.attributes import Attribute
from nicbus.config.faults import Fault
from nicbus.providers.answers import MAX_VALUE_BYTES, BadAnswer, Identity
from nicbus.providers.cloud import Cloud, each, optional, plain_mac
from nicbus.providers.http import Response

_NETWORK = re.compile(r"projects/([0-9]{1,18})/networks/([^/\s]+)")


class _Nic(msgspec.Struct, rename="camel"):
    mac: str
    network: str = ""
    ip_aliases: list[str] | None = None


class Gce(Cloud):
    name = "GCE"
    endpoint_variable = "GCE_METADATA_HOST"
    firmware = (("product_name", "Google Compute Engine"),)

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
        nics = each(listed.json(list[msgspec.Raw]), _Nic, "network-interfaces", faults)
        self._nics = {plain_mac(nic.mac): _describe(i, nic, faults) for i, nic in nics if nic.mac}
        self._machine = machine

    def attributes(self, device: Identity) -> Mapping[str, Attribute]:
        known = {**self._machine, **self._nics.get(plain_mac(device.mac), {})}
        return {f"gce.dra.net/{name}": value for name, value in known.items()}

    def covers(self, device: Identity) -> bool:
        return plain_mac(device.mac) in self._nics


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
