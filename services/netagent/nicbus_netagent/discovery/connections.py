"""The links that the node's mounts and connections use, and the dummy links that it serves on.

Only a connection that the node began counts. Anybody, a tenant too, can connect to the node.
"""

import logging
import socket
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nicbus_netagent.discovery import routing
from nicbus_netagent.discovery.table import Table
from nicbus_netagent.kernel import rdma, sockets
from nicbus_netagent.kernel.netlink import KernelError
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.kernel.sockets import Endpoint, Socket

log = logging.getLogger(__name__)

_PROTOCOLS = {"TCP": socket.IPPROTO_TCP, "UDP": socket.IPPROTO_UDP}
_STORAGE_PORTS = {
    445: "SMB",
    988: "Lustre",
    2049: "NFS",
    3260: "iSCSI",
    3300: "Ceph",
    4420: "NVMe-oF",
    6789: "Ceph",
    20049: "NFS",
}
_NTP_PORT = 123  # ntpd binds to every address that it finds.


class Use(NamedTuple):
    """Something of the node's that would break if this link left."""

    if_index: int
    why: str
    local_port: int = 0  # It tells one connection from the next to the same peer.


class Connections:
    def __init__(self, ns: Namespace, table: Table) -> None:
        self._ns, self._table = ns, table
        self._unreadable: set[str] = set()

    def read(self, *, has_rdma: bool) -> list[Use]:
        """Mounts and storage come first, as the best reasons to show. Raises KernelError."""
        by_protocol = {name: self._sockets(name) for name in _PROTOCOLS}
        if has_rdma:  # Asking a kernel that has no RDMA device would make it load the modules.
            by_protocol["RDMA"] = rdma.kernel_connections(self._ns)
        connections = [
            (protocol, local, remote, bound_to)
            for protocol, listed in by_protocol.items()
            for local, remote, bound_to in _begun_here(listed)
            if remote
        ]
        connections.sort(key=lambda connection: connection[2].port not in _STORAGE_PORTS)
        uses, known = list(self._mounts()), dict[tuple[str, str, int], set[int]]()
        for protocol, local, remote, bound_to in connections:
            if (ends := (local.address, remote.address, bound_to)) not in known:
                known[ends] = self._links_between(*ends)
            # RDMA needs its device even to reach the node's own address.
            needed = self._table.owners[local.address] if protocol == "RDMA" else known[ends]
            service = f" ({name})" if (name := _STORAGE_PORTS.get(remote.port)) else ""
            why = f"it carries the node's {protocol} connection to {remote}{service}"
            uses += (Use(index, why, local.port) for index in needed)
        return [*uses, *self._services([*by_protocol["TCP"], *by_protocol["UDP"]])]

    def _sockets(self, protocol: str) -> list[Socket]:
        try:
            with self._ns.netlink(sockets.NETLINK_SOCK_DIAG) as diag:
                return sockets.read(diag, _PROTOCOLS[protocol])
        except KernelError as error:
            if protocol not in self._unreadable:
                message = "links are offered whatever %s connections they carry: %s. Load %s_diag"
                log.warning(message, protocol, error, protocol.lower())
            self._unreadable.add(protocol)
            return []

    def _mounts(self) -> Iterator[Use]:
        for server in sockets.nfs_servers(self._ns):
            source = routing.source_towards(self._ns.route, server.address)
            for index in self._links_between(source, server.address, 0):
                yield Use(index, f"it carries the node's NFS mount from {server.address}")

    def _links_between(self, source: str, peer: str, bound_to: int) -> set[int]:
        """The link that has the source address, and those that the traffic leaves by."""
        table = self._table
        if not (owners := table.owners[source]) or not peer or table.owners[peer]:
            return set()  # A proxy's, under a pod's address, or one that stays inside the node.
        ways = {bound_to} if bound_to else routing.path_to(self._ns.route, peer, source).links
        # The node connects to a pod whenever the pod's probes say so.
        if any((facts := table.links.get(index)) and facts.serves_pod for index in ways):
            return set()
        return {*owners, *ways}

    def _services(self, listed: Sequence[Socket]) -> Iterator[Use]:
        """A dummy link carries nothing, so an address that the node serves on is its purpose."""
        dummies = {
            ip: index
            for index, facts in self._table.links.items()
            if facts.link.kind == "dummy"
            for ip in facts.ips
            if not ip.startswith("fe80:")
        }
        listening = (local for local, remote, _ in listed if not remote and local.port != _NTP_PORT)
        for service in [*listening, *sockets.ipvs_services(self._ns)] if dummies else ():
            if service.address in dummies:
                yield Use(dummies[service.address], f"the node serves on its address {service}")


def _begun_here(listed: Sequence[Socket]) -> list[Socket]:
    """A connection that was accepted has the port of the socket that listens."""
    listening = {local for local, remote, _ in listed if not remote}
    return [
        connection
        for connection in listed
        if connection.local not in listening
        and Endpoint("", connection.local.port) not in listening
    ]
