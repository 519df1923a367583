"""From one entry of a pod's annotation to a request of its claim.

Multus hands each key of the entry to the network's plugins, and one that none reads does nothing.
"""

import contextlib
import ipaddress
from dataclasses import dataclass, field

from nicbus.config.addresses import ANYWHERE
from nicbus_cli.manifests.multus import chained, tuning
from nicbus_cli.manifests.multus.annotation import Attachment
from nicbus_cli.manifests.multus.definitions import faults_of
from nicbus_cli.manifests.multus.network import JsonObject, Network, omit_empty
from nicbus_cli.manifests.multus.plugins import NV_IPAM_ARGUMENTS
from nicbus_cli.manifests.multus.routing import PER_NODE, Subnet, first_gateway
from nicbus_cli.manifests.multus.source import InputObject

_UNSUPPORTED = {
    "infiniband-guid": "nicbus does not set a VF's GUID",
    "ipam-claim-reference": "for an address that a replica keeps, use ipam.sticky",
    "deviceID": "give the request a selector on pciAddress",
}


@dataclass(eq=False)
class Request:
    """A request of the pod's claim, with what the claim's config says for it."""

    network: Network
    count: int = 1
    attachment: Attachment | None = None
    name: str = ""
    interface: JsonObject = field(default_factory=dict)
    config: JsonObject = field(default_factory=dict)
    has_own_routes: bool = False  # Its addresses have other gateways than the network's.
    asks_default_route: bool = False
    pod_sysctls: dict[str, str] = field(default_factory=dict)
    bond: "Request | None" = None  # The bond that it is a port of.

    @property
    def parameters(self) -> JsonObject:
        return omit_empty(interface=self.interface) | self.config

    @property
    def class_name(self) -> str:
        """The network's class, or a second class where the annotation overrides the network."""
        name = self.network.class_name
        if self.has_own_routes:
            return f"{name}.own-routes"
        if self._replaces_addresses:
            return f"{name}.own-addresses"
        is_overriding = faults_of(self.network.parameters(), (self.bond or self).parameters)
        return f"{name}.own-settings" if is_overriding else name

    @property
    def second_class(self) -> JsonObject:
        """The config of the class that lets the claim override the network."""
        kept = self.network.parameters(
            with_addresses=not self._replaces_addresses, with_routes=not self.has_own_routes
        )
        return kept | {"final": False}

    @property
    def _replaces_addresses(self) -> bool:
        """A claim's addresses would join its class's, where a pod's `ips` took their place."""
        return bool(self.network.addresses and "addresses" in self.interface)


def request_for(attachment: Attachment, network: Network) -> Request:
    entry = attachment.entry
    request = Request(network, network.count, attachment, pod_sysctls=dict(network.pod_sysctls))
    if "bond" in network.interface:
        request.interface["bond"] = {"name": attachment.interface}
    elif network.has_link:
        request.interface["name"] = attachment.interface
    if _is_taken(entry, "mac", network):
        request.interface["hardwareAddr"] = entry.text("mac")
    arguments = entry.child("cni-args")
    _read_arguments(arguments, request)
    _read_addresses(entry, arguments, request)
    _read_default_route(entry, request)
    if _is_taken(entry, "bandwidth", network):
        request.interface |= chained.read_limits(entry.child("bandwidth"), network)
    if _is_taken(entry, "portMappings", network):
        entry.lost("portMappings", "nicbus maps no ports")
    _check_named_interface(network.named_interface, attachment)
    arguments.report_unused("any of the network's plugins")
    entry.report_unused("Multus", unsupported=_UNSUPPORTED)
    return request


def _is_taken(entry: InputObject, key: str, network: Network, prefix: str = "") -> bool:
    """Whether the entry has the key, and a plugin of the network reads it."""
    if not entry.get(key):
        return False
    if prefix + key in network.takes or network.is_guess:
        return True
    entry.warn(key, "left out, as it has no effect with this network's plugins")
    return False


def _check_named_interface(named: str, attachment: Attachment) -> None:
    if named not in ("", attachment.interface):
        why = f"its sysctls for {named} are taken to be for its interface, {attachment.interface}"
        attachment.entry.guess("name", why)


def _read_arguments(arguments: InputObject, request: Request) -> None:
    network = request.network
    if "cni-args.sysctl" in network.takes:
        tuned = tuning.read_settings(arguments)
        request.interface = tuning.updated(request.interface, tuned.interface)
        request.pod_sysctls |= tuned.pod_sysctls
        assert request.attachment is not None
        _check_named_interface(tuned.named_interface, request.attachment)
    elif _is_taken(arguments, "mac", network, "cni-args."):
        request.interface["hardwareAddr"] = arguments.text("mac")
    for key in filter(arguments.get, NV_IPAM_ARGUMENTS if network.ipam_type == "nv-ipam" else ()):
        arguments.lost(key, "a class's pools are those that its ipam names")


def _read_addresses(entry: InputObject, arguments: InputObject, request: Request) -> None:
    network = request.network
    asked = entry.texts("ips") if _is_taken(entry, "ips", network) else []
    argued = arguments.texts("ips") if _is_taken(arguments, "ips", network, "cni-args.") else []
    if not (asked or argued):
        return
    if network.ipam_type != "static":
        if network.ipam_type == "whereabouts":
            why = (
                "whereabouts adds these to an address of its range; the pod gets them in its place"
            )
            entry.guess("ips", why)
        request.interface["addresses"] = [_with_length(ip, network) for ip in (*asked, *argued)]
        return
    if asked and network.has_ips_capability:
        addresses = list(map(Subnet, asked))
    else:  # Without the capability, the plugin adds the annotation's to its own.
        addresses = list(map(Subnet, argued)) or [*network.addresses, *map(Subnet, asked)]
    request.interface["addresses"] = list(dict.fromkeys(address.cidr for address in addresses))
    sysctls = tuning.updated(network.interface, request.interface).get("sysctls", {})
    is_said = "acceptRA" in network.interface or any("ipv6.conf" in name for name in sysctls)
    if not is_said and any(address.version == 6 for address in addresses):
        request.interface["acceptRA"] = True
    if (routes := network.routing.config(addresses)) != network.routing.config(network.subnets):
        request.has_own_routes = True
        request.config |= routes


def _with_length(text: str, network: Network) -> str:
    """An address in one of the network's ranges gets that range's prefix length."""
    with contextlib.suppress(ValueError):
        ip = ipaddress.ip_interface(text).ip
        for source in network.config.get("ipam", {}).get("ranges", ()):
            if ip in (subnet := ipaddress.ip_network(source["subnet"])):
                return f"{ip}/{source.get('perNodePrefix', subnet.prefixlen)}"
    return text


def _read_default_route(entry: InputObject, request: Request) -> None:
    if entry.get("default-route") is None:
        return
    network, request.asks_default_route = request.network, True
    if not (gateways := entry.texts("default-route")):
        subnets = network.routing.with_gateways(network.subnets)
        known = (first_gateway(subnets, version) for version in ANYWHERE)
        gateways = [gateway for gateway in known if gateway not in ("", PER_NODE)]
        if gateways or network.interface.get("dhcpDefaultRoute"):
            why = "Multus then leaves the pod no default route; taken to mean the network's gateway"
            entry.guess("default-route", why)
        else:
            entry.error("default-route", "name the gateway")
    if gateways:
        request.config["defaultRoute"] = gateways
        if network.interface.get("dhcpDefaultRoute"):
            request.interface["dhcpDefaultRoute"] = False
