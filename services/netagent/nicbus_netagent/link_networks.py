"""Answers what network a device's link is on, for `fromLink` ranges and clouds' profiles."""

import asyncio
import ipaddress
from collections.abc import Iterable

from msgspec.structs import replace

from nicbus.bus.claim_messages import AskNetwork, Network
from nicbus.bus.messages import Code, Refused
from nicbus_netagent.claims.server import ClaimServer
from nicbus_netagent.discovery import Discovery
from nicbus_netagent.kernel import addresses, routes
from nicbus_netagent.kernel.netns import Namespace


async def answer(server: ClaimServer, discovery: Discovery, ask: AskNetwork) -> Network:
    await server.require_started()
    for _, device in server.store.users_of(ask.device):
        saved = device.snapshot
        if device.needs_restore and saved.link and device.mode != "child":
            link_addresses = map(addresses.Address, saved.addresses)
            return _network(saved.link.index, link_addresses, map(routes.Route, saved.routes))
    if (on_host := await discovery.lookup(ask.device)) is None or not on_host.if_index:
        return Network()
    try:
        return await asyncio.to_thread(_read, on_host.if_index, ask.routes_into)
    except OSError as error:
        raise Refused(Code.UNAVAILABLE, f"can't read device {ask.device}: {error}") from None


def _read(index: int, routes_into: str) -> Network:
    with Namespace() as host:
        network = _network(index, addresses.read(host.route, index), routes.read(host.route, index))
        return replace(network, overlapping_route=routes_into and _overlapping(host, routes_into))


def _overlapping(host: Namespace, cidr: str) -> str:
    subnet = ipaddress.ip_network(cidr)
    for route in routes.read_all(host.route):
        if route.is_unicast and not route.is_default:
            destination = ipaddress.ip_network(route.destination)
            if destination.version == subnet.version and destination.overlaps(subnet):
                return route.destination
    return ""


def _network(
    index: int, link_addresses: Iterable[addresses.Address], link_routes: Iterable[routes.Route]
) -> Network:
    ordered = sorted(link_routes, key=lambda route: (not route.is_default, route.metric))
    gateways = dict.fromkeys(route.gateway for route in ordered if route.links == {index})
    global_addresses = (address for address in link_addresses if address.is_global)
    return Network(
        tuple(str(address) for address in global_addresses if not address.is_the_kernels),
        tuple(str(ipaddress.ip_address(gateway)) for gateway in gateways if gateway),
    )
