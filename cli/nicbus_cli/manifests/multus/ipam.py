"""The IPAM plugins: static, host-local, whereabouts and dhcp."""

import contextlib
import ipaddress
import itertools

from nicbus.config.addresses import version_of
from nicbus.config.sections.routes import SCOPE_LINK
from nicbus_cli.manifests.multus.network import JsonObject, Network, omit_empty
from nicbus_cli.manifests.multus.source import InputObject

# Multus takes DNS settings from the pod's first network alone. The rest say where state is kept.
_IGNORED = (
    *("type", "name", "dns", "resolvConf", "dataDir", "daemonSocketPath", "datastore"),
    *("log_file", "log_level", "configuration_path", "reconciler_cron_expression"),
    *("leader_lease_duration", "leader_renew_deadline", "leader_retry_period", "sleep_for_race"),
    *("etcd_host", "etcd_username", "etcd_password", "etcd_key_file", "etcd_cert_file"),
    *("etcd_ca_cert_file", "kubernetes"),
)
_UNSUPPORTED = dict.fromkeys(("request", "provide"), "nicbus sends no DHCP options of the user's")


def read(ipam: InputObject, network: Network) -> bool:
    """Give the network its addresses and routes. False for a plugin that has no counterpart."""
    match kind := ipam.text("type"):
        case "":
            if not network.shared_link:  # A moved link would otherwise bring the node's addresses.
                network.interface |= {"addressing": "Unnumbered", "acceptRA": True}
            ipam.report_unused("a network with no IPAM type")
            return True
        case "static":
            network.is_static = True
            _static(ipam, network)
        case "host-local":
            _host_local(ipam, network)
        case "whereabouts":
            _whereabouts(ipam, network)
        case "dhcp":
            network.interface |= {"dhcp": True, "dhcpDefaultRoute": True}
        case _:
            ipam.lost("type", "nicbus has static, host-local, whereabouts and dhcp")
            return False
    if kind != "dhcp":
        network.config |= omit_empty(
            routes=[_route(route, network) for route in ipam.children("routes")]
        )
    ipam.report_unused(f"the {kind} plugin", ignored=_IGNORED, unsupported=_UNSUPPORTED)
    return True


def _route(route: InputObject, network: Network) -> JsonObject:
    """A route with no `gw` takes its family's first gateway. With none, it is on the link."""
    destination = route.text("dst")
    gateway = route.text("gw") or network.gateway_for(destination)
    is_direct = route.number("scope") == SCOPE_LINK and not route.text("gw")
    converted = {"destination": destination} | omit_empty(
        gateway=None if is_direct else gateway,
        scope=SCOPE_LINK if is_direct or not gateway else None,
        table=route.number("table"),
        metric=route.number("priority") or None,
    )
    route.report_unused(
        "a route", unsupported=dict.fromkeys(("mtu", "advmss"), "a route has no such field")
    )
    return converted


def _static(ipam: InputObject, network: Network) -> None:
    for address in ipam.children("addresses"):
        network.addresses.append(address.text("address"))
        network.gateways += filter(None, [address.text("gateway")])
        address.report_unused("an address")


def _add_range(network: Network, subnet: str, gateway: str, **more: object) -> None:
    with contextlib.suppress(ValueError):  # The check of the whole config names it.
        whole = ipaddress.ip_network(subnet, strict=False)
        subnet = str(whole)
        network.gateways += filter(None, [gateway])
        if gateway and ipaddress.ip_address(gateway) not in whole:
            gateway = ""  # A range can't have it, so only the routes name it.
    # Any pod's annotation could ask for an address.
    ranges = network.config.setdefault("ipam", {"allowRequests": True, "ranges": []})["ranges"]
    ranges.append({"subnet": subnet, **omit_empty(**more, gateway=gateway)})


def _host_local(ipam: InputObject, network: Network) -> None:
    """Each set of ranges gives one address."""
    sets = ([[ipam]] if ipam.text("subnet") else []) + [
        group for group in ipam.groups("ranges") if group
    ]
    if not sets:
        ipam.lost("ranges", "give a subnet")
    for first, *others in sets:
        subnet, gateway = first.text("subnet"), first.text("gateway")
        with contextlib.suppress(ValueError, IndexError):
            gateway = gateway or str(ipaddress.ip_network(subnet, strict=False)[1])
        same_subnet = [other for other in others if other.text("subnet") == subnet]
        for other in (other for other in others if other not in same_subnet):
            other.lost("subnet", f"a range has one subnet, so pods get addresses only of {subnet}")
        spans = [
            (entry.text("rangeStart"), entry.text("rangeEnd")) for entry in (first, *same_subnet)
        ]
        _add_range(network, subnet, gateway, **_joined(spans))
        for entry in (first, *same_subnet):
            if entry is not ipam:
                entry.report_unused("a range", ignored=["gateway"])


def _joined(spans: list[tuple[str, str]]) -> JsonObject:
    """The fields of one range that covers all the spans, and excludes the gaps between them."""
    gaps = []
    with contextlib.suppress(ValueError, TypeError):
        ip = ipaddress.ip_address
        spans = sorted(spans, key=lambda span: int(ip(span[0])) if span[0] else 0)
        for (_, end), (start, _) in itertools.pairwise(spans):
            if end and start and int(ip(end)) + 1 < int(ip(start)):
                gaps.append(f"{ip(end) + 1}-{ip(start) - 1}")
    return {"rangeStart": spans[0][0], "rangeEnd": spans[-1][1], "exclude": gaps}


def _whereabouts(ipam: InputObject, network: Network) -> None:
    gateway = ipam.text("gateway")
    entries = ([ipam] if ipam.text("range") else []) + ipam.children("ipRanges")
    if not entries:
        ipam.lost("range", "give a subnet")
    for entry in entries:
        start, dash, subnet = entry.text("range").rpartition("-")
        _add_range(
            network,
            subnet,
            gateway if version_of(gateway) == version_of(subnet) else "",
            rangeStart=start or entry.text("range_start"),
            rangeEnd=subnet.partition("/")[0] if dash else entry.text("range_end"),
            exclude=[text for text in entry.texts("exclude") if _may_overlap(text, subnet)],
        )
        if entry is not ipam:
            entry.report_unused("a range")
    _static(ipam, network)
    if ipam.text("node_slice_size"):
        ipam.warn("node_slice_size", "left out: a pod on any node gets any address of the range")
    if ipam.text("network_name") or ipam.flag("enable_overlapping_ranges") is False:
        key = "network_name" if ipam.text("network_name") else "enable_overlapping_ranges"
        ipam.warn(key, "networks that have one subnet share one pool in nicbus")


def _may_overlap(excluded: str, subnet: str) -> bool:
    try:
        hole, whole = (ipaddress.ip_network(text, strict=False) for text in (excluded, subnet))
    except ValueError:
        return True
    return hole[0] in whole or whole[0] in hole
