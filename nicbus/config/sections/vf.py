"""`vf`: what the PF is told about an SR-IOV virtual function, and the VF's driver."""

from collections.abc import Iterator
from typing import Annotated, Literal, get_args

from nicbus.config.faults import Fault
from nicbus.config.fields import Synonyms, fields_of
from nicbus.config.forms import MAX_U32, Choice, Flag, Object, Whole
from nicbus.config.sections.link_type import is_child, type_of
from nicbus.config.setting import Section, Setting

LinkState = Literal["auto", "enable", "disable"]

_RATE = Whole(0, MAX_U32, unit="Mbit/s")
# What still has a meaning for a VF that is bound to vfio-pci.
_VFIO_FIELDS = (
    *("profile", "vf", "env"),
    *("interface.hardwareAddr", "interface.type", "interface.requireCarrier"),
)


class Vf(Section, frozen=True):
    vlan: Annotated[int | None, Whole(0, 4094), "The VLAN that the PF tags with; 0 is none"] = None
    #: @field vf.qos: It needs `vlan`.
    qos: Annotated[int | None, Whole(0, 7), "The VLAN tag's priority", Synonyms("vlanqos")] = None
    spoof_check: Annotated[
        bool | None, Flag(), "Drop frames sent from another MAC", Synonyms("spoofchk")
    ] = None
    trust: Annotated[bool | None, Flag(), "Let the VF change its MAC and be promiscuous"] = None
    min_tx_rate: Annotated[int | None, _RATE, "The guaranteed rate in Mbit/s; 0 is none"] = None
    max_tx_rate: Annotated[int | None, _RATE, "The highest rate in Mbit/s; 0 is no limit"] = None
    link_state: Annotated[
        LinkState | None, Choice(*get_args(LinkState)), "auto follows the PF's link"
    ] = None
    #: @field vf.driver: Any PCI function will do, if it is alone in its IOMMU group. The containers
    #: get `/dev/vfio/vfio` and the group's file, `/dev/iommu` if the kernel has it, and the address
    #: in `PCIDEVICE_DRA_NET_<REQUEST>`. The pod has no interface, so the config may have only `vf`,
    #: `env`, `profile`, and the interface's `hardwareAddr`, `type` and `requireCarrier`.
    driver: Annotated[
        Literal["vfio-pci"] | None, Choice("vfio-pci"), "Bind the VF for a user-space driver"
    ] = None


def _unusable_with_vfio(section: Section, prefix: str = "") -> Iterator[Fault]:
    remedy = "leave it out, as a VF with vf.driver vfio-pci has no interface in the pod"
    for key, field in fields_of(type(section)).items():
        path, value = prefix + key, getattr(section, field.attribute)
        if path == "interface":
            yield from _unusable_with_vfio(value, "interface.")
        elif value and path not in _VFIO_FIELDS:
            yield Fault(path, value, remedy)


class _Vf(Setting[Vf | None]):
    def claim_faults(self, layer: Section, of_class: Section) -> Iterator[Fault]:
        if self.of(layer):
            remedy = "VF settings are accepted only from a DeviceClass's config, so move them there"
            yield self.fault(layer, remedy)

    def conflicts(self, config: Section) -> Iterator[Fault]:
        if not (vf := self.of(config)):
            return
        if is_child(config):
            needs = "VF settings need interface.type Passthrough"
            yield self.fault(config, f"{needs}, so leave them out for {type_of(config)}")
        if vf.max_tx_rate and (vf.min_tx_rate or 0) > vf.max_tx_rate:
            remedy = f"use at most vf.maxTxRate ({vf.max_tx_rate})"
            yield Fault("vf.minTxRate", vf.min_tx_rate, remedy)

    def user_conflicts(self, config: Section) -> Iterator[Fault]:
        if (vf := self.of(config)) and vf.driver:
            yield from _unusable_with_vfio(config)

    def missing(self, config: Section) -> Iterator[Fault]:
        if (vf := self.of(config)) and vf.qos and vf.vlan is None:
            yield Fault("vf.qos", vf.qos, "leave it out, or give vf.vlan too")


#: @field vf: They are made through the PF, and put back when the pod ends. A setting that is not
#: named stays as it is. A child can't have them. Where the node has no Ethernet PF, as in a virtual
#: machine, only `driver` is accepted.
VF = _Vf("vf", Object(Vf), "SR-IOV settings; only from a DeviceClass")
