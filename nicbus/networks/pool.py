"""The addresses that an IPAM range can give out."""

from collections.abc import Iterator
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network

from nicbus.config.addresses import Address
from nicbus.config.sections.ranges import Range
from nicbus.config.value_types import span


class Pool:
    """A sequence of addresses, held as spans, so that a /64 costs no more than a /30."""

    def __init__(self, source: Range) -> None:
        self.network = ip_network(source.subnet)
        self._spans = list(self._usable(source))
        self.size = sum(numbers.stop - numbers.start for numbers in self._spans)

    def __getitem__(self, index: int) -> Address:
        for numbers in self._spans:
            if index < numbers.stop - numbers.start:
                return type(self.network.network_address)(numbers.start + index)
            index -= numbers.stop - numbers.start
        raise IndexError(index)

    def __contains__(self, address: Address) -> bool:
        return address in self.network and any(int(address) in span for span in self._spans)

    def overlaps(self, other: IPv4Network | IPv6Network) -> bool:
        first, last = int(other[0]), int(other[-1])
        is_alike = other.version == self.network.version
        return is_alike and any(span.start <= last and first < span.stop for span in self._spans)

    def _usable(self, source: Range) -> Iterator[range]:
        first, last = int(self.network[0]), int(self.network[-1])
        # Only point-to-point and host subnets have no network, anycast or broadcast address.
        if self.network.num_addresses > 2:
            first, last = first + 1, last - (self.network.version == 4)
        if source.range_start:
            first = max(first, int(ip_address(source.range_start)))
        if source.range_end:
            last = min(last, int(ip_address(source.range_end)))
        holes = [span(text) for text in (*source.exclude, source.gateway) if text]
        for low, high in sorted((int(low), int(high)) for low, high in holes):
            if first < (stop := min(low, last + 1)):
                yield range(first, stop)
            first = max(first, high + 1)
        if first <= last:
            yield range(first, last + 1)
