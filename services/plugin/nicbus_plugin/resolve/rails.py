"""The order of a pod's devices, which is the same on every node that is built alike."""

import re
from collections.abc import Mapping

from nicbus.base.attributes import Attribute


def order(name: str, attributes: Mapping[str, Attribute]) -> tuple[str, list[str | int]]:
    """By PCI address, and then by name, with data9 before data10."""
    address = str(attributes.get("dra.net/pciAddress", ""))
    # The names of a function's devices follow its ports. Another device's may be in base32.
    name = name if address else str(attributes.get("dra.net/ifName", name))
    parts = re.split(r"([0-9]+)", name)
    return address.rjust(16, "0"), [int(p) if at % 2 else p for at, p in enumerate(parts)]
