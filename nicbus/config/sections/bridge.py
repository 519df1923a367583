"""The config's bridge."""

from typing import Annotated

from nicbus.config.forms import Flag, Whole
from nicbus.config.setting import Section

_BIT_RATE = Whole(0, 10**13, unit="bit/s")


class Bridge(Section, frozen=True):
    hairpin: Annotated[bool | None, Flag(), "The bridge may send a frame back to this port"] = None
    ingress_rate: Annotated[int | None, _BIT_RATE, "The limit towards the pod; 0 is none"] = None
    egress_rate: Annotated[int | None, _BIT_RATE, "The limit from the pod; 0 is none"] = None
