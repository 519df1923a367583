"""Working out how a link that was never seen on the host must have been there.

DraNet's record is trusted first, where there is one. The link's present state comes second, as it
has the pod's config and the workload's own changes in it.
"""

import ipaddress
import time

from msgspec.structs import replace

from nicbus.bus.messages import Device
from nicbus.config.model import Config
from nicbus.dranet.records import Moved
from nicbus_netagent.journal.records import DeviceRecord, Snapshot
from nicbus_netagent.kernel import links, routes
from nicbus_netagent.kernel.addresses import Address
from nicbus_netagent.kernel.neighbours import Neighbour
from nicbus_netagent.kernel.routes import Route
from nicbus_netagent.wire.dhcp_codec import Lease

_TEN_YEARS_S = 10 * 365 * 86400


def as_on_host(
    in_pod_state: Snapshot, device: Device, config: Config, moved: Moved | None
) -> Snapshot:
    assert in_pod_state.link is not None
    mtu = device.attributes.get("dra.net/mtu")
    was_down = device.attributes.get("dra.net/state") == "down"
    link = replace(
        in_pod_state.link,
        name=device.if_name,
        mac=device.mac,
        mtu=mtu if isinstance(mtu, int) else in_pod_state.link.mtu,
        flags=in_pod_state.link.flags & ~links.IFF_UP | links.IFF_UP * (not was_down),
        master=0,
        slave_kind="",
    )
    pod_addresses = map(Address, in_pod_state.addresses)
    in_pod = {str(address): address for address in pod_addresses if address.is_global}
    cidrs = _host_addresses(list(in_pod), config, moved)
    host_routes = _recorded_routes(moved, cidrs) if moved else _present_routes(in_pod_state, config)
    configured_routes = {(route.destination, route.table or routes.MAIN) for route in config.routes}
    neighbours = (
        [Neighbour.make(n.destination, n.hardware_addr) for n in moved.config.neighbors]
        if moved
        else map(Neighbour, in_pod_state.neighbours)
    )
    configured_neighbours = {neighbour.destination for neighbour in config.neighbors}
    return Snapshot(
        taken_at=in_pod_state.taken_at,
        link=link,
        addresses=tuple((in_pod.get(cidr) or Address.from_cidr(cidr)).payload for cidr in cidrs),
        routes=tuple(
            route.payload
            for route in host_routes
            if not was_down and (route.destination, route.table) not in configured_routes
        ),
        neighbours=tuple(
            entry.payload for entry in neighbours if str(entry) not in configured_neighbours
        ),
        guessed=True,
    )


def _inherits_addresses(config: Config) -> bool:
    return not (config.interface.addresses or config.interface.dhcp)


def _host_addresses(in_pod: list[str], config: Config, moved: Moved | None) -> list[str]:
    pod_cidrs = list(moved.config.interface.addresses) if moved else in_pod
    if not (moved and moved.attributes):
        return pod_cidrs if _inherits_addresses(config) else []
    texts = ",".join(str(moved.attributes.get(f"dra.net/{key}", "")) for key in ("ipv4", "ipv6"))
    published = [cidr for cidr in texts.split(",") if cidr]
    # The attributes end at 64 bytes, while a pod that inherited addresses got all of them.
    inherited = _inherits_addresses(config) and published and set(published) <= set(pod_cidrs)
    return pod_cidrs if inherited else published


def _recorded_routes(moved: Moved, cidrs: list[str]) -> list[Route]:
    connected = {str(ipaddress.ip_interface(cidr).network) for cidr in cidrs}
    return [
        Route.make(
            route.destination,
            gateway=route.gateway,
            source=route.source,
            scope=route.scope or 0,
            table=route.table,
        )
        for route in moved.config.routes
        # DraNet writes a table for each route that it took from the host.
        if route.table
        and (route.gateway or route.table != routes.MAIN or route.destination not in connected)
    ]


def _present_routes(in_pod: Snapshot, config: Config) -> list[Route]:
    if not _inherits_addresses(config) or config.interface.vrf:
        return []
    return [route for route in map(Route, in_pod.routes) if route.protocol != routes.PROTO_KERNEL]


def lease(device: DeviceRecord, moved: Moved | None, client_id: str) -> Lease | None:
    """Make up the lease behind the pod's address.

    DraNet records neither its server nor its end. So this lease is due for renewal at once, from
    any server, and lasts until a server refuses it.
    """
    config = device.allocation.config
    ips = [cidr for cidr in (device.interface.ips if device.interface else ()) if ":" not in cidr]
    if not config.interface.dhcp or not ips:
        return None
    leased = moved.config if moved else Config()
    configured = {route.destination for route in config.routes}
    leased_routes = [
        (route.destination, "" if route.gateway in (None, "0.0.0.0") else str(route.gateway))
        for route in leased.routes
        if not route.table and route.destination not in configured
    ]
    now = time.time()
    return Lease(
        address=next((cidr for cidr in leased.interface.addresses if cidr in ips), ips[0]),
        server="255.255.255.255",
        server_mac="ff:ff:ff:ff:ff:ff",
        routes=tuple(sorted(leased_routes, key=lambda pair: bool(pair[1]))),
        acquired_at=now,
        renew_at=now,
        rebind_at=now,
        expires_at=now + _TEN_YEARS_S,
        client_id=client_id,
    )
