"""An item of `ipam.ranges`: what its fields must agree on, and which addresses it gives out."""

from collections.abc import Iterator, Sequence
from ipaddress import ip_address, ip_interface, ip_network
from typing import Annotated, NamedTuple

from msgspec.structs import replace

from nicbus.base import cel
from nicbus.config import value_types
from nicbus.config.addresses import Address, Network, version_of
from nicbus.config.faults import ABSENT, Fault
from nicbus.config.fields import RequiredUnless, Synonyms
from nicbus.config.forms import MAX_TEXT, MAX_U32, Expression, Flag, ListOf, Unfit, Whole
from nicbus.config.setting import Section
from nicbus.config.value_types import span

MAX_EXCLUDED = 256
_NODE_INDEX_LOCKS = "100::/64"  # The discard prefix, from which those locks are named.
GATEWAY_SYNONYMS = Synonyms("gw", "via", "nexthop", "router")


def _condition(text: str) -> str:
    try:
        cel.compile_for_node(text)
    except ValueError as error:
        raise Unfit(
            f"use a CEL condition over attributes, node.name and node.labels ({error})"
        ) from None
    return text


class Range(Section, frozen=True):
    subnet: Annotated[
        str,
        value_types.PREFIX,
        "The subnet, whose prefix length the address gets",
        RequiredUnless("fromLink"),
        Synonyms("range", "cidr", "network"),
    ] = ""
    range_start: Annotated[
        str | None, value_types.IP, "The first address to give out", Synonyms("start")
    ] = None
    range_end: Annotated[
        str | None, value_types.IP, "The last address to give out", Synonyms("end")
    ] = None
    #: @field ipam.ranges[].gateway: It adds no route itself, and is the next hop of `routes` that
    #: name none. It is in the subnet, or is IPv6 link-local.
    gateway: Annotated[
        str | None, value_types.IP, "The subnet's router; never given out", GATEWAY_SYNONYMS
    ] = None
    exclude: Annotated[
        tuple[str, ...], ListOf(value_types.SPAN, MAX_EXCLUDED), "Addresses never given out"
    ] = ()
    #: @field ipam.ranges[].when: It is written like [the filter](attributes.md#the-filter), and may
    #: also read `node.name` and `node.labels`. An error counts as false. A device that no range
    #: matches is refused.
    when: Annotated[
        str | None,
        Expression(_condition, f"a CEL condition of at most {MAX_TEXT} characters"),
        "CEL: the devices that the range is for",
        Synonyms("if", "selector", "filter"),
    ] = None
    #: @field ipam.ranges[].perNodePrefix: The node with index N has block N, and its pods get a
    #: route to the whole subnet by the block's gateway. It excludes `fromLink`, `rangeStart`,
    #: `rangeEnd` and a `gateway` that is not link-local.
    per_node_prefix: Annotated[
        int | None, Whole(1, 128), "Give each node a block of the subnet, of this prefix length"
    ] = None
    #: @field ipam.ranges[].gatewayIndex: It counts from 0, and excludes `gateway`.
    gateway_index: Annotated[
        int | None, Whole(0, MAX_U32), "Which address of the block or subnet is its gateway"
    ] = None
    #: @field ipam.ranges[].fromLink: The subnet is that of the link's first address, IPv4 before
    #: IPv6, and within `subnet` if that is given. The gateway is `gatewayIndex`, or that of a route
    #: on the link, or the other address of a /31 or /127. Use it only for a subnet that belongs to
    #: one link. It excludes what `perNodePrefix` does.
    from_link: Annotated[bool | None, Flag(), "Take subnet and gateway from the host's link"] = None
    #: @field ipam.ranges[].pool: They must be of one IP family, and either all or none of them have
    #: a gateway. In `routes` and `defaultRoute`, any of their gateways stands for that of the range
    #: that gave the address.
    pool: Annotated[
        str | None,
        value_types.DNS_LABEL,
        "Ranges with the same name give one address, from the first that has room",
    ] = None

    @property
    def differs_by_node(self) -> bool:
        return bool(self.from_link or self.per_node_prefix)


def pools(sources: Sequence[Range]) -> list[list[int]]:
    """For each address that the ranges give, the positions of the ranges that it may come from."""
    positions: dict[str | int, list[int]] = {}
    for position, source in enumerate(sources):
        positions.setdefault(source.pool or position, []).append(position)
    return list(positions.values())


def _may_have_gateway(source: Range) -> bool:
    return bool(source.gateway or source.gateway_index is not None or source.from_link)


def pool_conflicts(sources: Sequence[Range]) -> Iterator[Fault]:
    """A pod's routes must work whichever range of a pool gives its address."""
    for positions in pools(sources):
        routed = [at for at in positions if _may_have_gateway(sources[at])]
        for position in positions if routed else ():
            if position not in routed:
                remedy = f"give one, as ipam.ranges[{routed[0]}] of the same pool has a gateway"
                yield Fault(f"ipam.ranges[{position}].gateway", ABSENT, remedy)
        versions = {at: version_of(sources[at].subnet) for at in positions if sources[at].subnet}
        first = next(iter(versions), 0)
        for position, version in versions.items():
            if version != versions[first]:
                remedy = f"use another name, as ipam.ranges[{first}] is of the other IP family"
                yield Fault(f"ipam.ranges[{position}].pool", sources[position].pool, remedy)


def count_blocks(source: Range) -> int:
    """How many nodes a range with `perNodePrefix` has room for."""
    return 1 << (source.per_node_prefix or 0) - ip_network(source.subnet).prefixlen


def block(source: Range, node_index: int) -> Network:
    """That node's part of the subnet."""
    whole, length = ip_network(source.subnet), source.per_node_prefix
    if length is None:
        return whole
    return ip_network(f"{whole[node_index << whole.max_prefixlen - length]}/{length}")


def within(source: Range, network: Network, gateway: str | None = None) -> Range:
    """The plain range for a block or a link's subnet: one that is the same on every node.

    `gateway` is used only if the range names none.
    """
    if source.gateway_index is not None:
        gateway = str(network[source.gateway_index])
    return Range(
        subnet=str(network),
        range_start=source.range_start,
        range_end=source.range_end,
        gateway=source.gateway or gateway,
        exclude=tuple(text for text in source.exclude if text and _overlap(text, str(network))),
        pool=source.pool,
    )


def _host_indexes(network: Network) -> tuple[int, int]:
    """The indexes of the first and last address that a host can have."""
    # Only point-to-point and host subnets have no network, anycast or broadcast address.
    if network.num_addresses <= 2:
        return 0, network.num_addresses - 1
    return 1, network.num_addresses - (2 if network.version == 4 else 1)


def usable_spans(plain: Range) -> Iterator[range]:
    """The addresses that a plain range gives out, as runs of numbers in rising order."""
    network = ip_network(plain.subnet)
    first, last = (int(network[index]) for index in _host_indexes(network))
    if plain.range_start:
        first = max(first, int(ip_address(plain.range_start)))
    if plain.range_end:
        last = min(last, int(ip_address(plain.range_end)))
    holes = [span(text) for text in (*plain.exclude, plain.gateway) if text]
    for low, high in sorted((int(low), int(high)) for low, high in holes):
        if first < (stop := min(low, last + 1)):
            yield range(first, stop)
        first = max(first, high + 1)
    if first <= last:
        yield range(first, last + 1)


def gateway_index_fault(source: Range, network: Network, path: str) -> Fault | None:
    first, last = _host_indexes(network)
    if source.gateway_index is None or first <= source.gateway_index <= last:
        return None
    remedy = f"use {first} to {last} in a /{network.prefixlen}"
    return Fault(f"{path}.gatewayIndex", source.gateway_index, remedy)


def conflicts(source: Range, path: str) -> list[Fault]:
    if faults := list(_excluding_each_other(source, path)):
        return faults
    if source.from_link or not source.subnet:
        return []
    whole = ip_network(source.subnet)
    length = source.per_node_prefix or whole.prefixlen
    if not whole.prefixlen <= length <= whole.max_prefixlen:
        remedy = f"use a prefix length from {whole.prefixlen} to {whole.max_prefixlen}"
        return [Fault(f"{path}.perNodePrefix", length, remedy)]
    if fault := gateway_index_fault(source, block(source, 0), path):
        return [fault]
    if faults := _outside_subnet(source, path):
        return faults
    # `exclude` may cover one node's block, which says nothing of the others.
    sample = replace(source, exclude=()) if source.per_node_prefix else source
    if not list(usable_spans(within(sample, block(source, 0)))):
        return [Fault(path, source, "it leaves no address to give out, so widen it")]
    return []


def _excluding_each_other(source: Range, path: str) -> Iterator[Fault]:
    if source.from_link is False and not source.subnet:
        yield Fault(f"{path}.subnet", ABSENT, "give a CIDR prefix, or set fromLink to true")
    if source.gateway and source.gateway_index is not None:
        yield Fault(f"{path}.gatewayIndex", source.gateway_index, "leave it out, or the gateway")
    if source.from_link and source.per_node_prefix:
        remedy = "leave it out, as fromLink gives each node its own subnet"
        yield Fault(f"{path}.perNodePrefix", source.per_node_prefix, remedy)
    if source.differs_by_node:
        for key, value in (("rangeStart", source.range_start), ("rangeEnd", source.range_end)):
            if value:
                yield Fault(f"{path}.{key}", value, "leave it out, as each node has its own subnet")
        if source.gateway and not source.gateway.startswith("fe80:"):
            remedy = "use gatewayIndex, as each node has its own subnet"
            yield Fault(f"{path}.gateway", source.gateway, remedy)


def _outside_subnet(source: Range, path: str) -> list[Fault]:
    network = ip_network(source.subnet)
    if network.is_multicast or network.is_loopback or network.network_address.is_unspecified:
        return [Fault(f"{path}.subnet", source.subnet, "use a subnet of unicast addresses")]
    if _overlap(source.subnet, _NODE_INDEX_LOCKS):
        remedy = f"keep out of {_NODE_INDEX_LOCKS}, in which nicbus locks the nodes' indexes"
        return [Fault(f"{path}.subnet", source.subnet, remedy)]
    start, end = source.range_start, source.range_end
    faults = [
        Fault(f"{path}.{key}", address, f"use an address in {network}")
        for key, address in (("rangeStart", start), ("rangeEnd", end))
        if address and ip_address(address) not in network
    ]
    if not faults and start and end and int(ip_address(start)) > int(ip_address(end)):
        faults.append(
            Fault(f"{path}.rangeEnd", end, f"use rangeStart ({start}) or a later address")
        )
    if source.gateway:
        gateway = ip_address(source.gateway)
        if gateway not in network and not (
            network.version == 6 == gateway.version and gateway.is_link_local
        ):
            faults.append(Fault(f"{path}.gateway", source.gateway, f"use an address in {network}"))
    for index, text in enumerate(source.exclude):
        if text and not _overlap(text, source.subnet):
            faults.append(Fault(f"{path}.exclude[{index}]", text, f"use addresses in {network}"))
    return faults


def _overlap(text: str, other: str) -> bool:
    (low, high), (first, last) = span(text), span(other)
    return low.version == first.version and int(low) <= int(last) and int(first) <= int(high)


class _Offer(NamedTuple):
    """A range that a claim may ask one address of."""

    position: int  # Of its pool's first range.
    network: Network
    spans: list[range]

    def has(self, ip: Address) -> bool:
        return ip in self.network and any(int(ip) in numbers for numbers in self.spans)

    def __str__(self) -> str:
        address = type(self.network.network_address)
        return f"{address(self.spans[0][0])}-{address(self.spans[-1][-1])}"


def request_faults(cidrs: Sequence[str], sources: Sequence[Range]) -> Iterator[Fault]:
    """Faults in the addresses that a claim asks of these ranges.

    Ranges that differ by node are checked later, on the node, once they are plain ones.
    """
    if any(source.differs_by_node or conflicts(source, "") for source in sources):
        return
    offers = []
    for positions in pools(sources):
        for source in (sources[at] for at in positions if sources[at].subnet):
            network = ip_network(source.subnet)
            spans = list(usable_spans(within(source, network)))
            offers.append(_Offer(positions[0], network, spans))
    asked: set[int] = set()
    for wanted in map(ip_interface, filter(None, dict.fromkeys(cidrs))):
        having = [offer for offer in offers if offer.has(wanted.ip)]
        if not having:
            given = ", ".join(map(str, offers[:4]))
            remedy = f"ask for an address that the DeviceClass's ranges give out ({given})"
        elif all(offer.network != wanted.network for offer in having):
            length = having[0].network.prefixlen
            remedy = f"use the range's prefix length, as in {wanted.ip}/{length}"
        elif free := [offer for offer in having if offer.position not in asked]:
            asked.add(free[0].position)
            continue
        else:
            remedy = "ask for at most one address of each range, or pool of ranges"
        yield Fault("interface.addresses", str(wanted), remedy)
