"""The RDMA side of a device: what is recorded, what the pod gets, and the way back."""

import contextlib
import errno
import time
from pathlib import Path

from nicbus.bus.claim_messages import DeviceNode
from nicbus.bus.messages import Device, Unhealthy
from nicbus_netagent.device.outcome import Restored
from nicbus_netagent.device.steps import step
from nicbus_netagent.journal.records import DeviceRecord, RdmaSnapshot
from nicbus_netagent.kernel import links, netns, rdma
from nicbus_netagent.kernel.netns import Namespace

_RETURN_WAIT_S = 1.0


def record(host: Namespace, device: Device) -> RdmaSnapshot | None:
    if not (name := device.rdma_device):
        return None
    return RdmaSnapshot(
        name=name,
        exclusive=rdma.is_exclusive(),
        # A VLAN has its parent's device, which stays as it is when the VLAN moves.
        soft_kind=rdma.soft_kind(host, name, device.if_index) if device.if_index else "",
    )


def before_link_leaves(host: Namespace, record: DeviceRecord) -> None:
    """Delete a software device. The kernel would at the move, but too late to reuse its name."""
    saved = record.snapshot.rdma
    if saved and saved.soft_kind:
        with step(f"remove RDMA device {saved.name} from its link", rdma=True):
            if rdma.soft_kind(host, saved.name, record.link.index):
                rdma.delete_soft(host, saved.name)


def after_link_arrives(pod: Namespace, record: DeviceRecord) -> None:
    """Make the software device again, on the link that is now up in the pod."""
    if (saved := record.snapshot.rdma) and saved.soft_kind and record.interface:
        with step(f"give the pod RDMA device {saved.name}", rdma=True):
            rdma.add_soft(pod, saved.name, saved.soft_kind, record.interface.name)


def attach(
    host: Namespace, pod: Namespace, record: DeviceRecord, sysfs: Path
) -> tuple[DeviceNode, ...]:
    """Give the pod the device, once its link, if it has one, is up there."""
    if (saved := record.snapshot.rdma) is None:
        return ()
    with step(f"give the pod RDMA device {saved.name}", rdma=True):
        if saved.exclusive and not rdma.exists(pod, saved.name):
            rdma.move(saved.name, host, pod)
        return rdma.char_devices(sysfs, saved.name)  # A move gives it the lowest free numbers.


def take_from_pod(host: Namespace, pod: Namespace | None, record: DeviceRecord) -> None:
    """Move the device to the host, or delete a software one, before the link leaves the pod."""
    if (saved := record.snapshot.rdma) is None or pod is None:
        return
    with step(f"take RDMA device {saved.name} from the pod", rdma=True):
        if not saved.soft_kind:
            if saved.exclusive and rdma.exists(pod, saved.name):
                rdma.move(saved.name, pod, host)
        elif record.interface and rdma.soft_kind(pod, saved.name, record.interface.index):
            rdma.delete_soft(pod, saved.name)
        elif saved.exclusive and rdma.without_link(host, [saved.name]):
            rdma.delete_soft(host, saved.name)  # It was made for the pod, and never got there.


def after_link_returns(host: Namespace, index: int, record: DeviceRecord) -> None:
    """Make the software device again, on the host's link of this index."""
    saved = record.snapshot.rdma
    if not saved or not saved.soft_kind or not (link := links.get(host.route, index)):
        return
    if rdma.soft_kind(host, saved.name, link.index):
        return
    if rdma.exists(host, saved.name):
        raise OSError(errno.EEXIST, f"another RDMA device has its name, {saved.name}: remove that")
    rdma.add_soft(host, saved.name, saved.soft_kind, link.name)


def confirm_on_host(
    host: Namespace, record: DeviceRecord, restored: Restored | None = None
) -> Restored:
    """Return `restored` once the host has the RDMA device, and else that it is lost.

    A device that the workload moved into another namespace is fetched from there.
    """
    restored, saved = restored or Restored(), record.snapshot.rdma
    if saved is None:
        return restored
    # An RDMA device's name is unique among all namespaces.
    for path in netns.paths() if saved.exclusive and not rdma.exists(host, saved.name) else ():
        with contextlib.suppress(OSError), Namespace(path) as other:
            if rdma.exists(other, saved.name):
                rdma.move(saved.name, other, host)
                break
    deadline = time.monotonic() + _RETURN_WAIT_S  # A namespace that ends hands it back, but late.
    while not rdma.exists(host, saved.name):
        if time.monotonic() > deadline:
            return Restored.lost(
                f"RDMA device {saved.name} was removed, or is in a network namespace that nicbus "
                "can't open"
            )
        time.sleep(0.02)
    return restored


def health(pod: Namespace, record: DeviceRecord, if_index: int = 0) -> Unhealthy | None:
    """The fault of this link's RDMA port. With no link, a fault is that no port is active."""
    saved = record.snapshot.rdma
    why = saved and record.interface and rdma.port_fault(pod, saved.name, if_index)
    return Unhealthy("RDMAPortDown", why) if why else None


def not_ready(pod: Namespace, record: DeviceRecord, if_index: int) -> str:
    """Why the pod can't use the port or the GIDs yet; empty where it can."""
    if fault := health(pod, record, if_index):
        return fault.message
    saved, interface = record.snapshot.rdma, record.interface
    if (
        saved
        and interface
        and interface.index
        and not rdma.has_gids(pod, saved.name, interface.ips)
    ):
        return f"RDMA device {saved.name} has no GID for {interface.name}"
    return ""
