"""From a config's ranges to the plain ones of one device on this node, and to those it uses."""

from collections.abc import Collection, Mapping
from ipaddress import ip_address, ip_interface, ip_network
from typing import NamedTuple

from msgspec.structs import replace

from nicbus.base import cel
from nicbus.base.attributes import Attribute
from nicbus.base.reasons import Shortage
from nicbus.bus import claim_subjects
from nicbus.bus.claim_messages import AskNetwork
from nicbus.bus.client import Bus
from nicbus.bus.messages import Code, Device, Refused
from nicbus.config.faults import ABSENT, ConfigError, Fault
from nicbus.config.model import Config
from nicbus.config.sections import ranges
from nicbus.config.sections.ranges import Range
from nicbus.config.sections.routes import Route, next_hop
from nicbus.kube.locks import NODE_INDEX
from nicbus.networks.pool import Pool
from nicbus_plugin.ipam.node_index import ThisNode


def _is_plain(source: Range) -> bool:
    is_routed = source.per_node_prefix or source.from_link or source.gateway_index is not None
    return not (source.when or is_routed)


def narrowed(config: Config, used: Collection[Range]) -> Config:
    """The config with only the range of each pool that gave the address.

    The gateway of any range of a pool stands for the gateway of that one.
    """
    assert config.ipam is not None
    sources = config.ipam.ranges
    if len(sources) == len(used):
        return config
    by_pool = {source.pool: source.gateway for source in used if source.pool}
    hops = {source.gateway: by_pool.get(source.pool or "") for source in sources if source.gateway}
    hops |= {source.gateway: source.gateway for source in used if source.gateway}
    routes = (
        replace(route, gateway=hops.get(route.gateway or "") or route.gateway)
        for route in config.routes
    )
    defaults = config.default_route and tuple(hops.get(hop) or hop for hop in config.default_route)
    ipam = replace(config.ipam, ranges=tuple(used))
    return replace(config, ipam=ipam, routes=tuple(routes), default_route=defaults)


class Local(NamedTuple):
    config: Config
    node_index: int | None = None  # Set if a range is this node's block.


class LocalRanges:
    def __init__(self, bus: Bus, node: ThisNode) -> None:
        self._bus, self._node = bus, node

    async def for_device(
        self, config: Config, device: Device, attributes: Mapping[str, Attribute], device_class: str
    ) -> Local:
        """The config with the device's own ranges. Raises Refused, ConfigError and ApiError."""
        if not config.ipam or all(map(_is_plain, config.ipam.ranges)):
            return Local(config)
        local, routes, node_index = [], list(config.routes), None
        for path, source in await self._matching(config.ipam.ranges, device, attributes):
            if source.from_link:
                own_range = await self._of_link(source, path, device, config)
            else:
                if source.per_node_prefix:
                    node_index = await self._index(source, path, device_class, config.network or "")
                own_range = ranges.within(source, ranges.block(source, node_index or 0))
            if not Pool(own_range).size:
                raise ConfigError(
                    [Fault(path, source, f"it leaves no address in {own_range.subnet}")]
                )
            if source.per_node_prefix and own_range.gateway and own_range.subnet != source.subnet:
                routes.append(Route(destination=source.subnet, gateway=own_range.gateway))
            local.append(own_range)
        config = replace(config, ipam=replace(config.ipam, ranges=tuple(local)))
        for index, route in enumerate(config.routes):
            if not route.may_be_direct and not next_hop(route, config):
                remedy = "give one, as the device's ranges have no gateway of that family"
                raise ConfigError([Fault(f"routes[{index}].gateway", ABSENT, remedy)])
        return Local(replace(config, routes=tuple(routes)), node_index)

    async def _matching(
        self, sources: tuple[Range, ...], device: Device, attributes: Mapping[str, Attribute]
    ) -> list[tuple[str, Range]]:
        needs_labels = any("labels" in (source.when or "") for source in sources)
        labels = await self._node.labels() if needs_labels else {}
        matching, errors = [], dict[str, None]()
        for index, source in enumerate(sources):
            outcome = cel.Outcome(True)
            if source.when:
                outcome = cel.compile_for_node(source.when)(attributes, self._node.name, labels)
            if outcome:
                matching.append((f"ipam.ranges[{index}]", source))
            elif outcome.error:
                errors[outcome.error] = None
        if not matching:
            why = f" ({'; '.join(errors)})" if errors else ""
            raise Refused(
                Code.UNAVAILABLE,
                f"no range of ipam.ranges matches device {device.name} on node {self._node.name}, "
                f"as no `when` is true{why}: add a range for it, or select other devices",
            )
        return matching

    async def _index(self, source: Range, path: str, device_class: str, space: str) -> int:
        blocks = ranges.count_blocks(source)
        if (index := await self._node.index(source, device_class, space)) >= blocks:
            raise Refused(
                Code.UNAVAILABLE,
                f"node {self._node.name} has the index {index}, and {path} has only {blocks} "
                f"blocks of /{source.per_node_prefix} in {source.subnet}: widen the subnet, or "
                f"give the node a lower {NODE_INDEX} label",
                reason=Shortage.NO_NODE_BLOCK,
            )
        return index

    async def _of_link(self, source: Range, path: str, device: Device, config: Config) -> Range:
        """A `fromLink` range: the subnet that the link has on the node, less its own address."""
        link = await self._bus.request(claim_subjects.GET_NETWORK, AskNetwork(device.name), 2)
        addresses = sorted(map(ip_interface, link.addresses), key=lambda cidr: cidr.version)
        if source.subnet:
            addresses = [cidr for cidr in addresses if cidr.ip in ip_network(source.subnet)]
        if not addresses:
            where = f" in {source.subnet}" if source.subnet else ""
            raise Refused(
                Code.UNAVAILABLE,
                f"{path} has fromLink, and device {device.name} has no address{where} on the "
                "node: give its link one. The pod then starts",
            )
        link_address, network = addresses[0].ip, addresses[0].network
        if fault := ranges.gateway_index_fault(source, network, path):
            raise ConfigError([fault])
        gateways = [
            str(address)
            for address in map(ip_address, link.gateways)
            if address in network
            or (address.version == link_address.version == 6 and address.is_link_local)
        ]
        if network.num_addresses == 2:
            gateways += (str(address) for address in network if address != link_address)
        whole = ranges.within(source, network, next(iter(gateways), None))
        rest = replace(whole, exclude=(*whole.exclude, str(link_address)))
        # A link that moves takes its address along, so in a /31 the pod can have that one.
        stays = device.use == "share" or config.interface.type not in (None, "Passthrough")
        return rest if stays or Pool(rest).size else whole
