"""`neighbors`: permanent entries in the interface's ARP and NDP tables."""

from collections.abc import Iterator
from typing import Annotated

from nicbus.config import lists, value_types
from nicbus.config.fields import Synonyms
from nicbus.config.forms import MAX_ITEMS, ListOf, Object
from nicbus.config.sections.gateways import gateways_of
from nicbus.config.sections.link import MAC_SYNONYMS
from nicbus.config.sections.routes import DESTINATION_SYNONYMS
from nicbus.config.setting import Layers, Override, S, Section, Setting


class Neighbor(Section, frozen=True):
    destination: Annotated[str, value_types.IP, "The neighbour's address", DESTINATION_SYNONYMS]
    hardware_addr: Annotated[str, value_types.MAC, "The neighbour's MAC", Synonyms(*MAC_SYNONYMS)]


def _identity(neighbor: Neighbor) -> str:
    return neighbor.destination


class _Neighbors(Setting[tuple[Neighbor, ...]]):
    must_equal_class = False

    def with_defaults(self, config: S) -> S:
        return self.replaced(config, lists.first_of_each(self.of(config), _identity))

    def overrides(self, layers: Layers) -> Iterator[Override]:
        """A claim may add neighbours, but not change the MAC of a class's neighbour or gateway."""
        of_class = self.of(layers.final)
        taken = {gateway: f"the gateway {gateway}" for gateway in gateways_of(layers.final)}
        taken |= {neighbor.destination: self.path for neighbor in of_class}
        for index, neighbor in enumerate(self.of(layers.of_claim)):
            if neighbor.destination in taken and neighbor not in of_class:
                field = f"neighbors[{index}].destination"
                yield Override(field, neighbor.destination, taken[neighbor.destination])


#: @field neighbors: Of two with one address in a config, the first counts.
NEIGHBORS = _Neighbors(
    "neighbors",
    ListOf(Object(Neighbor), MAX_ITEMS, lists.update_by(_identity)),
    "Permanent neighbours",
)
