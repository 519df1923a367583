"""IPoIB links. Moving an RDMA device destroys them, and makes new ones with default settings."""

import errno
import time

from nicbus_netagent.device import locate
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import links, netlink, rdma
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netlink import Netlink
from nicbus_netagent.kernel.netns import Namespace

_MODE, _UMCAST = 2, 3  # linux/if_link.h


def is_remade(record: DeviceRecord) -> bool:
    saved = record.snapshot.rdma
    return bool(saved and saved.exclusive) and record.link.type == links.ARPHRD_INFINIBAND


def remake(host: Namespace, pod: Namespace, record: DeviceRecord) -> tuple[Namespace, Link]:
    """Move the RDMA device to the pod, and return its new link and where the kernel has put it."""
    assert record.snapshot.rdma is not None
    rdma.move(record.snapshot.rdma.name, host, pod)
    deadline = time.monotonic() + locate.REGISTERED_S
    while time.monotonic() < deadline:
        for namespace in (host, pod):  # Linux 6.12 makes it on the host.
            if link := locate.on_host(namespace, record):
                set_mode(namespace.route, link, record.link)
                links.change(namespace.route, link.index, mtu=record.link.mtu)
                return namespace, link
        time.sleep(0.02)
    raise OSError(errno.ENODEV, "the kernel made no new IPoIB link for it")


def set_mode(rtnl: Netlink, link: Link, saved: Link) -> None:
    """Datagram or connected, and whether programs may join multicast groups."""
    present, wanted = netlink.attributes(link.kind_data), netlink.attributes(saved.kind_data)
    changed = [n for n in (_MODE, _UMCAST) if n in wanted and present.get(n) != wanted[n]]
    if changed:
        data = b"".join(netlink.attribute(number, wanted[number]) for number in changed)
        links.set_kind_data(rtnl, link.index, link.kind, data)
