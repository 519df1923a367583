"""What the models of netagent's kernel calls share: finding the namespace or link of a record."""

import errno
import functools

from nicbus_netagent.device.steps import StepFailed
from nicbus_netagent.kernel.addresses import Address

to_message = functools.cache(lambda cidr: Address.from_cidr(cidr).payload)
to_cidr = functools.cache(lambda message: str(Address(message)))


def planned_addresses(device):
    interface = device.allocation.config.interface
    if interface.addressing == "Unnumbered":
        return ()
    if interface.dhcp:
        return (device.lease.address,) if device.lease and not device.lease_lost else ()
    return interface.addresses or tuple(map(to_cidr, device.snapshot.addresses))


def find_in_pod(netns, device):
    link = netns and device.interface and netns.links.get(device.interface.index)
    if link and link.is_child == (device.mode == "child"):
        return link if link.is_child or link.nic.mac == device.link.permanent_mac else None
    return None


class Access:
    """Each `step` is a point at which netagent can be killed or frozen."""

    def __init__(self, node, process):
        self.world, self.node, self.process, self.step = node.world, node, process, process.step
        self.kernel, self.host, self.network = node.kernel, node.kernel.host, node.world.network
        self.clock, self.promises = node.clock, node.promises

    def open_netns(self, pod):
        """By its pin, or else by the runtime's path."""
        pinned, mounted = self.kernel.pins, self.kernel.by_path
        for netns in (pinned.get(pod.sandbox.id), mounted.get(pod.sandbox.netns)):
            if netns and netns.inode == pod.inode:
                return netns
        return None

    def require_netns(self, pod):
        if (netns := self.open_netns(pod)) is None:
            raise StepFailed("can't open the pod's network namespace: No such file or directory")
        return netns

    def find_on_host(self, device):
        mac = device.link.mac
        return next((link for link in self.host.links.values() if link.nic.mac == mac), None)

    def require_on_host(self, device):
        self.step()
        if (link := self.find_on_host(device)) is None:
            raise OSError(errno.ENODEV, f"{device.link.name} has gone")
        return link
