"""The IPAM plugins: static, host-local, whereabouts, dhcp and nv-ipam."""

import contextlib
import ipaddress
import itertools
import re
import zlib

from nicbus.config.addresses import version_of
from nicbus.config.sections.routes import SCOPE_LINK
from nicbus.kube.names import is_dns_label
from nicbus_cli.manifests.multus.network import JsonObject, Network, omit_empty
from nicbus_cli.manifests.multus.nv_ipam import NvPools
from nicbus_cli.manifests.multus.routing import Route, Subnet
from nicbus_cli.manifests.multus.source import InputObject

# Keys that do nothing to a pod. Multus gives it no DNS settings but its first network's.
_NO_EFFECT = {
    "static": ("dns",),
    "host-local": ("resolvConf", "dataDir"),
    "whereabouts": (
        *("dns", "log_file", "log_level", "reconciler_cron_expression", "sleep_for_race"),
        *("leader_lease_duration", "leader_renew_deadline", "leader_retry_period", "kubernetes"),
        *("datastore", "etcd_host", "etcd_username", "etcd_password", "etcd_key_file"),
        *("etcd_cert_file", "etcd_ca_cert_file"),
        # These only narrow which free address a pod gets, or let two pods have one.
        *("node_slice_size", "enable_overlapping_ranges"),
    ),
    "dhcp": ("daemonSocketPath",),
    "nv-ipam": (
        *("daemonSocket", "daemonCallTimeoutSeconds", "confDir", "logFile", "logLevel"),
        "forcePoolName",
    ),
}
_HOST_NAME, _ROUTERS = ("host-name", "12"), ("routers", "3")


def read(ipam: InputObject, network: Network, nv_pools: NvPools, cni_name: str) -> None:
    """Give the network its addresses and routes. `cni_name` is the `name` in its CNI config."""
    network.ipam_type = kind = ipam.text("type")
    match kind:
        case "":
            if not network.shared_link:  # A moved link would otherwise bring the node's addresses.
                network.interface |= {"addressing": "Unnumbered", "acceptRA": True}
            ipam.report_unused("a network with no IPAM type")
            return
        case "static":
            _static(ipam, network)
        case "host-local":
            _host_local(ipam, network)
        case "whereabouts":
            _whereabouts(ipam, network)
        case "dhcp":
            _dhcp(ipam, network)
        case "nv-ipam":
            nv_pools.apply(ipam, network, cni_name)
        case _:
            ipam.error("type", f"nicbus has {', '.join(_NO_EFFECT)}")
            return
    if kind not in ("dhcp", "nv-ipam"):
        network.routing.routes = list(map(_route, ipam.children("routes")))
    if kind != "dhcp":
        network.takes |= {"ips"} if kind == "whereabouts" else {"ips", "cni-args.ips"}
    ipam.report_unused(f"the {kind} plugin", ignored=("name", *_NO_EFFECT[kind]))


def _route(route: InputObject) -> Route:
    destination, gateway, scope = route.text("dst"), route.text("gw"), route.number("scope")
    if scope not in (None, 0, SCOPE_LINK):
        route.lost("scope", "a route's scope is 0 or 253")
    table, metric = route.number("table") or None, route.number("priority") or None
    route.report_unused("a route", ignored=("mtu", "advmss"))  # No plugin applies them.
    return Route(destination, gateway, scope == SCOPE_LINK, table, metric)


def _static(ipam: InputObject, network: Network) -> None:
    for address in ipam.children("addresses"):
        network.addresses.append(Subnet(address.text("address"), address.text("gateway")))
        address.report_unused("an address")


def _dhcp(ipam: InputObject, network: Network) -> None:
    # With a metric, the lease's default route is behind eth0's and carries nothing.
    takes_default = not ipam.number("priority")
    requests = ipam.children("request")
    skips_default = any([request.flag("skipDefault") for request in requests])  # noqa: C419
    asked = [request.text("option") for request in requests]  # The plugin uses none of the others.
    if skips_default and takes_default and not set(asked) & set(_ROUTERS):
        ipam.guess("request", "taken to mean no default route, though a server may send one")
        takes_default = False
    network.interface |= {"dhcp": True} | ({"dhcpDefaultRoute": True} if takes_default else {})
    for entry in ipam.children("provide"):
        value, argument = entry.text("value"), entry.text("fromArg")
        if entry.text("option") not in _HOST_NAME:
            entry.lost("option", "of a user's DHCP options nicbus sends only the host name")
        elif argument not in ("", "K8S_POD_NAME"):
            entry.lost("fromArg", "the host name can be made only from K8S_POD_NAME")
        else:
            network.interface |= omit_empty(dhcpHostname="{pod}" if argument else value)
        entry.report_unused("an option")
    for request in requests:
        request.report_unused("an option")


def add_range(network: Network, subnet: str, gateway: str, **more: object) -> None:
    with contextlib.suppress(ValueError):  # The check of the whole config names it.
        subnet = str(ipaddress.ip_network(subnet, strict=False))
    network.pools.append(pool := Subnet(subnet, gateway, is_pool=True))
    if not pool.has(gateway) and not gateway.lower().startswith("fe80:"):
        gateway = ""  # A range can't have it, so only the routes name it.
    # Any pod's annotation could ask for an address.
    ranges = network.config.setdefault("ipam", {"allowRequests": True, "ranges": []})["ranges"]
    ranges.append({"subnet": subnet, **omit_empty(**more, gateway=gateway)})


def _host_local(ipam: InputObject, network: Network) -> None:
    """Each set of ranges gives one address."""
    sets = [[ipam]] if ipam.text("subnet") else []
    sets += filter(None, ipam.groups("ranges"))
    if not sets:
        ipam.error("ranges", "give a subnet")
    for number, entries in enumerate(sets, start=1):
        by_subnet: dict[str, list[InputObject]] = {}
        for entry in entries:
            by_subnet.setdefault(entry.text("subnet"), []).append(entry)
        pool = f"set{number}" if len(by_subnet) > 1 else ""
        for subnet, of_subnet in by_subnet.items():
            _add_host_local_range(network, subnet, of_subnet, pool)


def _add_host_local_range(
    network: Network, subnet: str, entries: list[InputObject], pool: str
) -> None:
    gateways = [
        Subnet(subnet, entry.text("gateway")).with_first_host_as_gateway().gateway
        for entry in entries
    ]
    for entry, gateway in zip(entries, gateways, strict=True):
        if gateway != gateways[0]:
            entry.lost("gateway", f"a subnet has one gateway, so all its pods get {gateways[0]}")
    spans = [(entry.text("rangeStart"), entry.text("rangeEnd")) for entry in entries]
    add_range(network, subnet, gateways[0], **_joined(spans), pool=pool)
    for entry in entries:
        if not entry.peek("type"):  # Else it is the plugin's own object.
            entry.report_unused("a range")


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
        ipam.error("range", "give a subnet")
    for entry in entries:
        start, dash, subnet = entry.text("range").rpartition("-")
        named_start, named_end = entry.text("range_start"), entry.text("range_end")
        add_range(
            network,
            subnet,
            gateway if version_of(gateway) == version_of(subnet) else "",
            rangeStart=start or named_start,
            rangeEnd=subnet.partition("/")[0] if dash else named_end,
            exclude=[text for text in entry.texts("exclude") if _may_overlap(text, subnet)],
        )
        if entry is not ipam:
            entry.report_unused("a range")
    _static(ipam, network)
    if ipam.text("configuration_path"):
        ipam.guess("configuration_path", "that file is taken to have no gateway, range or routes")
    if name := ipam.text("network_name"):
        network.config["network"] = _network_name(name)


def _network_name(name: str) -> str:
    """A name that nicbus takes, and that differs wherever whereabouts' names do."""
    if is_dns_label(name):
        return name
    stem = re.sub(r"[^a-z0-9]+", "-", name.lower())[:50].strip("-") or "network"
    return f"{stem}-{zlib.crc32(name.encode(errors='replace')):08x}"


def _may_overlap(excluded: str, subnet: str) -> bool:
    try:
        hole, whole = (ipaddress.ip_network(text, strict=False) for text in (excluded, subnet))
    except ValueError:
        return True
    return hole[0] in whole or whole[0] in hole
