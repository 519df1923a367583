"""A VF that its driver keeps under a synthetic link, as Azure's under netvsc.

The kernel moves it after that link, and renames it where its name is taken. Its MAC, MTU and
flags follow the synthetic link's.
"""

from nicbus.bus.messages import Device
from nicbus_netagent.device import locate
from nicbus_netagent.device.host import link_names
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace


def read(host: Namespace, device: Device, link: Link) -> tuple[Link, ...]:
    if link.kind or device.pci_address:
        return ()
    return tuple(links.dump(host.route, master=link.index))


def restore(host: Namespace, pod: Namespace | None, saved: Link) -> None:
    """Bring a follower back under its name. The synthetic link works without it, so a follower
    that the cloud has removed is no loss."""
    if pod and (left := _find(pod, saved)):  # Linux 5.10 does not bring it back.
        name = link_names.free_name(host.route, saved.name)
        links.move(pod.route, left.index, host.fd, name=name, new_index=0)
    link = _find(host, saved)
    if link and link.name != saved.name and not links.get(host.route, saved.name):
        links.set_up(host.route, link.index, False)
        links.change(host.route, link.index, name=saved.name)
        links.set_up(host.route, link.index, link.up)


def _find(ns: Namespace, saved: Link) -> Link | None:
    return next((link for link in links.dump(ns.route) if locate.is_like(link, saved)), None)
