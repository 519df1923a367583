"""Recognising a device that is in a pod already.

DraNet leaves such devices, and so does a journal that was lost. DraNet's state file gives the
link's own name, and its MAC, MTU and addresses as they were published. Without it the link
returns under its device's name, with what it inherited.
"""

import base64
import contextlib
import time
from collections.abc import Sequence

from msgspec.structs import replace

from nicbus.base.attributes import Attribute
from nicbus.bus.claim_messages import Allocation
from nicbus.bus.messages import Device
from nicbus.dranet.records import Moved
from nicbus.settings.model import Settings
from nicbus_netagent.device import examine, fit, kinds, settings
from nicbus_netagent.device.adopt import infer_snapshot
from nicbus_netagent.device.host import link_snapshot
from nicbus_netagent.device.settings import vf_settings
from nicbus_netagent.journal.records import DeviceRecord, Mode, PodInterface, RdmaSnapshot, Snapshot
from nicbus_netagent.kernel import addresses, links, rdma
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.kernel.netns import Namespace


def _host_name(device: str) -> str:
    """The link name that a device's name was made from; empty for a PCI function."""
    if device.startswith("net-"):
        with contextlib.suppress(ValueError):
            encoded = device.removeprefix("net-").upper()
            return base64.b32decode(encoded + "=" * (-len(encoded) % 8)).decode()
    return "" if device.startswith("pci-") else device


def _find_link(
    in_pod: Sequence[Link], allocation: Allocation, on_host: Device | None, moved: Moved | None
) -> Link | None:
    if on_host and on_host.pci_address:
        ports = [link for link in in_pod if link.bus_address == on_host.pci_address]
        if len(ports) == 1:
            return ports[0]
    wanted = (moved.config if moved else allocation.config).interface
    name = (moved and moved.pod_name) or wanted.name or _host_name(allocation.device)
    mac = wanted.hardware_addr or (moved and moved.attributes.get("dra.net/mac"))
    # A workload may have changed the name or the MAC, or stacked a link with that MAC on it.
    with_mac = [
        link for link in in_pod if link.mac == mac and (not link.parent or link.parent_is_elsewhere)
    ]
    if with_mac:
        return next((link for link in with_mac if link.name == name), with_mac[0])
    # By its name alone, eth0 is far more likely the pod's own than a NIC of that name.
    return next((link for link in in_pod if link.name == name != "eth0"), None)


def recognise(
    host: Namespace,
    pod: Namespace,
    allocation: Allocation,
    on_host: Device | None,
    moved: Moved | None,
    flags: Settings,
    claim_uid: str,
) -> DeviceRecord | None:
    """None where the pod does not have the device."""
    in_pod = links.dump(pod.route)
    if on_host and on_host.if_index:
        # A CNI plugin, or another claim, may have given the pod a child of the same parent.
        kind = kinds.of_mode("child", allocation.config.interface.type)
        candidates = [link for link in in_pod if kind.could_be_child(link, claim_uid, allocation)]
        return _child(host, pod, candidates, allocation, on_host, flags, claim_uid)
    link = _find_link(in_pod, allocation, on_host, moved)
    rdma_name = (moved and moved.rdma_device) or (on_host.rdma_device if on_host else "")
    if link is None and not (rdma_name and rdma.exists(pod, rdma_name)):
        return None
    device = _as_published(allocation, link, on_host, moved, rdma_name)
    in_pod_state = link_snapshot.take(pod, link) if link else Snapshot(time.time())
    saved = (
        infer_snapshot.as_on_host(in_pod_state, device, allocation.config, moved)
        if link
        else in_pod_state
    )
    interface = PodInterface(
        nodes=rdma.char_devices(flags.sysfs_root, rdma_name) if rdma_name else ()
    )
    if rdma_name:
        soft_kind = rdma.soft_kind(pod, rdma_name)
        saved = replace(saved, rdma=RdmaSnapshot(rdma_name, rdma.is_exclusive(), soft_kind))
    if link:
        interface = _with_link(pod, link, allocation, interface)
        pf = vf_settings.find_pf(host, device, flags.sysfs_root)
        saved = replace(saved, vf=vf_settings.record(host, device, pf))
    mode: Mode = "move" if link else "rdma"
    return DeviceRecord(
        allocation, mode, device, saved, interface.mac, needs_restore=True, interface=interface
    )


def lost(allocation: Allocation, on_host: Device | None) -> DeviceRecord:
    """Record a device that the pod should have and does not. It reads as gone from the pod."""
    device = on_host or Device(allocation.device)
    mode: Mode = "child" if kinds.choose(allocation, device).shares_host_device else "move"
    return DeviceRecord(allocation, mode, device, Snapshot(time.time(), guessed=True))


def _with_link(
    pod: Namespace, link: Link, allocation: Allocation, interface: PodInterface
) -> PodInterface:
    interface = replace(interface, name=link.name, index=link.index, mac=link.mac)
    if upper := settings.upper_link(pod, allocation, link):
        interface = replace(interface, bond_name=upper.name, bond_index=upper.index, mac=upper.mac)
    present = (
        () if allocation.is_further_port else addresses.read(pod.route, interface.addressed.index)
    )
    return replace(interface, ips=tuple(str(address) for address in present if address.is_global))


def _child(
    host: Namespace,
    pod: Namespace,
    in_pod: Sequence[Link],
    allocation: Allocation,
    parent: Device,
    flags: Settings,
    claim_uid: str,
) -> DeviceRecord | None:
    saved, mark = examine.take_snapshot(host, parent, "child"), fit.mark_for(claim_uid, allocation)
    record = DeviceRecord(allocation, "child", parent, saved, needs_restore=True, mark=mark)
    for link in in_pod:
        if kinds.of(record).is_child_of(host, link, record):
            nodes = rdma.char_devices(flags.sysfs_root, parent.rdma_device) if saved.rdma else ()
            interface = _with_link(pod, link, allocation, PodInterface(nodes=nodes))
            return replace(record, mac=link.mac, interface=interface)
    return None


def _as_published(
    allocation: Allocation,
    link: Link | None,
    on_host: Device | None,
    moved: Moved | None,
    rdma_name: str,
) -> Device:
    device = replace(
        on_host or Device(allocation.device),
        rdma_device=rdma_name,
        use="move",
        why_not="",
        unhealthy=None,
    )
    attributes: dict[str, Attribute] = {"dra.net/rdma": bool(rdma_name), **device.attributes}
    if link:
        name = (moved and moved.host_name) or _host_name(allocation.device) or f"dev{link.index}"
        changed_mac = allocation.config.interface.hardware_addr and link.permanent_mac
        attributes |= {
            "dra.net/ifName": name,
            "dra.net/mac": changed_mac or link.mac,
            "dra.net/mtu": link.mtu,
            "dra.net/type": link.kind or "device",
        }
    # A provider's attributes are in DraNet's copy too, but the publisher adds those afresh.
    own = ("dra.net/", "resource.kubernetes.io/")
    attributes |= {
        k: v for k, v in (moved.attributes if moved else {}).items() if k.startswith(own)
    }
    return replace(
        device,
        attributes=attributes,
        if_name=str(attributes.get("dra.net/ifName", "")) if link else "",
        if_index=link.index if link else 0,
        mac=str(attributes.get("dra.net/mac", "")),
    )
