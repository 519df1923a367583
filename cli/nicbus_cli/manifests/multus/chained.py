"""The plugins that follow a network's first: tuning, sbr, vrf and bandwidth."""

import re

from nicbus.config.addresses import ANYWHERE, version_of
from nicbus.config.forms import Unfit
from nicbus.config.sections.sysctls import SYSCTL_NAME, SYSCTL_VALUE
from nicbus_cli.manifests.multus.network import JsonObject, Network, omit_empty
from nicbus_cli.manifests.multus.source import InputObject

COMMON_KEYS = ("type", "name", "cniVersion", "capabilities", "dns", "logLevel", "logFile")


def read(plugin: InputObject, network: Network) -> None:
    unsupported = {}
    match kind := plugin.text("type"):
        case "tuning":
            _tuning(plugin, network)
        case "sbr":
            network.config["sourceRouting"] = True
            plugin.warn("type", "the network's routes stay in the main table too, for any source")
            unsupported = {"table": "sourceRouting chooses the table's number itself"}
        case "vrf":
            table = plugin.number("table") or None
            network.interface["vrf"] = {"name": plugin.text("vrfname"), **omit_empty(table=table)}
        case "bandwidth":
            interface, network.egress_bps = read_limits(plugin, network)
            for key, value in interface.items():
                network.interface[key] = network.interface.get(key, {}) | value
            why = "nicbus limits all of an interface's traffic"
            unsupported = dict.fromkeys(("unshapedSubnets", "shapedSubnets"), why)
        case "rdma":
            pass  # An RDMA device comes with its link.
        case _:
            plugin.lost(
                "type", "of chained plugins nicbus has tuning, sbr, vrf, bandwidth and rdma"
            )
            return
    plugin.report_unused(
        f"the {kind} plugin", ignored=(*COMMON_KEYS, "dataDir"), unsupported=unsupported
    )


def _tuning(plugin: InputObject, network: Network) -> None:
    sysctl, sysctls = plugin.child("sysctl"), {}
    for key in sysctl:
        name = re.sub(r"^(net.ipv[46].(?:conf|neigh).)net[0-9]+(?=[./])", r"\1IFNAME", key)
        if ".eth0." in name.replace("/", "."):
            sysctl.lost(key, "nicbus leaves eth0 to the cluster's own network")
            continue
        try:
            sysctls[SYSCTL_NAME.read(name)] = SYSCTL_VALUE.read(sysctl.get(key))
        except Unfit as unfit:
            sysctl.lost(key, str(unfit))
        else:
            if name != key:
                sysctl.warn(key, "taken to mean this network's interface, whatever its name")
    network.interface |= omit_empty(
        hardwareAddr=plugin.text("mac"),
        mtu=plugin.number("mtu") or None,
        promiscuous=plugin.flag("promisc") or None,
        allMulticast=plugin.flag("allmulti"),
        txQueueLen=plugin.number("txQLen"),
        sysctls=network.interface.get("sysctls", {}) | sysctls,
    )


def read_limits(bandwidth: InputObject, network: Network) -> tuple[JsonObject, int]:
    """What the limits add to `interface`, and the bits per second for the request's capacity."""
    ingress, egress = (
        bandwidth.number(f"{direction}Rate") or None for direction in ("ingress", "egress")
    )
    for direction in ("ingress", "egress"):
        if bandwidth.get(f"{direction}Burst") and bandwidth.peek(f"{direction}Rate"):
            bandwidth.warn(f"{direction}Burst", "nicbus works the burst out from the rate")
    if network.interface.get("type") == "Bridge":
        return omit_empty(bridge=omit_empty(ingressRate=ingress, egressRate=egress)), 0
    if ingress:
        bandwidth.lost("ingressRate", "nicbus limits the traffic towards a pod only on a bridge")
    if egress and not network.shared_link:
        bandwidth.lost("egressRate", "a whole NIC has no limit; a VF has the class's vf.maxTxRate")
        return {}, 0
    if egress:
        bandwidth.warn(
            "egressRate", f"it is reserved too, so {network.shared_link} must tell its speed"
        )
    return {}, egress or 0


def settle_default_routes(network: Network) -> None:
    """Turn a default route into `defaultRoute`, unless sbr or a VRF has it in another table."""
    config, routes = network.config, network.config.get("routes", [])
    if config.get("sourceRouting"):
        network.interface.pop("dhcpDefaultRoute", None)
        if network.addresses:  # A range's gateway is known without a route.
            for gateway in network.first_gateways:
                if not any(route.get("gateway") == gateway for route in routes):
                    anywhere = ANYWHERE[version_of(gateway)]
                    routes.append({"destination": anywhere, "gateway": gateway})
    elif "vrf" not in network.interface:
        by_version = {}
        for route in list(routes):
            if route.keys() == {"destination", "gateway"} and route["destination"].endswith("/0"):
                by_version[version_of(route["gateway"])] = route["gateway"]
                routes.remove(route)
        config |= omit_empty(defaultRoute=list(by_version.values()))
    config.pop("routes", None)
    config |= omit_empty(routes=routes)
