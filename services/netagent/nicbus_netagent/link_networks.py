"""Answers what network a device's link is on, for IPAM ranges with `fromLink`."""

import asyncio
import ipaddress
from collections.abc import Iterable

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
        return await asyncio.to_thread(_read, on_host.if_index)
    except OSError as error:
        raise Refused(Code.UNAVAILABLE, f"can't read device {ask.device}: {error}") from None


def _read(index: int) -> Network:
    with Namespace() as host:
        return _network(index, addresses.read(host.route, index), routes.read(host.route, index))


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
