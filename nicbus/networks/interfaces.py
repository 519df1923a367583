"""From a ResourceClaim to its interfaces, and the network that each is on."""

from collections.abc import Iterator
from typing import NamedTuple

from nicbus.bus.messages import Ref
from nicbus.config.sections.class_options import network_of_class
from nicbus.kube.claims import Claim, DeviceData, Result
from nicbus.networks.classes import allocated_entries, config_of, digest_of


class Interface(NamedTuple):
    """One allocated device. Its name, addresses and MAC are empty while it is in no pod."""

    network: str  # The class's `network`, or else the class's name.
    space: str  # Its address space: the class's `network`, or "" for the shared one.
    device_class: str
    request: str
    device: str
    node: str
    pod: Ref | None  # None unless the claim is reserved for exactly one pod.
    name: str
    addresses: tuple[str, ...]  # With prefix lengths.
    mac: str
    is_ready: bool


def interfaces_of(claim: Claim) -> Iterator[Interface]:
    """Each of nicbus's devices, but those for admin access. A bond's ports share one name."""
    users = [user for user in claim.status.reserved_for if user.resource == "pods"]
    pod = Ref(claim.metadata.namespace, users[0].name, users[0].uid) if len(users) == 1 else None
    for result in claim.to_attach():
        entry, device_class = claim.status_of(result), claim.class_of(result.request)
        space = _space(claim, result, entry.data)
        yield Interface(
            network=space or network_of_class(device_class),
            space=space,
            device_class=device_class,
            request=result.request,
            device=result.device,
            node=result.pool,
            pod=pod,
            name=entry.network.interface_name,
            addresses=entry.network.ips,
            mac=entry.network.hardware_address,
            is_ready=entry.is_ready and not entry.faults,
        )


def _space(claim: Claim, result: Result, data: DeviceData | None) -> str:
    """The node's word goes first, as it may have used a newer config than the allocation has."""
    if data and isinstance(data.network, str) and data.network:
        return data.network if data.own_address_space is True else ""
    return config_of(allocated_entries(claim, result.request)).network or ""


def class_digest_of(claim: Claim, result: Result) -> str:
    """The digest of the class's config that the device has. Compare it with `digest_of`."""
    data = claim.status_of(result).data
    if data and isinstance(data.class_digest, str) and data.class_digest:
        return data.class_digest
    return digest_of(allocated_entries(claim, result.request))
