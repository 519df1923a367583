"""The SR-IOV side of a device: the settings that its PF keeps for it."""

import contextlib
import errno
import logging
from collections.abc import Iterator
from pathlib import Path

from nicbus.bus.messages import Device
from nicbus_netagent.device.steps import step
from nicbus_netagent.journal.records import DeviceRecord, VfSnapshot
from nicbus_netagent.kernel import links, vf
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netlink import KernelError, Netlink
from nicbus_netagent.kernel.netns import Namespace

log = logging.getLogger(__name__)


def record(host: Namespace, device: Device) -> VfSnapshot | None:
    """None where no PF here answers for it, as in a virtual machine."""
    pf = links.get(host.route, device.pf_name) if device.pf_name else None
    if pf is None or device.vf_index is None or pf.type != links.ARPHRD_ETHER:
        return None
    try:
        return VfSnapshot(pf.index, device.vf_index, vf.read(host.route, pf.index, device.vf_index))
    except KernelError as error:
        log.info("%s has no settings for VF %d: %s", pf.name, device.vf_index, error)
        return None


@contextlib.contextmanager
def retrying_resets(record: DeviceRecord, *places: Namespace | None) -> Iterator[None]:
    """For any PCI function, as in a virtual machine nothing shows which is a VF."""
    with contextlib.ExitStack() as stack:
        if record.device.pci_address and record.mode != "child":
            for place in filter(None, places):
                stack.enter_context(place.route.retrying_resets())
        yield


def has_settings(record: DeviceRecord) -> bool:
    config = record.allocation.config
    return bool(record.snapshot.vf and (config.vf or config.interface.hardware_addr))


def apply_settings(host: Namespace, record: DeviceRecord) -> None:
    config, saved = record.allocation.config, record.snapshot.vf
    if saved and has_settings(record):
        with step("apply the VF's settings"):
            mac = config.interface.hardware_addr
            vf.apply(host.route, saved.pf_index, saved.vf_index, config.vf, mac)


def set_mac(route: Netlink, index: int, mac: str, *, is_vf: bool) -> None:
    """Set the MAC of a link that is down."""
    try:
        links.change(route, index, mac=mac)
    except KernelError as error:
        if not is_vf or error.errno != errno.EADDRNOTAVAIL:
            raise
        # Some VF drivers hear of what their PF allows only when the link is reset.
        links.set_up(route, index, True)
        links.set_up(route, index, False)
        links.change(route, index, mac=mac)


def silence(pod: Namespace, link: Link, record: DeviceRecord) -> None:
    """Set the link down before the PF's settings go back: the pod is never on the node's VLAN."""
    if link.mac != record.link.mac and not record.allocation.config.interface.hardware_addr:
        # Undone the way the workload did it, if that works: a MAC set through the PF is locked.
        with contextlib.suppress(KernelError):
            links.change(pod.route, link.index, mac=record.link.mac)
    links.set_up(pod.route, link.index, False)


def restore(host: Namespace, record: DeviceRecord, sysfs: Path) -> None:
    """Put back the PF's side. It comes first, so that the VF's driver starts with the old MAC."""
    saved = record.snapshot.vf
    # A PF whose driver was reloaded has another index, and VFs that it made afresh.
    if saved and has_function(record, sysfs) and links.get(host.route, saved.pf_index):
        vf.restore(host.route, saved.pf_index, saved.vf_index, saved.state)


def has_function(record: DeviceRecord, sysfs: Path) -> bool:
    address = record.device.pci_address
    return bool(address) and (sysfs / "bus/pci/devices" / address).exists()
