"""A parent's macvlan children that are not nicbus's, such as a CNI plugin's.

They don't hear a probe that the parent sends, so their addresses are read in their pods.
"""

import contextlib
from collections.abc import Collection
from pathlib import Path

from nicbus_netagent.kernel import addresses, links, neighbours
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.wire.port import Port

_SANDBOXES = Path("/run/netns")


def find_owners(port: Port, ips: Collection[str], own_macs: Collection[str]) -> dict[str, str]:
    """The MAC of each of these bare addresses that such a child has."""
    macs = neighbours.secondary_macs(port.ns.route, port.index).difference(own_macs)
    owners: dict[str, str] = {}
    for path in _SANDBOXES.glob("*") if macs else ():
        with contextlib.suppress(OSError), Namespace(path) as pod:  # Pods come and go.
            for link in links.dump(pod.route):
                if link.parent == port.index and link.mac in macs:
                    link_ips = (
                        str(address.ip) for address in addresses.read(pod.route, link.index)
                    )
                    owners |= {ip: link.mac for ip in link_ips if ip in ips}
    return owners
