"""Giving a link that is up in its pod the addresses, routes, rules and neighbours of its plan."""

import contextlib
import logging
import socket

from nicbus_netagent.device import settings
from nicbus_netagent.device.plan import Plan
from nicbus_netagent.device.settings.protocol import PodLink
from nicbus_netagent.device.steps import StepFailed, step
from nicbus_netagent.kernel import addresses, entries, routes
from nicbus_netagent.kernel.netlink import KernelError
from nicbus_netagent.kernel.routes import Route

log = logging.getLogger(__name__)


def apply(link: PodLink) -> None:
    _add_addresses_and_routes(link, link.plan)
    _add_rules(link)
    for neighbour in link.plan.neighbours:
        with step(f"add the neighbour {neighbour}"):
            neighbour.give(link.pod.route, link.interface.addressed.index)
    run_after_routes(link)


def replace_ipv4(link: PodLink, old: Plan) -> None:
    """Go from the `old` plan to the link's own, which differs by a DHCP lease."""
    new = link.plan
    _remove_stale(link, old)
    if new.addresses:
        # Losing its last IPv4 address cost the link all of its IPv4 routes.
        ipv4 = new._replace(routes=_ipv4(new.routes), inherited_routes=_ipv4(new.inherited_routes))
        _add_addresses_and_routes(link, ipv4)
    _add_rules(link)
    run_after_routes(link)


def run_after_routes(link: PodLink) -> None:
    for setting in settings.of(link.record):
        setting.after_routes(link)


def _ipv4(planned: list[Route]) -> list[Route]:
    return [route for route in planned if route.family == socket.AF_INET]


def _remove_stale(link: PodLink, old: Plan) -> None:
    """Remove what only the old plan has. The workload may have removed any of it already."""
    rtnl, interface, new = link.pod.route, link.interface.addressed, link.plan
    kept_rules = {rule.payload for rule in new.rules}
    for rule in old.rules:
        if rule.payload not in kept_rules:
            with contextlib.suppress(KernelError):
                rule.remove(rtnl, link.record.link.name, interface.name)
    kept_routes = {route.key for route in new.required_routes}
    for route in old.required_routes:
        if route.key not in kept_routes:
            route.relinked(lambda _: interface.index).remove(rtnl)
    kept_addresses = set(map(str, new.addresses))
    for address in old.addresses:
        if str(address) not in kept_addresses:
            with contextlib.suppress(KernelError):
                address.remove(rtnl, interface.index)


def _add_rules(link: PodLink) -> None:
    for rule in link.plan.rules:
        with step(f"add the rule {rule}"):
            rule.give(link.pod.route, link.record.link.name, link.interface.addressed.name)


def _add_addresses_and_routes(link: PodLink, plan: Plan) -> None:
    rtnl, index = link.pod.route, link.interface.addressed.index
    for setting in settings.of(link.record):
        plan = setting.before_routes(link, plan)
    for address in addresses.in_adding_order(plan.addresses):
        with step(f"add the address {address}"):
            address.give(rtnl, index)
    required, first = plan.required_routes, plan.first_routes
    # A route of either list may need one of the other to reach its gateway, so they go in together.
    failed = routes.add_in_any_order(
        [*required, *plan.inherited_routes],
        lambda route: route.give(rtnl, index, first=route in first),
    )
    if fatal := [_explain(link, route, failed[route]) for route in failed if route in required]:
        raise StepFailed(f"can't add the route {'; '.join(fatal)}")
    for route, error in failed.items():
        log.warning("the pod does not inherit the route %s: %s", route, error)


def _explain(link: PodLink, route: Route, error: KernelError) -> str:
    if route.protocol == routes.PROTO_DHCP and (lease := link.record.lease):
        option = "3 or 121" if route.is_default else "121"
        return f"{route}, from option {option} of DHCP server {lease.server}: {error}"
    remedy = ""
    if error.errno in entries.GATEWAY_OUT_OF_REACH:
        remedy = ": use a gateway in one of the interface's subnets, or add a scope 253 route to it"
    return f"{route}: {error}{remedy}"
