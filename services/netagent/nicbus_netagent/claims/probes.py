"""What prepare asks a device's network, so that no pod takes another host's address or MAC."""

from collections.abc import Callable

from nicbus.base.tasks import do_nothing
from nicbus.bus.messages import Code, Obstacle, Refused
from nicbus_netagent.claims import clashes
from nicbus_netagent.claims.agent import Agent
from nicbus_netagent.device import kinds
from nicbus_netagent.journal.records import DeviceRecord

OnSilence = Callable[[DeviceRecord], object]

_WAY_OUT = "If both are to have it, set ipam.conflictDetection: false in the DeviceClass"


def _detects_conflicts(device: DeviceRecord) -> bool:
    ipam = device.allocation.config.ipam
    return kinds.of(device).has_link and not (ipam and ipam.conflict_detection is False)


def _addresses(device: DeviceRecord) -> list[str]:
    """The addresses to probe. Those inherited from a link that is up are in use here already."""
    named = [cidr.partition("/")[0] for cidr in device.allocation.config.interface.addresses]
    return named or ([] if device.link.up else clashes.inherited(device))


def _has_new_mac(device: DeviceRecord) -> bool:
    return device.allocation.config.interface.hardware_addr not in (None, device.link.mac)


def are_needed(device: DeviceRecord) -> bool:
    return _detects_conflicts(device) and bool(_addresses(device) or _has_new_mac(device))


async def require_free(
    agent: Agent, device: DeviceRecord, on_silence: OnSilence = do_nothing
) -> None:
    """The MAC goes first, as the addresses are asked for under it. Raises Refused and OSError."""
    if not _detects_conflicts(device):
        return
    if _has_new_mac(device) and (ip := await agent.probes.find_mac_owner(device)):
        raise Refused(
            Code.UNAVAILABLE,
            f"interface.hardwareAddr {device.mac} is in use by the host at {ip} on its network: "
            f"use another MAC. {_WAY_OUT}",
        )
    if owners := await _owners(agent, device, _addresses(device), on_silence):
        taken = ", ".join(f"{ip} is in use by {mac}" for ip, mac in owners.items())
        message = f"{taken} on its network: use another address, or free that one. {_WAY_OUT}"
        raise Refused(Code.ADDRESS_IN_USE, message, obstacle=Obstacle(addresses=tuple(owners)))


async def require_free_lease(agent: Agent, device: DeviceRecord, on_silence: OnSilence) -> None:
    """A server does not know of an address that was set by hand. Raises Refused and OSError."""
    assert device.lease is not None
    ip = device.lease.address.partition("/")[0]
    if _detects_conflicts(device) and (owners := await _owners(agent, device, [ip], on_silence)):
        raise Refused(
            Code.UNAVAILABLE,
            f"DHCP server {device.lease.server} gave {ip}, which is in use by {owners[ip]} on its "
            f"network: take it out of the server's range. {_WAY_OUT}",
        )


async def _owners(
    agent: Agent, device: DeviceRecord, ips: list[str], on_silence: OnSilence
) -> dict[str, str]:
    own_macs = {other.mac for _, other in agent.store.users_of(device.name)}
    if not ips:
        return {}
    return await agent.probes.find_owners(device, ips, own_macs, lambda: on_silence(device))
