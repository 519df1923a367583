"""The addresses that an IPAM range can give out."""

from ipaddress import ip_network

from nicbus.config.addresses import Address, Network
from nicbus.config.sections.ranges import Range, usable_spans


class Pool:
    """A sequence of addresses, held as spans, so that a /64 costs no more than a /30."""

    def __init__(self, source: Range) -> None:
        self.network = ip_network(source.subnet)
        self._spans = list(usable_spans(source))
        self.size = sum(span.stop - span.start for span in self._spans)

    def __getitem__(self, index: int) -> Address:
        for span in self._spans:
            if index < span.stop - span.start:
                return type(self.network.network_address)(span.start + index)
            index -= span.stop - span.start
        raise IndexError(index)

    def __contains__(self, address: Address) -> bool:
        return address in self.network and any(int(address) in span for span in self._spans)

    def overlaps(self, other: Network) -> bool:
        if other.version != self.network.version:
            return False
        first, last = int(other[0]), int(other[-1])
        return any(span.start <= last and first < span.stop for span in self._spans)
