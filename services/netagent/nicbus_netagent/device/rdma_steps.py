"""The RDMA side of a device: what is recorded, what the pod gets, and the way back."""

import errno
from pathlib import Path

from nicbus.messages import Device, DeviceNode
from nicbus_netagent.device.steps import step
from nicbus_netagent.kernel import links, rdma
from nicbus_netagent.kernel.netns import Namespace
from nicbus_netagent.records import DeviceRecord, RdmaSnapshot


def record(host: Namespace, device: Device) -> RdmaSnapshot | None:
    if not (name := device.rdma_device):
        return None
    return RdmaSnapshot(
        name=name,
        exclusive=rdma.is_exclusive(),
        # A VLAN has its parent's device, which stays as it is when the VLAN moves.
        soft_kind=rdma.soft_kind(host, name, device.if_index) if device.if_index else "",
        was_active=not rdma.port_fault(host, name, device.if_index),
    )


def before_link_leaves(host: Namespace, record: DeviceRecord) -> None:
    """The kernel deletes a software device when its link moves, but too late to reuse the name."""
    saved = record.snapshot.rdma
    if saved and saved.soft_kind:
        with step(f"remove RDMA device {saved.name} from its link", rdma=True):
            if rdma.soft_kind(host, saved.name, record.link.index):
                rdma.delete_soft(host, saved.name)


def attach(
    host: Namespace, pod: Namespace, record: DeviceRecord, sysfs: Path
) -> tuple[DeviceNode, ...]:
    """Called once the link, if there is one, is up in the pod."""
    if (saved := record.snapshot.rdma) is None:
        return ()
    assert record.interface is not None
    with step(f"give the pod RDMA device {saved.name}", rdma=True):
        if saved.soft_kind and record.mode == "move":
            rdma.add_soft(pod, saved.name, saved.soft_kind, record.interface.name)
        nodes = rdma.char_devices(sysfs, saved.name)
        if saved.exclusive and not rdma.exists(pod, saved.name):
            rdma.move(saved.name, host, pod)
        return nodes


def take_from_pod(host: Namespace, pod: Namespace, record: DeviceRecord) -> None:
    """Called before the link leaves the pod."""
    if (saved := record.snapshot.rdma) is None or record.mode == "child":
        return
    with step(f"take RDMA device {saved.name} from the pod", rdma=True):
        if not saved.soft_kind:
            if saved.exclusive and rdma.exists(pod, saved.name):
                rdma.move(saved.name, pod, host)
        elif record.interface and rdma.soft_kind(pod, saved.name, record.interface.index):
            rdma.delete_soft(pod, saved.name)
        elif saved.exclusive and rdma.without_link(host, [saved.name]):
            rdma.delete_soft(host, saved.name)  # It was made for the pod, and never got there.


def after_link_returns(host: Namespace, record: DeviceRecord) -> None:
    saved = record.snapshot.rdma
    if not saved or not saved.soft_kind or not (link := links.get(host.route, record.link.name)):
        return
    if rdma.soft_kind(host, saved.name, link.index):
        return
    if rdma.exists(host, saved.name):
        raise OSError(errno.EEXIST, f"another RDMA device has its name, {saved.name}: remove that")
    rdma.add_soft(host, saved.name, saved.soft_kind, link.name)


def port_fault(pod: Namespace, record: DeviceRecord, *, with_gids: bool = False) -> str:
    """Why the pod can't use the device's port; empty where it can."""
    if (saved := record.snapshot.rdma) is None or record.interface is None:
        return ""
    if fault := rdma.port_fault(pod, saved.name, record.interface.index * (record.mode == "move")):
        return fault
    if (
        with_gids
        and record.interface.index
        and not rdma.has_gids(pod, saved.name, record.interface.ips)
    ):
        return f"RDMA device {saved.name} has no GID for {record.interface.name}"
    return ""
