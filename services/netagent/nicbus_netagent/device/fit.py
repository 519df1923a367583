"""Whether a config suits the device that it was allocated. Nothing here touches the kernel."""

import hashlib
from collections.abc import Iterator

import msgspec

from nicbus.config.faults import ConfigError, Fault
from nicbus.config.model import Config, Ipvlan
from nicbus.messages import Allocation, Device
from nicbus_netagent.kernel import ethtool, links
from nicbus_netagent.kernel.links import Link
from nicbus_netagent.records import DeviceRecord, Mode

_IPV6_LEAST_MTU = 1280
# DraNet passes over these two on a device with no link, and refuses the rest.
_IGNORED_WITHOUT_A_LINK = ("forwarding", "vrf")


def mode_of(allocation: Allocation, device: Device) -> Mode:
    config = allocation.config
    if allocation.share_id or device.use == "share":
        return "child"
    if (config.vf and config.vf.driver) or device.driver == "vfio-pci":
        return "vfio"
    if not device.if_index:
        return "rdma"
    return "child" if config.interface.type in ("Macvlan", "IPVLAN") else "move"


def mac_for(claim_uid: str, allocation: Allocation, mode: Mode, link: Link | None) -> str:
    """A macvlan's is derived, so that it keeps its lease and its neighbours in a new sandbox."""
    interface = allocation.config.interface
    if interface.hardware_addr:
        return interface.hardware_addr
    if mode == "child" and interface.type != "IPVLAN":
        seed = f"{claim_uid}/{allocation.request}/{allocation.device}/{allocation.share_id}"
        digest = hashlib.sha256(seed.encode()).digest()
        return bytes([digest[0] & 0xFC | 0x02, *digest[1:6]]).hex(":")
    return link.mac if link else ""


def family_of(child: DeviceRecord) -> str:
    """What all of a parent's children must agree on, since the kernel keeps it on the parent."""
    interface = child.allocation.config.interface
    if interface.type != "IPVLAN":
        return "Macvlan"
    said = interface.ipvlan or Ipvlan()
    return f"IPVLAN (mode {said.mode or 'l2'}, flag {said.flag or 'bridge'})"


def faults(record: DeviceRecord, pf: Link | None) -> Iterator[Fault]:
    config = record.allocation.config
    if config.vf and (record.device.vf_index is None or record.mode == "child"):
        what = "a child interface" if record.mode == "child" else "not an SR-IOV VF"
        yield Fault("vf", config.vf, f"leave it out, as this is {what}")
    elif config.vf and not record.snapshot.vf and config.vf != type(config.vf)(driver="vfio-pci"):
        yield Fault("vf", config.vf, "leave out all but driver: its PF offers no VF settings here")
    if not record.has_link:
        yield from _needing_a_link(config, record.mode)
        return
    yield from _link_faults(config, record.link, record.mode, pf)
    if record.mode == "child":
        yield from _child_faults(record)
    elif config.ethtool and record.snapshot.offloads:
        try:
            ethtool.resolve(config.ethtool, record.snapshot.offloads)
        except ConfigError as error:
            yield from error.faults


def _needing_a_link(config: Config, mode: Mode) -> Iterator[Fault]:
    said = msgspec.to_builtins(config)
    interface = said.pop("interface", {})
    allowed = ["profile", "vf", *(f"interface.{key}" for key in _IGNORED_WITHOUT_A_LINK)]
    why = "this is an RDMA device with no network interface"
    if mode == "vfio":
        allowed.append("interface.hardwareAddr")
        why = "a function bound to vfio-pci has no network interface"
    for field, value in (said | {f"interface.{k}": v for k, v in interface.items()}).items():
        if field not in allowed and value != "Passthrough":
            yield Fault(field, value, f"leave it out, as {why}")


def _link_faults(config: Config, link: Link, mode: Mode, pf: Link | None) -> Iterator[Fault]:
    interface = config.interface
    if (mtu := interface.mtu) is not None:
        if (ceiling := link if mode == "child" else pf) and mtu > ceiling.mtu:
            remedy = f"use {ceiling.mtu} or less, or raise the MTU of {ceiling.name} on the node"
            yield Fault("interface.mtu", mtu, remedy)
        elif mtu < link.min_mtu or 0 < link.max_mtu < mtu:
            remedy = f"{link.name} takes {link.min_mtu} to {link.max_mtu}"
            yield Fault("interface.mtu", mtu, remedy)
        if mtu < _IPV6_LEAST_MTU and any(":" in address for address in interface.addresses):
            yield Fault("interface.mtu", mtu, f"an IPv6 address needs {_IPV6_LEAST_MTU} or more")
    macs = {f"neighbors[{i}].hardwareAddr": n.hardware_addr for i, n in enumerate(config.neighbors)}
    size = len(links.mac_bytes(link.mac))
    for field, mac in {"interface.hardwareAddr": interface.hardware_addr, **macs}.items():
        if mac and len(links.mac_bytes(mac)) != size:
            yield Fault(field, mac, f"the hardware addresses of {link.name} have {size} bytes")


def _child_faults(record: DeviceRecord) -> Iterator[Fault]:
    config, parent = record.allocation.config, record.link
    kind = config.interface.type or "Macvlan"
    if kind == "Passthrough":
        remedy = f"use Macvlan or IPVLAN, as {parent.name} is shared and stays on the node"
        yield Fault("interface.type", kind, remedy)
    elif parent.type != links.ARPHRD_ETHER:
        remedy = f"a child needs an Ethernet parent, and {parent.name} is not one: claim it whole"
        yield Fault("interface.type", kind, remedy)
    elif record.snapshot.rdma and record.snapshot.rdma.exclusive:
        remedy = (
            f"RDMA device {record.snapshot.rdma.name} can't be shared while the node's RDMA "
            "namespace mode is exclusive: set the mode to shared, or claim the NIC whole"
        )
        yield Fault("interface.type", kind, remedy)
    if config.ethtool and config.ethtool.private_flags:
        remedy = "leave them out, as a child interface has none"
        yield Fault("ethtool.privateFlags", config.ethtool.private_flags, remedy)
