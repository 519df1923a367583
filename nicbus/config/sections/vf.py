"""The config's vf."""

from typing import Annotated, Literal, get_args

from nicbus.config.forms import Choice, Flag, Whole
from nicbus.config.setting import Section

LinkState = Literal["auto", "enable", "disable"]

_RATE = Whole(0, 2**32 - 1, unit="Mbit/s")


class Vf(Section, frozen=True):
    vlan: Annotated[int | None, Whole(0, 4094), "The VLAN that the PF tags with; 0 is none"] = None
    qos: Annotated[int | None, Whole(0, 7), "The VLAN tag's priority"] = None
    spoof_check: Annotated[bool | None, Flag(), "Drop frames sent from another MAC"] = None
    trust: Annotated[bool | None, Flag(), "Let the VF change its MAC and be promiscuous"] = None
    min_tx_rate: Annotated[int | None, _RATE, "The guaranteed rate in Mbit/s; 0 is none"] = None
    max_tx_rate: Annotated[int | None, _RATE, "The highest rate in Mbit/s; 0 is no limit"] = None
    link_state: Annotated[
        LinkState | None, Choice(*get_args(LinkState)), "auto follows the PF's link"
    ] = None
    driver: Annotated[
        Literal["vfio-pci"] | None, Choice("vfio-pci"), "Bind the VF for a user-space driver"
    ] = None
