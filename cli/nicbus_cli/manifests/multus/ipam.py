"""The IPAM plugins: static, host-local, whereabouts and dhcp."""

import contextlib
import ipaddress
import itertools

from nicbus.config.sections.routes import SCOPE_LINK
from nicbus_cli.manifests.multus.network import Network, Plain, said
from nicbus_cli.manifests.multus.source import Settings

# Multus takes DNS settings from the pod's first network alone. The rest say where state is kept.
_IDLE = (
    *("type", "name", "dns", "resolvConf", "dataDir", "daemonSocketPath", "datastore"),
    *("log_file", "log_level", "configuration_path", "reconciler_cron_expression"),
    *("leader_lease_duration", "leader_renew_deadline", "leader_retry_period", "sleep_for_race"),
    *("etcd_host", "etcd_username", "etcd_password", "etcd_key_file", "etcd_cert_file"),
    *("etcd_ca_cert_file", "kubernetes"),
)
_LACKING = dict.fromkeys(("request", "provide"), "nicbus sends no DHCP options of the user's")


def read(ipam: Settings, network: Network) -> bool:
    """False for a plugin that has no counterpart."""
    match kind := ipam.text("type"):
        case "":
            if not network.shares:  # A moved link would else bring the node's addresses.
                network.interface |= {"addressing": "Unnumbered", "acceptRA": True}
            ipam.finish("a network with no IPAM type")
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
        network.config |= said(routes=[_route(one, network) for one in ipam.children("routes")])
    ipam.finish(f"the {kind} plugin", ignored=_IDLE, lacking=_LACKING)
    return True


def _route(route: Settings, network: Network) -> Plain:
    """With no `gw` it goes by its family's first gateway, or with none of those by the link."""
    destination = route.text("dst")
    gateway = route.text("gw") or network.gateway_for(destination)
    is_direct = route.number("scope") == SCOPE_LINK and not route.text("gw")
    made = {"destination": destination} | said(
        gateway=None if is_direct else gateway,
        scope=SCOPE_LINK if is_direct or not gateway else None,
        table=route.number("table"),
        metric=route.number("priority") or None,
    )
    route.finish("a route", lacking=dict.fromkeys(("mtu", "advmss"), "a route has no such field"))
    return made


def _static(ipam: Settings, network: Network) -> None:
    for one in ipam.children("addresses"):
        network.addresses.append(one.text("address"))
        network.gateways += filter(None, [one.text("gateway")])
        one.finish("an address")


def _add_range(network: Network, subnet: str, gateway: str, **more: object) -> None:
    with contextlib.suppress(ValueError):  # The check of the whole config names it.
        whole = ipaddress.ip_network(subnet, strict=False)
        subnet = str(whole)
        network.gateways += filter(None, [gateway])
        if gateway and ipaddress.ip_address(gateway) not in whole:
            gateway = ""  # Its routes name it.
    # Any pod's annotation could ask for an address.
    ranges = network.config.setdefault("ipam", {"allowRequests": True, "ranges": []})["ranges"]
    ranges.append({"subnet": subnet, **said(**more, gateway=gateway)})


def _host_local(ipam: Settings, network: Network) -> None:
    """Each set of ranges gives one address."""
    sets = ([[ipam]] if ipam.text("subnet") else []) + [one for one in ipam.groups("ranges") if one]
    if not sets:
        ipam.lost("ranges", "give a subnet")
    for first, *others in sets:
        subnet, gateway = first.text("subnet"), first.text("gateway")
        with contextlib.suppress(ValueError, IndexError):
            gateway = gateway or str(ipaddress.ip_network(subnet, strict=False)[1])
        alike = [one for one in others if one.text("subnet") == subnet]
        for other in (one for one in others if one not in alike):
            other.lost("subnet", f"a range has one subnet, so pods get addresses only of {subnet}")
        spans = [(one.text("rangeStart"), one.text("rangeEnd")) for one in (first, *alike)]
        _add_range(network, subnet, gateway, **_joined(spans))
        for one in (first, *alike):
            if one is not ipam:
                one.finish("a range", ignored=["gateway"])


def _joined(spans: list[tuple[str, str]]) -> Plain:
    """One range from the first to the last, without the gaps."""
    gaps = []
    with contextlib.suppress(ValueError, TypeError):
        ip = ipaddress.ip_address
        spans = sorted(spans, key=lambda span: int(ip(span[0])) if span[0] else 0)
        for (_, end), (start, _) in itertools.pairwise(spans):
            if end and start and int(ip(end)) + 1 < int(ip(start)):
                gaps.append(f"{ip(end) + 1}-{ip(start) - 1}")
    return {"rangeStart": spans[0][0], "rangeEnd": spans[-1][1], "exclude": gaps}


def _whereabouts(ipam: Settings, network: Network) -> None:
    gateway = ipam.text("gateway")
    listed = ([ipam] if ipam.text("range") else []) + ipam.children("ipRanges")
    if not listed:
        ipam.lost("range", "give a subnet")
    for one in listed:
        start, dash, subnet = one.text("range").rpartition("-")
        _add_range(
            network,
            subnet,
            gateway if (":" in gateway) == (":" in subnet) else "",
            rangeStart=start or one.text("range_start"),
            rangeEnd=subnet.partition("/")[0] if dash else one.text("range_end"),
            exclude=[text for text in one.texts("exclude") if _may_overlap(text, subnet)],
        )
        if one is not ipam:
            one.finish("a range")
    _static(ipam, network)
    if ipam.text("node_slice_size"):
        ipam.warn("node_slice_size", "left out: a pod on any node gets any address of the range")
    if ipam.text("network_name") or ipam.flag("enable_overlapping_ranges") is False:
        key = "network_name" if ipam.text("network_name") else "enable_overlapping_ranges"
        ipam.warn(key, "networks that have one subnet share one pool in nicbus")


def _may_overlap(excluded: str, subnet: str) -> bool:
    try:
        one, other = (ipaddress.ip_network(text, strict=False) for text in (excluded, subnet))
    except ValueError:
        return True
    return one[0] in other or other[0] in one
