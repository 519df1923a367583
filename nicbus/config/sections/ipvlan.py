"""`interface.ipvlan`: a child that shares its parent's MAC."""

from collections.abc import Iterator
from typing import Annotated, Literal, get_args

from nicbus.config.faults import Fault
from nicbus.config.forms import Choice, Object
from nicbus.config.sections.addressing import ADDRESSING, DHCP
from nicbus.config.sections.link import HARDWARE_ADDR
from nicbus.config.sections.link_type import TypeBlock, type_of
from nicbus.config.sections.macvlan import Isolation
from nicbus.config.setting import S, Section

IpvlanMode = Literal["l2", "l3", "l3s"]

NEEDS_OWN_MAC = "an IPVLAN child has its parent's MAC, so leave it out or use type Macvlan"


class Ipvlan(Section, frozen=True):
    mode: Annotated[
        IpvlanMode | None, Choice(*get_args(IpvlanMode)), "The layer at which it works"
    ] = None
    flag: Annotated[
        Isolation | None, Choice(*get_args(Isolation)), "How children reach each other"
    ] = None


class _Ipvlan(TypeBlock[Ipvlan]):
    link_type = "IPVLAN"

    def conflicts(self, config: Section) -> Iterator[Fault]:
        yield from super().conflicts(config)
        if type_of(config) != self.link_type:
            return
        if HARDWARE_ADDR.of(config):
            yield HARDWARE_ADDR.fault(config, NEEDS_OWN_MAC)
        if DHCP.of(config):
            yield DHCP.fault(config, NEEDS_OWN_MAC)
        if ADDRESSING.of(config) == "DHCP":
            yield ADDRESSING.fault(config, NEEDS_OWN_MAC)

    def with_defaults(self, config: S) -> S:
        if type_of(config) != self.link_type:
            return config
        given = self.of(config) or Ipvlan()
        return self.replaced(config, Ipvlan(mode=given.mode or "l2", flag=given.flag or "bridge"))


#: @field interface.ipvlan: It has its parent's MAC, so it excludes `hardwareAddr`, DHCP and `bond`.
#: All children of one parent must have the same mode and flag. Mode `l3s` can't have `ingressRate`
#: or a network policy.
IPVLAN = _Ipvlan("interface.ipvlan", Object(Ipvlan), "Settings of an ipvlan child")
