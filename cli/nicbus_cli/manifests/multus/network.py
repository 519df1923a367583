"""What a network, or a device plugin's resource, becomes: a class, and what its users need."""

import json
import zlib
from dataclasses import dataclass, field
from functools import cached_property

from nicbus import DRIVER
from nicbus_cli.manifests.multus.routing import (
    TABLES_PER_NETWORK,
    JsonObject,
    Routing,
    Subnet,
    omit_empty,
)
from nicbus_cli.manifests.multus.source import Source

__all__ = ["JsonObject", "Network", "omit_empty"]

DEFAULT_ROUTE_LINK = "the link of the nodes' default route"  # No link's name has a space.
_FIRST_TABLE, _TABLE_BLOCKS = 2000, 500  # Between the VRFs' tables and sourceRouting's.


def _in_class(attribute: str, if_absent: object) -> str:
    return f'device.attributes["{DRIVER}"].?{attribute}.orValue({json.dumps(if_absent)})'


def is_one_of(attribute: str, values: list[str] | list[int] | list[bool]) -> str:
    """A clause of a class's selector."""
    value = _in_class(attribute, {str: "", int: -1, bool: False}[type(values[0])])
    return (
        f"{value} in {json.dumps(values)}" if values[1:] else f"{value} == {json.dumps(values[0])}"
    )


def any_of(choices: list[str]) -> str:
    return (
        "(" + " || ".join(f"({choice})" for choice in choices) + ")" if choices[1:] else choices[0]
    )


def is_link(names: list[str]) -> str:
    """A clause of a class's selector. To a CNI plugin, a link's alternative name is a name too."""
    if names == [DEFAULT_ROUTE_LINK]:
        return is_one_of("defaultRoute", [True])
    # The API server knows no bound for what `orValue` gives, and would find `split` too costly.
    alternatives = f'device.attributes["{DRIVER}"].altNames'
    is_listed = f'{alternatives}.split(",").exists(name, name in {json.dumps(names)})'
    return f"({is_one_of('ifName', names)} ||\n has({alternatives}) &&\n {is_listed})"


def share_expression(links: set[str]) -> str:
    """CEL for --share, whose language has no optional values and no `split`."""
    choices = []
    if names := sorted(links - {DEFAULT_ROUTE_LINK}):
        key = f'"{DRIVER}/altNames"'
        listed = f'("," + attributes[{key}].StringValue + ",").contains("," + name + ",")'
        choices.append(
            f'{json.dumps(names)}.exists(name, attributes["{DRIVER}/ifName"].StringValue == name'
            f" || {key} in attributes && {listed})"
        )
    if DEFAULT_ROUTE_LINK in links:
        choices.append(f'"{DRIVER}/defaultRoute" in attributes')
    return " || ".join(choices)


@dataclass
class Network:
    source: Source
    line: int
    name: str
    namespace: str = ""
    resource: str = ""  # The extended resource whose devices the claim takes.
    has_any_prefix: bool = False  # Only its operator's settings tell that resource's prefix.
    other_resource: str = ""  # One that the definition names, and its pods go on asking for.
    node_labels: list[dict[str, str]] = field(default_factory=list)  # Its nodes have one of these.
    selectors: list[str] = field(default_factory=list)  # Empty if it could not be converted.
    count: int = 1
    interface: JsonObject = field(default_factory=dict)
    config: JsonObject = field(default_factory=dict)  # Less `interface`, and what `routing` gives.
    ipam_type: str = ""
    addresses: list[Subnet] = field(default_factory=list)  # A pod's `ips` may take their place.
    pools: list[Subnet] = field(default_factory=list)
    shared_link: str = ""  # The node's link that --share must select.
    moved_links: list[str] = field(default_factory=list)  # Those that --share must not select.
    bond_ports: list[str] = field(default_factory=list)  # Among the pod's other interfaces.
    # What its plugins take from a pod's annotation, as in `mac` or `cni-args.mtu`.
    takes: set[str] = field(default_factory=set)
    has_ips_capability: bool = False
    named_interface: str = ""  # The pod's interface that its sysctls name outright.
    pod_sysctls: dict[str, str] = field(default_factory=dict)  # For all of the pod's links.
    is_guess: bool = False  # Its definition was not given.

    @cached_property
    def routing(self) -> Routing:
        block = zlib.crc32(self.class_name.encode(errors="replace")) % _TABLE_BLOCKS
        return Routing(_FIRST_TABLE + block * TABLES_PER_NETWORK)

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
    def subnets(self) -> list[Subnet]:
        return [*self.pools, *self.addresses]

    def give_up(self) -> None:
        """Leave the network, and so its workloads, to Multus."""
        self.selectors, self.bond_ports = [], []

    def parameters(self, *, with_addresses: bool = True, with_routes: bool = True) -> JsonObject:
        addresses = [address.cidr for address in self.addresses if with_addresses]
        routes = self.routing.config(self.subnets) if with_routes else {}
        interface = self.interface | omit_empty(addresses=addresses)
        return omit_empty(interface=interface) | self.config | routes
