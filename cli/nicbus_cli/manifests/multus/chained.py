"""The plugins that follow a network's first: tuning, sbr, vrf and bandwidth."""

import re

from nicbus.config.forms import Unfit
from nicbus.config.sections.sysctls import SYSCTL_NAME, SYSCTL_VALUE
from nicbus_cli.manifests.multus.network import Network, Plain, said
from nicbus_cli.manifests.multus.source import Settings

COMMON = ("type", "name", "cniVersion", "capabilities", "dns", "logLevel", "logFile")


def read(plugin: Settings, network: Network) -> None:
    lacking = {}
    match kind := plugin.text("type"):
        case "tuning":
            _tuning(plugin, network)
        case "sbr":
            network.config["sourceRouting"] = True
            plugin.warn("type", "the network's routes stay in the main table too, for any source")
            lacking = {"table": "sourceRouting chooses the table's number itself"}
        case "vrf":
            table = plugin.number("table") or None
            network.interface["vrf"] = {"name": plugin.text("vrfname"), **said(table=table)}
        case "bandwidth":
            interface, network.egress_bps = limits(plugin, network)
            for key, value in interface.items():
                network.interface[key] = network.interface.get(key, {}) | value
            why = "nicbus limits all of an interface's traffic"
            lacking = dict.fromkeys(("unshapedSubnets", "shapedSubnets"), why)
        case "rdma":
            pass  # An RDMA device comes with its link.
        case _:
            plugin.lost(
                "type", "of chained plugins nicbus has tuning, sbr, vrf, bandwidth and rdma"
            )
            return
    plugin.finish(f"the {kind} plugin", ignored=(*COMMON, "dataDir"), lacking=lacking)


def _tuning(plugin: Settings, network: Network) -> None:
    given, sysctls = plugin.child("sysctl"), {}
    for key in given:
        name = re.sub(r"^(net.ipv[46].(?:conf|neigh).)net[0-9]+(?=[./])", r"\1IFNAME", key)
        if ".eth0." in name.replace("/", "."):
            given.lost(key, "nicbus leaves eth0 to the cluster's own network")
            continue
        try:
            sysctls[SYSCTL_NAME.read(name)] = SYSCTL_VALUE.read(given.get(key))
        except Unfit as unfit:
            given.lost(key, str(unfit))
        else:
            if name != key:
                given.warn(key, "taken to mean this network's interface, whatever its name")
    network.interface |= said(
        hardwareAddr=plugin.text("mac"),
        mtu=plugin.number("mtu") or None,
        promiscuous=plugin.flag("promisc") or None,
        allMulticast=plugin.flag("allmulti"),
        txQueueLen=plugin.number("txQLen"),
        sysctls=network.interface.get("sysctls", {}) | sysctls,
    )


def limits(bandwidth: Settings, network: Network) -> tuple[Plain, int]:
    """What they add to `interface`, and the bits per second for the request's capacity."""
    ingress, egress = (bandwidth.number(f"{way}Rate") or None for way in ("ingress", "egress"))
    for way in ("ingress", "egress"):
        if bandwidth.get(f"{way}Burst") and bandwidth.peek(f"{way}Rate"):
            bandwidth.warn(f"{way}Burst", "nicbus works the burst out from the rate")
    if network.interface.get("type") == "Bridge":
        return said(bridge=said(ingressRate=ingress, egressRate=egress)), 0
    if ingress:
        bandwidth.lost("ingressRate", "nicbus limits the traffic towards a pod only on a bridge")
    if egress and not network.shares:
        bandwidth.lost("egressRate", "a whole NIC has no limit; a VF has the class's vf.maxTxRate")
        return {}, 0
    if egress:
        bandwidth.warn("egressRate", f"it is reserved too, so {network.shares} must tell its speed")
    return {}, egress or 0


def settle_default_routes(network: Network) -> None:
    """A plugin's default route goes before eth0's, unless sbr or a VRF has it in a table."""
    config, routes = network.config, network.config.get("routes", [])
    if config.get("sourceRouting"):
        network.interface.pop("dhcpDefaultRoute", None)
        if network.addresses:  # A range's gateway is known without a route.
            for gateway in filter(None, map(network.gateway_for, ("", ":"))):
                if not any(one.get("gateway") == gateway for one in routes):
                    anywhere = "::/0" if ":" in gateway else "0.0.0.0/0"
                    routes.append({"destination": anywhere, "gateway": gateway})
    elif "vrf" not in network.interface:
        chosen = {}
        for one in [route for route in routes if route.keys() == {"destination", "gateway"}]:
            if one["destination"].endswith("/0"):
                chosen[":" in one["gateway"]] = one["gateway"]
                routes.remove(one)
        config |= said(defaultRoute=list(chosen.values()))
    config.pop("routes", None)
    config |= said(routes=routes)
