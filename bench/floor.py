"""An attach without a driver: as bare netlink calls, which is the floor, and by CNI's plugins."""

import json
import subprocess
import time
from collections.abc import Sequence

from nicbus_lab import cache
from nicbus_lab.api import Object
from nicbus_lab.node import Node
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.addresses import Address
from nicbus_netagent.kernel.netns import Namespace

_FIRST_INDEX = 10_000


def attach_s(node: Node, names: Sequence[str]) -> float:
    """Move each link into a new namespace, address it and set it up."""
    netns = node.add_netns("floor")
    addresses = [Address.from_cidr(f"198.51.100.{n + 1}/32") for n in range(len(names))]
    with node.entered(), Namespace() as host, Namespace(node.path(netns.path)) as pod:
        present = [link for name in names if (link := links.get(host.route, name))]
        inside = pod.route
        started = time.perf_counter()
        for number, link in enumerate(present):
            index = _FIRST_INDEX + number
            links.move(host.route, link.index, pod.fd, name=f"net{number}", new_index=index)
            addresses[number].give(inside, index)
            links.set_up(inside, index, True)
        took_s = time.perf_counter() - started
        for number, link in enumerate(present):
            links.move(inside, _FIRST_INDEX + number, host.fd, name=link.name, new_index=link.index)
            links.set_up(host.route, link.index, True)
    netns.delete()
    return took_s


def cni_macvlan(parent: str, subnet: str, gateway: str) -> Object:
    """The config of the macvlan plugin with host-local."""
    ranges = [[{"subnet": subnet, "gateway": gateway}]]
    ipam = {"type": "host-local", "ranges": ranges, "dataDir": "/var/lib/cni/networks"}
    return {
        "cniVersion": "1.0.0",
        "name": "pool",
        "type": "macvlan",
        "master": parent,
        "ipam": ipam,
    }


def cni_add_s(node: Node, config: Object) -> float:
    """One ADD of a plugin, without the runtime or the Multus that would call it."""
    netns, plugin = node.add_netns("cni"), (cache.bin_dir() / config["type"]).resolve()
    config = config | {"ipam": config["ipam"] | {"dataDir": str(node.folder / "ipam")}}
    env = {"CNI_CONTAINERID": "bench", "CNI_IFNAME": "net1", "CNI_PATH": str(plugin.parent)}
    env["CNI_NETNS"] = str(node.path(netns.path))

    def call_s(command: str) -> float:
        text, variables = json.dumps(config).encode(), env | {"CNI_COMMAND": command}
        started = time.perf_counter()
        subprocess.run([plugin], input=text, env=variables, check=True, capture_output=True)
        return time.perf_counter() - started

    with node.entered():
        took_s = call_s("ADD")
        call_s("DEL")
    netns.delete()
    return took_s
