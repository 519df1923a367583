"""Giving a link that is back on the host its addresses, routes, nexthops and neighbours."""

import logging
import time
from collections.abc import Iterator

from nicbus_netagent.device.host import other_links, stand_in_routes
from nicbus_netagent.device.steps import Steps
from nicbus_netagent.journal.records import DeviceRecord, Snapshot
from nicbus_netagent.kernel import addresses, entries, nexthops, routes
from nicbus_netagent.kernel.neighbours import Neighbour
from nicbus_netagent.kernel.netlink import KernelError, Netlink

log = logging.getLogger(__name__)

_LAST_METRIC = 2**32 - 1


def _own_addresses(snapshot: Snapshot) -> list[addresses.Address]:
    """The saved addresses that the kernel will not make again by itself."""
    makes_link_local = snapshot.sysctls.get("ipv6/conf/addr_gen_mode") != "1"
    return [
        address
        for address in map(addresses.Address, snapshot.addresses)
        if not address.is_the_kernels or (address.ip.is_link_local and not makes_link_local)
    ]


def _own_routes(snapshot: Snapshot) -> Iterator[routes.Route]:
    """The saved routes that the kernel will not learn again from a router.

    A copy of an advertised route would count as static. It would share the node's default route,
    and make the kernel drop advertisements.
    """
    accepts, forwards = (
        snapshot.sysctls.get(f"ipv6/conf/{k}") for k in ("accept_ra", "forwarding")
    )
    learns = accepts == "2" or (accepts, forwards) == ("1", "0")
    saved = map(routes.Route, snapshot.routes)
    return (route for route in saved if not (learns and route.protocol == routes.PROTO_RA))


def restore(rtnl: Netlink, index: int, record: DeviceRecord, steps: Steps) -> None:
    snapshot = record.snapshot
    age_s = max(time.time() - snapshot.taken_at, 0)
    own = _own_addresses(snapshot)
    with steps("put back its addresses"):
        addresses.restore(rtnl, index, own, age_s)
    with steps("put back its routes"):
        if snapshot.guessed:
            left_out = _restore_guessed_routes(rtnl, index, snapshot)
        else:
            left_out = _restore_routes(rtnl, index, record, age_s, steps)
        for what, error in left_out.items():
            if error.errno in entries.GATEWAY_OUT_OF_REACH and _has_lapsed(rtnl, index, own):
                log.info("%s has ended with the address that led to its gateway", what)
            else:
                steps.left_out.append(f"{what} ({error})")
    for neighbour in map(Neighbour, snapshot.neighbours):
        with steps(f"put back its neighbour {neighbour}"):
            neighbour.give(rtnl, index)


def _has_lapsed(rtnl: Netlink, index: int, saved: list[addresses.Address]) -> bool:
    """Whether the lifetime of one of these addresses ran out while the link was away."""
    present = {address.ip for address in addresses.read(rtnl, index)}
    return any(address.ip not in present for address in saved)


def _restore_routes(
    rtnl: Netlink, index: int, record: DeviceRecord, age_s: float, steps: Steps
) -> dict[str, KernelError]:
    """Returns what the kernel will not take back."""
    snapshot, left_out = record.snapshot, {}
    indexes = {**other_links.indexes_now(rtnl, snapshot), record.link.index: index}
    stand_in_routes.remove(rtnl, record)
    wanted = routes.for_host(_own_routes(snapshot), index, indexes)
    if snapshot.nexthops:
        with steps("put back its nexthops"):  # Their gateways may need the direct routes.
            taken = nexthops.taken_ids(rtnl, index, snapshot.nexthops)
            wanted = [route for route in wanted if route.nexthop_id not in taken]
            routes.restore(rtnl, index, [route for route in wanted if route.is_direct], (), age_s)
            for number, error in nexthops.restore(rtnl, index, snapshot.nexthops, taken).items():
                left_out[f"nexthop {number} with its routes"] = error
    prefixes = {address.prefix for address in _own_addresses(snapshot)}
    for refused, error in routes.restore(rtnl, index, wanted, prefixes, age_s).items():
        left_out[f"route {refused}"] = error
    return left_out


def _restore_guessed_routes(
    rtnl: Netlink, index: int, snapshot: Snapshot
) -> dict[str, KernelError]:
    """A wrong guess must neither keep the device from the next pod nor take the node's traffic.

    DraNet records no metrics, so a route goes behind any that another link has to the same place.
    Returns what the kernel refused.
    """
    own = {route.key for route in routes.read(rtnl, index)}
    others = (route for route in routes.read_all(rtnl) if route.key not in own)
    taken = {(route.destination, route.table) for route in others}
    wanted = []
    for route in map(routes.Route, snapshot.routes):
        route = route.relinked(lambda _: index)
        if (route.destination, route.table) in taken:
            route = route.for_pod(keep_source=True, table=route.table, metric=_LAST_METRIC)
        wanted.append(route)
    refused = routes.add_in_any_order(wanted, lambda route: route.put_back(rtnl, 0))
    return {f"route {route}, which it may have had": error for route, error in refused.items()}
