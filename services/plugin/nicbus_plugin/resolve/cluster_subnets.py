"""What a pod must go on reaching by eth0 when another interface takes its default route."""

import asyncio
import logging
import time
from ipaddress import ip_network

from msgspec.structs import replace

from nicbus.bus.claim_messages import Allocation
from nicbus.config.addresses import Network, contains
from nicbus.config.model import Config
from nicbus.config.sections.default_route import ahead_of_eth0, is_default
from nicbus.kube.client import Api
from nicbus.kube.errors import ApiError
from nicbus.kube.nodes import Node
from nicbus.kube.pages import each
from nicbus.kube.paths import NODES, SERVICE_CIDRS, node_path
from nicbus.kube.services import ServiceCidr
from nicbus.networks import routing
from nicbus.settings.model import Settings

log = logging.getLogger(__name__)

_FRESH_S = 10.0
_SPARE_BITS = 8  # Room for 256 nodes' blocks: a /24 stands for its /16.


class ClusterSubnets:
    def __init__(self, api: Api, settings: Settings) -> None:
        self._api, self._settings = api, settings
        self._pod_networks: tuple[float, list[Network]] | None = None
        self._turn = asyncio.Lock()

    async def added_to(self, allocation: Allocation, *, is_running: bool) -> Allocation:
        """Add the subnets that stay on eth0, if the config could reroute them. Raises ApiError."""
        prefixes = _wide_prefixes(allocation.config)
        if not prefixes:
            return allocation
        subnets = [ip_network(text, strict=False) for text in self._settings.cluster_subnets]
        is_configured = bool(subnets)
        versions = sorted({prefix.version for prefix in prefixes if is_default(prefix)})
        try:
            node = await self._api.get(node_path(self._settings.node_name), type=Node)
            subnets += map(_network, node.spec.pod_cidrs)
            is_rerouted = any(contains(wide, subnet) for wide in prefixes for subnet in subnets)
            if not (versions or is_rerouted):
                return allocation
            subnets += map(_network, node.addresses("InternalIP"))
            if node.spec.pod_cidrs and not is_configured:
                subnets += await self._read_pod_networks()
            async for services in each(self._api, SERVICE_CIDRS, ServiceCidr, {}):
                subnets += map(_network, services.spec.cidrs)
        except ApiError as error:
            if allocation.config.default_route or error.status != 403:
                raise
            log.warning("the pod may not reach the cluster's Services: %s", error)
        return replace(
            allocation,
            cluster_subnets=tuple(dict.fromkeys(map(str, subnets))),
            guessed_families=() if is_configured or is_running else tuple(versions),
        )

    async def _read_pod_networks(self) -> list[Network]:
        """Pods that start together share one listing of the Nodes."""
        async with self._turn:
            if not self._pod_networks or time.monotonic() > self._pod_networks[0] + _FRESH_S:
                nodes = each(self._api, NODES, Node, {})
                blocks = [_network(cidr) async for node in nodes for cidr in node.spec.pod_cidrs]
                self._pod_networks = time.monotonic(), list(dict.fromkeys(map(_widened, blocks)))
            return self._pod_networks[1]


def _network(text: str) -> Network:
    return ip_network(text, strict=False)


def _widened(block: Network) -> Network:
    """A pod's routes are set once, and a node that joins later gets a block near the others'."""
    return block.supernet(new_prefix=max(block.prefixlen - _SPARE_BITS, min(block.prefixlen, 8)))


def _wide_prefixes(config: Config) -> list[Network]:
    prefixes = (prefix for _, prefix, _ in ahead_of_eth0(config))
    return [prefix for prefix in prefixes if routing.is_wide(prefix)]


def matters_to(config: Config) -> bool:
    return bool(_wide_prefixes(config))
