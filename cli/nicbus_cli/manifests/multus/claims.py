"""From a pod's requests, each read by itself, to its one claim."""

import itertools
import re

from nicbus import DRIVER
from nicbus.config.addresses import version_of
from nicbus_cli.manifests.multus import tuning
from nicbus_cli.manifests.multus.definitions import faults_of
from nicbus_cli.manifests.multus.network import JsonObject, omit_empty
from nicbus_cli.manifests.multus.requests import Request
from nicbus_cli.manifests.multus.routing import HALVES


def _merged(request: Request) -> JsonObject:
    """The top level of the class's config, with the claim's over it."""
    return request.network.parameters(with_routes=not request.has_own_routes) | request.config


def _by_dhcp(request: Request) -> bool:
    return bool((request.network.interface | request.interface).get("dhcpDefaultRoute"))


def _by_halves(request: Request) -> set[int]:
    routes = [route for route in _merged(request).get("routes", ()) if "table" not in route]
    destinations = {route["destination"] for route in routes}
    return {version for version, halves in HALVES.items() if destinations.issuperset(halves)}


def default_versions(request: Request) -> set[int]:
    """The IP versions in which the request takes the pod's default route."""
    if request.network.routing.in_vrf:
        return set()
    by_gateway = set(map(version_of, _merged(request).get("defaultRoute", ())))
    return by_gateway | _by_halves(request) | ({4} if _by_dhcp(request) else set())


def settle_default_route(requests: list[Request]) -> None:
    """Leave each IP version's default route to one request, as Multus does.

    If an annotation asks for one, no other network keeps any. Otherwise the last network's wins.
    """
    is_asked_for = any(request.asks_default_route for request in requests)
    taken: set[int] = set()
    for request in reversed(requests):
        assert request.attachment is not None
        entry, versions = request.attachment.entry, default_versions(request)
        if request.asks_default_route:
            if versions & taken:
                entry.error("default-route", "Multus takes one gateway for IPv4 and one for IPv6")
            if _by_halves(request):
                entry.lost("default-route", "the network's own default route goes before it")
        elif lost := versions if is_asked_for else versions & taken:
            entry.warn("name", "a pod has one default route, and another of its networks gets it")
            _give_up_default_route(request, lost)
            versions -= lost
        taken |= versions


def _give_up_default_route(request: Request, versions: set[int]) -> None:
    if gateways := _merged(request).get("defaultRoute"):
        request.config["defaultRoute"] = [ip for ip in gateways if version_of(ip) not in versions]
    if 4 in versions and _by_dhcp(request):
        request.interface["dhcpDefaultRoute"] = False
    if versions & _by_halves(request) and not request.has_own_routes:
        routing = request.network.routing.config(request.network.subnets)
        request.config, request.has_own_routes = routing | request.config, True
    halves = {half for version in versions & _by_halves(request) for half in HALVES[version]}
    if halves:
        routes = request.config.pop("routes")
        kept = [route for route in routes if route["destination"] not in halves]
        request.config |= omit_empty(routes=kept)


def spread_sysctls(requests: list[Request]) -> None:
    """What one network sets for all of the pod's links holds for its other networks too."""
    for_all = {name: value for request in requests for name, value in request.pod_sysctls.items()}
    for request in requests:
        own = tuning.updated(request.network.interface, request.interface).get("sysctls", {})
        raised = {
            name: value
            for name, value in for_all.items()
            if tuning.greater(value, own.get(name, "0")) != own.get(name, "0")
        }
        if raised and request.network.has_link and not request.bond:
            request.interface = tuning.updated(request.interface, {"sysctls": raised})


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
            bond.attachment.entry.error("name", why)
            continue
        own = bond.network.parameters(with_routes=not bond.has_own_routes)
        interface = own.pop("interface")
        bond_settings = interface["bond"] | bond.interface.get("bond", {})
        interface = tuning.updated(interface, bond.interface)
        bond.interface = {"addressing": "Static"} | interface | {"bond": bond_settings}
        if bond.interface.get("dhcp"):
            del bond.interface["addressing"]
        bond.config = own | bond.config
        if bond.config.pop("network", None):
            why = "its pool is now in its claim, where it can't have an address space of its own"
            bond.attachment.entry.lost("name", why)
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
    if "rules" in request.network.parameters() and any(
        other.network is request.network for other in earlier
    ):
        return ["the pod has this network on another interface, and its rules fit only one"]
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
    count = request.count if request.count > 1 else None
    exactly = omit_empty(deviceClassName=request.class_name, count=count)
    return {"name": request.name, "exactly": exactly}


def _config(names: list[str], parameters: JsonObject) -> JsonObject:
    return {"requests": names, "opaque": {"driver": DRIVER, "parameters": parameters}}
