"""The order of a pod's devices, which is the same on every node that is built alike."""

import re
from collections.abc import Mapping

from nicbus.base.attributes import Attribute
from nicbus.bus.claim_messages import DeviceStatus

Order = tuple[str, list[str | int]]


def order(name: str, attributes: Mapping[str, Attribute]) -> Order:
    """A sort key: by PCI address, and then by name, with data9 before data10."""
    address = str(attributes.get("dra.net/pciAddress", ""))
    # A PCI function's devices are named in the order of its ports. Other names may be in base32.
    name = name if address else str(attributes.get("dra.net/ifName", name))
    parts = re.split(r"([0-9]+)", name)
    return address.rjust(16, "0"), [int(part) if at % 2 else part for at, part in enumerate(parts)]


def order_in_pod(device: DeviceStatus) -> tuple[Order, str]:
    return order(device.device, device.attributes), device.share_id
