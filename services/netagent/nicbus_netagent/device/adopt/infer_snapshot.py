"""Working out how a link that was never seen on the host must have been there.

DraNet's record, where there is one, goes before the link's present state, which has the pod's
config and the workload's own changes in it.
"""

import ipaddress
import time

from msgspec.structs import replace

from nicbus.bus.messages import Device
from nicbus.config.model import Config
from nicbus.dranet import Moved
from nicbus_netagent.journal.records import DeviceRecord, Snapshot
from nicbus_netagent.kernel import links, routes
from nicbus_netagent.kernel.addresses import Address
from nicbus_netagent.kernel.neighbours import Neighbour
from nicbus_netagent.kernel.routes import Route
from nicbus_netagent.wire.dhcp_codec import Lease

_TEN_YEARS_S = 10 * 365 * 86400


def as_on_host(now: Snapshot, device: Device, config: Config, moved: Moved | None) -> Snapshot:
    assert now.link is not None
    mtu = device.attributes.get("dra.net/mtu")
    was_down = device.attributes.get("dra.net/state") == "down"
    link = replace(
        now.link,
        name=device.if_name,
        mac=device.mac,
        mtu=mtu if isinstance(mtu, int) else now.link.mtu,
        flags=now.link.flags & ~links.IFF_UP | links.IFF_UP * (not was_down),
        master=0,
        slave_kind="",
    )
    in_pod = {str(one): one for one in map(Address, now.addresses) if one.is_global}
    cidrs = _host_addresses(list(in_pod), config, moved)
    found = _recorded_routes(moved, cidrs) if moved else _present_routes(now, config)
    given = {(one.destination, one.table or routes.MAIN) for one in config.routes}
    known = (
        [Neighbour.make(one.destination, one.hardware_addr) for one in moved.config.neighbors]
        if moved
        else map(Neighbour, now.neighbours)
    )
    told = {neighbour.destination for neighbour in config.neighbors}
    return Snapshot(
        taken_at=now.taken_at,
        link=link,
        addresses=tuple((in_pod.get(cidr) or Address.from_cidr(cidr)).payload for cidr in cidrs),
        routes=tuple(
            one.payload
            for one in found
            if not was_down and (one.destination, one.table) not in given
        ),
        neighbours=tuple(one.payload for one in known if str(one) not in told),
        guessed=True,
    )


def _inherits_addresses(config: Config) -> bool:
    return not (config.interface.addresses or config.interface.dhcp)


def _host_addresses(in_pod: list[str], config: Config, moved: Moved | None) -> list[str]:
    given = list(moved.config.interface.addresses) if moved else in_pod
    if not (moved and moved.attributes):
        return given if _inherits_addresses(config) else []
    texts = ",".join(str(moved.attributes.get(f"dra.net/{key}", "")) for key in ("ipv4", "ipv6"))
    published = [cidr for cidr in texts.split(",") if cidr]
    # The attributes end at 64 bytes, while a pod that inherited addresses got all of them.
    inherited = _inherits_addresses(config) and published and set(published) <= set(given)
    return given if inherited else published


def _recorded_routes(moved: Moved, cidrs: list[str]) -> list[Route]:
    connected = {str(ipaddress.ip_interface(cidr).network) for cidr in cidrs}
    return [
        Route.make(
            one.destination,
            gateway=one.gateway,
            source=one.source,
            scope=one.scope or 0,
            table=one.table,
        )
        for one in moved.config.routes
        # DraNet writes a table for each route that it took from the host.
        if one.table
        and (one.gateway or one.table != routes.MAIN or one.destination not in connected)
    ]


def _present_routes(now: Snapshot, config: Config) -> list[Route]:
    if not _inherits_addresses(config) or config.interface.vrf:
        return []
    return [one for one in map(Route, now.routes) if one.protocol != routes.PROTO_KERNEL]


def lease(device: DeviceRecord, moved: Moved | None, client_id: str) -> Lease | None:
    """The lease behind the pod's address. Its server and its end are unknown, as DraNet keeps
    neither: every server is asked at once, and only a refusal ends it.
    """
    config = device.allocation.config
    ips = [cidr for cidr in (device.interface.ips if device.interface else ()) if ":" not in cidr]
    if not config.interface.dhcp or not ips:
        return None
    leased = moved.config if moved else Config()
    given = {route.destination for route in config.routes}
    ways = [
        (one.destination, "" if one.gateway in (None, "0.0.0.0") else str(one.gateway))
        for one in leased.routes
        if not one.table and one.destination not in given
    ]
    now = time.time()
    return Lease(
        address=next((cidr for cidr in leased.interface.addresses if cidr in ips), ips[0]),
        server="255.255.255.255",
        server_mac="ff:ff:ff:ff:ff:ff",
        routes=tuple(sorted(ways, key=lambda way: bool(way[1]))),
        acquired_at=now,
        renew_at=now,
        rebind_at=now,
        expires_at=now + _TEN_YEARS_S,
        client_id=client_id,
    )
