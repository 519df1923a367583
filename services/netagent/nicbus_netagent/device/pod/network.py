"""Applying a plan to a link that is up in its pod."""

import contextlib
import logging
import socket

from nicbus_netagent.device.plan import Plan, gateways
from nicbus_netagent.device.settings import cluster_routes, source_routing
from nicbus_netagent.device.steps import StepFailed, step
from nicbus_netagent.journal.records import DeviceRecord, PodInterface
from nicbus_netagent.kernel import addresses, entries, routes
from nicbus_netagent.kernel.netlink import KernelError, Netlink

log = logging.getLogger(__name__)


def apply(route: Netlink, record: DeviceRecord, interface: PodInterface, plan: Plan) -> None:
    config = record.allocation.config
    if cluster_routes.are_needed(record.allocation):
        with step("keep the cluster reachable by eth0"):
            cluster_routes.keep(route, record.allocation)
    if config.interface.bond:
        with step("read its bond's routes"):
            plan = _without_present_routes(route, interface.index, plan)
    _add_addresses_and_routes(route, interface.index, plan)
    _add_rules(route, record, interface, plan)
    for neighbour in plan.neighbours:
        with step(f"add the neighbour {neighbour}"):
            neighbour.give(route, interface.index)


def _without_present_routes(route: Netlink, index: int, plan: Plan) -> Plan:
    """A bond keeps them while its first port is lost, and IPv6 would take them a second time."""
    present = {(one.table, str(one)) for one in routes.read(route, index)}

    def absent(wanted: list[routes.Route]) -> list[routes.Route]:
        return [one for one in wanted if (one.table, str(one)) not in present]

    return plan._replace(routes=absent(plan.routes), inherited_routes=absent(plan.inherited_routes))


def _add_rules(route: Netlink, record: DeviceRecord, interface: PodInterface, plan: Plan) -> None:
    for rule in plan.rules:
        with step(f"add the rule {rule}"):
            rule.give(route, record.link.name, interface.name)
    if record.allocation.config.source_routing:
        with step("make the table and rules of sourceRouting"):
            source_routing.apply(route, interface, plan.addresses, gateways(record))


def _add_addresses_and_routes(route: Netlink, index: int, plan: Plan) -> None:
    for address in addresses.in_adding_order(plan.addresses):
        with step(f"add the address {address}"):
            address.give(route, index)

    def give(one: routes.Route) -> None:
        if one in (plan.default_route, *plan.chosen_defaults):
            one.give(route, index, first=True)
        else:
            cluster_routes.behind_eth0(route, one).give(route, index)

    # Either kind may need a route of the other to reach its gateway, so they go in together.
    required = [*plan.routes, *filter(None, [plan.default_route])]
    failed = routes.add_in_any_order([*required, *plan.inherited_routes], give)
    if faults := [_explain(one, error, plan) for one, error in failed.items() if one in required]:
        raise StepFailed(f"can't add the route {'; '.join(faults)}")
    for one, error in failed.items():
        log.warning("the pod does not inherit the route %s: %s", one, error)


def _explain(route: routes.Route, error: KernelError, plan: Plan) -> str:
    if route.protocol == routes.PROTO_DHCP:
        option = "3 or 121" if route.is_default else "121"
        return f"{route}, from option {option} of DHCP server {plan.dhcp_server}: {error}"
    remedy = ""
    if error.errno in entries.GATEWAY_OUT_OF_REACH:
        remedy = ": use a gateway in one of the interface's subnets, or add a scope 253 route to it"
    return f"{route}: {error}{remedy}"


def change_lease(route: Netlink, record: DeviceRecord, old: Plan, new: Plan) -> None:
    """Make the link's IPv4 side follow a lease that changed, ended or came back."""
    assert record.interface is not None
    interface = record.interface.addressed
    index, kept_rules = interface.index, {rule.payload for rule in new.rules}
    for rule in old.rules:
        if rule.payload not in kept_rules:
            with contextlib.suppress(KernelError):
                rule.remove(route, record.link.name, interface.name)
    kept = {str(address) for address in new.addresses}
    kept_routes = {one.key for one in (*new.routes, *filter(None, [new.default_route]))}
    for one in (*old.routes, *filter(None, [old.default_route])):
        if one.key not in kept_routes:
            one.relinked(lambda _: index).remove(route)
    for address in old.addresses:
        if str(address) not in kept:
            with contextlib.suppress(KernelError):  # The workload may have removed it.
                address.remove(route, index)
    if new.addresses:
        # Losing its last IPv4 address cost the link all of its IPv4 routes.
        ipv4 = new._replace(
            routes=[one for one in new.routes if one.family == socket.AF_INET],
            inherited_routes=[one for one in new.inherited_routes if one.family == socket.AF_INET],
        )
        _add_addresses_and_routes(route, index, ipv4)
    _add_rules(route, record, interface, new)
