"""What keeps a pod and its node in touch when the pod's link is on one of the node's subnets."""

import functools
import os
from ipaddress import ip_address, ip_network

from nicbus.config.addresses import Address
from nicbus_netagent.device.settings import cluster_routes
from nicbus_netagent.device.settings.protocol import PodLink, Setting
from nicbus_netagent.device.steps import step
from nicbus_netagent.kernel import addresses, links, routes
from nicbus_netagent.kernel.netns import Namespace

_DEAF_TO_PARENT = ("macvlan", "ipvlan")


class NodeRoutes(Setting):
    def after_routes(self, link: PodLink) -> None:
        if link.plan.table != routes.MAIN:
            return  # A VRF's routes take nothing from eth0.
        with step("keep the node reachable by eth0"):
            of_parent, is_reachable = _parents_addresses(link)
            subnets = [ip_network(own.prefix) for own in link.plan.addresses if own.prefix]
            subnets += (
                ip_network(route.destination)
                for route in link.plan.routes
                if route.table == routes.MAIN and not route.is_default
            )
            is_drawn = any(ip in subnet for ip in (*of_parent, *_node_ips()) for subnet in subnets)
            # Also where the link has no address yet: the workload or a router may give it one.
            unreachable = [] if is_reachable else [ip_network(ip) for ip in of_parent]
            if is_drawn or unreachable:
                cluster_routes.keep_on_eth0(link.pod.route, unreachable, with_answers=is_drawn)


def _parents_addresses(link: PodLink) -> tuple[list[Address], bool]:
    """The node's addresses on the link under a child, and whether the child can reach them."""
    child = links.get(link.pod.route, link.interface.index) if link.record.mode == "child" else None
    if child is None:
        return [], True
    is_deaf = child.kind in _DEAF_TO_PARENT
    with Namespace() as host:
        on_host = addresses.read(host.route, child.parent if is_deaf else link.record.link.index)
    return [address.ip for address in on_host if address.is_global], not is_deaf


@functools.cache
def _node_ips() -> list[Address]:
    """Those of the Node, from which the kubelet's probes come under many CNI plugins."""
    ips = []
    for text in f"{os.environ.get('NODE_IP', '')},{os.environ.get('NODE_IPS', '')}".split(","):
        try:
            ips.append(ip_address(text.strip()))
        except ValueError:
            continue
    return ips
