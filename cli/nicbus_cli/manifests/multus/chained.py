"""The plugins that follow a network's first: tuning, sbr, vrf, bandwidth, portmap and rdma."""

from nicbus_cli.manifests.multus import tuning
from nicbus_cli.manifests.multus.network import JsonObject, Network, omit_empty
from nicbus_cli.manifests.multus.routing import Sbr
from nicbus_cli.manifests.multus.source import InputObject

# Any plugin's keys that do nothing to a pod, or that are read where they matter.
COMMON_KEYS = ("type", "name", "cniVersion", "capabilities", "dns", "logLevel", "logFile")
_LIMIT_KEYS = ("ingressRate", "ingressBurst", "egressRate", "egressBurst")
_PORTMAP_KEYS = (
    *("backend", "snat", "conditionsV4", "conditionsV6", "masqAll", "markMasqBit"),
    "externalSetMarkChain",
)


def read(plugin: InputObject, network: Network) -> None:
    unsupported: dict[str, str] = {}
    ignored: tuple[str, ...] = ()
    match kind := plugin.text("type"):
        case "tuning":
            tuning.read(plugin, network)
            ignored = ("dataDir",)
        case "sbr":
            _sbr(plugin, network)
        case "vrf":
            table = plugin.number("table") or None
            network.interface["vrf"] = {"name": plugin.text("vrfname"), **omit_empty(table=table)}
            network.routing.in_vrf = True
        case "bandwidth":
            _bandwidth(plugin, network)
            why = "nicbus limits all of an interface's traffic"
            unsupported = dict.fromkeys(("unshapedSubnets", "shapedSubnets"), why)
        case "portmap":  # It does nothing until a pod has ports to map.
            network.takes |= {"portMappings"} if has_capability(plugin, "portMappings") else set()
            unsupported, ignored = {"runtimeConfig": "nicbus maps no ports"}, _PORTMAP_KEYS
        case "rdma":
            ignored = ("args",)  # An RDMA device comes with its link.
        case _:
            known = "tuning, sbr, vrf, bandwidth, portmap and rdma"
            plugin.lost("type", f"of chained plugins nicbus has {known}")
            return
    plugin.report_unused(
        f"the {kind} plugin", ignored=(*COMMON_KEYS, *ignored), unsupported=unsupported
    )


def has_capability(plugin: InputObject, name: str) -> bool:
    """Whether Multus hands the plugin this part of a pod's annotation."""
    return bool(plugin.child("capabilities").flag(name))


def _sbr(plugin: InputObject, network: Network) -> None:
    table = plugin.number("table")
    network.routing.sbr = Sbr(table, plugin.texts("gateways"), bool(plugin.flag("addSourceHints")))
    if table is not None:
        if network.interface.get("dhcp"):
            plugin.lost("table", "a rule can't name a leased address: leave the table to nicbus")
        return
    network.interface.pop("dhcpDefaultRoute", None)


def _bandwidth(plugin: InputObject, network: Network) -> None:
    """The plugin's own limits go before any that it is handed."""
    handed = plugin.child("runtimeConfig").child("bandwidth")
    has_own = any(plugin.peek(key) is not None for key in _LIMIT_KEYS)
    if not has_own and has_capability(plugin, "bandwidth"):
        network.takes.add("bandwidth")
    limits = read_limits(plugin if has_own else handed, network)
    bridge = network.interface.get("bridge", {}) | limits.get("bridge", {})
    network.interface |= limits | omit_empty(bridge=bridge)


def read_limits(bandwidth: InputObject, network: Network) -> JsonObject:
    """What the limits add to `interface`."""
    rates: JsonObject = {}
    for direction in ("ingress", "egress"):
        rate, burst = bandwidth.number(f"{direction}Rate"), bandwidth.number(f"{direction}Burst")
        rates |= omit_empty(**{f"{direction}Rate": rate or None})
        if rate and burst:
            why = "nicbus works the burst out from the rate, so remove this to accept that"
            bandwidth.lost(f"{direction}Burst", why)
    return omit_empty(bridge=rates) if network.interface.get("type") == "Bridge" else rates
