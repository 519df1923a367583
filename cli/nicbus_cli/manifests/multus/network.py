"""What a network, or a device plugin's resource, becomes: a class, and what its users need."""

import json
from dataclasses import dataclass, field
from typing import Any

from nicbus_cli.manifests.multus.source import Source

Plain = dict[str, Any]


def is_one_of(attribute: str, values: list[Any]) -> str:
    """A clause of a class's selector."""
    unsaid = {str: "", int: -1, bool: False}[type(values[0])]
    read = f'device.attributes["dra.net"].?{attribute}.orValue({json.dumps(unsaid)})'
    return f"{read} in {json.dumps(values)}" if values[1:] else f"{read} == {json.dumps(values[0])}"


def any_of(choices: list[str]) -> str:
    return "(" + " || ".join(f"({one})" for one in choices) + ")" if choices[1:] else choices[0]


def said(**values: object) -> Plain:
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
    interface: Plain = field(default_factory=dict)
    config: Plain = field(default_factory=dict)  # But for `interface`.
    addresses: list[str] = field(default_factory=list)  # A pod's own take their place.
    gateways: list[str] = field(default_factory=list)
    shares: str = ""  # The node's link that --share must select.
    moves: list[str] = field(default_factory=list)  # The node's links that it must not.
    ports: list[str] = field(default_factory=list)  # A bond's, among the pod's other interfaces.
    egress_bps: int = 0
    is_guess: bool = False  # Its definition was not given.
    is_static: bool = False  # Its IPAM plugin gives a pod whatever `ips` the pod asks for.

    @property
    def class_name(self) -> str:
        """A class has no namespace."""
        return self.name if self.namespace in ("", "default") else f"{self.namespace}.{self.name}"

    @property
    def is_converted(self) -> bool:
        return bool(self.selectors or self.ports or self.is_guess)

    @property
    def has_link(self) -> bool:
        return not self.config.get("vf", {}).get("driver")

    def gateway_for(self, address: str) -> str | None:
        return next((one for one in self.gateways if (":" in one) == (":" in address)), None)

    def parameters(self, *, with_addresses: bool = True) -> Plain:
        addresses = said(addresses=list(self.addresses)) if with_addresses else {}
        return said(interface=self.interface | addresses) | self.config
