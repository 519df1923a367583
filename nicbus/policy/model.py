"""A policy once it has been read, with every default filled in."""

import ipaddress
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from nicbus.bus.policy_messages import Ports, Protocol
from nicbus.kube.labels import LabelSelector

Direction = Literal["ingress", "egress"]
DIRECTIONS: tuple[Direction, ...] = ("ingress", "egress")
Cidr = ipaddress.IPv4Network | ipaddress.IPv6Network
ANYWHERE = (ipaddress.ip_network("0.0.0.0/0"), ipaddress.ip_network("::/0"))


@dataclass(frozen=True, slots=True)
class Selector:
    """A label selector that can be a key. By default it matches everything."""

    terms: tuple[str, ...] = ()  # Sorted, and in the syntax of `kubectl -l`.
    parsed: LabelSelector = field(default_factory=LabelSelector, compare=False, repr=False)

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.parsed.matches(labels)


class PodPeer(NamedTuple):
    """The pods that one entry of `from` or `to` selects."""

    namespace: str  # Empty where `namespaces` chooses among all.
    namespaces: Selector = Selector()
    pods: Selector = Selector()

    def covers(self, namespace: str, namespace_labels: Mapping[str, str] | None) -> bool:
        """A namespace whose labels are not known matches no selector but the empty one."""
        if self.namespace or not self.namespaces.terms:
            return self.namespace in ("", namespace)
        return namespace_labels is not None and self.namespaces.matches(namespace_labels)


class NamedPort(NamedTuple):
    protocol: Protocol
    name: str


class PolicyRule(NamedTuple):
    """An entry of `ingress` or `egress`. With no ports of either kind it allows every protocol."""

    place: str  # As `ingress[0]`.
    pod_peers: tuple[PodPeer, ...]
    cidrs: tuple[Cidr, ...]
    ports: tuple[Ports, ...]
    named_ports: tuple[NamedPort, ...]


class Fault(NamedTuple):
    place: str  # As `ingress[0].ports[1]`, or empty for the whole spec.
    message: str

    def __str__(self) -> str:
        return f"{'.'.join(filter(None, ['spec', self.place]))}: {self.message}"


class Policy(NamedTuple):
    """A part that has a fault allows nothing. A `podSelector` that has one selects every pod."""

    namespace: str
    name: str
    networks: frozenset[str]  # The networks and classes that `policy-for` can mean.
    pod_selector: Selector
    rules: Mapping[Direction, tuple[PolicyRule, ...]]  # For each direction that it isolates.
    faults: tuple[Fault, ...] = ()


def merged(cidrs: Iterable[Cidr]) -> tuple[Cidr, ...]:
    """The same addresses, in order and with no overlap."""
    cidrs = list(cidrs)
    ipv4 = [cidr for cidr in cidrs if isinstance(cidr, ipaddress.IPv4Network)]
    ipv6 = [cidr for cidr in cidrs if isinstance(cidr, ipaddress.IPv6Network)]
    return (*ipaddress.collapse_addresses(ipv4), *ipaddress.collapse_addresses(ipv6))


def has_address(cidrs: Iterable[Cidr], address: str) -> bool:
    parsed = ipaddress.ip_address(address)
    return any(parsed in cidr for cidr in cidrs)
