"""Checks of a config against its device that several kinds share."""

from collections.abc import Iterator

import msgspec

from nicbus.config.faults import Fault
from nicbus.config.model import Config
from nicbus_netagent.kernel import links
from nicbus_netagent.kernel.links import Link

# On a device with no link DraNet ignores forwarding and vrf, and refuses other link settings.
_ALLOWED_WITHOUT_A_LINK = ("profile", "vf", "env", "rdma", "interface.forwarding", "interface.vrf")
_ABOUT_THE_PORT = "interface.requireCarrier"  # A device with no link still has a port.


def without_link(config: Config, why: str, *also_allowed: str) -> Iterator[Fault]:
    """A fault for each field that only a link could have."""
    fields = msgspec.to_builtins(config)
    if not config.spoof_check:
        fields.pop("spoofCheck", None)
    fields |= {f"interface.{key}": value for key, value in fields.pop("interface", {}).items()}
    allowed = (*_ALLOWED_WITHOUT_A_LINK, _ABOUT_THE_PORT, *also_allowed)
    for field, value in fields.items():
        if field not in allowed and value != "Passthrough":
            yield Fault(field, value, f"leave it out, as {why}")


def of_macs(config: Config, link: Link) -> Iterator[Fault]:
    """A fault for each hardware address that is not as long as the link's own."""
    macs = {"interface.hardwareAddr": config.interface.hardware_addr}
    for position, neighbour in enumerate(config.neighbors):
        macs[f"neighbors[{position}].hardwareAddr"] = neighbour.hardware_addr
    size = len(links.mac_bytes(link.mac))
    for field, mac in macs.items():
        if mac and len(links.mac_bytes(mac)) != size:
            yield Fault(field, mac, f"the hardware addresses of {link.name} have {size} bytes")
