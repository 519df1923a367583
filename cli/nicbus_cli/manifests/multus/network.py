"""What a network, or a device plugin's resource, becomes: a class, and what its users need."""

import json
from dataclasses import dataclass, field
from typing import Any

from nicbus import DRIVER
from nicbus.config.addresses import ANYWHERE, version_of
from nicbus_cli.manifests.multus.source import Source

JsonObject = dict[str, Any]


def is_one_of(attribute: str, values: list[Any]) -> str:
    """A clause of a class's selector."""
    if_absent = {str: "", int: -1, bool: False}[type(values[0])]
    value = f'device.attributes["{DRIVER}"].?{attribute}.orValue({json.dumps(if_absent)})'
    return (
        f"{value} in {json.dumps(values)}" if values[1:] else f"{value} == {json.dumps(values[0])}"
    )


def any_of(choices: list[str]) -> str:
    return (
        "(" + " || ".join(f"({choice})" for choice in choices) + ")" if choices[1:] else choices[0]
    )


def omit_empty(**values: object) -> JsonObject:
    return {key: value for key, value in values.items() if value not in (None, "", [], {})}


@dataclass
class Network:
    source: Source
    line: int
    name: str
    namespace: str = ""
    resource: str = ""  # The extended resource that its pods ask for.
    selectors: list[str] = field(default_factory=list)  # Empty if it could not be converted.
    count: int = 1
    interface: JsonObject = field(default_factory=dict)
    config: JsonObject = field(default_factory=dict)  # The class's config, less `interface`.
    addresses: list[str] = field(default_factory=list)  # A pod's `ips` take their place.
    gateways: list[str] = field(default_factory=list)
    shared_link: str = ""  # The node's link that --share must select.
    moved_links: list[str] = field(default_factory=list)  # Those that --share must not select.
    bond_ports: list[str] = field(default_factory=list)  # Among the pod's other interfaces.
    egress_bps: int = 0
    is_guess: bool = False  # Its definition was not given.
    is_static: bool = False  # Its IPAM plugin gives a pod whatever `ips` the pod asks for.

    @property
    def class_name(self) -> str:
        """The name has the network's namespace in it, since a class has none."""
        return self.name if self.namespace in ("", "default") else f"{self.namespace}.{self.name}"

    @property
    def is_converted(self) -> bool:
        return bool(self.selectors or self.bond_ports or self.is_guess)

    @property
    def has_link(self) -> bool:
        return not self.config.get("vf", {}).get("driver")

    @property
    def first_gateways(self) -> list[str]:
        """The first gateway of each family, IPv4 before IPv6."""
        return list(filter(None, map(self.gateway_for, ANYWHERE.values())))

    def gateway_for(self, destination: str) -> str | None:
        version = version_of(destination)
        return next((gateway for gateway in self.gateways if version_of(gateway) == version), None)

    def parameters(self, *, with_addresses: bool = True) -> JsonObject:
        addresses = omit_empty(addresses=list(self.addresses)) if with_addresses else {}
        return omit_empty(interface=self.interface | addresses) | self.config
