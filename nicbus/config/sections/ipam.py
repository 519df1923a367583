"""The config's ipam."""

from typing import Annotated

from nicbus.config.forms import Flag, ListOf, Object
from nicbus.config.sections.ranges import Range
from nicbus.config.setting import Section

MAX_RANGES = 16


class Ipam(Section, frozen=True):
    ranges: Annotated[
        tuple[Range, ...], ListOf(Object(Range), MAX_RANGES), "Each gives one address"
    ] = ()
    conflict_detection: Annotated[
        bool | None, Flag(), "Probe for another owner of an address before using it"
    ] = None
    allow_requests: Annotated[
        bool | None, Flag(), "A claim's interface.addresses may ask for addresses of the ranges"
    ] = None
    sticky: Annotated[bool | None, Flag(), "A StatefulSet's replica keeps its addresses"] = None
