"""A CNI config: its first plugin, which makes the interface, and then the rest."""

import re
from collections.abc import Callable
from typing import get_args

from nicbus.config.addresses import ANYWHERE, version_of
from nicbus.config.sections.bond import FailOverMac
from nicbus_cli.manifests.multus import chained, ipam
from nicbus_cli.manifests.multus.network import JsonObject, Network, is_one_of, omit_empty
from nicbus_cli.manifests.multus.resources import Resources
from nicbus_cli.manifests.multus.source import InputObject

Unsupported = dict[str, str]  # A plugin's keys that have no counterpart, each with the reason.

_FAIL_OVER_MAC_BY_NUMBER: dict[int | None, str] = dict(enumerate(get_args(FailOverMac)))


def read(config: InputObject, network: Network, resources: Resources) -> None:
    """Leaves the network with no selectors if it can't be converted."""
    first, *rest = config.children("plugins") or [config]
    if first is not config:
        config.report_unused(
            "a list of plugins", ignored=(*chained.COMMON_KEYS, "cniVersions", "disableCheck")
        )
    if (reader := _READERS.get(kind := first.text("type"))) is None:
        why = "this plugin has no counterpart" if kind else "name a plugin"
        first.lost("type", f"{why}; nicbus has {', '.join(_READERS)}")
        return
    unsupported = reader(first, network, resources)
    read_rest(first, first.child("ipam"), rest, network)
    first.report_unused(f"the {kind} plugin", ignored=chained.COMMON_KEYS, unsupported=unsupported)


def read_rest(
    first: InputObject, ipam_plugin: InputObject, rest: list[InputObject], network: Network
) -> None:
    """Read what comes after the plugin that makes the interface: IPAM, and the chained plugins."""
    if not network.has_link:
        for unused in filter(None, (ipam_plugin, *rest)):
            unused.warn("type", "left out, as a VF on vfio-pci has no interface to give it to")
        network.interface = omit_empty(hardwareAddr=network.interface.get("hardwareAddr"))
        return
    if not ipam.read(ipam_plugin, network):
        network.selectors, network.bond_ports = [], []
    if network.interface.get("type") == "Bridge":
        _bridge_gateway(first, network)
    for plugin in rest:
        chained.read(plugin, network)
    chained.settle_default_routes(network)


def _on_master(plugin: InputObject, network: Network, **interface: object) -> None:
    if not (master := plugin.text("master")):
        master = "eth0"
        plugin.warn("master", "eth0 is a guess at the link of the nodes' default route")
    network.selectors, network.shared_link = [is_one_of("ifName", [master])], master
    mtu, mac = plugin.number("mtu") or None, plugin.text("mac")
    network.interface |= omit_empty(**interface, mtu=mtu, hardwareAddr=mac)
    if plugin.flag("linkInContainer"):
        plugin.lost("linkInContainer", "nicbus makes children only on the node's links")
        network.selectors = []


def _macvlan(plugin: InputObject, network: Network, _: Resources) -> Unsupported:
    _on_master(plugin, network, type="Macvlan", macvlan=omit_empty(mode=plugin.text("mode")))
    return {"bcqueuelen": "nicbus leaves the broadcast queue as the kernel makes it"}


def _ipvlan(plugin: InputObject, network: Network, _: Resources) -> Unsupported:
    _on_master(plugin, network, type="IPVLAN", ipvlan=omit_empty(mode=plugin.text("mode")))
    return {}


def _vlan(plugin: InputObject, network: Network, _: Resources) -> Unsupported:
    _on_master(plugin, network, type="VLAN", vlan={"id": plugin.number("vlanId")})
    return {}


def _bridge(plugin: InputObject, network: Network, _: Resources) -> Unsupported:
    name, vlan_id = plugin.text("bridge") or "cni0", plugin.number("vlan")
    network.selectors, network.shared_link = [is_one_of("ifName", [name])], name
    needs = ["set it up"]
    if vlan_id:
        needs.append("set its vlan_filtering to 1")
    if plugin.flag("promiscMode"):
        needs.append("set it promiscuous")
    plugin.warn("bridge", f"nicbus makes no bridges: make {name} on each node, {', '.join(needs)}")
    network.interface |= omit_empty(
        type="Bridge",
        vlan=omit_empty(id=vlan_id or None),
        bridge=omit_empty(hairpin=plugin.flag("hairpinMode") or None),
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


def _bridge_gateway(plugin: InputObject, network: Network) -> None:
    is_default = plugin.flag("isDefaultGateway")
    if (plugin.flag("isGateway") or is_default) and network.gateways:
        why = (
            f"give {network.shared_link} the address {' and '.join(network.gateways)} on each node"
        )
        plugin.warn("isDefaultGateway" if is_default else "isGateway", f"{why}, and let it forward")
    routes = network.config.setdefault("routes", [])
    for gateway in network.gateways if is_default else ():
        anywhere = ANYWHERE[version_of(gateway)]
        if all(route["destination"] != anywhere for route in routes):
            routes.append({"destination": anywhere, "gateway": gateway})


def _host_device(plugin: InputObject, network: Network, resources: Resources) -> Unsupported:
    in_path = re.findall(r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]", plugin.text("kernelpath"))
    by_attribute = {
        "ifName": plugin.text("device"),
        "mac": plugin.text("hwaddr").lower(),
        "pciAddress": plugin.text("pciBusID").lower() or "".join(in_path[-1:]),
    }
    if network.resource:  # The device plugin's choice goes before these.
        resources.apply(network)
    elif attribute := next(filter(by_attribute.get, by_attribute), None):
        network.selectors = [is_one_of(attribute, [by_attribute[attribute]])]
        network.moved_links = list(filter(None, [by_attribute["ifName"]]))
    else:
        plugin.lost("device", "name the device by device, hwaddr, pciBusID or a resourceName")
    return {}


def vf_settings(spec: InputObject, spellings: dict[str, str]) -> JsonObject:
    """The config's `vf`. `spellings` has the plugin's keys that differ from the operator's."""
    if spec.text("vlanProto").lower() not in ("", "802.1q"):
        spec.lost("vlanProto", "nicbus tags with 802.1Q")
    return omit_empty(
        vlan=spec.number("vlan"),
        qos=spec.number("vlanQoS") or None,
        spoofCheck=spec.flag("spoofchk"),
        trust=spec.flag("trust"),
        linkState=spec.text(spellings.get("linkState", "linkState")),
        minTxRate=spec.number(spellings.get("minTxRate", "minTxRate")),
        maxTxRate=spec.number(spellings.get("maxTxRate", "maxTxRate")),
    )


def _sriov(plugin: InputObject, network: Network, resources: Resources) -> Unsupported:
    spellings = {"linkState": "link_state", "minTxRate": "min_tx_rate", "maxTxRate": "max_tx_rate"}
    network.config |= omit_empty(vf=vf_settings(plugin, spellings))
    network.interface |= omit_empty(hardwareAddr=plugin.text("mac"))
    if address := plugin.text("deviceID"):
        network.selectors = [is_one_of("pciAddress", [address.lower()])]
    if network.resource or not address:
        resources.apply(network)
    return {}


def _bond(plugin: InputObject, network: Network, _: Resources) -> Unsupported:
    ports = [link.text("name") for link in plugin.children("links")]
    bond = omit_empty(
        name=plugin.text("ifname") or "bond0",
        mode=plugin.text("mode") or "balance-rr",
        miimon=plugin.number("miimon"),
        failOverMac=_FAIL_OVER_MAC_BY_NUMBER.get(plugin.number("failOverMac") or None),
        xmitHashPolicy=plugin.text("xmitHashPolicy"),
        lacpRate=plugin.text("lacpRate"),
    )
    network.interface |= omit_empty(bond=bond, mtu=plugin.number("mtu") or None)
    if not ports or not all(ports):
        plugin.lost("links", "name the bond's ports")
    elif plugin.flag("linksInContainer"):
        network.bond_ports = ports
    else:
        network.selectors, network.count = [is_one_of("ifName", ports)], len(ports)
        network.moved_links = ports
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


_READERS: dict[str, Callable[[InputObject, Network, Resources], Unsupported]] = {
    "macvlan": _macvlan,
    "ipvlan": _ipvlan,
    "host-device": _host_device,
    "vlan": _vlan,
    "bridge": _bridge,
    "sriov": _sriov,
    "bond": _bond,
}
