"""A namespace's tracked connections. All calls block, and take a socket of netfilter's family."""

import errno
import socket
import struct
from collections.abc import Collection

from pyroute2.netlink import NLM_F_CREATE

from nicbus_netagent.kernel import netlink
from nicbus_netagent.kernel.netlink import KernelError, Netlink, attributes
from nicbus_netagent.kernel.nft_expressions import Nested, fields, number
from nicbus_netagent.kernel.sockets import Endpoint

# linux/netfilter/nfnetlink_conntrack.h
_HEADER = struct.Struct("!B3x")
_NEW, _GET, _DELETE = 0x100, 0x101, 0x102
_ORIGINAL, _REPLY, _ZONE, _MARK_MASK = 1, 2, 18, 21
_ADDRESSES, _IPV4_SOURCE, _IPV6_SOURCE = 1, 1, 3
_ESTABLISHED = b"\x03"
_ANY_WINDOW = b"\x0a\x0a"  # Flags and their mask: SACK is permitted, and any sequence number is.
_IDLE_S = 5 * 24 * 3600  # As the kernel keeps an established connection.


def forget_answered_by(netfilter: Netlink, addresses: Collection[bytes]) -> None:
    """Delete the connections that were opened to these addresses."""
    for entry in netfilter.dump(_GET, _HEADER.pack(socket.AF_UNSPEC)):
        attrs = attributes(entry, _HEADER.size)
        replier = attributes(attributes(attrs[_REPLY])[_ADDRESSES])
        if (replier.get(_IPV4_SOURCE) or replier.get(_IPV6_SOURCE)) not in addresses:
            continue
        request = _HEADER.pack(entry[0]) + fields(Nested(attrs[_ORIGINAL]))
        if _ZONE in attrs:
            request += netlink.attribute(_ZONE, attrs[_ZONE])
        try:
            netfilter.request(_DELETE, request)
        except KernelError as error:
            if error.errno != errno.ENOENT:  # It has just ended.
                raise


def add_established(netfilter: Netlink, client: Endpoint, server: Endpoint, mark: int) -> None:
    """Track a TCP connection that is open already. If the kernel does, it gains `mark`'s bits."""
    family = socket.AF_INET6 if ":" in client.address else socket.AF_INET

    def direction(source: Endpoint, destination: Endpoint) -> Nested:
        ends = [socket.inet_pton(family, end.address) for end in (source, destination)]
        addresses = fields(*ends) if family == socket.AF_INET else fields(None, None, *ends)
        ports = number(source.port, 2), number(destination.port, 2)
        return fields(addresses, fields(bytes([socket.IPPROTO_TCP]), *ports))

    tcp = fields(fields(_ESTABLISHED, None, None, _ANY_WINDOW, _ANY_WINDOW))
    tuples = direction(client, server), direction(server, client)
    request = _HEADER.pack(family) + fields(*tuples, None, tcp, None, None, _IDLE_S, mark)
    netfilter.request(_NEW, request + netlink.attribute(_MARK_MASK, number(mark)), NLM_F_CREATE)
