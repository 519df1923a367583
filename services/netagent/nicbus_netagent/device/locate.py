"""Finding a device's link, which may have another name, index, MAC or namespace by now."""

import contextlib
import errno
import re
import time
from collections.abc import Iterator
from pathlib import Path

from nicbus_netagent.device import pci_function
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import links, netns, version
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netlink import KernelError
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.kernel.sysfs import link_names

NEVER_SEEN = "it was neither in the pod nor on the node when nicbus took the claim over"

_HANDED_BACK_S = 1.0
# A driver that starts afresh registers its link from a work queue, and iavf takes seconds.
REGISTERED_S = 15.0
# What the kernel calls a link from a namespace that has ended, if its name there is taken.
_HANDED_BACK_NAME = re.compile(r"dev\d+")
_BORROWED_MAC_KINDS = ("vlan", "ipvlan")


def is_like(link: Link, saved: Link) -> bool:
    """Compare what no move and no workload can change. The bus address counts before the
    permanent MAC, as a VF can get a new one."""
    if (link.kind, link.type) != (saved.kind, saved.type):
        return False
    # An old kernel names no hardware for a link that is read from another namespace.
    if (link.bus_address and saved.bus_address) or version.NAMES_HARDWARE:
        if link.bus_address != saved.bus_address:
            return False
        if saved.bus_address:
            return True
    return link.lasting_mac == saved.lasting_mac


def in_pod(pod: Namespace, record: DeviceRecord) -> Link | None:
    """The pod's link that has the journalled index, whatever that link is."""
    index = record.interface and record.interface.index
    return links.get(pod.route, index) if index else None


def on_host(host: Namespace, record: DeviceRecord) -> Link | None:
    """The device's link, if the host has it, under whatever name."""
    saved = record.link
    for index in (saved.index, saved.index + links.SPARE_INDEX_OFFSET):
        link = links.get(host.route, index)
        if link and is_like(link, saved) and _owns_index(link, record):
            return link
    if not (saved.bus_address or saved.permanent_mac):
        return None if version.MOVES_TO_INDEX else _by_name_and_mac(host, saved)
    # One function can have a link for each of its ports.
    alike = [link for link in links.dump(host.route) if is_like(link, saved)]
    if len(alike) > 1 or record.device.vf_index is None:
        alike = [link for link in alike if link.lasting_mac == saved.lasting_mac]
    return alike[0] if len(alike) == 1 else None


def _owns_index(link: Link, record: DeviceRecord) -> bool:
    """Whether a link of the right kind, under the device's index, is the device's.

    While a link is in a pod its index may go to another, such as a CNI plugin's veth. So a link
    must also have its name or its MAC, unless it is a child's parent, which never leaves.
    """
    saved = record.link
    if link.index == saved.index and record.mode == "child":
        return True
    return links.answers_to(link, saved.name) or link.mac in (saved.mac, record.mac)


def was_renamed_on_host(link: Link, record: DeviceRecord) -> bool:
    """Whether the link has a new name though it never left the node: an operator's choice."""
    saved, interface = record.link, record.interface
    if link.index != saved.index or link.name == saved.name:
        return False
    # No attach was begun; or it would have destroyed the link, as binding to vfio-pci does.
    if interface is None or record.mode == "vfio":
        return True
    if interface.mac:  # It was read back in the pod.
        return False
    # The attach was cut short, perhaps before the move. No workload has had the link, so if it did
    # leave, it has returned under a name that nicbus or the kernel gave it.
    is_from_pod = link.name == interface.name or _HANDED_BACK_NAME.fullmatch(link.name)
    return not (is_from_pod or links.is_spare_name(link.name, saved.name))


def _by_name_and_mac(host: Namespace, saved: Link) -> Link | None:
    """A virtual link that has returned under an index of the kernel's choice."""
    for link in links.dump(host.route):
        if links.answers_to(link, saved.name) and link.mac == saved.mac and is_like(link, saved):
            return link
    return None


def _of_function(host: Namespace, record: DeviceRecord, sysfs: Path) -> Link | None:
    """Find a virtio link through sysfs: it gets another bus address each time it is bound."""
    for name in link_names(sysfs, record.device.pci_address):
        link = links.get(host.route, name)
        if link and link.lasting_mac and link.lasting_mac == record.link.lasting_mac:
            return link if link.bus_address.startswith("virtio") else None
    return None


def wait_on_host(
    host: Namespace, record: DeviceRecord, sysfs: Path, timeout_s: float = _HANDED_BACK_S
) -> Link | None:
    """As `on_host`, but wait for hardware, which turns up by itself once its namespace has gone or
    its driver is bound again. Raises OSError where the function is there and its link is not."""
    deadline = time.monotonic() + timeout_s
    while (link := on_host(host, record)) is None and pci_function.exists(record, sysfs):
        if (link := _of_function(host, record, sysfs)) or _is_replaced(host, record.link):
            break
        if time.monotonic() > deadline:
            raise OSError(
                errno.ENODEV,
                f"function {record.device.pci_address} has no link here: bind it to its driver, "
                "or end the process that keeps its link in another namespace",
            )
        time.sleep(0.02)
    return link


def _is_replaced(host: Namespace, saved: Link) -> bool:
    """Whether another card is in the slot: its link has the saved name and bus address."""
    link = links.get(host.route, saved.name)
    return bool(link and saved.bus_address and link.bus_address == saved.bus_address)


def links_beyond(host: Namespace, pod: Namespace) -> Iterator[tuple[int, Link]]:
    """The links of each namespace but the host's that the pod has a number for, with that number.

    The kernel gives it one for each namespace that a link has left it for.
    """
    for netns_id in set(netns.ids_in(pod.route)) - {host.id_in(pod.route)}:
        with contextlib.suppress(KernelError):  # That namespace has just ended.
            yield from ((netns_id, link) for link in links.dump(pod.route, netns_id=netns_id))


def beyond(host: Namespace, pod: Namespace, record: DeviceRecord) -> tuple[int, Link] | None:
    """The host's link that the workload moved out of the pod, and the pod's number for where."""
    saved = record.link
    alike = [pair for pair in links_beyond(host, pod) if is_like(pair[1], saved)]
    if len(alike) > 1 or not saved.bus_address:
        alike = [pair for pair in alike if _has_marks(host, pair[1], record)]
    return alike[0] if len(alike) == 1 else None


def _has_marks(host: Namespace, link: Link, record: DeviceRecord) -> bool:
    """Whether this link, of several alike, is the device's. A move keeps a link's MAC, and keeps
    its index where that is free."""
    saved = record.link
    if saved.permanent_mac:
        return link.lasting_mac == saved.lasting_mac
    if not record.interface or link.parent != saved.parent:
        return False
    if link.mac == record.mac and link.kind not in _BORROWED_MAC_KINDS:
        return True
    if link.index != record.interface.index:
        return False
    if not saved.parent_is_elsewhere:
        return True
    # The pod also knows the namespace of a veth's other end, whose links count their own indexes.
    with contextlib.suppress(KernelError):
        far = links.get(host.route, link.index, netns_id=saved.parent_netns_id)
        return not far or far.mac != link.mac
    return False
