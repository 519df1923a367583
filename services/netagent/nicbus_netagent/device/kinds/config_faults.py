"""Checks of a config against its device that several kinds share."""

from collections.abc import Iterator

import msgspec

from nicbus.config.faults import Fault
from nicbus.config.model import Config
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.links import Link

_IPV6_LEAST_MTU = 1280
# DraNet passes over the last two on a device with no link, and refuses the rest.
_ALLOWED_WITHOUT_A_LINK = ("profile", "vf", "env", "rdma", "interface.forwarding", "interface.vrf")


def of_vf(record: DeviceRecord) -> Iterator[Fault]:
    if not (vf := record.allocation.config.vf):
        return
    # In a virtual machine nothing shows that a function is a VF.
    if not record.device.pci_address:
        yield Fault("vf", vf, "leave it out, as this is not an SR-IOV VF")
    elif not record.snapshot.vf and vf != type(vf)(driver="vfio-pci"):
        yield Fault("vf", vf, "leave out all but driver: its PF offers no VF settings here")


def without_link(config: Config, why: str, *also_allowed: str) -> Iterator[Fault]:
    said = msgspec.to_builtins(config)
    interface = said.pop("interface", {})
    for field, value in (said | {f"interface.{k}": v for k, v in interface.items()}).items():
        if field not in (*_ALLOWED_WITHOUT_A_LINK, *also_allowed) and value != "Passthrough":
            yield Fault(field, value, f"leave it out, as {why}")


def of_link(config: Config, link: Link, lower: Link | None) -> Iterator[Fault]:
    """`lower` is the link whose MTU limits this one's: a child's parent, or a VF's PF."""
    interface = config.interface
    if (mtu := interface.mtu) is not None:
        if lower and mtu > lower.mtu:
            remedy = f"use {lower.mtu} or less, or raise the MTU of {lower.name} on the node"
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
