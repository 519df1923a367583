"""Which MAC a pod may choose, and whether a replica can keep one.

A probe finds a MAC's owner only if it guesses one of the owner's addresses. The claims' statuses
list the MAC of every pod that nicbus serves. netagent checks this node's own pods.
"""

from nicbus import DRIVER
from nicbus.bus.claim_messages import Allocation
from nicbus.bus.messages import Code, Device, Refused
from nicbus.config.model import Config
from nicbus.kube.claims import Claim
from nicbus.kube.client import Api
from nicbus.kube.pages import each
from nicbus.kube.paths import RESOURCES, path_of
from nicbus.networks.classes import Spaces
from nicbus.networks.interfaces import interfaces_of
from nicbus_plugin.resolve.classes import Classes

# The NICs of virtual machines. By default their hypervisors drop frames from any other MAC.
_GUESTS_DRIVERS = ("ena", "gve", "hv_netvsc", "vif", "virtio_net", "virtio-pci", "vmxnet3")


def can_keep_one(config: Config, device: Device, *, is_a_providers: bool) -> bool:
    """Whether the interface works with a MAC of nicbus's choosing."""
    link = config.interface
    if link.hardware_addr or link.type == "IPVLAN" or (config.vf and config.vf.driver):
        return False
    if device.attributes.get(f"{DRIVER}/encapsulation") != "ether":
        return False
    if link.type in ("Macvlan", "Bridge") or (link.type is None and device.use == "share"):
        return True  # Its MAC is made up in any case.
    is_a_guests_vf = device.attributes.get(f"{DRIVER}/isSriovVf") and not device.pf_name
    return not (is_a_providers or is_a_guests_vf or device.driver in _GUESTS_DRIVERS)


async def require_unused(api: Api, classes: Classes, allocation: Allocation, mac: str) -> None:
    """Raises Refused and ApiError."""
    space = allocation.config.network or ""
    async for claim in each(api, path_of(RESOURCES, "resourceclaims"), Claim, {}):
        if not any(entry.network.hardware_address == mac for entry in claim.status.devices):
            continue
        for other in interfaces_of(claim):
            if other.mac != mac or other.node == allocation.pool:
                continue
            spaces = Spaces(() if other.space == space else await classes.listed())
            if spaces.may_meet(allocation.device_class, space, other.device_class, other.space):
                raise Refused(
                    Code.UNAVAILABLE,
                    f"device {allocation.device}: interface.hardwareAddr {mac} is in use by a pod "
                    f"on node {other.node}: use another MAC. If their networks are separate, give "
                    "each DeviceClass a `network`, or set ipam.conflictDetection: false",
                )
