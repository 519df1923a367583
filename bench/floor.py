"""The floor: the kernel operations of an attach, as bare netlink calls and nothing else."""

import time
from collections.abc import Sequence

from nicbus_lab.node import Node
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.addresses import Address
from nicbus_netagent.kernel.netns import Namespace

_FIRST_INDEX = 10_000


def attach_s(node: Node, names: Sequence[str], *, child: bool) -> float:
    """Move each link into a new namespace, or make its macvlan there; address it; set it up."""
    netns = node.add_netns("floor")
    addresses = [Address.from_cidr(f"198.51.100.{n + 1}/32") for n in range(len(names))]
    with node.entered(), Namespace() as host, Namespace(node.path(netns.path)) as pod:
        found = [link for name in names if (link := links.get(host.route, name))]
        inside = pod.route
        started = time.perf_counter()
        for number, link in enumerate(found):
            name, index = f"net{number}", _FIRST_INDEX + number
            if child:
                data: dict[str, object] = {"IFLA_MACVLAN_MODE": 4}
                links.create(
                    host.route,
                    name,
                    "macvlan",
                    data,
                    index=index,
                    parent=link.index,
                    netns_fd=pod.fd,
                )
            else:
                links.move(host.route, link.index, pod.fd, name=name, new_index=index)
            addresses[number].give(inside, index)
            links.set_up(inside, index, True)
        took_s = time.perf_counter() - started
        for number, link in enumerate(found):
            if child:
                links.delete(inside, _FIRST_INDEX + number)
            else:
                links.move(
                    inside, _FIRST_INDEX + number, host.fd, name=link.name, new_index=link.index
                )
                links.set_up(host.route, link.index, True)
    netns.delete()
    return took_s
