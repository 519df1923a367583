"""A CNI config: its first plugin, which makes the interface, and then the rest."""

import re
from collections.abc import Callable

from nicbus_cli.manifests.multus import chained, ipam
from nicbus_cli.manifests.multus.network import Network, Plain, is_one_of, said
from nicbus_cli.manifests.multus.resources import Resources
from nicbus_cli.manifests.multus.source import Settings

Lacking = dict[str, str]


def read(config: Settings, network: Network, resources: Resources) -> None:
    """Leaves the network with no selectors if it can't be converted."""
    first, *rest = config.children("plugins") or [config]
    if first is not config:
        config.finish("a list of plugins", ignored=(*chained.COMMON, "cniVersions", "disableCheck"))
    if (reader := _READERS.get(kind := first.text("type"))) is None:
        why = "this plugin has no counterpart" if kind else "name a plugin"
        first.lost("type", f"{why}; nicbus has {', '.join(_READERS)}")
        return
    lacking = reader(first, network, resources)
    follow(first, first.child("ipam"), rest, network)
    first.finish(f"the {kind} plugin", ignored=chained.COMMON, lacking=lacking)


def follow(first: Settings, addresses: Settings, rest: list[Settings], network: Network) -> None:
    """All that comes after the interface has been made."""
    if not network.has_link:
        for unused in filter(None, (addresses, *rest)):
            unused.warn("type", "left out, as a VF on vfio-pci has no interface to give it to")
        network.interface = said(hardwareAddr=network.interface.get("hardwareAddr"))
        return
    if not ipam.read(addresses, network):
        network.selectors, network.ports = [], []
    if network.interface.get("type") == "Bridge":
        _bridge_gateway(first, network)
    for plugin in rest:
        chained.read(plugin, network)
    chained.settle_default_routes(network)


def _on_master(plugin: Settings, network: Network, **interface: object) -> None:
    if not (master := plugin.text("master")):
        master = "eth0"
        plugin.warn("master", "eth0 is a guess at the link of the nodes' default route")
    network.selectors, network.shares = [is_one_of("ifName", [master])], master
    mtu, mac = plugin.number("mtu") or None, plugin.text("mac")
    network.interface |= said(**interface, mtu=mtu, hardwareAddr=mac)
    if plugin.flag("linkInContainer"):
        plugin.lost("linkInContainer", "nicbus makes children only on the node's links")
        network.selectors = []


def _macvlan(plugin: Settings, network: Network, _: Resources) -> Lacking:
    _on_master(plugin, network, type="Macvlan", macvlan=said(mode=plugin.text("mode")))
    return {"bcqueuelen": "nicbus leaves the broadcast queue as the kernel makes it"}


def _ipvlan(plugin: Settings, network: Network, _: Resources) -> Lacking:
    _on_master(plugin, network, type="IPVLAN", ipvlan=said(mode=plugin.text("mode")))
    return {}


def _vlan(plugin: Settings, network: Network, _: Resources) -> Lacking:
    _on_master(plugin, network, type="VLAN", vlan={"id": plugin.number("vlanId")})
    return {}


def _bridge(plugin: Settings, network: Network, _: Resources) -> Lacking:
    name, vlan_id = plugin.text("bridge") or "cni0", plugin.number("vlan")
    network.selectors, network.shares = [is_one_of("ifName", [name])], name
    needs = ["set it up", *["set its vlan_filtering to 1"] * bool(vlan_id)]
    needs += ["set it promiscuous"] * bool(plugin.flag("promiscMode"))
    plugin.warn("bridge", f"nicbus makes no bridges: make {name} on each node, {', '.join(needs)}")
    network.interface |= said(
        type="Bridge",
        vlan=said(id=vlan_id or None),
        bridge=said(hairpin=plugin.flag("hairpinMode") or None),
        mtu=plugin.number("mtu") or None,
        hardwareAddr=plugin.text("mac"),
    )
    if plugin.flag("preserveDefaultVlan") and vlan_id:
        plugin.lost("preserveDefaultVlan", "nicbus puts a port on one VLAN")
    for key in ("enabledad", "forceAddress", "ipMasqBackend"):
        plugin.get(key)  # nicbus probes for an address's owner, and gives the bridge none.
    return {
        "ipMasq": "nicbus does no NAT: add the rule to the nodes' own firewall",
        "macspoofchk": "nicbus does not filter a port's frames",
        "vlanTrunk": "nicbus puts a port on one VLAN",
        "portIsolation": "nicbus does not isolate ports",
        "disableContainerInterface": "nicbus sets the pod's interface up",
    }


def _bridge_gateway(plugin: Settings, network: Network) -> None:
    is_default = plugin.flag("isDefaultGateway")
    if (plugin.flag("isGateway") or is_default) and network.gateways:
        why = f"give {network.shares} the address {' and '.join(network.gateways)} on each node"
        plugin.warn("isDefaultGateway" if is_default else "isGateway", f"{why}, and let it forward")
    routes = network.config.setdefault("routes", [])
    for gateway in network.gateways if is_default else ():
        anywhere = "::/0" if ":" in gateway else "0.0.0.0/0"
        if all(one["destination"] != anywhere for one in routes):
            routes.append({"destination": anywhere, "gateway": gateway})


def _host_device(plugin: Settings, network: Network, resources: Resources) -> Lacking:
    in_path = re.findall(r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]", plugin.text("kernelpath"))
    named = {
        "ifName": plugin.text("device"),
        "mac": plugin.text("hwaddr").lower(),
        "pciAddress": plugin.text("pciBusID").lower() or "".join(in_path[-1:]),
    }
    if network.resource:  # The device plugin's choice goes before these.
        resources.apply(network)
    elif attribute := next(filter(named.get, named), None):
        network.selectors = [is_one_of(attribute, [named[attribute]])]
        network.moves = list(filter(None, [named["ifName"]]))
    else:
        plugin.lost("device", "name the device by device, hwaddr, pciBusID or a resourceName")
    return {}


def vf_settings(given: Settings, keys: dict[str, str]) -> Plain:
    """`keys` has the plugin's names for those that the operator spells otherwise."""
    if given.text("vlanProto").lower() not in ("", "802.1q"):
        given.lost("vlanProto", "nicbus tags with 802.1Q")
    return said(
        vlan=given.number("vlan"),
        qos=given.number("vlanQoS") or None,
        spoofCheck=given.flag("spoofchk"),
        trust=given.flag("trust"),
        linkState=given.text(keys.get("linkState", "linkState")),
        minTxRate=given.number(keys.get("minTxRate", "minTxRate")),
        maxTxRate=given.number(keys.get("maxTxRate", "maxTxRate")),
    )


def _sriov(plugin: Settings, network: Network, resources: Resources) -> Lacking:
    keys = {"linkState": "link_state", "minTxRate": "min_tx_rate", "maxTxRate": "max_tx_rate"}
    network.config |= said(vf=vf_settings(plugin, keys))
    network.interface |= said(hardwareAddr=plugin.text("mac"))
    if address := plugin.text("deviceID"):
        network.selectors = [is_one_of("pciAddress", [address.lower()])]
    if network.resource or not address:
        resources.apply(network)
    return {}


def _bond(plugin: Settings, network: Network, _: Resources) -> Lacking:
    ports = [link.text("name") for link in plugin.children("links")]
    bond = said(
        name=plugin.text("ifname") or "bond0",
        mode=plugin.text("mode") or "balance-rr",
        miimon=plugin.number("miimon"),
        failOverMac={1: "active", 2: "follow"}.get(plugin.number("failOverMac") or 0),
        xmitHashPolicy=plugin.text("xmitHashPolicy"),
        lacpRate=plugin.text("lacpRate"),
    )
    network.interface |= said(bond=bond, mtu=plugin.number("mtu") or None)
    if not ports or not all(ports):
        plugin.lost("links", "name the bond's ports")
    elif plugin.flag("linksInContainer"):
        network.ports = ports
    else:
        network.selectors, network.count = [is_one_of("ifName", ports)], len(ports)
        network.moves = ports
    arp = ("arpInterval", "arpIpTargets", "arpValidate", "arpAllTargets")
    others = (
        "allSlavesActive",
        "tlbDynamicLb",
        "primary",
        "primaryReselect",
        "updelay",
        "downdelay",
    )
    return dict.fromkeys((*arp, *others), "nicbus's bonds have no such setting")


_READERS: dict[str, Callable[[Settings, Network, Resources], Lacking]] = {
    "macvlan": _macvlan,
    "ipvlan": _ipvlan,
    "host-device": _host_device,
    "vlan": _vlan,
    "bridge": _bridge,
    "sriov": _sriov,
    "bond": _bond,
}
