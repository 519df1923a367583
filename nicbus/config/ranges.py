"""An IPAM range: what its fields must agree on, and the plain range that it is on one link."""

from collections.abc import Iterator, Sequence
from ipaddress import ip_address, ip_interface, ip_network

from msgspec.structs import replace

from nicbus.config.addresses import Network
from nicbus.config.faults import ABSENT, Fault
from nicbus.config.sections.ranges import Range
from nicbus.config.value_types import span
from nicbus.networks.pool import Pool


def count_blocks(source: Range) -> int:
    return 1 << (source.per_node_prefix or 0) - ip_network(source.subnet).prefixlen


def block(source: Range, node_index: int) -> Network:
    """That node's part of the subnet."""
    whole, length = ip_network(source.subnet), source.per_node_prefix
    if length is None:
        return whole
    return ip_network(f"{whole[node_index << whole.max_prefixlen - length]}/{length}")


def within(source: Range, network: Network, gateway: str | None = None) -> Range:
    """The range for a block or a link's subnet. Its own gateway goes before the one given."""
    if source.gateway_index is not None:
        gateway = str(network[source.gateway_index])
    return Range(
        subnet=str(network),
        range_start=source.range_start,
        range_end=source.range_end,
        gateway=source.gateway or gateway,
        exclude=tuple(text for text in source.exclude if text and _overlaps(text, str(network))),
    )


def gateway_index_fault(source: Range, network: Network, path: str) -> Fault | None:
    has_ends = network.num_addresses > 2
    first, last = int(has_ends), network.num_addresses - 1 - (has_ends and network.version == 4)
    if source.gateway_index is None or first <= source.gateway_index <= last:
        return None
    remedy = f"use {first} to {last} in a /{network.prefixlen}"
    return Fault(f"{path}.gatewayIndex", source.gateway_index, remedy)


def request_faults(cidrs: Sequence[str], sources: Sequence[Range]) -> Iterator[Fault]:
    """Of the addresses that a claim asks of these ranges. Some ranges are known only on a node."""
    if any(one.from_link or one.per_node_prefix or conflicts(one, "") for one in sources):
        return
    pools = [Pool(within(one, ip_network(one.subnet))) for one in sources if one.subnet]
    unasked = list(pools)
    for wanted in map(ip_interface, filter(None, dict.fromkeys(cidrs))):
        having = [pool for pool in pools if wanted.ip in pool]
        if not having:
            spans = ", ".join(f"{pool[0]}-{pool[pool.size - 1]}" for pool in pools[:4])
            remedy = f"ask for an address that the DeviceClass's ranges give out ({spans})"
        elif all(pool.network != wanted.network for pool in having):
            remedy = (
                f"use the range's prefix length, as in {wanted.ip}/{having[0].network.prefixlen}"
            )
        elif free := [pool for pool in having if pool in unasked]:
            unasked.remove(free[0])
            continue
        else:
            remedy = "ask for at most one address of each range"
        yield Fault("interface.addresses", str(wanted), remedy)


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
    if not Pool(within(sample, block(source, 0))).size:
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
    if source.from_link or source.per_node_prefix:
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
        if text and not _overlaps(text, source.subnet):
            faults.append(Fault(f"{path}.exclude[{index}]", text, f"use addresses in {network}"))
    return faults


def _overlaps(one: str, other: str) -> bool:
    (low, high), (first, last) = span(one), span(other)
    return low.version == first.version and int(low) <= int(last) and int(first) <= int(high)
