"""The config's ranges."""

from typing import Annotated

from nicbus.config import value_types
from nicbus.config.forms import Flag, ListOf, Whole
from nicbus.config.setting import Section

MAX_EXCLUDED = 256


class Range(Section, frozen=True):
    subnet: Annotated[str, value_types.PREFIX, "The subnet; required without fromLink"] = ""
    range_start: Annotated[str | None, value_types.IP, "The first address to give out"] = None
    range_end: Annotated[str | None, value_types.IP, "The last address to give out"] = None
    gateway: Annotated[str | None, value_types.IP, "The subnet's router; never given out"] = None
    exclude: Annotated[
        tuple[str, ...], ListOf(value_types.EXCLUDED, MAX_EXCLUDED), "Addresses never given out"
    ] = ()
    when: Annotated[str | None, value_types.CONDITION, "CEL: the devices that the range is for"] = (
        None
    )
    per_node_prefix: Annotated[
        int | None, Whole(1, 128), "Give each node a block of the subnet, of this prefix length"
    ] = None
    gateway_index: Annotated[
        int | None, Whole(0, 2**32 - 1), "Which address of the block or subnet is its gateway"
    ] = None
    from_link: Annotated[bool | None, Flag(), "Take subnet and gateway from the host's link"] = None
