"""The addresses that a pod's interface may have, but that are not the pod's to put behind a name.

A claim can ask for any address. An Ingress controller forwards to whatever an EndpointSlice lists,
by its own routes, so such an address would lead it to somebody else's pod, Service or node.
"""

import contextlib
from collections.abc import Callable, Iterable
from ipaddress import IPv6Address, ip_address, ip_network

from nicbus.config.addresses import Address
from nicbus.kube.locks import CLASS, IPAddress, lock_name
from nicbus.kube.nodes import Node
from nicbus.networks.interfaces import Interface

_NO_NODE = ""


class Ownership:
    """`find_lock` takes an IPAddress's name. `pod_namespaces` gives, for an address outside the
    Nodes' podCIDRs, the namespaces of the pods that have it on eth0."""

    def __init__(
        self,
        nodes: Iterable[Node],
        service_subnets: Iterable[str],
        find_lock: Callable[[str], IPAddress | None],
        pod_namespaces: Callable[[str], Iterable[str]],
    ) -> None:
        self._find_lock, self._pod_namespaces = find_lock, pod_namespaces
        # By IP version and the number of host bits, and then by the other bits.
        self._subnets: dict[tuple[int, int], dict[int, str]] = {}
        # With the node whose pods may have it: a cloud lists the addresses of a node's spare NICs.
        self._of_nodes: dict[Address, str] = {}
        for subnet in service_subnets:
            self._add_subnet(subnet, "Services")
        for node in nodes:
            for subnet in node.spec.pod_cidrs:
                self._add_subnet(subnet, "the pods' eth0")
            self._add_node(node)

    def objection(self, address: Address, interface: Interface, namespace: str) -> str:
        """Why a pod of this namespace may not publish the address. Empty if it may."""
        if _is_special(address):
            return "no Service may have a loopback, link-local or multicast address"
        if subnet := self.cluster_subnet_of(address):
            return subnet
        if self._of_nodes.get(address, interface.node) != interface.node:
            return "it is a node's address"
        if any(other != namespace for other in self._pod_namespaces(str(address))):
            return "a pod of another namespace has it on eth0"
        lock = self._find_lock(lock_name(interface.space, address))
        if lock and lock.spec.parent_ref.namespace not in ("", namespace):
            # Two classes that name no network share their locks, but may be on separate wires.
            lock_class = lock.metadata.annotations.get(CLASS, interface.device_class)
            if interface.space or lock_class == interface.device_class:
                return "its pool has given it to another namespace"
        return ""

    def cluster_subnet_of(self, address: Address) -> str:
        """In words. Empty for an address that is in no subnet of the cluster's own network."""
        for (version, host_bits), subnets in self._subnets.items():
            if version == address.version and (words := subnets.get(int(address) >> host_bits)):
                return words
        return ""

    def _add_subnet(self, cidr: str, use: str) -> None:
        with contextlib.suppress(ValueError):
            subnet = ip_network(cidr, strict=False)
            host_bits = subnet.max_prefixlen - subnet.prefixlen
            of_size = self._subnets.setdefault((subnet.version, host_bits), {})
            of_size[int(subnet.network_address) >> host_bits] = f"{subnet} is kept for {use}"

    def _add_node(self, node: Node) -> None:
        versions_seen = set()
        for text in node.addresses("InternalIP") + node.addresses("ExternalIP"):
            with contextlib.suppress(ValueError):
                address = ip_address(text)
                is_spare = address.version in versions_seen
                versions_seen.add(address.version)
                self._of_nodes.setdefault(address, node.metadata.name if is_spare else _NO_NODE)


def _is_special(address: Address) -> bool:
    """The API server refuses most of these, and with them the whole slice."""
    is_mapped = isinstance(address, IPv6Address) and address.ipv4_mapped is not None
    is_local = address.is_loopback or address.is_link_local
    return is_mapped or is_local or address.is_multicast or address.is_unspecified
