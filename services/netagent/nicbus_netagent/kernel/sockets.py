"""A namespace's sockets, the kernel's own included, and the other tables that name its peers."""

import contextlib
import socket
import struct
from pathlib import Path
from typing import NamedTuple

from nicbus_netagent.kernel.netlink import Netlink, integer
from nicbus_netagent.kernel.netns import Namespace

# linux/sock_diag.h and linux/inet_diag.h
NETLINK_SOCK_DIAG, _BY_FAMILY = 4, 20
_REQUEST = struct.Struct("=BBxxI48x")  # Family, protocol, a bit for each state.
_ANSWER = struct.Struct("!xBxxHH16s16s4s")  # State, two ports, two addresses, the bound link.
_ESTABLISHED, _SYN_SENT, _UNCONNECTED, _LISTEN = 1, 2, 7, 10
_WAITING_STATE: dict[int, int] = {socket.IPPROTO_TCP: _LISTEN, socket.IPPROTO_UDP: _UNCONNECTED}
_ADDRESS_BYTES = {socket.AF_INET: 4, socket.AF_INET6: 16}
_IPV4_MAPPED = bytes(10) + b"\xff\xff"


class Endpoint(NamedTuple):
    address: str = ""  # Empty for any.
    port: int = 0

    @classmethod
    def of(cls, packed: bytes, port: int) -> "Endpoint":
        if len(packed) == 16:
            packed = packed.removeprefix(_IPV4_MAPPED)
        family = socket.AF_INET if len(packed) == 4 else socket.AF_INET6
        return cls(socket.inet_ntop(family, packed) if any(packed) else "", port)

    def __str__(self) -> str:
        return f"{self.address} port {self.port}"


class Socket(NamedTuple):
    local: Endpoint
    remote: Endpoint | None  # None for a socket that listens.
    bound_to: int = 0  # A link's index.


def read(diag: Netlink, protocol: int) -> list[Socket]:
    """The sockets that listen, are connected or are connecting. Raises KernelError."""
    waiting, sockets = _WAITING_STATE[protocol], []
    states = sum(1 << state for state in (_ESTABLISHED, _SYN_SENT, waiting))
    for family, size in _ADDRESS_BYTES.items():
        for answer in diag.dump(_BY_FAMILY, _REQUEST.pack(family, protocol, states)):
            state, port, far_port, address, far_address, bound = _ANSWER.unpack_from(answer)
            remote = None if state == waiting else Endpoint.of(far_address[:size], far_port)
            local = Endpoint.of(address[:size], port)
            sockets.append(Socket(local, remote, integer(bound)))
    return sockets


def nfs_servers(ns: Namespace) -> list[Endpoint]:
    """The servers of the namespace's NFS mounts. An idle mount has no socket, but is listed."""
    rows = _rows(ns, "nfsfs/servers")
    return [_from_hex(row[1], row[2]) for row in rows if row[0].startswith("v")]


def ipvs_services(ns: Namespace) -> list[Endpoint]:
    rows = _rows(ns, "ip_vs")
    return [_from_hex(*row[1].rsplit(":", 1)) for row in rows if row[0] in ("TCP", "UDP", "SCTP")]


def _from_hex(address: str, port: str) -> Endpoint:
    return Endpoint.of(bytes.fromhex(address.strip("[]").replace(":", "")), int(port, 16))


def _rows(ns: Namespace, table: str) -> list[list[str]]:
    """A table exists only once its module is loaded."""
    with contextlib.suppress(FileNotFoundError), ns.entered():
        text = Path("/proc/thread-self/net", table).read_text(errors="replace")
        return [row for line in text.splitlines() if (row := line.split())]
    return []
