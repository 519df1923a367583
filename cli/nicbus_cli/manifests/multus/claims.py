"""From a pod's attachments to the requests and configs of its one claim."""

import contextlib
import ipaddress
import itertools
import re
from dataclasses import dataclass, field

from nicbus_cli.manifests.multus import chained
from nicbus_cli.manifests.multus.annotation import Attachment
from nicbus_cli.manifests.multus.definitions import faults_of
from nicbus_cli.manifests.multus.network import Network, Plain, said
from nicbus_cli.manifests.multus.source import Settings

_LACKING = {
    "cni-args": "nicbus takes no arguments for plugins: set these in the claim's config",
    "portMappings": "nicbus maps no ports",
    "infiniband-guid": "nicbus does not set a VF's GUID",
    "ipam-claim-reference": "for an address that a replica keeps, use ipam.sticky",
    "deviceID": "give the request a selector on pciAddress",
}


@dataclass(eq=False)
class Request:
    network: Network
    count: int = 1
    attachment: Attachment | None = None
    name: str = ""
    interface: Plain = field(default_factory=dict)
    config: Plain = field(default_factory=dict)
    egress_bps: int = 0
    bond: "Request | None" = None

    @property
    def parameters(self) -> Plain:
        return said(interface=self.interface) | self.config

    @property
    def class_name(self) -> str:
        """Its network's class, or a second one that lets it say what its annotation did."""
        if self._replaces_addresses:
            return f"{self.network.class_name}.own-addresses"
        is_overriding = faults_of(self.network.parameters(), (self.bond or self).parameters)
        return self.network.class_name + (".own-settings" if is_overriding else "")

    @property
    def second_class(self) -> Plain:
        """The config of that second class."""
        kept = self.network.parameters(with_addresses=not self._replaces_addresses)
        return kept | {"final": False}

    @property
    def _replaces_addresses(self) -> bool:
        """A claim's addresses would join its class's, where a pod's `ips` took their place."""
        return bool(self.network.addresses and "addresses" in self.interface)


def requested(attachment: Attachment, network: Network) -> Request:
    given = attachment.given
    request = Request(network, network.count, attachment, egress_bps=network.egress_bps)
    if bond := network.interface.get("bond"):
        # Multus calls the plugin for netN, which is the bond's name unless its config has another.
        name = attachment.interface if attachment.is_named or bond["name"] == "bond0" else None
        request.interface |= said(bond=said(name=name))
    elif network.has_link:
        request.interface["name"] = attachment.interface
    request.interface |= said(hardwareAddr=given.text("mac"))
    if (ips := given.texts("ips")) and network.has_link:
        request.interface["addresses"] = [_with_length(one, network) for one in ips]
        if network.interface.get("addressing") or network.interface.get("dhcp"):
            request.interface["addressing"] = "Static"
    elif ips:
        given.warn("ips", "left out, as a VF on vfio-pci has no interface to give it to")
    _read_default_route(given, request)
    if limits := given.child("bandwidth"):
        interface, request.egress_bps = chained.limits(limits, network)
        request.interface |= interface
    given.finish("Multus", lacking=_LACKING)
    return request


def _with_length(text: str, network: Network) -> str:
    """A range gives its own."""
    with contextlib.suppress(ValueError):
        for source in network.config.get("ipam", {}).get("ranges", ()):
            subnet = ipaddress.ip_network(source["subnet"])
            if (ip := ipaddress.ip_interface(text).ip) in subnet:
                return f"{ip}/{subnet.prefixlen}"
    return text


def _read_default_route(given: Settings, request: Request) -> None:
    key = "default-route" if given.peek("default-route") is not None else "gateway"
    if given.peek(key) is None:
        return
    network = request.network
    gateways = given.texts(key) or list(filter(None, map(network.gateway_for, ("", ":"))))
    if gateways:
        request.config["defaultRoute"] = gateways
        if network.interface.get("dhcpDefaultRoute"):
            request.interface["dhcpDefaultRoute"] = False
    elif not network.interface.get("dhcpDefaultRoute"):
        given.lost(key, "name the gateway")


def settle_default_route(requests: list[Request]) -> None:
    """A pod has one: the annotation's, or else that of the last network which has any."""
    having = [one for one in requests if takes_default_route(one)]
    chosen = [one for one in having if "defaultRoute" in one.config] or having
    for loser in (one for one in having if one is not chosen[-1]):
        if loser.attachment:
            why = f"a pod has one default route, so {chosen[-1].network.name} gets it, and not this"
            loser.attachment.given.warn("name", why)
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
    """A bond over a pod's other interfaces is no request, but a config of theirs."""
    by_interface = {one.attachment.interface: one for one in requests if one.attachment}
    kept = [one for one in requests if not one.network.ports]
    for bond in (one for one in requests if one.network.ports and one.attachment):
        assert bond.attachment is not None
        if missing := [name for name in bond.network.ports if by_interface.get(name) not in kept]:
            why = f"its bond needs the pod's interface {missing[0]}, from a converted network"
            bond.attachment.given.lost("name", why)
            continue
        own = bond.network.parameters()
        interface = own.pop("interface")
        named = interface["bond"] | bond.interface.get("bond", {})
        bond.interface = {"addressing": "Static"} | interface | bond.interface | {"bond": named}
        if bond.interface.get("dhcp"):
            del bond.interface["addressing"]
        bond.config = own | bond.config
        # Only a class's pool takes requests.
        if (pool := bond.config.pop("ipam", None)) and "addresses" not in bond.interface:
            bond.config["ipam"] = {"ranges": pool["ranges"]}
        for name in bond.network.ports:
            by_interface[name].bond = bond
    return kept


def with_bonds(requests: list[Request]) -> list[Request]:
    return [*requests, *dict.fromkeys(one.bond for one in requests if one.bond)]


def _fixed(request: Request) -> set[str]:
    """The addresses and the MAC that it has from its class."""
    of_class: Plain = request.network.parameters().get("interface", {})
    return {"addresses", "hardwareAddr"} & of_class.keys() - request.interface.keys()


def faults(request: Request, earlier: list[Request]) -> list[str]:
    if any(one.network is request.network and _fixed(one) & _fixed(request) for one in earlier):
        return ["the pod has this network's fixed address or MAC on another interface"]
    return faults_of(request.second_class, (request.bond or request).parameters)


def devices(requests: list[Request]) -> Plain:
    """The claim's `devices`."""
    taken: set[str] = set()
    for request in requests:
        stem = re.sub(r"[^a-z0-9]+", "-", request.network.name.lower())[:58].strip("-") or "nic"
        names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
        request.name = next(name for name in names if name not in taken)
        taken.add(request.name)
    configs = [_config([one.name], one.parameters) for one in requests if one.parameters]
    for bond in with_bonds(requests)[len(requests) :]:
        configs.append(_config([one.name for one in requests if one.bond is bond], bond.parameters))
    return {"requests": [_request(one) for one in requests], **said(config=configs)}


def _request(request: Request) -> Plain:
    capacity = {"requests": {"bandwidth": str(request.egress_bps)}} if request.egress_bps else None
    count = request.count if request.count > 1 else None
    exactly = said(deviceClassName=request.class_name, count=count, capacity=capacity)
    return {"name": request.name, "exactly": exactly}


def _config(names: list[str], parameters: Plain) -> Plain:
    return {"requests": names, "opaque": {"driver": "dra.net", "parameters": parameters}}
