"""A CNI config: its first plugin, which makes the interface, and then the rest."""

import re
from collections.abc import Callable
from typing import NamedTuple, get_args

from nicbus.config.sections.bond import FailOverMac
from nicbus_cli.manifests.multus import chained, ipam, tuning
from nicbus_cli.manifests.multus.network import (
    DEFAULT_ROUTE_LINK,
    JsonObject,
    Network,
    is_link,
    is_one_of,
    omit_empty,
)
from nicbus_cli.manifests.multus.nv_ipam import NvPools
from nicbus_cli.manifests.multus.resources import Resources
from nicbus_cli.manifests.multus.routing import Subnet
from nicbus_cli.manifests.multus.source import InputObject

Unsupported = dict[str, str]  # A plugin's keys that have no counterpart, each with the reason.

_FAIL_OVER_MAC_BY_NUMBER = dict(enumerate(get_args(FailOverMac)))
_LIST_KEYS = ("cniVersions", "disableCheck", "disableGC", "loadOnlyInlinedPlugins")
_VETH_MTU = 1500
NV_IPAM_ARGUMENTS = ("poolNames", "poolType", "allocateDefaultGateway", "allocateIPWithIndex")


class Given(NamedTuple):
    """The objects of the input that a network's definition may refer to."""

    resources: Resources
    nv_pools: NvPools


def read(config: InputObject, network: Network, given: Given) -> None:
    """To Multus a config with a `type` is one plugin's, even if it has `plugins` too."""
    first, *rest = (not config.peek("type") and config.children("plugins")) or [config]
    if first is not config:
        config.report_unused("a list of plugins", ignored=(*chained.COMMON_KEYS, *_LIST_KEYS))
    if (reader := _READERS.get(kind := first.text("type"))) is None:
        why = "this plugin has no counterpart" if kind else "name a plugin"
        first.error("type", f"{why}; nicbus has {', '.join(_READERS)}")
        return
    if kind not in ("sriov", "host-device"):
        network.other_resource, network.resource = network.resource, ""
    unsupported = reader(first, network, given.resources)
    network.has_ips_capability = chained.has_capability(first, "ips")
    read_rest(first, first.child("ipam"), rest, network, given, config.text("name"))
    first.report_unused(f"the {kind} plugin", ignored=chained.COMMON_KEYS, unsupported=unsupported)


def read_rest(
    first: InputObject,
    ipam_plugin: InputObject,
    rest: list[InputObject],
    network: Network,
    given: Given,
    cni_name: str = "",
) -> None:
    """Read what comes after the plugin that makes the interface: IPAM, and the chained plugins."""
    if not network.has_link:
        if ipam_plugin:
            ipam_plugin.lost("type", "a VF on vfio-pci gets no address, even in network-status")
        for unused in filter(None, rest):
            unused.warn("type", "left out, as a VF on vfio-pci has no interface to give it to")
        network.interface = omit_empty(hardwareAddr=network.interface.get("hardwareAddr"))
        return
    ipam.read(ipam_plugin, network, given.nv_pools, cni_name or network.name)
    _read_ipam_arguments(first, network)
    if first.peek("useInterfaceNetwork") and not network.shared_link:
        _keep_host_addresses(first, network)
    if network.interface.get("type") == "Bridge":
        _bridge_gateway(first, network)
    for destination in network.routing.multicast_by_gateway(network.subnets):
        network.source.guess(
            ipam_plugin.line("routes"),
            f"the route to {destination} goes by the gateway, where only the router hears the pod. "
            'It is taken to be on the link: give it "scope": 253, or a "gw"',
        )
    if any(subnet.version == 6 for subnet in network.subnets):
        network.interface["acceptRA"] = True  # As a CNI plugin leaves it. A sysctl goes before it.
    for plugin in rest:
        chained.read(plugin, network)


def _read_ipam_arguments(first: InputObject, network: Network) -> None:
    """The IPAM plugin reads `args` and `runtimeConfig` beside the first plugin's keys."""
    arguments, handed = first.child("args").child("cni"), first.child("runtimeConfig")
    for holder in (arguments, handed):
        if "cni-args.ips" not in network.takes or not (ips := holder.texts("ips")):
            continue
        if network.ipam_type == "static":
            network.addresses = list(map(Subnet, ips))
            if not network.has_ips_capability:
                network.takes.discard("ips")
        else:
            holder.lost(
                "ips", "a pool has no address for all its pods: ask in the pod's annotation"
            )
    if network.ipam_type == "host-local" and handed.peek("ipRanges"):
        handed.lost("ipRanges", "put them in ipam.ranges")
    if network.ipam_type == "nv-ipam":
        for key in filter(arguments.peek, NV_IPAM_ARGUMENTS):
            arguments.lost(key, "a class's pools are those that its ipam names")


def _keep_host_addresses(plugin: InputObject, network: Network) -> None:
    if not plugin.flag("useInterfaceNetwork"):
        return
    if network.ipam_type:
        plugin.lost("useInterfaceNetwork", "a link that is given addresses brings none of its own")
    else:
        del network.interface["addressing"]


def _on_master(plugin: InputObject, network: Network, **interface: object) -> None:
    network.shared_link = plugin.text("master") or DEFAULT_ROUTE_LINK
    network.selectors = [is_link([network.shared_link])]
    network.interface |= omit_empty(**interface, mtu=plugin.number("mtu") or None)
    if plugin.flag("linkInContainer"):
        plugin.error("linkInContainer", "nicbus makes children only on the node's links")


def macvlan(plugin: InputObject, network: Network, _: Resources) -> Unsupported:
    _on_master(plugin, network, type="Macvlan", macvlan=omit_empty(mode=plugin.text("mode")))
    network.interface |= omit_empty(hardwareAddr=plugin.text("mac"))
    network.takes.add("mac")
    tuning.read_fixed_mac(plugin, network, None)
    return {"bcqueuelen": "nicbus leaves the broadcast queue as the kernel makes it"}


def _ipvlan(plugin: InputObject, network: Network, _: Resources) -> Unsupported:
    _on_master(plugin, network, type="IPVLAN", ipvlan=omit_empty(mode=plugin.text("mode")))
    return {}


def _vlan(plugin: InputObject, network: Network, _: Resources) -> Unsupported:
    _on_master(plugin, network, type="VLAN", vlan={"id": plugin.number("vlanId")})
    if not plugin.text("master"):
        plugin.error("master", "name the VLAN's parent")
    return {}


def _bridge(plugin: InputObject, network: Network, _: Resources) -> Unsupported:
    name, vlan_id = plugin.text("bridge") or "cni0", plugin.number("vlan")
    network.selectors, network.shared_link = [is_link([name])], name
    mtu, needs = plugin.number("mtu"), ["set it up"]
    if mtu:
        needs.append(f"give it an MTU of {mtu} or more")
    if vlan_id:
        needs.append("set its vlan_filtering to 1")
    if plugin.flag("promiscMode"):
        needs.append("set it promiscuous")
    plugin.warn("bridge", f"nicbus makes no bridges: make {name} on each node, {', '.join(needs)}")
    network.interface |= omit_empty(
        type="Bridge",
        vlan=omit_empty(id=vlan_id or None),
        bridge=omit_empty(hairpin=plugin.flag("hairpinMode") or None),
        mtu=mtu or _VETH_MTU,  # A child of nicbus's would take the bridge's.
    )
    network.takes |= {"mac", "cni-args.mac"}
    tuning.read_fixed_mac(plugin, network, plugin.child("args").child("cni"))
    if plugin.flag("preserveDefaultVlan") and vlan_id:
        plugin.lost("preserveDefaultVlan", "nicbus puts a port on one VLAN")
    if plugin.flag("macspoofchk"):
        network.config["spoofCheck"] = True
        plugin.guess("macspoofchk", "spoofCheck binds the pod's addresses too, so it can't route")
    for key in ("enabledad", "forceAddress", "ipMasqBackend"):
        plugin.get(key)  # nicbus probes for an address's owner, and gives the bridge none.
    if not plugin.child("ipam").peek("type"):
        plugin.get("ipMasq")  # With no address there is nothing to masquerade.
    return {
        "ipMasq": "nicbus does no NAT: add the rule to the nodes' own firewall",
        "vlanTrunk": "nicbus puts a port on one VLAN",
        "portIsolation": "nicbus does not isolate ports",
        "disableContainerInterface": "nicbus sets the pod's interface up",
    }


def _bridge_gateway(plugin: InputObject, network: Network) -> None:
    """As a gateway the bridge takes the first address of each subnet that names none."""
    routing = network.routing
    routing.bridge_is_default = bool(plugin.flag("isDefaultGateway"))
    routing.bridge_is_gateway = bool(plugin.flag("isGateway")) or routing.bridge_is_default
    if not (routing.bridge_is_gateway and network.ipam_type):
        return
    ranges = network.config.get("ipam", {}).get("ranges", ())
    for entry, pool in zip(ranges, routing.with_gateways(network.pools), strict=True):
        if pool.has(pool.gateway):
            entry["gateway"] = pool.gateway
    gateways = [subnet.gateway for subnet in routing.with_gateways(network.subnets)]
    what = f"the address {' and '.join(gateways)}" if gateways else "its pods' gateway's address"
    plugin.warn(
        "isDefaultGateway" if routing.bridge_is_default else "isGateway",
        f"give {network.shared_link} {what} on each node, and let it forward",
    )


def _host_device(plugin: InputObject, network: Network, resources: Resources) -> Unsupported:
    """The plugin takes the first of these that it has. Multus hands it the device plugin's last."""
    name, path = plugin.text("device"), plugin.text("kernelpath")
    mac = ":".join(re.findall("..", re.sub("[-:.]", "", plugin.text("hwaddr").lower())))
    in_path = re.findall(r"[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]", path)
    own, handed = plugin.text("pciBusID"), plugin.child("runtimeConfig").text("deviceID")
    if name:
        network.selectors, network.moved_links = [is_link([name])], [name]
    elif mac:
        network.selectors = [is_one_of("mac", [mac])]
    elif in_path:
        network.selectors = [is_one_of("pciAddress", in_path[-1:])]
    elif path:
        plugin.error("kernelpath", "it has no PCI address: name the device by device or hwaddr")
    elif network.resource:
        resources.apply(network)
    elif handed or own:
        network.selectors = [is_one_of("pciAddress", [(handed or own).lower()])]
    else:
        plugin.error("device", "name the device by device, hwaddr, pciBusID or a resourceName")
    plugin.get("useInterfaceNetwork")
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
    network.takes.add("mac")
    tuning.read_fixed_mac(plugin, network, None)
    if address := plugin.text("deviceID"):
        network.selectors = [is_one_of("pciAddress", [address.lower()])]
    if network.resource or not address:
        resources.apply(network)
    return {}


def _bond(plugin: InputObject, network: Network, _: Resources) -> Unsupported:
    ports = [link.text("name") for link in plugin.children("links")]
    if (fail_over_mac := plugin.number("failOverMac") or 0) not in _FAIL_OVER_MAC_BY_NUMBER:
        plugin.error("failOverMac", "use 0, 1 or 2")
    bond = omit_empty(
        name="bond0",  # A pod's claim gives it the name of the pod's interface.
        mode=plugin.text("mode") or "balance-rr",
        miimon=plugin.number("miimon"),
        failOverMac=_FAIL_OVER_MAC_BY_NUMBER.get(fail_over_mac) if fail_over_mac else None,
        xmitHashPolicy=plugin.text("xmitHashPolicy"),
        lacpRate=plugin.text("lacpRate"),
    )
    network.interface |= omit_empty(bond=bond, mtu=plugin.number("mtu") or None)
    if not ports or not all(ports):
        plugin.error("links", "name the bond's ports")
    elif plugin.flag("linksInContainer"):
        network.bond_ports = ports
    else:
        network.selectors, network.count = [is_link(ports)], len(ports)
        network.moved_links = ports
    why = "nicbus's bonds have no such setting"
    if plugin.number("tlbDynamicLb") == 0:  # The kernel's default is 1.
        plugin.lost("tlbDynamicLb", why)
    arp = ("arpInterval", "arpIpTargets", "arpValidate", "arpAllTargets")
    others = ("allSlavesActive", "primary", "primaryReselect", "updelay", "downdelay")
    return dict.fromkeys((*arp, *others), why)


_READERS: dict[str, Callable[[InputObject, Network, Resources], Unsupported]] = {
    "macvlan": macvlan,
    "ipvlan": _ipvlan,
    "host-device": _host_device,
    "vlan": _vlan,
    "bridge": _bridge,
    "sriov": _sriov,
    "bond": _bond,
}
