"""Keeps a claim from choosing the MAC of a pod on another node.

A probe finds a MAC's owner only if it guesses one of the owner's addresses. The claims' statuses
list the MAC of every pod that nicbus serves. netagent checks this node's own pods.
"""

from nicbus import DRIVER
from nicbus.bus.messages import Code, Refused
from nicbus.kube.claims import Claim, Result
from nicbus.kube.client import Api
from nicbus.kube.pages import each
from nicbus.kube.paths import RESOURCES, path_of


async def require_unused(api: Api, result: Result, mac: str) -> None:
    """Raises Refused and ApiError."""
    async for claim in each(api, path_of(RESOURCES, "resourceclaims"), Claim, {}):
        for entry in claim.status.devices:
            is_elsewhere = entry.driver == DRIVER and entry.pool != result.pool
            if is_elsewhere and entry.network.hardware_address == mac:
                raise Refused(
                    Code.UNAVAILABLE,
                    f"device {result.device}: interface.hardwareAddr {mac} is in use by a pod on "
                    f"node {entry.pool}: use another MAC. If their networks are separate, set "
                    "ipam.conflictDetection: false in the DeviceClass",
                )
