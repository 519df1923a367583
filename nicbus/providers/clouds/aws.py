"""AWS: on Trainium and Inferentia instances, the groups that align an EFA with Neuron devices."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import msgspec

from nicbus.base.attributes import Attribute
from nicbus.config.faults import Fault
from nicbus.providers.address import Address
from nicbus.providers.answers import Identity
from nicbus.providers.cloud import Cloud, Tokens
from nicbus.settings.model import Settings

GROUP_SIZES = (4, 8, 16)
MAX_TABLE_BYTES = 1 << 20

_NEURON = re.compile(r"(trn|inf)([0-9]|$)", re.IGNORECASE)
_PciAddress = Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]$")]
# From a Neuron device's index to its EFA's address.
_Table = dict[int, _PciAddress]


class _Document(msgspec.Struct, rename="camel"):
    instance_type: str


class Aws(Cloud):
    name = "AWS"
    #: @variable AWS_EC2_METADATA_SERVICE_ENDPOINT: The address of AWS's metadata service, unless
    #: `--metadata-endpoints` gives one.
    endpoint_variable = "AWS_EC2_METADATA_SERVICE_ENDPOINT"
    firmware = (("sys_vendor", "Amazon EC2"), ("bios_version", "amazon"))

    def __init__(self, address: Address, settings: Settings) -> None:
        super().__init__(address, settings)
        self._tokens = Tokens(self.http, "X-aws-ec2-metadata-token", tokenless_on=(403, 404, 405))
        self._has_neuron = False
        self._table: _Table | None = None

    async def _instance_type(self) -> str:
        answer = await self._tokens.get("/latest/dynamic/instance-identity/document")
        return answer.json(_Document).instance_type

    async def probe(self) -> None:
        await self._instance_type()

    async def fetch(self, faults: list[Fault]) -> None:
        instance_type = await self._instance_type()
        self._has_neuron = bool(_NEURON.match(instance_type))
        if self._has_neuron and (path := self.settings.aws_device_groups_file):
            try:
                self._table = _read_table(Path(path), instance_type)
            except (OSError, ValueError, msgspec.DecodeError) as error:
                faults.append(Fault("--aws-device-groups-file", path, str(error)))

    def may_describe(self, device: Identity) -> bool:
        return device.driver == "efa"

    #: @attribute resource.aws.com/devicegroup1_id (string): The PCI address of an EFA on a `trn` or
    #: `inf` instance.
    #: @attribute resource.aws.com/devicegroup4_id (string): A hash that the EFA shares with its
    #: group of 4 Neuron devices. It needs `--aws-device-groups-file`.
    #: @attribute resource.aws.com/devicegroup8_id (string): The same, for a group of 8.
    #: @attribute resource.aws.com/devicegroup16_id (string): The same, for a group of 16.
    def attributes(self, device: Identity) -> Mapping[str, Attribute]:
        if not (self._has_neuron and self.may_describe(device)):
            return {}
        groups = {1: device.pci_address}
        if (table := self._table) is not None:
            indexes = [index for index, address in table.items() if address == device.pci_address]
            if not indexes:
                return {}
            groups |= {size: _group_id(table, min(indexes), size) for size in GROUP_SIZES}
        return {f"resource.aws.com/devicegroup{size}_id": name for size, name in groups.items()}


def _read_table(path: Path, instance_type: str) -> _Table:
    """The file is one of AWS's tables, or an object of them by instance type or family."""
    with path.open("rb") as file:
        text = file.read(MAX_TABLE_BYTES + 1)
    if len(text) > MAX_TABLE_BYTES:
        raise ValueError(f"use a file of at most {MAX_TABLE_BYTES} bytes")
    entries = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    if all(key.isdigit() for key in entries):
        return msgspec.json.decode(text, type=_Table)
    family = instance_type.partition(".")[0]
    if (table := entries.get(instance_type, entries.get(family))) is None:
        raise ValueError(f"add a table for {family}")
    return msgspec.json.decode(table, type=_Table)


def _group_id(table: _Table, index: int, size: int) -> str:
    members = {address for other, address in table.items() if other // size == index // size}
    return hashlib.sha256(",".join(sorted(members)).encode()).hexdigest()[:16]


CLOUD = Aws
