"""From a pod's attachments to the requests and configs of its one claim."""

import contextlib
import ipaddress
import itertools
import re
from dataclasses import dataclass, field

from nicbus import DRIVER
from nicbus_cli.manifests.multus import chained
from nicbus_cli.manifests.multus.annotation import Attachment
from nicbus_cli.manifests.multus.definitions import faults_of
from nicbus_cli.manifests.multus.network import JsonObject, Network, omit_empty
from nicbus_cli.manifests.multus.source import InputObject

_UNSUPPORTED = {
    "cni-args": "nicbus takes no arguments for plugins: set these in the claim's config",
    "portMappings": "nicbus maps no ports",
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
    egress_bps: int = 0
    bond: "Request | None" = None  # The bond that it is a port of.

    @property
    def parameters(self) -> JsonObject:
        return omit_empty(interface=self.interface) | self.config

    @property
    def class_name(self) -> str:
        """The network's class, or a second class where the annotation overrides the network."""
        if self._replaces_addresses:
            return f"{self.network.class_name}.own-addresses"
        is_overriding = faults_of(self.network.parameters(), (self.bond or self).parameters)
        return self.network.class_name + (".own-settings" if is_overriding else "")

    @property
    def second_class(self) -> JsonObject:
        """The config of the class that lets the claim override the network."""
        kept = self.network.parameters(with_addresses=not self._replaces_addresses)
        return kept | {"final": False}

    @property
    def _replaces_addresses(self) -> bool:
        """A claim's addresses would join its class's, where a pod's `ips` took their place."""
        return bool(self.network.addresses and "addresses" in self.interface)


def request_for(attachment: Attachment, network: Network) -> Request:
    entry = attachment.entry
    request = Request(network, network.count, attachment, egress_bps=network.egress_bps)
    if bond := network.interface.get("bond"):
        # Multus calls the plugin for netN, which is the bond's name unless its config has another.
        name = attachment.interface if attachment.is_named or bond["name"] == "bond0" else None
        request.interface |= omit_empty(bond=omit_empty(name=name))
    elif network.has_link:
        request.interface["name"] = attachment.interface
    request.interface |= omit_empty(hardwareAddr=entry.text("mac"))
    if (ips := entry.texts("ips")) and network.has_link:
        request.interface["addresses"] = [_with_length(ip, network) for ip in ips]
        if network.interface.get("addressing") or network.interface.get("dhcp"):
            request.interface["addressing"] = "Static"
    elif ips:
        entry.warn("ips", "left out, as a VF on vfio-pci has no interface to give it to")
    _read_default_route(entry, request)
    if limits := entry.child("bandwidth"):
        interface, request.egress_bps = chained.read_limits(limits, network)
        request.interface |= interface
    entry.report_unused("Multus", unsupported=_UNSUPPORTED)
    return request


def _with_length(text: str, network: Network) -> str:
    """An address in one of the network's ranges gets that range's prefix length."""
    with contextlib.suppress(ValueError):
        for source in network.config.get("ipam", {}).get("ranges", ()):
            subnet = ipaddress.ip_network(source["subnet"])
            if (ip := ipaddress.ip_interface(text).ip) in subnet:
                return f"{ip}/{subnet.prefixlen}"
    return text


def _read_default_route(entry: InputObject, request: Request) -> None:
    key = "default-route" if entry.peek("default-route") is not None else "gateway"
    if entry.peek(key) is None:
        return
    network = request.network
    gateways = entry.texts(key) or network.first_gateways
    if gateways:
        request.config["defaultRoute"] = gateways
        if network.interface.get("dhcpDefaultRoute"):
            request.interface["dhcpDefaultRoute"] = False
    elif not network.interface.get("dhcpDefaultRoute"):
        entry.lost(key, "name the gateway")


def settle_default_route(requests: list[Request]) -> None:
    """Leave the default route to one request: the last whose annotation asks, or the last."""
    takers = [request for request in requests if takes_default_route(request)]
    chosen = [request for request in takers if "defaultRoute" in request.config] or takers
    for loser in (request for request in takers if request is not chosen[-1]):
        if loser.attachment:
            why = f"a pod has one default route, so {chosen[-1].network.name} gets it, and not this"
            loser.attachment.entry.warn("name", why)
        loser.config.pop("defaultRoute", None)
        if loser.network.config.get("defaultRoute"):
            loser.config["defaultRoute"] = []
        if loser.network.interface.get("dhcpDefaultRoute"):
            loser.interface["dhcpDefaultRoute"] = False


def takes_default_route(request: Request) -> bool:
    network = request.network
    by_dhcp = (network.interface | request.interface).get("dhcpDefaultRoute")
    return bool(by_dhcp or (network.config | request.config).get("defaultRoute"))


def join_bonds(requests: list[Request]) -> list[Request]:
    """Turn each bond over the pod's other interfaces into their config. Returns the rest."""
    by_interface = {
        request.attachment.interface: request for request in requests if request.attachment
    }
    kept = [request for request in requests if not request.network.bond_ports]
    for bond in (
        request for request in requests if request.network.bond_ports and request.attachment
    ):
        assert bond.attachment is not None
        if missing := [
            name for name in bond.network.bond_ports if by_interface.get(name) not in kept
        ]:
            why = f"its bond needs the pod's interface {missing[0]}, from a converted network"
            bond.attachment.entry.lost("name", why)
            continue
        own = bond.network.parameters()
        interface = own.pop("interface")
        bond_settings = interface["bond"] | bond.interface.get("bond", {})
        bond.interface = (
            {"addressing": "Static"} | interface | bond.interface | {"bond": bond_settings}
        )
        if bond.interface.get("dhcp"):
            del bond.interface["addressing"]
        bond.config = own | bond.config
        # Only a class's pool takes requests.
        if (pool := bond.config.pop("ipam", None)) and "addresses" not in bond.interface:
            bond.config["ipam"] = {"ranges": pool["ranges"]}
        for name in bond.network.bond_ports:
            by_interface[name].bond = bond
    return kept


def with_bonds(requests: list[Request]) -> list[Request]:
    """The requests, and then the bonds that they are ports of."""
    return [*requests, *dict.fromkeys(request.bond for request in requests if request.bond)]


def _fixed_by_class(request: Request) -> set[str]:
    """Which of `addresses` and `hardwareAddr` the request has from its class."""
    of_class: JsonObject = request.network.parameters().get("interface", {})
    return {"addresses", "hardwareAddr"} & of_class.keys() - request.interface.keys()


def faults(request: Request, earlier: list[Request]) -> list[str]:
    if any(
        other.network is request.network and _fixed_by_class(other) & _fixed_by_class(request)
        for other in earlier
    ):
        return ["the pod has this network's fixed address or MAC on another interface"]
    return faults_of(request.second_class, (request.bond or request).parameters)


def devices(requests: list[Request]) -> JsonObject:
    """The claim's `devices`."""
    taken: set[str] = set()
    for request in requests:
        stem = re.sub(r"[^a-z0-9]+", "-", request.network.name.lower())[:58].strip("-") or "nic"
        names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
        request.name = next(name for name in names if name not in taken)
        taken.add(request.name)
    configs = [
        _config([request.name], request.parameters) for request in requests if request.parameters
    ]
    for bond in with_bonds(requests)[len(requests) :]:
        configs.append(
            _config([port.name for port in requests if port.bond is bond], bond.parameters)
        )
    return {"requests": [_request(request) for request in requests], **omit_empty(config=configs)}


def _request(request: Request) -> JsonObject:
    capacity = {"requests": {"bandwidth": str(request.egress_bps)}} if request.egress_bps else None
    count = request.count if request.count > 1 else None
    exactly = omit_empty(deviceClassName=request.class_name, count=count, capacity=capacity)
    return {"name": request.name, "exactly": exactly}


def _config(names: list[str], parameters: JsonObject) -> JsonObject:
    return {"requests": names, "opaque": {"driver": DRIVER, "parameters": parameters}}
