"""`interface.vlan`: a VLAN child, or the VLAN that a child of another type is on."""

from collections.abc import Iterator
from typing import Annotated

from nicbus.config.faults import ABSENT, Fault
from nicbus.config.fields import Synonyms
from nicbus.config.forms import Object, Whole
from nicbus.config.sections.link_type import TYPE, TypeBlock
from nicbus.config.setting import Section


class Vlan(Section, frozen=True):
    id: Annotated[
        int | None, Whole(1, 4094), "The VLAN's id; required", Synonyms("vlanid", "vid", "tag")
    ] = None


class _Vlan(TypeBlock[Vlan]):
    link_type = "VLAN"
    is_exclusive = False

    def claim_faults(self, layer: Section, of_class: Section) -> Iterator[Fault]:
        if self.of(layer):
            remedy = "a VLAN is accepted only from a DeviceClass's config, so move it there"
            yield self.fault(layer, remedy)

    def conflicts(self, config: Section) -> Iterator[Fault]:
        if self.of(config) and TYPE.of(config) == "Passthrough":
            remedy = (
                "use type VLAN, Macvlan, IPVLAN or Bridge with it; for a VF use vf.vlan instead"
            )
            yield self.fault(config, remedy)

    def missing(self, config: Section) -> Iterator[Fault]:
        vlan = self.of(config)
        if (vlan or TYPE.of(config) == self.link_type) and not (vlan and vlan.id):
            yield Fault("interface.vlan.id", ABSENT, "give the VLAN's id, in the DeviceClass")


#: @field interface.vlan: With type `VLAN` the pod gets the VLAN link itself, so a parent serves one
#: pod on each VLAN. A macvlan or ipvlan sits on a VLAN of the node's, which nicbus makes as
#: `nbINDEX.ID` if it is missing. A `Bridge` port is untagged on the VLAN, and its bridge needs
#: `vlan_filtering`. For a VF, use `vf.vlan`.
VLAN = _Vlan("interface.vlan", Object(Vlan), "The child's VLAN; only from a DeviceClass")
