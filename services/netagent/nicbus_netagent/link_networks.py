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
            own = map(addresses.Address, saved.addresses)
            return _network(saved.link.index, own, map(routes.Route, saved.routes))
    if (found := await discovery.lookup(ask.device)) is None or not found.if_index:
        return Network()
    try:
        return await asyncio.to_thread(_read, found.if_index)
    except OSError as error:
        raise Refused(Code.UNAVAILABLE, f"can't read device {ask.device}: {error}") from None


def _read(index: int) -> Network:
    with Namespace() as host:
        return _network(index, addresses.read(host.route, index), routes.read(host.route, index))


def _network(
    index: int, own: Iterable[addresses.Address], known: Iterable[routes.Route]
) -> Network:
    ordered = sorted(known, key=lambda one: (not one.is_default, one.metric))
    gateways = dict.fromkeys(one.gateway for one in ordered if one.links == {index})
    return Network(
        tuple(str(one) for one in own if one.is_global and not one.is_the_kernels),
        tuple(str(ipaddress.ip_address(gateway)) for gateway in gateways if gateway),
    )
