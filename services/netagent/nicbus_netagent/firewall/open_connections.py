"""Telling conntrack who opened the TCP connections that are older than an interface's policy.

It would take whoever sends next for the client.
"""

import logging
import socket
from collections.abc import Iterable

from nicbus_netagent.firewall.interfaces import Interface
from nicbus_netagent.firewall.policy import CAME_IN
from nicbus_netagent.kernel import conntrack, sockets
from nicbus_netagent.kernel.netlink import Netlink
from nicbus_netagent.kernel.netns import Namespace

log = logging.getLogger(__name__)


def track(pod: Namespace, netfilter: Netlink, interfaces: Iterable[Interface]) -> None:
    """Blocks."""
    own = {
        address
        for interface in interfaces
        if any(port.link.up for port in interface.ports)
        for address in interface.addresses
    }
    if not own:
        return
    try:
        with pod.netlink(sockets.NETLINK_SOCK_DIAG) as diag:
            tcp = sockets.read(diag, socket.IPPROTO_TCP)
        listening = {local for local, remote, _ in tcp if remote is None}
        for local, remote, _ in tcp:
            if not remote or local.address not in own or remote.address in own:
                continue
            if local in listening or local._replace(address="") in listening:
                conntrack.add_established(netfilter, remote, local, CAME_IN)
            else:
                conntrack.add_established(netfilter, local, remote, 0)
    except OSError as error:
        log.warning("connections that are open may stall until their client sends: %s", error)
