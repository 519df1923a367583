"""Gives a claim that could not be prepared the config that its classes have now.

The scheduler copies a class's config into the claim, once. Without this, a pod that waits for a
full pool or a faulty class would go on waiting after the class had been widened or mended.
"""

from msgspec.structs import replace

from nicbus.kube.claims import Claim
from nicbus.kube.device_classes import ConfigEntry
from nicbus.networks.classes import allocated_entries, digest_of
from nicbus_plugin.resolve.classes import Classes


async def with_present_classes(claim: Claim, classes: Classes) -> Claim:
    """A class that was deleted, or no longer selects the claim's devices, is left as it was.

    Raises Refused and ApiError.
    """
    allocation = claim.status.allocation
    assert allocation is not None
    of_classes: list[ConfigEntry] = []
    has_changed = False
    for request in dict.fromkeys(result.request for result in claim.to_attach()):
        entries = allocated_entries(claim, request)
        present = await classes.named(claim.class_of(request))
        if present and digest_of(present.spec.config) != digest_of(entries):
            devices = [result.device for result in claim.to_attach() if result.request == request]
            if await classes.selects_all(present, devices):
                entries, has_changed = list(present.spec.config), True
        of_classes += (replace(entry, source="FromClass", requests=(request,)) for entry in entries)
    if not has_changed:
        return claim
    of_claim = (entry for entry in allocation.devices.config if entry.source != "FromClass")
    allocated = replace(allocation.devices, config=(*of_classes, *of_claim))
    status = replace(claim.status, allocation=replace(allocation, devices=allocated))
    return replace(claim, status=status)
