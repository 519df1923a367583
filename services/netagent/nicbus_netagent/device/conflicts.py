"""Who else on a device's network has an address or the MAC that its pod is to have."""

import asyncio
import dataclasses
from collections.abc import Callable, Collection, Sequence
from ipaddress import ip_interface

from nicbus.bus.messages import Code, Refused
from nicbus.config.sections.gateways import gateways_of
from nicbus_netagent.device import kinds, planner, settings
from nicbus_netagent.device.early_probes import EarlyProbes
from nicbus_netagent.journal.records import DeviceRecord
from nicbus_netagent.kernel import addresses, links, neighbours
from nicbus_netagent.wire import foreign_macvlans, probe
from nicbus_netagent.wire.port import Port

_MOST_ASKED = 16  # Switches limit the rate of ARP frames from a port.


async def of_addresses(
    port: Port,
    device: DeviceRecord,
    ips: Sequence[str],
    own_macs: Collection[str],
    on_silence: Callable[[], object],
    early_probes: EarlyProbes,
) -> dict[str, str]:
    """The owner's MAC, for each of these addresses that another host has."""
    on_host = {str(addresses.Address(raw).ip) for raw in device.snapshot.addresses}
    node_macs: set[str] = set()
    if device.link.up:  # A moved link's own addresses are in use by that link, and go with it.
        ips = [ip for ip in ips if ip not in on_host]
    elif on_host:  # The node's other links answer for them.
        node_macs = {link.mac for link in await asyncio.to_thread(links.dump, port.ns.route)}
    if ips:
        await _require_carrier(port, device)
    own_macs = {*own_macs, *early_probes.macs}
    if local := await asyncio.to_thread(foreign_macvlans.find_owners, port, ips, own_macs):
        return local
    asking = kinds.of(device).asking_port(port, device)
    if await early_probes.find_free(asking, device, ips, on_silence):
        return {}
    cidrs = [str(address) for address in planner.addresses_of(device) if str(address.ip) in ips]
    return await probe.find_conflicts(asking, cidrs, node_macs, on_silence)


async def of_mac(port: Port, device: DeviceRecord) -> str:
    """An address for which another host answers with the pod's MAC, if any.

    ARP can't ask who has a MAC, so this asks for the addresses that its owner is likely to have.
    The probes carry the link's own MAC, or the switch would learn the wrong port for the pod's.
    """
    await _require_carrier(port, device)
    own = dataclasses.replace(port, mac=(await port.link()).mac)
    likely = await asyncio.to_thread(_likely_addresses, port, device)
    return await probe.find_mac(
        kinds.of(device).asking_port(own, device), device.mac, likely[:_MOST_ASKED]
    )


async def _require_carrier(port: Port, device: DeviceRecord) -> None:
    """Silence on a dead link proves nothing. One of a failover group may well be dead."""
    allocation = device.allocation
    if allocation.config.interface.require_carrier is False or settings.failover_group(allocation):
        return
    if not await port.has_carrier():
        raise Refused(
            Code.UNAVAILABLE,
            f"{device.link.name} has no carrier, so nicbus can't ask whether another host has the "
            "pod's address or MAC. The pod starts once it has, or with "
            "interface.requireCarrier: false",
        )


def _likely_addresses(port: Port, device: DeviceRecord) -> list[str]:
    """The node's neighbours with that MAC, the gateways, and the ends of the subnets."""
    config, route = device.allocation.config, port.ns.route
    likely = neighbours.known_by(route, device.mac)
    likely += (*device.allocation.class_gateways, *gateways_of(config))
    on_host = (address for address in addresses.read(route, port.index) if address.is_global)
    for cidr in (*config.interface.addresses, *map(str, on_host)):
        subnet = ip_interface(cidr).network
        ends = (1, -2) if subnet.num_addresses > 2 else (0, -1)
        likely += (str(subnet[end]) for end in ends)
    return list(dict.fromkeys(likely))
