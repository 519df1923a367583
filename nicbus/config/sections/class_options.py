"""The keys by which a class says how strictly its claims are held. They configure no interface."""

from collections.abc import Iterator

from nicbus.config.faults import Fault
from nicbus.config.forms import Flag
from nicbus.config.setting import Section, Setting


class _ClassOption(Setting[bool | None]):
    def claim_faults(self, layer: Section, of_class: Section) -> Iterator[Fault]:
        if self.of(layer) is not None:
            yield self.fault(layer, "leave it out, as it is for a DeviceClass's config")


FINAL = _ClassOption("final", Flag(), "In a class: false lets a claim change what this config says")
RESERVE_SUBNETS = _ClassOption(
    "reserveSubnets", Flag(), "In a class: false lets any claim use its subnets and gateways"
)
