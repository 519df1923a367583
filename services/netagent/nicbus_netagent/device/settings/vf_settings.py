"""`vf`: the settings that a PF keeps for one of its VFs.

They are applied on the host while the VF can't send, and that moment differs for a link that moves
and a function that is bound to vfio-pci. So the kinds call `apply` and `restore` themselves. Both
`record` and `restore` run for every VF, whatever its config: a workload can change its MAC.
"""

import contextlib
import errno
import logging
from collections.abc import Iterator
from pathlib import Path

from nicbus.bus.claim_messages import Allocation
from nicbus.bus.messages import Device
from nicbus.config.faults import Fault
from nicbus.config.sections.vf import Vf
from nicbus_netagent.device import pci_function
from nicbus_netagent.device.settings.protocol import Setting
from nicbus_netagent.device.steps import step
from nicbus_netagent.journal.records import DeviceRecord, VfSnapshot
from nicbus_netagent.kernel import links, vf
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netlink import KernelError
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.kernel.sysfs import link_names

log = logging.getLogger(__name__)


class VfSettings(Setting):
    needs_link = False

    def is_used(self, allocation: Allocation) -> bool:
        return allocation.config.vf is not None

    def faults(self, record: DeviceRecord, pf: Link | None) -> Iterator[Fault]:
        wanted = record.allocation.config.vf
        if record.mode == "child":
            yield Fault("vf", wanted, "leave it out, as this is a child interface")
        elif not record.device.pci_address:  # In a virtual machine any function may be a VF.
            yield Fault("vf", wanted, "leave it out, as this is not an SR-IOV VF")
        elif not record.snapshot.vf and wanted != Vf(driver="vfio-pci"):
            yield Fault("vf", wanted, "leave out all but driver: its PF offers no VF settings here")


def find_pf(host: Namespace, device: Device, sysfs: Path) -> Link | None:
    """The link of a VF's PF. It may have been renamed since discovery read its name."""
    if not device.pf_name:
        return None
    names = link_names(sysfs, f"{device.pci_address}/physfn")
    if device.pf_name in names:
        return links.get(host.route, device.pf_name)
    if len(names) > 1:  # Discovery tells the PF's own link from its representors.
        raise OSError(errno.EAGAIN, f"its PF {device.pf_name} has just been renamed")
    return links.get(host.route, names[0]) if names else None


def record(host: Namespace, device: Device, pf: Link | None) -> VfSnapshot | None:
    """None where no PF on this node answers for the device, as in a virtual machine."""
    if pf is None or device.vf_index is None or pf.type != links.ARPHRD_ETHER:
        return None
    try:
        return VfSnapshot(pf.index, device.vf_index, vf.read(host.route, pf.index, device.vf_index))
    except KernelError as error:
        log.info("%s has no settings for VF %d: %s", pf.name, device.vf_index, error)
        return None


def are_needed(record: DeviceRecord) -> bool:
    """A MAC is set through the PF too, which would otherwise drop the frames sent under it."""
    config = record.allocation.config
    return bool(record.snapshot.vf and (config.vf or config.interface.hardware_addr))


def apply(host: Namespace, record: DeviceRecord) -> None:
    config, saved = record.allocation.config, record.snapshot.vf
    if saved and are_needed(record):
        with step("apply the VF's settings"):
            mac = config.interface.hardware_addr
            vf.apply(host.route, saved.pf_index, saved.vf_index, config.vf, mac)


def silence(pod: Namespace, link: Link, record: DeviceRecord) -> None:
    """Set the link down before `restore`, so that the pod is never on the node's VLAN."""
    if link.mac != record.link.mac and not record.allocation.config.interface.hardware_addr:
        # The workload's MAC is undone on the link if that works: a MAC set by the PF is locked.
        with contextlib.suppress(KernelError):
            links.change(pod.route, link.index, mac=record.link.mac)
    links.set_up(pod.route, link.index, False)


def restore(host: Namespace, record: DeviceRecord, sysfs: Path) -> None:
    """Call it before the link's own restore, so that the VF's driver starts with the old MAC."""
    saved = record.snapshot.vf
    # A PF whose driver was reloaded has another index, and VFs that it made afresh.
    if saved and pci_function.exists(record, sysfs) and links.get(host.route, saved.pf_index):
        vf.restore(host.route, saved.pf_index, saved.vf_index, saved.state)
